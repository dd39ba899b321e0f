"""The index of a space in PostgreSQL. Rows are sent as arrays, one for each column.

The table `marks` holds the metadata, `facts` holds the attributes, and the column `signs` is the binary vector.
"""

import json
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray
from psycopg import errors

from everlog.core.errors import EverlogError
from everlog.core.records import Json
from everlog.search.index import packing
from everlog.search.index.base import DamagedIndexError, Ids, Mask, UnwritableIndexError, Values
from everlog.search.index.interface import Transaction
from everlog.search.index.packing import LAYOUT, ColumnCache, PassageRow, PostingRow, decode, encode
from everlog.store.postgres.database import Rows, SqlRunner
from everlog.store.postgres.store import PostgresStore

_TABLES = ("marks", "passages", "postings", "facts", "vectors")
_UNWRITABLE = (errors.DiskFull, errors.ReadOnlySqlTransaction, errors.InsufficientPrivilege)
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
_HERE = "WHERE space = %(space)s"
_AMONG_IDS = f"{_HERE} AND id = ANY(%(ids)b::integer[])"
_PASSAGES = "SELECT id, text, details, crc FROM everlog_index_passages"
_AMONG_TERMS = f"{_HERE} AND term = ANY(%(terms)b::text[])"
_SET_METADATA = """
INSERT INTO everlog_index_marks VALUES (%(space)s, %(name)s, %(stamp)s, %(value)s)
ON CONFLICT (space, name) DO UPDATE SET stamp = excluded.stamp, value = excluded.value
"""
_SET_PASSAGES = """
INSERT INTO everlog_index_passages (space, id, source, seq, text, details, crc) SELECT %(space)s, * FROM unnest(
    %(0)b::integer[], %(1)b::bytea[], %(2)b::bigint[], %(3)b::bytea[], %(4)b::bytea[], %(5)b::bigint[]
) ON CONFLICT (space, id) DO UPDATE
SET source = excluded.source, seq = excluded.seq, text = excluded.text, details = excluded.details, crc = excluded.crc
"""
_APPEND_POSTINGS = """
INSERT INTO everlog_index_postings AS old (space, block, term, data, total)
SELECT %(space)s, * FROM unnest(%(0)b::integer[], %(1)b::text[], %(2)b::bytea[], %(3)b::bigint[])
ON CONFLICT (space, term, block) DO UPDATE SET data = old.data || excluded.data, total = old.total + excluded.total
"""
_SET_VECTORS = """
INSERT INTO everlog_index_vectors SELECT %(space)s, id, nullif(signs, '')::varbit, data
FROM unnest(%(0)b::integer[], %(1)b::text[], %(2)b::bytea[]) AS new (id, signs, data)
ON CONFLICT (space, id) DO UPDATE SET signs = excluded.signs, data = excluded.data
"""
# pgvector's Hamming distance, exactly and within one space. An approximate index would span the spaces.
_NEAREST = f"""
SELECT id FROM everlog_index_vectors {_HERE} AND signs IS NOT NULL AND get_bit(%(mask)b, least(id, %(end)s)) = 1
ORDER BY signs <~> %(signs)s::varbit, id LIMIT %(count)s
"""
_SET_BLOCK = """
INSERT INTO everlog_index_facts VALUES (%(space)s, %(block)s, %(revision)s, %(crc)s, %(data)b)
ON CONFLICT (space, block) DO UPDATE SET revision = excluded.revision, crc = excluded.crc, data = excluded.data
"""


