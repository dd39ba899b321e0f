"""The index of a space in PostgreSQL."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from everlog.store.index import DamagedIndexError
from everlog.store.packing.columns import Columns
from everlog.store.packing.rows import LAYOUT
from everlog.store.postgres.index_tables import Tables
from everlog.store.postgres.store import PostgresStore
from everlog.store.postgres.tenant import Statements

_TABLES = ("marks", "passages", "postings", "facts", "vectors")
_EXISTS = """
SELECT 1 WHERE EXISTS (SELECT FROM everlog_spaces WHERE space = %(space)s)
    OR EXISTS (SELECT FROM everlog_documents WHERE space = %(space)s)
    OR EXISTS (SELECT FROM everlog_index_state WHERE space = %(space)s)
"""
_STATE = "SELECT version, identity, revision FROM everlog_index_state WHERE space = %(space)s"
# The row stays locked until the transaction ends, which keeps the space's other writers out.
_BEGIN_WRITING = """
INSERT INTO everlog_index_state AS old VALUES (%(space)s, %(version)s, %(identity)s, 1)
ON CONFLICT (space) DO UPDATE SET revision = old.revision + 1 RETURNING version, identity, revision - 1
"""
_START_AGAIN = """
INSERT INTO everlog_index_state VALUES (%(space)s, %(version)s, %(identity)s, 0)
ON CONFLICT (space) DO UPDATE SET version = excluded.version, identity = excluded.identity
"""


class PostgresIndex:
    def __init__(self, store: PostgresStore, version: int) -> None:
        self._tenant = store.tenant
        self._version = f"{version}.{LAYOUT}"
        self._facts = Columns()
        self._is_known = False

    def exists(self) -> bool:
        self._is_known = self._is_known or bool(self._tenant.read(_EXISTS))
        return self._is_known

    def was_begun(self) -> bool:
        """Another process's first rows cannot be seen before it commits them."""
        return self.exists()

    @contextmanager
    def reading(self, patience: float) -> Iterator[Tables]:
        with self._tenant.transaction(patience, only_reads=True) as sql:
            yield self._tables(sql, *(sql(_STATE) or [(self._version, "", 0)])[0])

    @contextmanager
    def writing(self, patience: float) -> Iterator[Tables]:
        with self._tenant.transaction(patience) as sql:
            yield self._tables(sql, *sql(_BEGIN_WRITING, version=self._version, identity=os.urandom(8).hex())[0])

    def discard(self, patience: float) -> None:
        with self._tenant.transaction(patience) as sql:
            sql(_START_AGAIN, version=self._version, identity=os.urandom(8).hex())
            for table in _TABLES:
                sql(f"DELETE FROM everlog_index_{table} WHERE space = %(space)s")

    def scrub(self, patience: float) -> None:
        """No query finds a deleted row. Its bytes stay until a vacuum, which is the operator's (docs/team.md)."""

    def size(self) -> int:
        """Of this space's rows, without the tables' own indexes."""
        sizes = (
            f"SELECT coalesce(sum(pg_column_size(t.*)), 0) FROM everlog_index_{table} AS t WHERE space = %(space)s"
            for table in _TABLES
        )
        return sum(size for (size,) in self._tenant.read(" UNION ALL ".join(sizes)))

    def close(self) -> None:
        self._facts = Columns()

    def _tables(self, sql: Statements, version: str, identity: str, revision: int) -> Tables:
        if version != self._version:
            raise DamagedIndexError("another version of everlog built it")
        return Tables(sql, identity, revision, self._facts)
