"""One space's way to the database."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar

from everlog.store.postgres.connecting import Connection, lock_timeout
from everlog.store.postgres.database import database

T = TypeVar("T")
Rows = list[tuple[Any, ...]]


class Statements:
    """Runs statements for one space, which each of them names as `%(space)s`."""

    def __init__(self, connection: Connection, space: str) -> None:
        self._connection, self._space = connection, space

    def __call__(self, query: str, /, **values: object) -> Rows:
        assert "%(space)s" in query
        cursor = self._connection.execute(query, values | {"space": self._space}, binary=True)
        return cursor.fetchall() if cursor.rownumber is not None else []


class Tenant:
    """It holds no connection between calls."""

    def __init__(self, url: str, space: str, patience: float) -> None:
        self._url, self._space, self.patience = url, space, patience
        self.location = database(url).location

    def read(self, query: str, /, **values: object) -> Rows:
        return self._run(lambda sql, _: sql(query, **values))

    def write(self, attempt: Callable[[Statements, bool], T]) -> T:
        """Each statement commits by itself. If the connection is lost, `attempt` is called again with True."""
        database(self._url).locks.check()
        return self._run(attempt)

    @contextmanager
    def transaction(self, patience: float, *, only_reads: bool = False) -> Iterator[Statements]:
        """One that only reads sees one moment throughout."""
        begin = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
        if not only_reads:
            database(self._url).locks.check()
            begin = f"BEGIN; SET LOCAL lock_timeout = '{lock_timeout(patience)}'"
        with database(self._url).transaction(begin, patience) as connection:
            yield Statements(connection, self._space)

    def lock(self, name: str, timeout: float) -> AbstractContextManager[None]:
        return database(self._url).locks.hold((self._space, name), timeout)

    def _run(self, attempt: Callable[[Statements, bool], T]) -> T:
        return database(self._url).run(
            lambda connection, is_repeat: attempt(Statements(connection, self._space), is_repeat), self.patience
        )
