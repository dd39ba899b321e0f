"""The index's tables, seen through one transaction."""

import json
import os
import sqlite3
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from everlog.core.records import Json
from everlog.search.index import packing
from everlog.search.index.base import Attributes, DamagedIndexError, Ids, Mask, Values
from everlog.search.index.interface import Transaction
from everlog.search.index.packing import (
    ColumnCache,
    PassageRow,
    PostingRow,
    Rows,
    checked,
    decode,
    encode,
    write_records,
)

_SCHEMA = """
CREATE TABLE state (version TEXT, identity TEXT, revision INTEGER);
CREATE TABLE metadata (name BLOB PRIMARY KEY, stamp TEXT, value BLOB, crc INTEGER) WITHOUT ROWID;
CREATE TABLE passages (id INTEGER PRIMARY KEY, source BLOB, seq INTEGER, text BLOB, details BLOB, crc INTEGER);
CREATE INDEX passages_by_source ON passages (source, seq);
CREATE TABLE postings (block INTEGER, term TEXT, data BLOB, total INTEGER, PRIMARY KEY (block, term)) WITHOUT ROWID;
CREATE TABLE vectors (id INTEGER PRIMARY KEY, data BLOB);
CREATE TABLE attributes (block INTEGER PRIMARY KEY, revision INTEGER, crc INTEGER, data BLOB);
CREATE INDEX attributes_by_revision ON attributes (revision);
CREATE TABLE binary_vectors (block INTEGER PRIMARY KEY, revision INTEGER, crc INTEGER, data BLOB);
CREATE INDEX binary_vectors_by_revision ON binary_vectors (revision);
"""

_APPEND = """
INSERT INTO postings VALUES {}
ON CONFLICT (block, term) DO UPDATE SET data = CAST(data || excluded.data AS BLOB), total = total + excluded.total
"""
_POSTINGS = "block, term, data, total FROM postings"
_PASSAGES = "id, text, details, crc FROM passages"
_AMONG = "IN (SELECT value FROM json_each(?))"
_NO_VECTOR, _ZEROS, _HAS_VECTOR = range(3)
_ROWS_A_STATEMENT = 500


def create_tables(db: sqlite3.Connection, version: int) -> None:
    db.executescript(f"BEGIN; {_SCHEMA}")
    db.execute("INSERT INTO state VALUES (?, '', 0)", [f"{version}.{packing.LAYOUT}"])
    renew_identity(db)
    db.execute("COMMIT")


def renew_identity(db: sqlite3.Connection) -> None:
    db.execute("UPDATE state SET identity = ?", [os.urandom(8).hex()])


@contextmanager
def transaction(
    db: sqlite3.Connection, begin: str, version: int, caches: Sequence[ColumnCache]
) -> Iterator["SqliteTransaction"]:
    """It commits if the block ends well, with a new revision if anything was written."""
    changes = db.total_changes
    db.execute(begin)
    with db:
        query = "SELECT identity, revision FROM state WHERE version = ?"
        if (state := db.execute(query, [f"{version}.{packing.LAYOUT}"]).fetchone()) is None:
            raise DamagedIndexError("another version of everlog built it")
        yield SqliteTransaction(db, state[0], state[1], caches)
        if db.total_changes != changes:
            db.execute("UPDATE state SET revision = revision + 1")


