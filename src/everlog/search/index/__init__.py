"""Where the search index is stored: SQLite for a folder, and tables for PostgreSQL."""

from everlog.search.index.interface import Index
from everlog.store import Store
from everlog.store.folder import FolderStore


def open_index(store: Store, version: int) -> Index:
    """The index of `store`. One that was built under another `version` counts as damaged."""
    if isinstance(store, FolderStore):
        from everlog.search.index.sqlite import SqliteIndex

        return SqliteIndex(store, version)
    from everlog.search.index.postgres import PostgresIndex
    from everlog.store.postgres import PostgresStore

    assert isinstance(store, PostgresStore)
    return PostgresIndex(store, version)
