"""How passages, postings and attributes are laid out as bytes. Both back ends store these bytes.

A posting is 32 bits: the passage's id, then its count of the term. A term has a row for each block of ids, so adding
a passage appends to a few short rows, and nothing is ever merged.

Attributes are a fixed-size record for each passage id: stored in blocks, and kept in memory as one array a field.
"""

import json
import threading
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields
from datetime import datetime
from functools import lru_cache
from itertools import chain, groupby, pairwise, repeat
from operator import attrgetter
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from everlog.core.records import Entry
from everlog.search.index.base import Attributes, DamagedIndexError, Ids, Passage, Postings

_OF_ENTRY = [each.name for each in fields(Entry) if each.name != "text"]
_OF_PASSAGE = [each.name for each in fields(Passage) if each.name not in ("id", "entry", "overlap")]
_entry_values, _passage_values = attrgetter(*_OF_ENTRY), attrgetter(*_OF_PASSAGE)
_dump = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=datetime.isoformat).encode
_load = json.JSONDecoder().raw_decode

LAYOUT = zlib.crc32(" ".join(_OF_ENTRY + _OF_PASSAGE).encode())
"""Values are stored by position, so rows cannot be read once a field is added or moved."""
BLOCK_BITS = 14
"""A block of postings covers 2 ** BLOCK_BITS ids."""
_MAX_COUNT = 15
"""A posting counts a term up to this many times."""
_COUNT_BITS = _MAX_COUNT.bit_length()
_POSTING = np.dtype("<u4")
_RECORDS_A_BLOCK = 256
_BLOCKS_AT_ONCE = 64

Rows = Iterable[Sequence[Any]]
PassageRow = tuple[int, bytes, int, bytes, bytes, int]
"""Id, source, seq, text, details and checksum."""
PostingRow = tuple[int, str, bytes, int]
"""Block, term, data and total. The total, which is the sum of the postings, is a checksum that an append can update."""


def encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def decode(data: bytes) -> str:
    return data.decode("utf-8", "surrogatepass")


def row_of(passage: Passage) -> PassageRow:
    text = encode(passage.entry.text + passage.overlap)
    details = encode(_dump([len(passage.entry.text), _entry_values(passage.entry), _passage_values(passage)]))
    return passage.id, encode(passage.source), passage.seq, text, details, zlib.crc32(details, zlib.crc32(text))


def ids_of(passages: Sequence[Passage]) -> Ids:
    return np.array([passage.id for passage in passages], np.intp)


def vectors_by_id(rows: Iterable[tuple[int, bytes]], ids: Ids, size: int) -> NDArray[np.int8]:
    found, zeros = dict(rows), bytes(size)
    try:
        return np.frombuffer(b"".join([found.get(id, zeros) for id in ids.tolist()]), np.int8).reshape(-1, size)
    except (TypeError, ValueError):
        raise DamagedIndexError("a vector is malformed") from None


@lru_cache(maxsize=1024)  # A search reads many passages twice, and the next is often on the same subject.
def passage_of(id: int, text: Any, details: Any, crc: int) -> Passage:
    if not (type(text) is type(details) is bytes) or zlib.crc32(details, zlib.crc32(text)) != crc:
        raise DamagedIndexError("a passage's checksum is wrong")
    length, of_entry, of_passage = _load(decode(details))[0]
    values, words = dict(zip(_OF_ENTRY, of_entry, strict=True)), decode(text)
    values["at"] = datetime.fromisoformat(values["at"])
    values["until"] = values["until"] and datetime.fromisoformat(values["until"])
    entry = Entry(text=words[:length], **values)
    return Passage(id=id, entry=entry, overlap=words[length:], **dict(zip(_OF_PASSAGE, of_passage, strict=True)))


def postings_of(passages: Sequence[Passage]) -> Iterator[PostingRow]:
    """In order of block and term, which is the order in which they are quickest to store."""
    for block, in_block in groupby(sorted(passages, key=attrgetter("id")), lambda passage: passage.id >> BLOCK_BITS):
        words = {passage.id: passage.terms.split() for passage in in_block}
        occurrences = list(chain.from_iterable(words.values()))
        numbers = {term: number for number, term in enumerate(sorted(set(occurrences)))}
        pairs = np.fromiter(map(numbers.__getitem__, occurrences), np.int64, len(occurrences)) << 32
        pairs, counts = np.unique(pairs | np.repeat([*words], [*map(len, words.values())]), return_counts=True)
        packed = (pairs.astype(_POSTING) << _COUNT_BITS | np.minimum(counts, _MAX_COUNT)).astype(_POSTING)
        starts = pairs.searchsorted(np.arange(len(numbers)) << 32)
        data, cuts = packed.tobytes(), [*(starts * _POSTING.itemsize).tolist(), None]
        totals = np.add.reduceat(packed, starts, dtype=np.int64).tolist()
        yield from zip(repeat(block), numbers, [data[start:end] for start, end in pairwise(cuts)], totals)


