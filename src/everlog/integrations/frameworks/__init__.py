"""Adapters for agent frameworks. Each is a module that needs the extra of its name (docs/frameworks.md)."""
