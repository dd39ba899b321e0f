"""The seam between search and the storage of its index. All that is behind it can be derived again.

A back end stores and fetches, and never scores: postings give the candidates and the term statistics, and facts
give the neighbours. So every back end ranks alike.
"""

from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from everlog.core.errors import EverlogError
from everlog.core.records import Entry, Json

Ids = NDArray[np.intp]
Values = NDArray[np.float32]

Mask = NDArray[np.bool_]
"""One truth value for each passage id."""
Facts = dict[str, NDArray[Any]]
"""Each field of `FACTS` as an array by passage id. Where no passage has the id, as with 0, every field is 0."""

FACTS = np.dtype(
    [
        *[(name, "<f8") for name in ("at", "until")],
        *[(name, "<u8") for name in ("session", "project", "agent", "wording")],
        *[(name, "<u4") for name in ("thread", "previous", "whole")],
        *[(name, "<u2") for name in ("terms", "bytes")],
        *[(name, "u1") for name in ("kind", "role", "origin", "privacy", "state", "traits", "selves")],
    ]
)
"""What filtering and ranking need to know of a passage without reading it. search/facts.py fills it in."""
MAX_COUNT = 15
"""A posting counts a term up to this many times."""


class DamagedIndexError(EverlogError):
    """The index cannot be trusted. Discard it, and build it again."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Passage:
    """A stretch of an entry. Its id, from 1, is never given to other text or terms."""

    id: int
    source: str
    """The log or document that it came from."""
    seq: int
    """Its event's number in the log, or 0."""
    entry: Entry
    """With the text and the first line of this passage alone."""
    offset: int
    ahead: str
    """The first characters of the entry's next passage, so that a string is found across the cut."""
    terms: str
    """As they were indexed, with spaces between."""
    thread: int
    """Numbers the session or file that is read as a whole with it, or is 0 if it stands alone."""
    previous: int
    """The id of the passage before it, or 0."""
    whole: int
    """The length of its whole entry."""
    is_retired: bool = False


class Transaction(Protocol):
    """One consistent view of the index. Writes land together when it ends well, and show in `facts` only then."""

    identity: str
    """Differs once the index has been discarded."""
    revision: str
    """Differs whenever the content does."""

    def mark(self, name: str) -> Json:
        """What search noted under `name`, such as how far a log is indexed. Empty if nothing."""

    def stamps(self, names: Collection[str] | None = None, *, prefix: str = "") -> dict[str, str]:
        """The stamp of each mark among `names`, or else of each whose name starts with `prefix`."""

    def set_mark(self, name: str, value: Json | None, stamp: str = "") -> None:
        """None removes it."""

    def facts(self) -> Facts: ...

    def postings(self, terms: Collection[str]) -> dict[str, tuple[Ids, NDArray[np.float32]]]:
        """For each of `terms` that is known, the passages that hold it, in order of id, and how many times."""

    def passages(self, ids: Sequence[int]) -> list[Passage]:
        """In the order of `ids`, which all exist."""

    def passages_of(self, source: str, first: int = 0, last: int | None = None) -> list[Passage]:
        """Those with a `seq` from `first` to `last`, by `seq` and then `offset`."""

    def containing(self, text: str) -> Ids:
        """The passages whose text, followed by `ahead`, holds `text`."""

    def add(self, passages: Sequence[Passage], facts: NDArray[np.void]) -> None: ...

    def amend(self, passages: Sequence[Passage], facts: NDArray[np.void]) -> None:
        """Replace passages whose text and terms are unchanged. They keep their vectors."""

    def remove(self, passages: Sequence[Passage]) -> None:
        """With their facts, postings and vectors."""

    def embedded(self) -> Ids:
        """The passages that have a vector, even one of zeros."""

    def vectors(self, ids: Ids, size: int) -> NDArray[np.int8]:
        """A row of `size` numbers for each of `ids`, with zeros where there is no vector."""

    def nearest(self, vector: NDArray[np.float32], among: Mask, count: int) -> Ids:
        """The `count` passages whose vector's signs differ least from `vector`'s. A tie goes to the lower id."""

    def set_vectors(self, ids: Ids, vectors: NDArray[np.int8]) -> None: ...

    def drop_vectors(self) -> None: ...


class Index(Protocol):
    """One space's index, shared by threads and processes. `timeout` is the seconds to wait for a lock."""

    def exists(self) -> bool:
        """Whether there is a store to index. Until there is, nothing else may be called, as it would create one."""

    def was_begun(self) -> bool:
        """False only if it is certain to hold no text, so that an erase need not build it to clean it."""

    def reading(self, timeout: float) -> AbstractContextManager[Transaction]: ...

    def writing(self, timeout: float) -> AbstractContextManager[Transaction]:
        """Excludes other writers."""

    def discard(self, timeout: float) -> None:
        """Start again from nothing, whatever state the index is in."""

    def scrub(self, timeout: float) -> None:
        """Leave no trace of what was removed."""

    def size(self) -> int:
        """In bytes."""

    def close(self) -> None: ...
