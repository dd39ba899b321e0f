"""Brings the index up to date with the logs and the Markdown."""

import math
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from itertools import groupby

from everlog import formats
from everlog.errors import EverlogError
from everlog.log import SessionLog, view_of
from everlog.masking import mask
from everlog.records import Entry, Event
from everlog.search.indexing.batch import Batch, Slot
from everlog.search.indexing.events import entries_of
from everlog.store import SESSIONS, Store, report
from everlog.store.index import Index, Passage, Transaction

Progress = Callable[[str, int, int], None]
"""Is told what is being done, how much of it is done, and how much there is."""

PATIENCE = 30.0
"""Seconds to wait for a lock, unless the caller has fewer."""
_FILES = "files/"
_CHARACTERS_A_SECOND = 1_000_000
"""A low estimate of the speed of indexing, by which a caller in a hurry leaves a huge text for later."""


@dataclass(slots=True)
class _Position:
    """How far a session's log is indexed, and what held there."""

    thread: int
    generation: int = 0
    seq: int = 0
    written: str = ""
    """When event `seq` was written, which tells this log from another under the same name."""
    is_rereading: bool = False
    """The index may hold passages of later events, from before the log was rewritten."""
    previous: int = 0
    is_retired: bool = False
    project: str | None = None
    agent: str | None = None
    own_calls: list[str] = field(default_factory=list)


def catch_up(
    store: Store, index: Index, *, thorough: bool, patience: float | None = None, progress: Progress | None = None
) -> str | None:
    """Index what changed, for at most `patience` seconds. Return the index's revision if nothing had.

    `thorough` looks at every log, and so also notices one that was copied in or deleted by hand.
    """
    deadline = math.inf if patience is None else time.monotonic() + patience
    with index.reading(_left(deadline)) as seen:
        cursor = seen.mark("feed").get("cursor")
        changes = store.changes(None if thorough else cursor)
        wanted = {_FILES + path: stamp for path, stamp in store.documents().items() if path.lower().endswith(".md")}
        wanted |= {log: stamp for log, stamp in reversed(changes.logs.items()) if log.startswith(SESSIONS)}
        known = seen.stamps(prefix=_FILES)
        known |= seen.stamps(prefix=SESSIONS) if changes.complete else seen.stamps(changes.logs)
        identity, revision = seen.identity, seen.revision
    due = [*(known.keys() - wanted.keys()), *(name for name, stamp in wanted.items() if known.get(name) != stamp)]
    if not due and cursor == changes.cursor:
        return revision
    done, is_whole = 0, True
    while True:
        with index.writing(_left(deadline)) as written:
            if written.identity != identity:
                break
            batch = Batch(written)
            while done < len(due) and _left(deadline):
                is_done = _index_source(store, batch, due[done], wanted.get(due[done]), deadline)
                if batch.is_full and not is_done:
                    break
                done, is_whole = done + 1, is_whole and is_done
            batch.flush()
            if done == len(due) and is_whole:
                written.set_mark("feed", {"cursor": changes.cursor})
        if progress:
            progress("Indexing sessions and files", done, len(due))
        if done == len(due) or not _left(deadline):
            return None
    # Another process discarded the index meanwhile, so more is due than was thought.
    left = None if patience is None else _left(deadline)
    return catch_up(store, index, thorough=True, patience=left, progress=progress)


def is_complete(index: Transaction) -> bool:
    """Whether `catch_up` has ever finished on this index."""
    return bool(index.mark("feed"))


def _left(deadline: float) -> float:
    return min(PATIENCE, max(0, deadline - time.monotonic()))


def _index_source(store: Store, batch: Batch, name: str, stamp: str | None, deadline: float) -> bool:
    """Whether the source is now done. If not, the batch is full, or there is too little time for it."""
    if batch.is_full:
        return False
    if batch.index.stamps([name]).get(name) == stamp:  # Another process was quicker.
        return True
    if name.startswith(_FILES):
        return _index_document(store, batch, name, deadline)
    return _LogIndexer(SessionLog(store, name.removeprefix(SESSIONS)), batch).run(stamp, deadline)


