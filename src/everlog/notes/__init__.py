"""Durable memory: notes, the journal, topic files and state, all in files that a person can edit."""

from everlog.notes.files.journal import JournalLine
from everlog.notes.indexing import entries
from everlog.notes.note import Author, Change, LinkKind, Note, NoteKind, Report, Scope
from everlog.notes.notebook import Notebook
from everlog.notes.telling.briefing import Briefing

__all__ = [
    "Author",
    "Briefing",
    "Change",
    "JournalLine",
    "LinkKind",
    "Note",
    "NoteKind",
    "Notebook",
    "Report",
    "Scope",
    "entries",
]
