"""A process's connection pool for one database, and each space's access to it."""

import atexit
import os
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any, TypeVar

import psycopg
from psycopg_pool import ConnectionPool, PoolTimeout

from everlog.core.errors import BusyError, EverlogError
from everlog.store.postgres.connection import (
    Connection,
    configure,
    explained,
    is_lost,
    location_of,
    lock_timeout,
    options_of,
    refuse_transaction_pooler,
)
from everlog.store.postgres.locks import Locks
from everlog.store.postgres.migrations import migrate

T = TypeVar("T")
Rows = list[tuple[Any, ...]]

_POOL_SIZE = 10
_RETRY_SECONDS = 0.5
"""The longest wait for a connection before asking again, which makes the pool try the server again."""
# A failed attempt to connect has no SQLSTATE, so only its text tells a restart from a wrong password.
_RESTARTING = re.compile("the database system is|terminating connection")
_NO_ANSWER = re.compile("Connection refused|No such file or directory|closed the connection")
_NO_ANSWER_SECONDS = 5
"""How long the first connection waits for a server that does not answer at all, since the URL may just be wrong."""

_opening = threading.Lock()
_databases: dict[tuple[int, str], "Database"] = {}


def database(url: str, timeout: float) -> "Database":
    """The process's one `Database` for `url`. A forked child gets its own."""
    key = os.getpid(), url
    if key not in _databases:
        with _opening:
            if key not in _databases:
                _databases[key] = Database(url, timeout)
    return _databases[key]


@atexit.register
def disconnect() -> None:
    """Close this process's connections. A store that is used again opens new ones."""
    with _opening:
        for key in [key for key in _databases if key[0] == os.getpid()]:
            _databases.pop(key).close()


