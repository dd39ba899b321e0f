"""Opens a store's index, and keeps search going when that is damaged or cannot be written to."""

import time
from collections.abc import Callable
from typing import TypeVar

from everlog.search.index.base import LOCK_TIMEOUT, DamagedIndexError, UnwritableIndexError
from everlog.search.index.interface import Index
from everlog.store import ConnectionLostError, Store, report
from everlog.store.folder import FolderStore

T = TypeVar("T")

_RETRY_SECONDS = 60
"""How long the index in memory is used before the stored one is tried again."""


class Indexes:
    """The stored index, and one in memory while the stored one cannot be written to."""

    def __init__(self, store: Store, version: int) -> None:
        self.stored = open_index(store, version)
        self._store, self._version = store, version
        self._in_memory: Index | None = None
        self._retry_at = 0.0

    def run(self, action: Callable[[Index], T], timeout: float = LOCK_TIMEOUT) -> T:
        """Call `action` with an index that works. It must be harmless to repeat."""
        in_memory = self._in_memory
        if in_memory is None or time.monotonic() >= self._retry_at:
            try:
                return self.run_on_stored(action, timeout)
            except UnwritableIndexError as error:
                from everlog.search.index.memory import MemoryIndex

                report(self._store, f"{error} Until then, search finds everything through an index in memory.")
                in_memory = self._in_memory = in_memory or MemoryIndex(self.stored, self._version, timeout)
                self._retry_at = time.monotonic() + _RETRY_SECONDS
        return self._repairing(in_memory, action, timeout)

    def run_on_stored(self, action: Callable[[Index], T], timeout: float = LOCK_TIMEOUT) -> T:
        """For work that is pointless in memory, such as an erase. It raises if the index cannot be written to."""
        answer = self._repairing(self.stored, action, timeout)
        self._in_memory = None
        return answer

    def close(self) -> None:
        self.stored.close()
        self._in_memory = None

    def _repairing(self, index: Index, action: Callable[[Index], T], timeout: float) -> T:
        try:
            return action(index)
        except DamagedIndexError as error:
            report(self._store, f"The search index is being built again ({error}). Nothing is lost.")
            index.discard(timeout)
            return action(index)
        except ConnectionLostError:  # The server may be restarting, and the next transaction waits for it.
            return action(index)


def open_index(store: Store, version: int) -> Index:
    """The index of `store`. One that was built under another `version` counts as damaged."""
    if isinstance(store, FolderStore):
        from everlog.search.index.sqlite import SqliteIndex

        return SqliteIndex(store, version)
    from everlog.search.index.postgres import PostgresIndex
    from everlog.store.postgres import PostgresStore

    assert isinstance(store, PostgresStore)
    return PostgresIndex(store, version)