class SqliteTransaction(Transaction):
    def __init__(self, db: sqlite3.Connection, identity: str, number: int, caches: Sequence[ColumnCache]) -> None:
        super().__init__(identity, number, _Blocks(db, "attributes"), caches[0])
        self._db, self._binary_blocks, self._binary = db, _Blocks(db, "binary_vectors"), caches[1]

    def copy_to(self, other: sqlite3.Connection) -> None:
        self._db.backup(other)

    def metadata(self, name: str) -> Json:
        row = self._db.execute("SELECT value, crc FROM metadata WHERE name = ?", [encode(name)]).fetchone()
        return json.loads(checked(*row)) if row else {}

    def stamps(self, names: Collection[str] | None = None, *, prefix: str = "") -> dict[str, str]:
        ranges = [(name, name) for name in map(encode, names or ())]
        ranges += [(encode(prefix), encode(prefix) + b"\xff")] if names is None else []
        query = "SELECT CAST(name AS BLOB), stamp FROM metadata WHERE name BETWEEN ? AND ?"
        return {decode(name): stamp for ends in ranges for name, stamp in self._db.execute(query, ends)}

    def set_metadata(self, name: str, value: Json | None, stamp: str = "") -> None:
        if value is None:
            self._db.execute("DELETE FROM metadata WHERE name = ?", [encode(name)])
        else:
            data = json.dumps(value).encode()
            self._db.execute("REPLACE INTO metadata VALUES (?, ?, ?, ?)", [encode(name), stamp, data, zlib.crc32(data)])

    def containing(self, text: str) -> Ids:
        found = self._db.execute("SELECT id FROM passages WHERE instr(text, ?)", [encode(text)])
        return np.fromiter((id for (id,) in found), np.intp)

    def embedded(self) -> Ids:
        return np.flatnonzero(self._binary_columns()["has"] != _NO_VECTOR)

    def vectors(self, ids: Ids, size: int) -> NDArray[np.int8]:
        return packing.vectors_by_id(self._among("id, data FROM vectors", id=ids.tolist()), ids, size)

    def nearest(self, vector: Values, among: Mask, count: int) -> Ids:
        columns = self._binary_columns()
        size = len(columns["has"])
        distances = np.zeros(size, np.uint16)
        for place, word in enumerate(_binary_words(vector[None])[0] if len(columns) > 1 else ()):
            distances += np.bitwise_count(columns[str(place)] ^ word)
        ids = np.flatnonzero(packing.padded(among, size)[:size] & (columns["has"] == _HAS_VECTOR))
        distances = distances[ids]
        within = np.flatnonzero(distances <= np.bincount(distances).cumsum().searchsorted(count))
        return ids[within[np.argsort(distances[within], kind="stable")[:count]]]

    def set_vectors(self, ids: Ids, vectors: NDArray[np.int8]) -> None:
        words, is_real = _binary_words(vectors), vectors.any(axis=1)
        records = np.zeros(len(ids), _binary_type(words.shape[1]))
        records["has"] = np.where(is_real, _HAS_VECTOR, _ZEROS)
        for place, column in enumerate(words.T):
            records[str(place)] = column
        if not self.metadata("binary_vectors"):
            self.set_metadata("binary_vectors", {"words": words.shape[1], "since": self._number})
        write_records(self._binary_blocks, ids, records, self._number + 1)
        real = zip(ids[is_real].tolist(), map(np.ndarray.tobytes, vectors[is_real]), strict=True)
        self._insert("REPLACE INTO vectors VALUES {}", real)

    def drop_vectors(self) -> None:
        for table in ("vectors", "binary_vectors"):
            self._db.execute(f"DELETE FROM {table}")
        self.set_metadata("binary_vectors", None)

    def _rows_by_id(self, ids: Sequence[int]) -> Rows:
        return self._among(_PASSAGES, id=ids)

    def _rows_by_seq(self, source: bytes, first: int, last: int, limit: int) -> Rows:
        query = f"SELECT {_PASSAGES} WHERE source = ? AND seq BETWEEN ? AND ? ORDER BY seq LIMIT ?"
        return self._db.execute(query, [source, first, last, limit])

    def _write_rows(self, rows: Iterable[PassageRow]) -> None:
        self._insert("REPLACE INTO passages VALUES {}", rows)

    def _delete(self, ids: Ids) -> None:
        for table in ("passages", "vectors"):
            self._db.execute(f"DELETE FROM {table} WHERE id {_AMONG}", [json.dumps(ids.tolist())])
        if words := self.metadata("binary_vectors").get("words"):
            write_records(self._binary_blocks, ids, np.zeros(len(ids), _binary_type(words)), self._number + 1)

    def _posting_rows(self, terms: list[str]) -> Iterable[PostingRow]:
        blocks = list(range((len(self.attributes()["kind"]) >> packing.BLOCK_BITS) + 1))
        return self._among(_POSTINGS, block=blocks, term=terms)

    def _append_postings(self, rows: Iterable[PostingRow]) -> None:
        self._insert(_APPEND, rows)

    def _take_postings(self, block: int, terms: list[str]) -> list[PostingRow]:
        taken = self._among(_POSTINGS, block=[block], term=terms).fetchall()
        self._db.execute(f"DELETE FROM postings WHERE block = ? AND term {_AMONG}", [block, json.dumps(terms)])
        return taken

    def _insert(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        """Many rows a statement. `executemany` releases the GIL for each row, and crawls beside a busy thread."""
        rows = iter(rows)
        while some := list(islice(rows, _ROWS_A_STATEMENT)):
            places = ",".join([f"({','.join('?' * len(some[0]))})"] * len(some))
            self._db.execute(statement.format(places), list(chain.from_iterable(some)))

    def _binary_columns(self) -> Attributes:
        if not (metadata := self.metadata("binary_vectors")):
            return {"has": np.zeros(1, np.uint8)}
        # `since` differs after `drop_vectors`, so that no process keeps the vectors of the model before.
        identity = f"{self.identity}:{metadata['since']}"
        return self._binary.read(self._binary_blocks, _binary_type(metadata["words"]), identity, self._number)

    def _among(self, selection: str, **choices: Sequence[object]) -> sqlite3.Cursor:
        condition = " AND ".join(f"{column} {_AMONG}" for column in choices)
        return self._db.execute(f"SELECT {selection} WHERE {condition}", list(map(json.dumps, choices.values())))


class _Blocks:
    def __init__(self, db: sqlite3.Connection, table: str) -> None:
        self._db, self._table = db, table

    def changed(self, since: int, until: int) -> list[int]:
        query = f"SELECT block FROM {self._table} INDEXED BY {self._table}_by_revision"
        return [block for (block,) in self._db.execute(f"{query} WHERE revision > ? AND revision <= ?", [since, until])]

    def read(self, numbers: Sequence[int]) -> sqlite3.Cursor:
        query = f"SELECT block, data, crc FROM {self._table} WHERE block {_AMONG}"
        return self._db.execute(query, [json.dumps(numbers)])

    def write(self, number: int, data: bytes, crc: int, revision: int) -> None:
        self._db.execute(f"REPLACE INTO {self._table} VALUES (?, ?, ?, ?)", [number, revision, crc, data])


def _binary_type(words: int) -> np.dtype[np.void]:
    return np.dtype([("has", "u1"), *[(str(place), "<u8") for place in range(words)]])


def _binary_words(vectors: NDArray[Any]) -> NDArray[np.uint64]:
    binary = np.zeros((len(vectors), -(-vectors.shape[1] // 64) * 64), bool)
    binary[:, : vectors.shape[1]] = vectors > 0
    return np.packbits(binary, axis=1).view("<u8")
