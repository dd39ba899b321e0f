"""Browsing past sessions: a list of them, an outline of one, and the handoff to a new one."""
