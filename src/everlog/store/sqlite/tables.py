"""The index's tables, seen through one transaction."""

import json
import sqlite3
import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from everlog.records import Json
from everlog.store.index import FACTS, MAX_COUNT, DamagedIndexError, Facts, Ids, Mask, Passage
from everlog.store.sqlite.columns import Columns, checked, padded
from everlog.store.sqlite.rows import decode, encode, passage_of, row_of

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

# A posting is 32 bits: the passage's id, then its count of the term. A term has a row for each block of ids, so adding
# a passage appends to a few short rows, and nothing is ever merged. A row's `total`, the sum of its postings, is a
# checksum that an append can keep up.
_COUNT_BITS = MAX_COUNT.bit_length()
_BLOCK_BITS = 14
_POSTING = np.dtype("<u4")
_APPEND = """
INSERT INTO postings VALUES (?, ?, ?, ?)
ON CONFLICT (block, term) DO UPDATE SET data = CAST(data || excluded.data AS BLOB), total = total + excluded.total
"""
_AMONG = "IN (SELECT value FROM json_each(?))"
_NO_VECTOR, _ZEROS, _SIGNS = range(3)


class Tables:
    def __init__(self, db: sqlite3.Connection, identity: str, revision: int, facts: Columns, signs: Columns) -> None:
        self.revision = f"{identity}:{revision}"
        self._db, self.identity, self._number = db, identity, revision
        self._facts, self._signs = facts, signs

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
        return self._facts.read(self._db, FACTS, self.identity, self._number)

    def postings(self, terms: Collection[str]) -> dict[str, tuple[Ids, NDArray[np.float32]]]:
        blocks = list(range((len(self.facts()["kind"]) >> _BLOCK_BITS) + 1))
        rows = defaultdict(list)
        for _, term, *row in sorted(self._among("block, term, data, total FROM postings", block=blocks, term=[*terms])):
            rows[term].append(row)
        return {
            term: ((packed >> _COUNT_BITS).astype(np.intp), (packed & MAX_COUNT).astype(np.float32))
            for term in rows
            for packed in [_unpacked(rows[term])]
        }

    def passages(self, ids: Sequence[int]) -> list[Passage]:
        found = {row[0]: passage_of(*row) for row in self._among("id, text, details, crc FROM passages", id=ids)}
        if found.keys() != set(ids):
            raise DamagedIndexError("a passage is missing")
        return [found[id] for id in ids]

    def passages_of(self, source: str, first: int = 0, last: int | None = None) -> list[Passage]:
        rows = self._db.execute(
            "SELECT id, text, details, crc FROM passages WHERE source = ? AND seq BETWEEN ? AND ?",
            [encode(source), first, 2**62 if last is None else last],
        )
        return sorted((passage_of(*row) for row in rows), key=lambda passage: (passage.seq, passage.offset))

    def containing(self, text: str) -> Ids:
        rows = self._db.execute("SELECT id FROM passages WHERE instr(text, ?)", [encode(text)])
        return np.fromiter((id for (id,) in rows), np.intp)

    def add(self, passages: Sequence[Passage], facts: NDArray[np.void]) -> None:
        self.amend(passages, facts)
        self._db.executemany(
            _APPEND,
            (
                (block, term, np.array(packed, _POSTING).tobytes(), sum(packed))
                for block, by_term in _postings_of(passages).items()
                for term, packed in sorted(by_term.items())
            ),
        )

    def amend(self, passages: Sequence[Passage], facts: NDArray[np.void]) -> None:
        self._db.executemany("REPLACE INTO passages VALUES (?, ?, ?, ?, ?, ?)", map(row_of, passages))
        self._facts.write(self._db, _ids(passages), facts, self._number + 1)

    def remove(self, passages: Sequence[Passage]) -> None:
        for block, by_term in _postings_of(passages).items():
            for term, *row in list(self._among("term, data, total FROM postings", block=[block], term=list(by_term))):
                gone = set(by_term[term])
                self._db.execute("DELETE FROM postings WHERE block = ? AND term = ?", [block, term])
                if kept := [posting for posting in _unpacked([row]).tolist() if posting not in gone]:
                    self._db.execute(_APPEND, [block, term, np.array(kept, _POSTING).tobytes(), sum(kept)])
        ids = _ids(passages)
        for table in ("passages", "vectors"):
            self._db.execute(f"DELETE FROM {table} WHERE id {_AMONG}", [json.dumps(ids.tolist())])
        self._facts.write(self._db, ids, np.zeros(len(ids), FACTS), self._number + 1)
        if words := self.mark("signs").get("words"):
            self._signs.write(self._db, ids, np.zeros(len(ids), _signs_type(words)), self._number + 1)

    def embedded(self) -> Ids:
        return np.flatnonzero(self._sign_columns()["has"] != _NO_VECTOR)

    def vectors(self, ids: Ids, size: int) -> NDArray[np.int8]:
        found, zeros = dict(self._among("id, data FROM vectors", id=ids.tolist())), bytes(size)
        try:
            return np.frombuffer(b"".join([found.get(id, zeros) for id in ids.tolist()]), np.int8).reshape(-1, size)
        except (TypeError, ValueError):
            raise DamagedIndexError("a vector is malformed") from None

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
        self._signs.write(self._db, ids, records, self._number + 1)
        rows = zip(ids[is_real].tolist(), map(np.ndarray.tobytes, vectors[is_real]), strict=True)
        self._db.executemany("REPLACE INTO vectors VALUES (?, ?)", rows)

    def drop_vectors(self) -> None:
        for table in ("vectors", "signs"):
            self._db.execute(f"DELETE FROM {table}")
        self.set_mark("signs", None)

    def _sign_columns(self) -> Facts:
        if not (mark := self.mark("signs")):
            return {"has": np.zeros(1, np.uint8)}
        # `since` differs after `drop_vectors`, so that no process keeps the signs of the model before.
        return self._signs.read(self._db, _signs_type(mark["words"]), f"{self.identity}:{mark['since']}", self._number)

    def _among(self, selection: str, **choices: Sequence[object]) -> sqlite3.Cursor:
        condition = " AND ".join(f"{column} {_AMONG}" for column in choices)
        return self._db.execute(f"SELECT {selection} WHERE {condition}", list(map(json.dumps, choices.values())))


