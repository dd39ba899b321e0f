"""Brings in what other programs wrote: transcripts, message lists and Markdown."""
