"""Consolidation: what is retired, when, and how it comes back."""
