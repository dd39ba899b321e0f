"""The index of a space in PostgreSQL."""

import json
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from everlog.core.records import Json
from everlog.search.index import packing
from everlog.search.index.base import FACTS, DamagedIndexError, Facts, Ids, Mask, Passage
from everlog.search.index.packing import LAYOUT, Columns, decode, encode, write_records
from everlog.store.postgres.database import Rows, Statements
from everlog.store.postgres.store import PostgresStore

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


# A space's rows of the index tables, seen through one transaction. Rows travel as arrays, one for each column.

_HERE = "WHERE space = %(space)s"
_AMONG_IDS = f"{_HERE} AND id = ANY(%(ids)b::integer[])"
_PASSAGES = "SELECT id, text, details, crc FROM everlog_index_passages"
_AMONG_TERMS = f"{_HERE} AND term = ANY(%(terms)b::text[])"
_SET_MARK = """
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


class Tables:
    def __init__(self, sql: Statements, identity: str, revision: int, facts: Columns) -> None:
        self.identity, self.revision = identity, f"{identity}:{revision}"
        self._sql, self._number = sql, revision
        self._facts, self._fact_blocks = facts, _FactBlocks(sql)

    def mark(self, name: str) -> Json:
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

    def set_mark(self, name: str, value: Json | None, stamp: str = "") -> None:
        if value is None:
            self._sql(f"DELETE FROM everlog_index_marks {_HERE} AND name = %(name)s", name=encode(name))
        else:
            self._sql(_SET_MARK, name=encode(name), stamp=stamp, value=json.dumps(value))

    def facts(self) -> Facts:
        return self._facts.read(self._fact_blocks, FACTS, self.identity, self._number)

    def postings(self, terms: Collection[str]) -> dict[str, tuple[Ids, NDArray[np.float32]]]:
        query = f"SELECT block, term, data, total FROM everlog_index_postings {_AMONG_TERMS}"
        return packing.by_term(self._sql(query, terms=list(terms)) if terms else [])

    def passages(self, ids: Sequence[int]) -> list[Passage]:
        return packing.passages_by_id(self._among(_PASSAGES, ids), ids)

    def passages_of(self, source: str, first: int = 0, last: int | None = None) -> list[Passage]:
        # `seq >= 0` is the condition of the index by source, which keeps other statements from choosing it.
        query = f"{_PASSAGES} {_HERE} AND source = %(source)s AND seq >= 0 AND seq BETWEEN %(first)s AND %(last)s"
        found = self._sql(query, source=encode(source), first=first, last=2**62 if last is None else last)
        return packing.passages_in_order(found)

    def containing(self, text: str) -> Ids:
        query = f"SELECT id FROM everlog_index_passages {_HERE} AND position(%(text)b IN text) > 0 ORDER BY id"
        return _ids(self._sql(query, text=encode(text)))

    def add(self, passages: Sequence[Passage], facts: NDArray[np.void]) -> None:
        self.amend(passages, facts)
        self._insert(_APPEND_POSTINGS, packing.rows_of(packing.postings_of(passages)))

    def amend(self, passages: Sequence[Passage], facts: NDArray[np.void]) -> None:
        # One statement cannot change a row twice, so of two versions of a passage only the later is sent.
        self._insert(_SET_PASSAGES, map(packing.row_of, {passage.id: passage for passage in passages}.values()))
        write_records(self._fact_blocks, packing.ids_of(passages), facts, self._number + 1)

    def remove(self, passages: Sequence[Passage]) -> None:
        gone, ids = packing.postings_of(passages), packing.ids_of(passages)
        take = f"DELETE FROM everlog_index_postings {_AMONG_TERMS} AND block = %(block)s"
        for block, by_term in gone.items():
            taken = self._sql(f"{take} RETURNING block, term, data, total", terms=list(by_term), block=block)
            self._insert(_APPEND_POSTINGS, packing.rows_without(taken, gone))
        for table in ("passages", "vectors"):
            self._among(f"DELETE FROM everlog_index_{table}", ids.tolist())
        write_records(self._fact_blocks, ids, np.zeros(len(ids), FACTS), self._number + 1)

    def embedded(self) -> Ids:
        ((packed,),) = self._sql(f"SELECT string_agg(int4send(id), '' ORDER BY id) FROM everlog_index_vectors {_HERE}")
        return np.frombuffer(packed or b"", ">i4").astype(np.intp)

    def vectors(self, ids: Ids, size: int) -> NDArray[np.int8]:
        return packing.vectors_by_id(self._among("SELECT id, data FROM everlog_index_vectors", ids.tolist()), ids, size)

    def nearest(self, vector: NDArray[np.float32], among: Mask, count: int) -> Ids:
        mask = np.packbits(np.append(among, False), bitorder="little").tobytes()
        return _ids(self._sql(_NEAREST, mask=mask, end=len(among), signs=_signs(vector), count=count))

    def set_vectors(self, ids: Ids, vectors: NDArray[np.int8]) -> None:
        pairs = zip(ids.tolist(), vectors, strict=True)
        self._insert(_SET_VECTORS, ((id, _signs(row) if row.any() else "", row.tobytes()) for id, row in pairs))

    def drop_vectors(self) -> None:
        self._sql(f"DELETE FROM everlog_index_vectors {_HERE}")

    def _among(self, statement: str, ids: Sequence[int]) -> Rows:
        return self._sql(f"{statement} {_AMONG_IDS}", ids=list(ids)) if ids else []

    def _insert(self, statement: str, new: Iterable[tuple[Any, ...]]) -> None:
        if columns := {str(place): list(column) for place, column in enumerate(zip(*new, strict=True))}:
            self._sql(statement, **columns)


class _FactBlocks:
    def __init__(self, sql: Statements) -> None:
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


def _signs(vector: NDArray[Any]) -> str:
    """As the text of a bit string."""
    return np.where(vector > 0, b"1", b"0").tobytes().decode()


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
    def reading(self, timeout: float) -> Iterator[Tables]:
        with self._tenant.transaction(timeout, only_reads=True) as sql:
            yield self._tables(sql, *(sql(_STATE) or [(self._version, "", 0)])[0])

    @contextmanager
    def writing(self, timeout: float) -> Iterator[Tables]:
        with self._tenant.transaction(timeout) as sql:
            yield self._tables(sql, *sql(_BEGIN_WRITING, version=self._version, identity=os.urandom(8).hex())[0])

    def discard(self, timeout: float) -> None:
        with self._tenant.transaction(timeout) as sql:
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
        self._facts = Columns()

    def _tables(self, sql: Statements, version: str, identity: str, revision: int) -> Tables:
        if version != self._version:
            raise DamagedIndexError("another version of everlog built it")
        return Tables(sql, identity, revision, self._facts)
