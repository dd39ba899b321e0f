"""Finds the sources that the index is behind on, and works through them in short transactions, within limits.

A source is a session's log, a Markdown file or a long message. Each records in the index how far it has come, so any
thread or process can go on where another stopped. Work is in the unit of batch.py: estimated microseconds.
"""

import math
import time
from collections import deque
from collections.abc import Callable, Collection

from everlog.core.errors import BusyError
from everlog.core.frozen import Frozen
from everlog.log.session_log import SessionLog
from everlog.search.index.base import LOCK_TIMEOUT
from everlog.search.index.interface import Index, Transaction
from everlog.search.indexing.batch import IndexBatch, unfinished_sources
from everlog.search.indexing.logs import LONG_MESSAGES, LogIndexer
from everlog.search.indexing.texts import FILES, Text, Texts, index_text, needs_parsing
from everlog.store import SESSIONS, Store
from everlog.store.disk import LOCK_RETRY_SECONDS

Progress = Callable[[str, int, int], None]
"""Called after each transaction with what is being done, how much of it is done, and how much there is."""

_SOURCE_WORK = 600
"""For opening a source and saving its position."""
_TIME_SLICE = 1 / 4
"""After this share of a call's work, a source goes to the end of the queue."""
_LARGE_TEXT_WORK = 60_000
"""A text that takes more than this to parse comes last, and is parsed while the lock is free."""
_MANY_SOURCES, _MANY_EVENTS = 200, 5_000
"""A backlog with more of either is large."""
_SURVEY_SECONDS = 0.15
"""So is one that takes this much CPU time just to count, as when many logs end in a huge line."""


class WorkLimits(Frozen, kw_only=True):
    """The most that one call does. By default it does everything."""

    work: float = math.inf
    """A small backlog gets this much, which is meant to be enough for all of it."""
    work_if_large: float = math.inf
    """A large backlog or a large text cannot be finished in one call anyway, and gets only this much."""
    parsing: float = math.inf
    """For parsing large texts. One that needs more is left to a caller without limits."""
    batch: float = 1_000_000
    """For one transaction. A larger one indexes faster, and keeps other writers waiting for longer."""
    lock_seconds: float = LOCK_TIMEOUT
    only_known: bool = False
    """Leave out the sources of which the index has nothing yet."""


class CatchUpResult(Frozen):
    identity: str
    """The index's identity. If that has changed since, the rest no longer holds."""
    revision: str | None
    """The index's revision, if nothing had to be written."""
    behind: frozenset[str] = frozenset()
    """The sources that are still not up to date."""


def catch_up(
    store: Store, index: Index, limits: WorkLimits, *, list_all: bool = False, progress: Progress | None = None
) -> CatchUpResult:
    """Index what has changed. With limited work, a busy lock ends the call, and otherwise it raises `BusyError`.

    `list_all` looks at every log instead of the change feed, and so notices one that was copied in or deleted by hand.
    """
    run = _SourceQueue(store, index, limits, list_all, progress)
    try:
        if not run.work():  # Another process discarded the index meanwhile, so more is due than was thought.
            return catch_up(store, index, limits, list_all=True, progress=progress)
    except BusyError:
        if limits.work == math.inf:
            raise
    return run.outcome


