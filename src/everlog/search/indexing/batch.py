"""The changes of one transaction, gathered so that they are written together, with a count of the work done.

Work is in estimated microseconds of one slow core. It is computed from sizes and never measured, so that the same
store is indexed equally far on an idle machine and on a busy one.
"""

import time
from collections import defaultdict
from dataclasses import dataclass, replace

from everlog.core.frozen import Frozen
from everlog.core.records import Entry
from everlog.search.index.base import Passage
from everlog.search.index.interface import Transaction
from everlog.search.passages import DETAIL_TERM, OVERLAP, attributes_of, is_prose, passage_end, terms_of

PAGE = 128
"""How many stored passages are read, changed or removed in one step."""
_PASSAGE_WORK = 150
_GRACE_SECONDS = 0.5
"""A transaction also ends this long after its estimate, since a busy machine would keep the lock for much longer."""


class IndexItem(Frozen):
    """An entry to index. Its text is masked already."""

    entry: Entry
    offset: int = 0
    """Where its text starts in its message."""
    title: str = ""
    """More words by which its first passage is found."""
    is_detail: bool = False
    """It is a note's key, tag or reason."""
    opens_turn: bool = False


@dataclass(slots=True)
class PassageCursor:
    """Where the next passage goes. The first six fields are those of a `Passage`."""

    source: str
    seq: int = 0
    group: int = 0
    previous: int = 0
    is_retired: bool = False
    turn: int = 0
    last: int = 0
    """The id of the passage that was put last."""
    start: int = 0
    lines: int = 0
    """How many characters and line breaks of the current item are indexed."""


class IndexBatch:
    def __init__(self, index: Transaction, allowance: float) -> None:
        self.index, self.work = index, 0
        self.unfinished = unfinished_sources(index)
        self._allowance, self._deadline = allowance, time.monotonic() + allowance / 1e6 + _GRACE_SECONDS
        self._counters = {"ids": 0, "groups": 0} | index.metadata("counters")
        self._added: list[Passage] = []
        self._amended: list[Passage] = []
        self._replaced: dict[tuple[str, ...], list[Passage]] = defaultdict(list)

    @property
    def is_full(self) -> bool:
        return self.work >= self._allowance or (self.work > 0 and time.monotonic() > self._deadline)

    def new_group(self) -> int:
        return self._next("groups")

    def put(self, cursor: PassageCursor, item: IndexItem) -> bool:
        """Index the next passage of `item`, and move `cursor` past it. Return whether it was the item's last."""
        entry, start = item.entry, cursor.start
        end = passage_end(entry.text, start)
        piece = entry
        if end - start < len(entry.text):
            piece = replace(entry, text=entry.text[start:end], line=entry.line and entry.line + cursor.lines)
        terms = DETAIL_TERM if item.is_detail else terms_of(piece, "" if start else item.title)
        same = self._replaced.get((piece.text, terms, piece.privacy, piece.part))
        old = same.pop() if same else None
        id, is_in_chain = old.id if old else self._next("ids"), is_prose(entry)
        if entry.kind == "message" and ((item.opens_turn and not start) or (is_in_chain and not cursor.turn)):
            cursor.turn = id
        passage = Passage(
            id=id,
            source=cursor.source,
            seq=cursor.seq,
            entry=piece,
            offset=item.offset + start,
            overlap=entry.text[end : end + OVERLAP],
            terms=terms,
            group=cursor.group,
            turn=cursor.turn if entry.kind == "message" else 0,
            previous=cursor.last if start else cursor.previous * is_in_chain,
            is_continuation=start > 0,
            entry_length=len(entry.text),
            is_retired=cursor.is_retired,
            lasting=old.lasting if old else None,
        )
        if passage != old:
            (self._amended if old else self._added).append(passage)
        self.work += _work_for(passage) // (2 if old else 1)
        is_last, cursor.last, cursor.previous = end == len(entry.text), id, id if is_in_chain else cursor.previous
        cursor.start, cursor.lines = (0, 0) if is_last else (end, cursor.lines + piece.text.count("\n"))
        return is_last

    def put_whole(self, cursor: PassageCursor, item: IndexItem) -> None:
        while not self.put(cursor, item):
            pass

    def replace(self, passages: list[Passage]) -> None:
        """Remove these at the next `flush`, except those that `put` gives again: they keep their ids and vectors."""
        for passage in reversed(passages):
            self._replaced[passage.entry.text, passage.terms, passage.entry.privacy, passage.entry.part].append(passage)

    def amend(self, passages: list[Passage]) -> None:
        self._amended += passages
        self.work += _PASSAGE_WORK * len(passages)

    def remove_from(self, source: str, first: int) -> bool:
        """Remove the passages of `source` from this `seq` on. Return False if the batch is full before that is done."""
        self.flush()
        while page := self.index.passages_of(source, first, limit=PAGE):
            if self.is_full:
                return False
            self.index.remove(page)
            self.work += sum(map(_work_for, page))
        return True

    def flush(self) -> None:
        """Write the passages, so that reads in this transaction see them."""
        if unused := [passage for same in self._replaced.values() for passage in same]:
            self.index.remove(unused)
            self.work += sum(map(_work_for, unused))
        if self._amended:
            self.index.amend(self._amended, attributes_of(self._amended))
        if self._added:
            self.index.add(self._added, attributes_of(self._added))
        self._added, self._amended = [], []
        self._replaced.clear()

    def finish(self) -> None:
        self.flush()
        self.index.set_metadata("counters", self._counters)
        self.index.set_metadata("unfinished", dict.fromkeys(sorted(self.unfinished)) or None)

    def _next(self, counter: str) -> int:
        self._counters[counter] += 1
        return int(self._counters[counter])


def unfinished_sources(index: Transaction) -> set[str]:
    """The logs, files and long messages that have work left, whatever their stamps say."""
    return set(index.metadata("unfinished"))


def _work_for(passage: Passage) -> int:
    return _PASSAGE_WORK + len(passage.entry.text) // 2 + len(passage.terms)
