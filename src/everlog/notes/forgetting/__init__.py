"""Consolidation: retiring old notes, journal files and sessions, and restoring them."""
