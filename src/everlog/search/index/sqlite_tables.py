"""The index's tables, seen through one transaction."""

import json
import sqlite3
import zlib
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from everlog.core.records import Json
from everlog.search.index import packing
from everlog.search.index.base import FACTS, Facts, Ids, Mask, Passage
from everlog.search.index.packing import Columns, checked, decode, encode, padded, write_records

SCHEMA = """
CREATE TABLE state (version TEXT, identity TEXT, revision INTEGER);
CREATE TABLE marks (name BLOB PRIMARY KEY, stamp TEXT, value BLOB, crc INTEGER) WITHOUT ROWID;
CREATE TABLE passages (id INTEGER PRIMARY KEY, source BLOB, seq INTEGER, text BLOB, details BLOB, crc INTEGER);
CREATE INDEX passages_by_source ON passages (source, seq);
CREATE TABLE postings (block INTEGER, term TEXT, data BLOB, total INTEGER, PRIMARY KEY (block, term)) WITHOUT ROWID;
CREATE TABLE vectors (id INTEGER PRIMARY KEY, data BLOB);
CREATE TABLE facts (block INTEGER PRIMARY KEY, revision INTEGER, crc INTEGER, data BLOB);
CREATE INDEX facts_by_revision ON facts (revision);
CREATE TABLE signs (block INTEGER PRIMARY KEY, revision INTEGER, crc INTEGER, data BLOB);
CREATE INDEX signs_by_revision ON signs (revision);
"""

_APPEND = """
INSERT INTO postings VALUES (?, ?, ?, ?)
ON CONFLICT (block, term) DO UPDATE SET data = CAST(data || excluded.data AS BLOB), total = total + excluded.total
"""
_POSTINGS = "block, term, data, total FROM postings"
_AMONG = "IN (SELECT value FROM json_each(?))"
_NO_VECTOR, _ZEROS, _SIGNS = range(3)


