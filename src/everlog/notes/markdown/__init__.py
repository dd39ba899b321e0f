"""Markdown as people save it, read without changing it and changed without disturbing it."""