class Database:
    def __init__(self, url: str, timeout: float = 0) -> None:
        options, size = options_of(url), _pool_size()
        self.location = location_of(options)
        _prepare(options, self.location, timeout)
        self.locks = Locks(options, self.location)
        self._pool: ConnectionPool[Connection] = ConnectionPool(
            kwargs=options, configure=configure, min_size=1, max_size=size, reconnect_timeout=_RETRY_SECONDS, open=True
        )
        # A thread in a transaction may need a second connection, so transactions get at most half of the pool.
        self._transactions = threading.BoundedSemaphore(size // 2)

    def run(self, attempt: Callable[[Connection, bool], T], timeout: float) -> T:
        """Call `attempt`, and again with True if its connection is lost. So it must be harmless to repeat."""
        connection, answer = self._borrow(attempt, timeout)
        self._pool.putconn(connection)
        return answer

    @contextmanager
    def transaction(self, begin: str, timeout: float) -> Iterator[Connection]:
        """A connection on which `begin` has run. It commits if the block ends well, and is never repeated."""
        if not self._transactions.acquire(timeout=timeout):
            raise self._exhausted()
        try:
            connection, _ = self._borrow(lambda each, _: each.execute(begin, prepare=False), timeout)
            try:
                yield connection
                connection.commit()
            except psycopg.Error as error:
                raise explained(error, self.location, was_cut=is_lost(error)) from error
            finally:
                self._give_back(connection)
        finally:
            self._transactions.release()

    def close(self) -> None:
        self._pool.close()
        self.locks.close()

    def _borrow(self, attempt: Callable[[Connection, bool], T], timeout: float) -> tuple[Connection, T]:
        """A connection on which `attempt` has worked, and its answer."""
        deadline, losses = time.monotonic() + timeout, list[psycopg.Error]()
        while True:
            try:
                with ExitStack() as on_failure:
                    connection = self._pool.getconn(_RETRY_SECONDS)
                    on_failure.callback(self._give_back, connection)
                    answer = attempt(connection, bool(losses))
                    on_failure.pop_all()
                    return connection, answer
            except PoolTimeout:
                if time.monotonic() > deadline:
                    raise explained(losses[0], self.location, was_cut=True) if losses else self._exhausted() from None
            except psycopg.Error as error:
                # After a restart every connection in the pool is dead, which is no reason to give up.
                is_late = time.monotonic() > deadline and len(losses) >= self._pool.max_size
                if is_late or not is_lost(error):
                    raise explained(error, self.location, was_cut=bool(losses)) from error
                losses.append(error)

    def _give_back(self, connection: Connection) -> None:
        with suppress(psycopg.OperationalError):  # It is lost, which ends its transaction too. The pool replaces it.
            connection.rollback()
        self._pool.putconn(connection)

    def _exhausted(self) -> BusyError:
        return BusyError(
            f"No connection to {self.location} could be had: the server is down, or all of them are busy. "
            "Check the server or raise EVERLOG_POOL_SIZE, and try again."
        )


def _prepare(options: dict[str, Any], location: str, timeout: float) -> None:
    """Check and migrate the database, waiting for a server that is restarting.

    This does not use the pool, which would keep trying a wrong password and never say why.
    """
    start = last_answer = time.monotonic()
    while True:
        try:
            with psycopg.connect(**options) as connection:
                refuse_transaction_pooler(connection, options, location)
                configure(connection)
                return migrate(connection, location)
        except psycopg.Error as error:
            if _RESTARTING.search(str(error)):
                last_answer = time.monotonic()
            elif not _NO_ANSWER.search(str(error)):
                raise explained(error, location) from None
            if time.monotonic() > min(start + timeout, last_answer + _NO_ANSWER_SECONDS):
                raise explained(error, location) from None
        time.sleep(_RETRY_SECONDS)


def _pool_size() -> int:
    size = os.environ.get("EVERLOG_POOL_SIZE") or str(_POOL_SIZE)
    if not size.isdecimal() or not 2 <= int(size[:9]) <= 1000:
        raise EverlogError(f"EVERLOG_POOL_SIZE is {size[:20]!r}. It must be a whole number from 2 to 1000.")
    return int(size)


class SqlRunner:
    """Runs statements for one space, which each of them names as `%(space)s`."""

    def __init__(self, connection: Connection, space: str) -> None:
        self._connection, self._space = connection, space

    def __call__(self, query: str, /, **values: object) -> Rows:
        assert "%(space)s" in query
        cursor = self._connection.execute(query, values | {"space": self._space}, binary=True)
        return cursor.fetchall() if cursor.rownumber is not None else []


class Tenant:
    """One space's access to the database. It holds no connection between calls."""

    def __init__(self, url: str, space: str, timeout: float) -> None:
        self._url, self._space, self.timeout = url, space, timeout
        self.location = self._database.location

    @property
    def _database(self) -> Database:
        return database(self._url, self.timeout)

    def read(self, query: str, /, **values: object) -> Rows:
        return self._run(lambda sql, _: sql(query, **values))

    def write(self, attempt: Callable[[SqlRunner, bool], T]) -> T:
        """Each statement commits by itself. If the connection is lost, `attempt` is called again with True."""
        self._database.locks.check()
        return self._run(attempt)

    @contextmanager
    def transaction(self, timeout: float, *, only_reads: bool = False) -> Iterator[SqlRunner]:
        """With `only_reads`, every statement sees the same snapshot."""
        begin = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
        if not only_reads:
            self._database.locks.check()
            begin = f"BEGIN; SET LOCAL lock_timeout = '{lock_timeout(timeout)}'"
        with self._database.transaction(begin, timeout) as connection:
            yield SqlRunner(connection, self._space)

    def lock(self, name: str, timeout: float) -> AbstractContextManager[None]:
        return self._database.locks.hold((self._space, name), timeout, self.timeout)

    def _run(self, attempt: Callable[[SqlRunner, bool], T]) -> T:
        return self._database.run(
            lambda connection, is_repeat: attempt(SqlRunner(connection, self._space), is_repeat), self.timeout
        )
