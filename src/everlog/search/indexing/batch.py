"""Changes to the index, gathered so that they are written together."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from everlog.records import Entry
from everlog.search.facts import facts_of
from everlog.search.passages import DETAIL_TERM, pieces, terms_of
from everlog.store.index import Passage, Transaction

_FULL = 4096
"""Passages in a transaction: enough to be quick, and few enough that other writers wait under a second."""


@dataclass(slots=True)
class Slot:
    """Where the next passage goes."""

    source: str
    seq: int = 0
    thread: int = 0
    previous: int = 0
    is_retired: bool = False


class Batch:
    def __init__(self, index: Transaction) -> None:
        self.index = index
        self._counters = {"ids": 0, "threads": 0} | index.mark("counters")
        self._work = 0
        self._added: list[Passage] = []
        self._amended: list[Passage] = []
        self._spare: dict[tuple[str, str, str], list[Passage]] = defaultdict(list)

    @property
    def is_full(self) -> bool:
        return self._work >= _FULL

    def new_thread(self) -> int:
        return self._next("threads")

    def offer(self, passages: list[Passage]) -> None:
        """Let `put` use these again, which spares embedding them again. `flush` removes those that it did not."""
        for passage in reversed(passages):
            self._spare[passage.entry.text, passage.terms, passage.entry.privacy].append(passage)

    def put(self, slot: Slot, entry: Entry, offset: int = 0, title: str = "", *, is_detail: bool = False) -> None:
        """Index `entry`, and move `slot` past it. The words of `title` also find its first passage."""
        for piece, start, ahead in pieces(entry, offset):
            terms = DETAIL_TERM if is_detail else terms_of(piece, title if start == offset else "")
            same = self._spare.get((piece.text, terms, piece.privacy))
            old = same.pop() if same else None
            passage = Passage(
                id=old.id if old else self._next("ids"),
                source=slot.source,
                seq=slot.seq,
                entry=piece,
                offset=start,
                ahead=ahead,
                terms=terms,
                thread=slot.thread,
                previous=slot.previous,
                whole=len(entry.text),
                is_retired=slot.is_retired,
            )
            if passage != old:
                (self._amended if old else self._added).append(passage)
            slot.previous = passage.id
            self._work += 1

    def amend(self, passages: Iterable[Passage]) -> None:
        self._amended += passages

    def flush(self) -> None:
        if unused := [passage for same in self._spare.values() for passage in same]:
            self.index.remove(unused)
        if self._amended:
            self.index.amend(self._amended, facts_of(self._amended))
        if self._added:
            self.index.add(self._added, facts_of(self._added))
        self.index.set_mark("counters", self._counters)
        self._added, self._amended = [], []
        self._spare.clear()

    def _next(self, counter: str) -> int:
        self._counters[counter] += 1
        return int(self._counters[counter])
