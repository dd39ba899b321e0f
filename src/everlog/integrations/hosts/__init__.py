"""Coding agents and chat apps that use this memory through MCP and hooks."""