def rows_without(rows: Iterable[PostingRow], gone: dict[str, bytes]) -> Iterator[PostingRow]:
    """What is left of `rows` without the postings that `gone` has for each term."""
    for block, term, *stored in rows:
        unwanted = set(np.frombuffer(gone[term], _POSTING).tolist())
        if kept := [posting for posting in _unpacked([stored]).tolist() if posting not in unwanted]:
            yield block, term, np.array(kept, _POSTING).tobytes(), sum(kept)


def by_term(rows: Iterable[PostingRow]) -> Postings:
    found = defaultdict(list)
    for _, term, *stored in sorted(rows):
        found[term].append(stored)
    return {
        term: ((packed >> _COUNT_BITS).astype(np.intp), (packed & _MAX_COUNT).astype(np.float32))
        for term in found
        for packed in [_unpacked(found[term])]
    }


def _unpacked(rows: Sequence[Sequence[Any]]) -> NDArray[np.uint32]:
    try:
        packed = np.frombuffer(b"".join(data for data, _ in rows), _POSTING)
        if int(packed.sum(dtype=np.uint64)) == sum(total for _, total in rows):
            return packed
    except (TypeError, ValueError):
        raise DamagedIndexError("postings are malformed") from None
    raise DamagedIndexError("the checksum of some postings is wrong")


class BlockTable(Protocol):
    """A table of numbered blocks, seen through one transaction."""

    def changed(self, since: int, until: int) -> list[int]:
        """The numbers of those that were last written after revision `since`, and up to `until`."""

    def read(self, numbers: Sequence[int]) -> Iterable[tuple[int, bytes, int]]:
        """The number, data and checksum of each that exists."""

    def write(self, number: int, data: bytes, crc: int, revision: int) -> None: ...


class ColumnCache:
    """A process's copy of a table of fixed-size records, as one array for each field."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._known: tuple[object, int, Attributes] = None, -1, {}

    def read(self, table: BlockTable, dtype: np.dtype[np.void], identity: str, revision: int) -> Attributes:
        """The arrays at `revision`. Only blocks that changed are read, and arrays once given out never change."""
        with self._lock:
            cached_for, since, columns = self._known
            if cached_for != (identity, dtype) or since > revision:
                since, columns = -1, {name: np.zeros(1, dtype[name]) for name in dtype.names or ()}
            if since < revision:
                columns = _updated(table, dtype, columns, table.changed(since, revision))
                self._known = (identity, dtype), revision, columns
            return columns


def write_records(table: BlockTable, ids: Ids, records: NDArray[np.void], revision: int) -> None:
    blocks = ids // _RECORDS_A_BLOCK
    for block in set(blocks.tolist()):
        content = np.zeros(_RECORDS_A_BLOCK, records.dtype)
        for _, *stored in table.read([block]):
            content = np.frombuffer(checked(*stored), records.dtype).copy()
        content[ids[blocks == block] % _RECORDS_A_BLOCK] = records[blocks == block]
        data = content.tobytes()
        table.write(block, data, zlib.crc32(data), revision)


def padded(column: NDArray[Any], size: int) -> NDArray[Any]:
    """A copy of `column`, with zeros added if it is shorter than `size`."""
    longer = np.zeros(max(size, len(column)), column.dtype)
    longer[: len(column)] = column
    return longer


def checked(data: object, crc: object) -> bytes:
    """SQLite notices damage to its own structure, but not to what it stores."""
    if not isinstance(data, bytes) or zlib.crc32(data) != crc:
        raise DamagedIndexError("a checksum is wrong")
    return data


def _updated(table: BlockTable, dtype: np.dtype[np.void], old: Attributes, changed: list[int]) -> Attributes:
    if not changed:
        return old
    new = {name: padded(column, (max(changed) + 1) * _RECORDS_A_BLOCK) for name, column in old.items()}
    for start in range(0, len(changed), _BLOCKS_AT_ONCE):
        some = list(table.read(changed[start : start + _BLOCKS_AT_ONCE]))
        joined = b"".join(checked(data, crc) for _, data, crc in some)
        records = np.frombuffer(joined, dtype).reshape(-1, _RECORDS_A_BLOCK)
        blocks = [block for block, _, _ in some]
        for name, column in new.items():
            column.reshape(-1, _RECORDS_A_BLOCK)[blocks] = records[name]
    return new
