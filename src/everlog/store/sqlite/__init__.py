"""The index of a folder store, in one SQLite file."""

from everlog.store.sqlite.file import SqliteIndex

__all__ = ["SqliteIndex"]
