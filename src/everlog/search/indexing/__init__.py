"""Brings the index up to date with the logs and the Markdown, in short transactions. Start at catch_up.py."""