class PostgresIndex:
    def __init__(self, store: PostgresStore, version: int) -> None:
        self._tenant = store.tenant
        self._version = f"{version}.{LAYOUT}"
        self._attributes = ColumnCache()
        self._is_known = False

    def exists(self) -> bool:
        self._is_known = self._is_known or bool(self._tenant.read(_EXISTS))
        return self._is_known

    def may_hold_text(self) -> bool:
        """Another process's first rows cannot be seen before it commits them."""
        return self.exists()

    @contextmanager
    def reading(self, timeout: float) -> Iterator[Transaction]:
        with self._tenant.transaction(timeout, only_reads=True) as sql:
            yield self._transaction(sql, *(sql(_STATE) or [(self._version, "", 0)])[0])

    @contextmanager
    def writing(self, timeout: float) -> Iterator[Transaction]:
        with self._changing(timeout) as sql:
            yield self._transaction(sql, *sql(_BEGIN_WRITING, version=self._version, identity=os.urandom(8).hex())[0])

    def discard(self, timeout: float) -> None:
        with self._changing(timeout) as sql:
            sql(_START_AGAIN, version=self._version, identity=os.urandom(8).hex())
            for table in _TABLES:
                sql(f"DELETE FROM everlog_index_{table} WHERE space = %(space)s")

    def scrub(self, timeout: float) -> None:
        """No query finds a deleted row. Its bytes stay until a vacuum, which is the operator's (docs/team.md)."""

    def size(self) -> int:
        """Of this space's rows, without the tables' own indexes."""
        sizes = (
            f"SELECT coalesce(sum(pg_column_size(t.*)), 0) FROM everlog_index_{table} AS t WHERE space = %(space)s"
            for table in _TABLES
        )
        return sum(size for (size,) in self._tenant.read(" UNION ALL ".join(sizes)))

    def close(self) -> None:
        self._attributes = ColumnCache()

    @contextmanager
    def _changing(self, timeout: float) -> Iterator[SqlRunner]:
        try:
            with self._tenant.transaction(timeout) as sql:
                yield sql
        except EverlogError as error:
            if isinstance(error.__cause__, _UNWRITABLE):
                raise UnwritableIndexError(str(error)) from error
            raise

    def _transaction(self, sql: SqlRunner, version: str, identity: str, revision: int) -> Transaction:
        if version != self._version:
            raise DamagedIndexError("another version of everlog built it")
        return PostgresTransaction(sql, identity, revision, self._attributes)


