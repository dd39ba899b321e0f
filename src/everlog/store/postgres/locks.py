"""Named locks: advisory locks on one connection outside the pool, so a long holder takes nothing from the pool."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import psycopg

from everlog.core.errors import EverlogError
from everlog.store.base import busy
from everlog.store.postgres.connection import Connection, configure, explained, is_lost, shared_connection

# Advisory locks belong to the whole database, where another schema may hold another store.
_KEY = "hashtextextended(current_schema() || ' ' || %s, 0)"
_FIRST_PAUSE, _LAST_PAUSE = 0.001, 0.02

Name = tuple[str, str]
"""A space, and the name of a lock in it."""


@dataclass(frozen=True, slots=True)
class _Holder:
    thread: int
    connection: Connection


class Locks:
    def __init__(self, options: dict[str, Any], location: str) -> None:
        self._options, self._location = options, location
        self._guard = threading.Lock()
        self._connection: Connection | None = None
        self._held: dict[Name, _Holder] = {}
        """The server lets one connection take a lock twice, so threads are kept apart here."""

    @contextmanager
    def hold(self, name: Name, timeout: float, server_timeout: float) -> Iterator[None]:
        """Wait `timeout` seconds for another holder, and `server_timeout` for a server that is away."""
        self._acquire(name, timeout, server_timeout)
        try:
            yield
        finally:
            with self._guard:
                was_held = self._ask(self._held.pop(name).connection, f"SELECT pg_advisory_unlock({_KEY})", repr(name))
        if was_held is False:  # Another server process answered than the one that took the lock.
            raise shared_connection(self._location)

    def check(self) -> None:
        """Raise if this thread has lost a lock with its connection. Call it before each write."""
        thread = threading.get_ident()
        for connection in {holder.connection for holder in list(self._held.values()) if holder.thread == thread}:
            with self._guard:
                is_held = self._ask(connection, "SELECT true")
            if not is_held:
                raise EverlogError(
                    f"The connection to {self._location} was lost, and a lock with it, so the work stopped partway. "
                    "What it had stored is whole. Try again."
                )

    def close(self) -> None:
        if self._connection:
            self._connection.close()

    def _acquire(self, name: Name, timeout: float, server_timeout: float) -> None:
        start, pause = time.monotonic(), _FIRST_PAUSE
        while True:
            waited = time.monotonic() - start
            try:
                if name not in self._held and self._take(name):
                    return
                if waited >= timeout:
                    raise busy(self._location, timeout)
            except psycopg.Error as error:
                if waited >= server_timeout or not is_lost(error):
                    raise explained(error, self._location) from None
            time.sleep(pause := min(2 * pause, _LAST_PAUSE))

    def _take(self, name: Name) -> bool:
        query = f"SELECT pg_try_advisory_lock({_KEY})", repr(name)
        with self._guard:
            if name in self._held:
                return False
            is_taken = self._ask(self._connection, *query) if self._connection else None
            if self._connection is None or is_taken is None:
                self._connection = psycopg.connect(**self._options)
                configure(self._connection)
                is_taken = self._ask(self._connection, *query)
            if is_taken:
                self._held[name] = _Holder(threading.get_ident(), self._connection)
            return bool(is_taken)

    def _ask(self, connection: Connection, query: str, *values: str) -> bool | None:
        """The query's boolean answer, or None if the connection is lost, and all its locks with it."""
        try:
            return connection.execute(query, values).fetchone() == (True,)
        except psycopg.Error as error:
            if not is_lost(error):
                raise explained(error, self._location) from error
            connection.close()
            return None
