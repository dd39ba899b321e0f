"""Keeps one connection open between reads, with its cached pages and compiled statements."""

import sqlite3
import sys
import threading

_Kept = tuple[object, sqlite3.Connection] | None


class Idle:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kept: _Kept = None

    def take(self, state: object) -> sqlite3.Connection | None:
        """The kept connection, if its file was last seen in `state`."""
        kept = self._swap(None)
        if kept and kept[0] == state:
            return kept[1]
        _close(kept)
        return None

    def keep(self, state: object, db: sqlite3.Connection) -> None:
        # On Windows, a file that is open cannot be deleted.
        _close((state, db) if sys.platform == "win32" else self._swap((state, db)))

    def close(self) -> None:
        _close(self._swap(None))

    __del__ = close

    def _swap(self, new: _Kept) -> _Kept:
        with self._lock:
            old, self._kept = self._kept, new
        return old


def _close(kept: _Kept) -> None:
    if kept:
        kept[1].close()