class _SourceQueue:
    """One call's queue of sources. The first in the queue is the one that is being indexed."""

    def __init__(
        self, store: Store, index: Index, limits: WorkLimits, list_all: bool, progress: Progress | None
    ) -> None:
        self._store, self._index, self._limits, self._progress = store, index, limits, progress
        with index.reading(limits.lock_seconds) as seen:
            due, self._new_cursor = _due(store, seen, list_all)
            if limits.only_known:
                known = seen.stamps(due).keys() | unfinished_sources(seen)
                due, self._new_cursor = {name: stamp for name, stamp in due.items() if name in known}, None
            is_large = limits.work < math.inf and _is_large(store, seen, due)
            self.outcome = CatchUpResult(seen.identity, seen.revision, frozenset(due))
        self._stamps, self._queue, self._texts = due, deque(due), Texts(store)
        self._work_left, self._parsing_left = limits.work_if_large if is_large else limits.work, limits.parsing
        self._work_in_slice, self._done = 0, 0
        self._left_unparsed: set[str] = set()

    def work(self) -> bool:
        """Return False if the index was discarded meanwhile."""
        is_due = bool(self._queue or self._new_cursor)
        while is_due:
            with self._index.writing(self._limits.lock_seconds) as index:
                if index.identity != self.outcome.identity:
                    return False
                unparsed = self._write(index)
            self.outcome = CatchUpResult(self.outcome.identity, None, frozenset([*self._queue, *self._left_unparsed]))
            if self._progress:
                self._progress("Indexing sessions and files", self._done, self._done + len(self._queue))
            if unparsed:
                self._parse(unparsed)
            if is_due := bool(self._queue) and self._work_left > 0:
                time.sleep(3 * LOCK_RETRY_SECONDS)  # The lock has no queue, so leave a gap for whoever waits for it.
        return True

    def _write(self, index: Transaction) -> Text | None:
        """One transaction's work. It ends early at a large text that has to be parsed, and returns that."""
        batch, unparsed = IndexBatch(index, min(self._work_left, self._limits.batch)), None
        self._texts.notes = None
        while self._queue and not batch.is_full and not unparsed:
            name, before = self._queue[0], batch.work
            if self._is_done_already(batch, name):
                self._record(batch, name, is_done=True)
            elif name.startswith(SESSIONS):
                self._index_log(batch, name)
            else:
                unparsed = self._index_text(batch, name)
            batch.work += _SOURCE_WORK
            self._work_in_slice = self._work_in_slice + batch.work - before if name in batch.unfinished else 0
        if not unparsed and self._work_in_slice >= self._limits.work * _TIME_SLICE:
            self._queue.rotate(-1)
            self._work_in_slice = 0
        batch.finish()
        self._work_left -= batch.work
        if self._new_cursor and not any(name.startswith(SESSIONS) for name in self._queue):
            index.set_metadata("feed", {"cursor": self._new_cursor})
        return unparsed

    def _is_done_already(self, batch: IndexBatch, name: str) -> bool:
        """Another thread or process may have been quicker."""
        if name in batch.unfinished:
            return False
        return name.startswith(LONG_MESSAGES) or batch.index.stamps([name]).get(name) == self._stamps[name]

    def _index_log(self, batch: IndexBatch, name: str) -> None:
        indexer = LogIndexer(SessionLog(self._store, name.removeprefix(SESSIONS)), batch)
        self._record(batch, name, is_done=indexer.run(self._stamps[name]))
        for long_message in indexer.changed_long_messages():
            batch.unfinished.add(long_message)
            self._queue += [] if long_message in self._queue else [long_message]

    def _index_text(self, batch: IndexBatch, name: str) -> Text | None:
        text = self._texts.get(batch.index, name)
        if text.work_to_parse <= _LARGE_TEXT_WORK or not needs_parsing(batch.index, text):
            self._record(batch, name, is_done=index_text(batch, text))
            return None
        batch.work += text.work_to_parse // 100  # For reading it.
        if name in batch.unfinished:  # So it has waited for its turn already.
            return text
        batch.unfinished.add(name)
        self._texts.close(name)
        self._queue.rotate(-1)
        return None

    def _record(self, batch: IndexBatch, name: str, *, is_done: bool) -> None:
        if is_done:
            batch.unfinished.discard(name)
            self._texts.close(self._queue.popleft())
            self._done += 1
        else:
            batch.unfinished.add(name)

    def _parse(self, text: Text) -> None:
        if text.work_to_parse > self._parsing_left or self._work_left <= 0:
            self._left_unparsed.add(name := self._queue.popleft())
            self._texts.close(name)
        else:
            text.items()
            self._parsing_left -= text.work_to_parse
            self._work_left = min(self._work_left, self._limits.work_if_large)


def _due(store: Store, index: Transaction, list_all: bool) -> tuple[dict[str, str | None], str | None]:
    """The sources to index in order, each with its stamp, and the change feed's cursor if that has moved."""
    cursor = index.metadata("feed").get("cursor")
    changes = store.changes(None if list_all else cursor)
    stamps = {FILES + path: stamp for path, stamp in store.documents().items() if path.lower().endswith(".md")}
    stamps |= {log: stamp for log, stamp in reversed(changes.logs.items()) if log.startswith(SESSIONS)}
    known = index.stamps(prefix=FILES)
    known |= index.stamps(prefix=SESSIONS) if changes.complete else index.stamps(changes.logs)
    changed = [*sorted(known.keys() - stamps.keys()), *(name for name in stamps if known.get(name) != stamps[name])]
    unfinished = unfinished_sources(index)  # These come last, so that they never keep new writes waiting.
    names = [*(name for name in changed if name not in unfinished), *sorted(unfinished)]
    return {name: stamps.get(name) for name in names}, changes.cursor if changes.cursor not in (cursor, "") else None


def _is_large(store: Store, index: Transaction, due: Collection[str]) -> bool:
    if len(due) > _MANY_SOURCES:
        return True
    events, deadline = 0, time.thread_time() + _SURVEY_SECONDS
    for log in (name for name in due if name.startswith(SESSIONS)):
        events += max(0, store.head(log).seq - index.metadata(log).get("seq", 0))
        if events > _MANY_EVENTS or time.thread_time() > deadline:
            return True
    return False
