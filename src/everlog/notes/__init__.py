"""Durable memory: notes, the journal, topic files and state, all in files that a person can edit."""

from everlog.notes.indexing import entries

__all__ = ["entries"]
