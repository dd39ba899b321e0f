"""An index in memory, which stands in for one that cannot be written to: on a full disk, or in a read-only store."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from everlog.search.index.base import DamagedIndexError, UnwritableIndexError
from everlog.search.index.interface import Index
from everlog.search.index.packing import ColumnCache
from everlog.search.index.sqlite_tables import SqliteTransaction, create_tables, renew_identity, transaction
from everlog.store.base import busy


class MemoryIndex:
    """It starts as a copy of the stored index if that is a sound SQLite file, and otherwise empty."""

    def __init__(self, stored: Index, version: int, timeout: float) -> None:
        self._version, self._lock, self._caches = version, threading.Lock(), (ColumnCache(), ColumnCache())
        self._db = _connect()
        create_tables(self._db, version)
        with suppress(DamagedIndexError, UnwritableIndexError), stored.reading(timeout) as tables:
            if isinstance(tables, SqliteTransaction):
                tables.copy_to(self._db)
                renew_identity(self._db)

    def exists(self) -> bool:
        return True

    def may_hold_text(self) -> bool:
        return True

    def reading(self, timeout: float) -> AbstractContextManager[SqliteTransaction]:
        return self.writing(timeout)

    @contextmanager
    def writing(self, timeout: float) -> Iterator[SqliteTransaction]:
        with self._locked(timeout), transaction(self._db, "BEGIN", self._version, self._caches) as tables:
            yield tables

    def discard(self, timeout: float) -> None:
        with self._locked(timeout):
            self._db.close()
            self._db = _connect()
            create_tables(self._db, self._version)

    def scrub(self, timeout: float) -> None:
        """Nothing of it is on a disk."""

    def size(self) -> int:
        return 0

    def close(self) -> None:
        self._db.close()

    __del__ = close

    @contextmanager
    def _locked(self, timeout: float) -> Iterator[None]:
        if not self._lock.acquire(timeout=timeout):
            raise busy("The index in memory", timeout)
        try:
            yield
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:  # The file that it copied was damaged inside.
            raise DamagedIndexError(str(error)) from error
        finally:
            self._lock.release()


def _connect() -> sqlite3.Connection:
    db = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
    db.execute("PRAGMA temp_store = MEMORY")
    return db
