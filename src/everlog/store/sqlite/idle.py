"""Keeps one connection open between reads, with its cached pages and compiled statements."""

import sqlite3
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Idle:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kept: tuple[object, sqlite3.Connection] | None = None

    @contextmanager
    def lend(self, state: object, connect: Callable[[], sqlite3.Connection]) -> Iterator[sqlite3.Connection]:
        """The kept connection if its file was last seen in `state`, or else a new one."""
        with self._lock:
            kept, self._kept = self._kept, None
        if kept and kept[0] != state:
            kept[1].close()
        db = kept[1] if kept and kept[0] == state else connect()
        try:
            yield db
        except BaseException:
            db.close()
            raise
        if state is None or sys.platform == "win32":  # There, an open file cannot be deleted or replaced.
            db.close()
        else:
            self._keep((state, db))

    def close(self) -> None:
        self._keep(None)

    __del__ = close

    def _keep(self, new: tuple[object, sqlite3.Connection] | None) -> None:
        with self._lock:
            old, self._kept = self._kept, new
        if old:
            old[1].close()
