"""What search needs of the index's storage, with the logic that SQLite and PostgreSQL share.

A back end stores and fetches, and never scores: postings give the candidates and the term statistics, and attributes
give the neighbours. So every back end ranks alike.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from contextlib import AbstractContextManager
from itertools import groupby
from operator import itemgetter
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from everlog.core.records import Json
from everlog.search.index import packing
from everlog.search.index.base import ATTRIBUTES, Attributes, DamagedIndexError, Ids, Mask, Passage, Postings, Values
from everlog.search.index.packing import BlockTable, ColumnCache, PassageRow, PostingRow, Rows, write_records

LAST = 2**62
"""Greater than any `seq` or count."""


class Index(Protocol):
    """One space's index, shared by threads and processes. `timeout` is the seconds to wait for a lock."""

    def exists(self) -> bool:
        """Whether there is a store to index. Until there is, nothing else may be called, as it would create one."""

    def may_hold_text(self) -> bool:
        """False only if it is certain to hold none, so that an erase need not build the index just to clean it."""

    def reading(self, timeout: float) -> AbstractContextManager["Transaction"]: ...

    def writing(self, timeout: float) -> AbstractContextManager["Transaction"]:
        """Excludes other writers."""

    def discard(self, timeout: float) -> None:
        """Start again from nothing, whatever state the index is in."""

    def scrub(self, timeout: float) -> None:
        """Leave no trace of what was removed."""

    def size(self) -> int:
        """In bytes."""

    def close(self) -> None: ...


class Transaction(ABC):
    """One consistent view of the index. Its writes commit together, and show in `attributes` only after that."""

    def __init__(self, identity: str, number: int, blocks: BlockTable, cache: ColumnCache) -> None:
        self.identity = identity
        """Differs once the index has been discarded."""
        self.revision = f"{identity}:{number}"
        """Differs whenever the content does."""
        self._number, self._attribute_blocks, self._attribute_cache = number, blocks, cache

    def attributes(self) -> Attributes:
        return self._attribute_cache.read(self._attribute_blocks, ATTRIBUTES, self.identity, self._number)

    def postings(self, terms: Collection[str]) -> Postings:
        """Of those `terms` that the index has."""
        return packing.by_term(self._posting_rows(list(terms)) if terms else [])

    def passages(self, ids: Sequence[int]) -> list[Passage]:
        """In the order of `ids`, which all exist."""
        found = {row[0]: packing.passage_of(*row) for row in (self._rows_by_id(ids) if ids else ())}
        if found.keys() != set(ids):
            raise DamagedIndexError("a passage is missing")
        return [found[id] for id in ids]

    def passages_of(self, source: str, first: int = 0, last: int = LAST, *, limit: int = LAST) -> list[Passage]:
        """Those with a `seq` from `first` to `last`, in order. Past `limit`, only the rest of the last `seq` comes."""
        found = [packing.passage_of(*row) for row in self._rows_by_seq(packing.encode(source), first, last, limit)]
        if len(found) == limit:
            last = found[-1].seq
            found = [passage for passage in found if passage.seq < last] + self.passages_of(source, last, last)
        return sorted(found, key=lambda passage: (passage.seq, passage.offset))

    def add(self, passages: Sequence[Passage], attributes: NDArray[np.void]) -> None:
        self.amend(passages, attributes)
        self._append_postings(packing.postings_of(passages))

    def amend(self, passages: Sequence[Passage], attributes: NDArray[np.void]) -> None:
        """Replace passages whose text and terms are unchanged. They keep their vectors."""
        self._write_rows(map(packing.row_of, {passage.id: passage for passage in passages}.values()))
        write_records(self._attribute_blocks, packing.ids_of(passages), attributes, self._number + 1)

    def remove(self, passages: Sequence[Passage]) -> None:
        """With their attributes, postings and vectors."""
        for block, rows in groupby(packing.postings_of(passages), itemgetter(0)):
            gone = {term: data for _, term, data, _ in rows}
            self._append_postings(packing.rows_without(self._take_postings(block, list(gone)), gone))
        ids = packing.ids_of(passages)
        self._delete(ids)
        write_records(self._attribute_blocks, ids, np.zeros(len(ids), ATTRIBUTES), self._number + 1)

    @abstractmethod
    def containing(self, text: str) -> Ids:
        """The passages whose text, followed by `overlap`, contains `text`."""

    @abstractmethod
    def metadata(self, name: str) -> Json:
        """What search stored under `name`, such as how far a log is indexed. Empty if nothing."""

    @abstractmethod
    def set_metadata(self, name: str, value: Json | None, stamp: str = "") -> None:
        """None removes it. `stamp` is the store's stamp of the log or file called `name`."""

    @abstractmethod
    def stamps(self, names: Collection[str] | None = None, *, prefix: str = "") -> dict[str, str]:
        """The stamp that was stored for each of `names`, or else for each name that starts with `prefix`."""

    @abstractmethod
    def embedded(self) -> Ids:
        """The passages that have a vector, even one of zeros."""

    @abstractmethod
    def vectors(self, ids: Ids, size: int) -> NDArray[np.int8]:
        """A row of `size` numbers for each of `ids`, with zeros where there is no vector."""

    @abstractmethod
    def nearest(self, vector: Values, among: Mask, count: int) -> Ids:
        """The `count` nearest passages by Hamming distance between binary vectors. A tie goes to the lower id.

        A binary vector has one bit for each number of a vector: whether that number is positive.
        """

    @abstractmethod
    def set_vectors(self, ids: Ids, vectors: NDArray[np.int8]) -> None: ...

    @abstractmethod
    def drop_vectors(self) -> None: ...

    @abstractmethod
    def _rows_by_id(self, ids: Sequence[int]) -> Rows:
        """The id, text, details and checksum of each passage."""

    @abstractmethod
    def _rows_by_seq(self, source: bytes, first: int, last: int, limit: int) -> Rows:
        """The same columns, in order of `seq`."""

    @abstractmethod
    def _write_rows(self, rows: Iterable[PassageRow]) -> None: ...

    @abstractmethod
    def _delete(self, ids: Ids) -> None:
        """The rows and the vectors of these passages."""

    @abstractmethod
    def _posting_rows(self, terms: list[str]) -> Iterable[PostingRow]: ...

    @abstractmethod
    def _append_postings(self, rows: Iterable[PostingRow]) -> None: ...

    @abstractmethod
    def _take_postings(self, block: int, terms: list[str]) -> list[PostingRow]:
        """Delete these rows, and return them."""