def _index_document(store: Store, batch: Batch, name: str, deadline: float) -> bool:
    from everlog.notes import entries  # Imported late: a hook with no changed file cannot spare the import.

    path = name.removeprefix(_FILES)
    stamp = store.stamp(path)
    found: list[Entry] = []
    try:
        if document := stamp and store.document(path):
            if time.monotonic() + len(document.data) / _CHARACTERS_A_SECOND > deadline:
                return False
            found = entries(document)
    except EverlogError as error:
        report(store, f"Search skips a file. {error}")
    thread = batch.index.mark(name).get("thread") or batch.new_thread()
    batch.offer(old := batch.index.passages_of(name))
    masked = (replace(entry, text=mask(entry.text)) for entry in found)
    for place, (_, (entry, *details)) in enumerate(groupby(masked, lambda entry: entry.ref)):
        titles = [mask(path.rpartition("/")[2][:-3])] if entry.kind == "file" and not place else []
        titles += (detail.text for detail in details)
        batch.put(Slot(name, thread=thread if entry.kind == "file" else 0), entry, title=" ".join(titles))
        for detail in details:
            batch.put(Slot(name), detail, is_detail=True)
    if old:
        batch.flush()
    batch.index.set_mark(name, {"thread": thread} if stamp else None, stamp or "")
    return True


class _LogIndexer:
    def __init__(self, log: SessionLog, batch: Batch) -> None:
        self._log, self._batch = log, batch
        mark = batch.index.mark(log.name)
        self._at = _Position(**mark) if mark else _Position(batch.new_thread())

    def run(self, stamp: str | None, deadline: float) -> bool:
        head, last = self._log.head(), self._log.event(self._at.seq) if self._at.seq else None
        is_same = head.generation == self._at.generation and head.seq >= self._at.seq
        if not is_same or (last and last.written.isoformat() != self._at.written):
            self._at = _Position(
                self._at.thread, head.generation, is_rereading=bool(self._at.seq) or self._at.is_rereading
            )
        if settings := self._log.settings(head):
            self._move(settings.project, settings.agent)
        is_done = self._read(deadline)
        if self._at.is_rereading:
            self._batch.flush()
            self._batch.offer(self._batch.index.passages_of(self._log.name, self._at.seq + 1) if is_done else [])
            self._batch.flush()
            self._at.is_rereading = not is_done
        mark = asdict(self._at) if head.seq or stamp else None
        self._batch.index.set_mark(self._log.name, mark, (stamp or "") if is_done else "")
        return is_done

    def _read(self, deadline: float) -> bool:
        for event in self._log.store.read(self._log.name, after=self._at.seq):
            if self._batch.is_full or (deadline < math.inf and _seconds_for(event) >= _left(deadline)):
                return False
            if self._at.is_rereading:
                self._batch.offer(self._batch.index.passages_of(self._log.name, self._at.seq + 1, event.head.seq))
            self._apply(event)
            self._at.seq, self._at.written = event.head.seq, event.written.isoformat()
        return True

    def _apply(self, event: Event) -> None:
        at = self._at
        if event.kind == "rewind":
            self._abandon(event.body["to"])
        elif event.kind in ("retention", "message"):
            self._retire(event.kind == "retention" and event.body.get("retired") is True)
        is_message = event.kind == "message"
        slot = Slot(self._log.name, event.head.seq, at.thread, at.previous * is_message, at.is_retired)
        own_calls = set(at.own_calls)
        for entry, offset in entries_of(self._log.session, event, own_calls):
            placed = replace(entry, project=at.project, agent=at.agent) if at.project or at.agent else entry
            self._batch.put(slot, placed, offset)
        at.own_calls = sorted(own_calls)
        at.previous = slot.previous if is_message else at.previous

    def _abandon(self, after_message: int) -> None:
        first = next(self._log.store.read_from_message(self._log.name, after_message + 1), None)
        later = [p for p in self._indexed(first.head.seq) if p.entry.state == "current"] if first else []
        self._batch.amend(replace(p, entry=replace(p.entry, state="abandoned")) for p in later)
        self._at.previous = next((p.previous for p in later if p.entry.kind == "message"), self._at.previous)

    def _retire(self, is_retired: bool) -> None:
        if is_retired != self._at.is_retired:
            self._batch.amend(replace(passage, is_retired=is_retired) for passage in self._indexed())
            self._at.is_retired = is_retired

    def _move(self, project: str | None, agent: str | None) -> None:
        """The newest settings hold for the whole session."""
        if (project, agent) != (self._at.project, self._at.agent):
            earlier = self._indexed() if self._at.seq else []
            self._batch.amend(replace(p, entry=replace(p.entry, project=project, agent=agent)) for p in earlier)
            self._at.project, self._at.agent = project, agent

    def _indexed(self, first: int = 0) -> list[Passage]:
        self._batch.flush()
        return self._batch.index.passages_of(self._log.name, first, self._at.seq)


def _seconds_for(event: Event) -> float:
    return len(formats.text_of(view_of(event))) / _CHARACTERS_A_SECOND if event.kind == "message" else 0