class PostgresTransaction(Transaction):
    def __init__(self, sql: SqlRunner, identity: str, number: int, cache: ColumnCache) -> None:
        super().__init__(identity, number, _AttributeBlocks(sql), cache)
        self._sql = sql

    def metadata(self, name: str) -> Json:
        found = self._sql(f"SELECT value FROM everlog_index_marks {_HERE} AND name = %(name)s", name=encode(name))
        return json.loads(found[0][0]) if found else {}

    def stamps(self, names: Collection[str] | None = None, *, prefix: str = "") -> dict[str, str]:
        query = f"SELECT name, stamp FROM everlog_index_marks {_HERE} AND name"
        if names is None:
            found = self._sql(
                f"{query} BETWEEN %(start)s AND %(end)s", start=encode(prefix), end=encode(prefix) + b"\xff"
            )
        else:
            found = self._sql(f"{query} = ANY(%(names)b)", names=list(map(encode, names))) if names else []
        return {decode(name): stamp for name, stamp in found}

    def set_metadata(self, name: str, value: Json | None, stamp: str = "") -> None:
        if value is None:
            self._sql(f"DELETE FROM everlog_index_marks {_HERE} AND name = %(name)s", name=encode(name))
        else:
            self._sql(_SET_METADATA, name=encode(name), stamp=stamp, value=json.dumps(value))

    def containing(self, text: str) -> Ids:
        query = f"SELECT id FROM everlog_index_passages {_HERE} AND position(%(text)b IN text) > 0 ORDER BY id"
        return _ids(self._sql(query, text=encode(text)))

    def embedded(self) -> Ids:
        ((packed,),) = self._sql(f"SELECT string_agg(int4send(id), '' ORDER BY id) FROM everlog_index_vectors {_HERE}")
        return np.frombuffer(packed or b"", ">i4").astype(np.intp)

    def vectors(self, ids: Ids, size: int) -> NDArray[np.int8]:
        return packing.vectors_by_id(self._among("SELECT id, data FROM everlog_index_vectors", ids.tolist()), ids, size)

    def nearest(self, vector: Values, among: Mask, count: int) -> Ids:
        mask = np.packbits(np.append(among, False), bitorder="little").tobytes()
        return _ids(self._sql(_NEAREST, mask=mask, end=len(among), signs=_binary(vector), count=count))

    def set_vectors(self, ids: Ids, vectors: NDArray[np.int8]) -> None:
        pairs = zip(ids.tolist(), vectors, strict=True)
        self._insert(_SET_VECTORS, ((id, _binary(row) if row.any() else "", row.tobytes()) for id, row in pairs))

    def drop_vectors(self) -> None:
        self._sql(f"DELETE FROM everlog_index_vectors {_HERE}")

    def _rows_by_id(self, ids: Sequence[int]) -> Rows:
        return self._among(_PASSAGES, ids)

    def _rows_by_seq(self, source: bytes, first: int, last: int, limit: int) -> Rows:
        # `seq >= 0` is the condition of the index by source, which keeps other statements from choosing it.
        query = f"{_PASSAGES} {_HERE} AND source = %(source)s AND seq >= 0 AND seq BETWEEN %(first)s AND %(last)s"
        return self._sql(f"{query} ORDER BY seq LIMIT %(limit)s", source=source, first=first, last=last, limit=limit)

    def _write_rows(self, rows: Iterable[PassageRow]) -> None:
        self._insert(_SET_PASSAGES, rows)

    def _delete(self, ids: Ids) -> None:
        for table in ("passages", "vectors"):
            self._among(f"DELETE FROM everlog_index_{table}", ids.tolist())

    def _posting_rows(self, terms: list[str]) -> Rows:
        return self._sql(f"SELECT block, term, data, total FROM everlog_index_postings {_AMONG_TERMS}", terms=terms)

    def _append_postings(self, rows: Iterable[PostingRow]) -> None:
        self._insert(_APPEND_POSTINGS, rows)

    def _take_postings(self, block: int, terms: list[str]) -> Rows:
        delete = f"DELETE FROM everlog_index_postings {_AMONG_TERMS} AND block = %(block)s"
        return self._sql(f"{delete} RETURNING block, term, data, total", terms=terms, block=block)

    def _among(self, statement: str, ids: Sequence[int]) -> Rows:
        return self._sql(f"{statement} {_AMONG_IDS}", ids=list(ids)) if ids else []

    def _insert(self, statement: str, new: Iterable[tuple[Any, ...]]) -> None:
        if columns := {str(place): list(column) for place, column in enumerate(zip(*new, strict=True))}:
            self._sql(statement, **columns)


class _AttributeBlocks:
    def __init__(self, sql: SqlRunner) -> None:
        self._sql = sql

    def changed(self, since: int, until: int) -> list[int]:
        query = f"SELECT block FROM everlog_index_facts {_HERE} AND revision > %(since)s AND revision <= %(until)s"
        return [block for (block,) in self._sql(query, since=since, until=until)]

    def read(self, numbers: Sequence[int]) -> Rows:
        query = f"SELECT block, data, crc FROM everlog_index_facts {_HERE} AND block = ANY(%(blocks)b::integer[])"
        return self._sql(query, blocks=list(numbers))

    def write(self, number: int, data: bytes, crc: int, revision: int) -> None:
        self._sql(_SET_BLOCK, block=number, data=data, crc=crc, revision=revision)


def _ids(found: Rows) -> Ids:
    return np.array([id for (id,) in found], np.intp)


def _binary(vector: NDArray[Any]) -> str:
    """The binary vector, as the text of a bit string."""
    return np.where(vector > 0, b"1", b"0").tobytes().decode()
