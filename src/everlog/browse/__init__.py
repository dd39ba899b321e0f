"""Browsing past sessions: a list of them, and an outline of one."""