class Tables:
    def __init__(self, db: sqlite3.Connection, identity: str, revision: int, facts: Columns, signs: Columns) -> None:
        self.revision = f"{identity}:{revision}"
        self._db, self.identity, self._number = db, identity, revision
        self._facts, self._signs = facts, signs
        self._fact_blocks, self._sign_blocks = _Blocks(db, "facts"), _Blocks(db, "signs")

    def mark(self, name: str) -> Json:
        row = self._db.execute("SELECT value, crc FROM marks WHERE name = ?", [encode(name)]).fetchone()
        return json.loads(checked(*row)) if row else {}

    def stamps(self, names: Collection[str] | None = None, *, prefix: str = "") -> dict[str, str]:
        ranges = [(name, name) for name in map(encode, names or ())]
        ranges += [(encode(prefix), encode(prefix) + b"\xff")] if names is None else []
        query = "SELECT CAST(name AS BLOB), stamp FROM marks WHERE name BETWEEN ? AND ?"
        return {decode(name): stamp for ends in ranges for name, stamp in self._db.execute(query, ends)}

    def set_mark(self, name: str, value: Json | None, stamp: str = "") -> None:
        if value is None:
            self._db.execute("DELETE FROM marks WHERE name = ?", [encode(name)])
        else:
            data = json.dumps(value).encode()
            self._db.execute("REPLACE INTO marks VALUES (?, ?, ?, ?)", [encode(name), stamp, data, zlib.crc32(data)])

    def facts(self) -> Facts:
        return self._facts.read(self._fact_blocks, FACTS, self.identity, self._number)

    def postings(self, terms: Collection[str]) -> dict[str, tuple[Ids, NDArray[np.float32]]]:
        blocks = list(range((len(self.facts()["kind"]) >> packing.BLOCK_BITS) + 1))
        return packing.by_term(self._among(_POSTINGS, block=blocks, term=[*terms]))

    def passages(self, ids: Sequence[int]) -> list[Passage]:
        return packing.passages_by_id(self._among("id, text, details, crc FROM passages", id=ids), ids)

    def passages_of(self, source: str, first: int = 0, last: int | None = None) -> list[Passage]:
        found = self._db.execute(
            "SELECT id, text, details, crc FROM passages WHERE source = ? AND seq BETWEEN ? AND ?",
            [encode(source), first, 2**62 if last is None else last],
        )
        return packing.passages_in_order(found)

    def containing(self, text: str) -> Ids:
        found = self._db.execute("SELECT id FROM passages WHERE instr(text, ?)", [encode(text)])
        return np.fromiter((id for (id,) in found), np.intp)

    def add(self, passages: Sequence[Passage], facts: NDArray[np.void]) -> None:
        self.amend(passages, facts)
        self._db.executemany(_APPEND, packing.rows_of(packing.postings_of(passages)))

    def amend(self, passages: Sequence[Passage], facts: NDArray[np.void]) -> None:
        self._db.executemany("REPLACE INTO passages VALUES (?, ?, ?, ?, ?, ?)", map(packing.row_of, passages))
        write_records(self._fact_blocks, packing.ids_of(passages), facts, self._number + 1)

    def remove(self, passages: Sequence[Passage]) -> None:
        gone, ids = packing.postings_of(passages), packing.ids_of(passages)
        for block, by_term in gone.items():
            taken = self._among(_POSTINGS, block=[block], term=list(by_term)).fetchall()
            self._db.executemany("DELETE FROM postings WHERE block = ? AND term = ?", (row[:2] for row in taken))
            self._db.executemany(_APPEND, packing.rows_without(taken, gone))
        for table in ("passages", "vectors"):
            self._db.execute(f"DELETE FROM {table} WHERE id {_AMONG}", [json.dumps(ids.tolist())])
        write_records(self._fact_blocks, ids, np.zeros(len(ids), FACTS), self._number + 1)
        if words := self.mark("signs").get("words"):
            write_records(self._sign_blocks, ids, np.zeros(len(ids), _signs_type(words)), self._number + 1)

    def embedded(self) -> Ids:
        return np.flatnonzero(self._sign_columns()["has"] != _NO_VECTOR)

    def vectors(self, ids: Ids, size: int) -> NDArray[np.int8]:
        return packing.vectors_by_id(self._among("id, data FROM vectors", id=ids.tolist()), ids, size)

    def nearest(self, vector: NDArray[np.float32], among: Mask, count: int) -> Ids:
        columns = self._sign_columns()
        size = len(columns["has"])
        distances = np.zeros(size, np.uint16)
        for place, word in enumerate(_sign_words(vector[None])[0] if len(columns) > 1 else ()):
            distances += np.bitwise_count(columns[str(place)] ^ word)
        ids = np.flatnonzero(padded(among, size)[:size] & (columns["has"] == _SIGNS))
        distances = distances[ids]
        within = np.flatnonzero(distances <= np.bincount(distances).cumsum().searchsorted(count))
        return ids[within[np.argsort(distances[within], kind="stable")[:count]]]

    def set_vectors(self, ids: Ids, vectors: NDArray[np.int8]) -> None:
        words, is_real = _sign_words(vectors), vectors.any(axis=1)
        records = np.zeros(len(ids), _signs_type(words.shape[1]))
        records["has"] = np.where(is_real, _SIGNS, _ZEROS)
        for place, column in enumerate(words.T):
            records[str(place)] = column
        if not self.mark("signs"):
            self.set_mark("signs", {"words": words.shape[1], "since": self._number})
        write_records(self._sign_blocks, ids, records, self._number + 1)
        real = zip(ids[is_real].tolist(), map(np.ndarray.tobytes, vectors[is_real]), strict=True)
        self._db.executemany("REPLACE INTO vectors VALUES (?, ?)", real)

    def drop_vectors(self) -> None:
        for table in ("vectors", "signs"):
            self._db.execute(f"DELETE FROM {table}")
        self.set_mark("signs", None)

    def _sign_columns(self) -> Facts:
        if not (mark := self.mark("signs")):
            return {"has": np.zeros(1, np.uint8)}
        # `since` differs after `drop_vectors`, so that no process keeps the signs of the model before.
        identity = f"{self.identity}:{mark['since']}"
        return self._signs.read(self._sign_blocks, _signs_type(mark["words"]), identity, self._number)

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


def _signs_type(words: int) -> np.dtype[np.void]:
    return np.dtype([("has", "u1"), *[(str(place), "<u8") for place in range(words)]])


def _sign_words(vectors: NDArray[Any]) -> NDArray[np.uint64]:
    signs = np.zeros((len(vectors), -(-vectors.shape[1] // 64) * 64), bool)
    signs[:, : vectors.shape[1]] = vectors > 0
    return np.packbits(signs, axis=1).view("<u8")