def _ids(passages: Sequence[Passage]) -> Ids:
    return np.array([passage.id for passage in passages], np.intp)


def _postings_of(passages: Sequence[Passage]) -> dict[int, dict[str, list[int]]]:
    blocks: dict[int, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for passage in passages:
        by_term, shifted = blocks[passage.id >> _BLOCK_BITS], passage.id << _COUNT_BITS
        for term, count in Counter(passage.terms.split()).items():
            by_term[term].append(shifted | (count if count < MAX_COUNT else MAX_COUNT))
    return blocks


def _unpacked(rows: Sequence[Sequence[Any]]) -> NDArray[np.uint32]:
    try:
        packed = np.frombuffer(b"".join(data for data, _ in rows), _POSTING)
        if int(packed.sum(dtype=np.uint64)) == sum(total for _, total in rows):
            return packed
    except (TypeError, ValueError):
        raise DamagedIndexError("postings are malformed") from None
    raise DamagedIndexError("the checksum of some postings is wrong")


def _signs_type(words: int) -> np.dtype[np.void]:
    return np.dtype([("has", "u1"), *[(str(place), "<u8") for place in range(words)]])


def _sign_words(vectors: NDArray[Any]) -> NDArray[np.uint64]:
    signs = np.zeros((len(vectors), -(-vectors.shape[1] // 64) * 64), bool)
    signs[:, : vectors.shape[1]] = vectors > 0
    return np.packbits(signs, axis=1).view("<u8")
