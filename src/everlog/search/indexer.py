"""Brings the index up to date with the logs and the Markdown."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, replace
from itertools import groupby
from typing import TYPE_CHECKING

from everlog import formats
from everlog.core.errors import EverlogError
from everlog.core.escaping import one_line
from everlog.core.masking import mask
from everlog.core.records import Entry, Origin, Role
from everlog.core.refs import ObservationRef
from everlog.log.events import Event, Message, Observation, Retention, Rewind
from everlog.log.session_log import SessionLog
from everlog.log.speakers import MessageParser
from everlog.search.index.base import LOCK_TIMEOUT, Passage
from everlog.search.index.interface import Index, Transaction
from everlog.search.passages import DETAIL_TERM, attributes_of, pieces, terms_of
from everlog.store import SESSIONS, Store, report

if TYPE_CHECKING:
    from everlog.notes.storage import Snapshot

Progress = Callable[[str, int, int], None]
"""Is told what is being done, how much of it is done, and how much there is."""

_FILES = "files/"
_CHARACTERS_A_SECOND = 1_000_000
"""A low estimate of the speed of indexing, by which a caller in a hurry leaves a huge text for later."""


@dataclass(slots=True)
class _Position:
    """How far a session's log is indexed, and what held there."""

    group: int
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


_FULL = 4096
"""Passages in a transaction: enough to be quick, and few enough that other writers wait under a second."""


@dataclass(slots=True)
class Slot:
    """Where the next passage goes."""

    source: str
    seq: int = 0
    group: int = 0
    previous: int = 0
    is_retired: bool = False


class Batch:
    def __init__(self, index: Transaction) -> None:
        self.index = index
        self.notes: Snapshot | None = None
        """Made when the first document needs it, and shared by the rest."""
        self._counters = {"ids": 0, "groups": 0} | index.metadata("counters")
        self._work = 0
        self._added: list[Passage] = []
        self._amended: list[Passage] = []
        self._spare: dict[tuple[str, str, str], list[Passage]] = defaultdict(list)

    @property
    def is_full(self) -> bool:
        return self._work >= _FULL

    def new_group(self) -> int:
        return self._next("groups")

    def offer(self, passages: list[Passage]) -> None:
        """Let `put` use these again, which spares embedding them again. `flush` removes those that it did not."""
        for passage in reversed(passages):
            self._spare[passage.entry.text, passage.terms, passage.entry.privacy].append(passage)

    def put(self, slot: Slot, entry: Entry, offset: int = 0, title: str = "", *, is_detail: bool = False) -> None:
        """Index `entry`, and move `slot` past it. The words of `title` also find its first passage."""
        for piece, start, overlap in pieces(entry, offset):
            terms = DETAIL_TERM if is_detail else terms_of(piece, title if start == offset else "")
            same = self._spare.get((piece.text, terms, piece.privacy))
            old = same.pop() if same else None
            passage = Passage(
                id=old.id if old else self._next("ids"),
                source=slot.source,
                seq=slot.seq,
                entry=piece,
                offset=start,
                overlap=overlap,
                terms=terms,
                group=slot.group,
                previous=slot.previous,
                entry_length=len(entry.text),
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
            self.index.amend(self._amended, attributes_of(self._amended))
        if self._added:
            self.index.add(self._added, attributes_of(self._added))
        self.index.set_metadata("counters", self._counters)
        self._added, self._amended = [], []
        self._spare.clear()

    def _next(self, counter: str) -> int:
        self._counters[counter] += 1
        return int(self._counters[counter])


def catch_up(
    store: Store, index: Index, *, thorough: bool, timeout: float | None = None, progress: Progress | None = None
) -> str | None:
    """Index what changed, for at most `timeout` seconds. Return the index's revision if nothing had.

    `thorough` looks at every log, and so also notices one that was copied in or deleted by hand.
    """
    deadline = math.inf if timeout is None else time.monotonic() + timeout
    with index.reading(_left(deadline)) as seen:
        cursor = seen.metadata("feed").get("cursor")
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
                written.set_metadata("feed", {"cursor": changes.cursor})
        if progress:
            progress("Indexing sessions and files", done, len(due))
        if done == len(due) or not _left(deadline):
            return None
    # Another process discarded the index meanwhile, so more is due than was thought.
    left = None if timeout is None else _left(deadline)
    return catch_up(store, index, thorough=True, timeout=left, progress=progress)


def is_complete(index: Transaction) -> bool:
    """Whether `catch_up` has ever finished on this index."""
    return bool(index.metadata("feed"))


def _left(deadline: float) -> float:
    return min(LOCK_TIMEOUT, max(0, deadline - time.monotonic()))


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
    from everlog.notes.entries import entries  # Imported late: a hook with no changed file cannot spare the import.
    from everlog.notes.storage import NoteStorage

    batch.notes = batch.notes or NoteStorage(store).snapshot()
    path = name.removeprefix(_FILES)
    stamp = store.stamp(path)
    found: list[Entry] = []
    try:
        if document := stamp and store.document(path):
            if time.monotonic() + len(document.data) / _CHARACTERS_A_SECOND > deadline:
                return False
            found = entries(document, batch.notes)
    except EverlogError as error:
        report(store, f"Search skips a file. {error}")
    group = batch.index.metadata(name).get("group") or batch.new_group()
    batch.offer(old := batch.index.passages_of(name))
    masked = (replace(entry, text=mask(entry.text)) for entry in found)
    for place, (_, (entry, *details)) in enumerate(groupby(masked, lambda entry: entry.ref)):
        titles = [mask(path.rpartition("/")[2][:-3])] if entry.kind == "file" and not place else []
        titles += (detail.text for detail in details)
        batch.put(Slot(name, group=group if entry.kind == "file" else 0), entry, title=" ".join(titles))
        for detail in details:
            batch.put(Slot(name), detail, is_detail=True)
    if old:
        batch.flush()
    batch.index.set_metadata(name, {"group": group} if stamp else None, stamp or "")
    return True


class _LogIndexer:
    def __init__(self, log: SessionLog, batch: Batch) -> None:
        self._log, self._batch, self._parser = log, batch, MessageParser(log)
        metadata = batch.index.metadata(log.name)
        self._at = _Position(**metadata) if metadata else _Position(batch.new_group())

    def run(self, stamp: str | None, deadline: float) -> bool:
        head, last = self._log.head(), self._log.event(self._at.seq) if self._at.seq else None
        is_same = head.generation == self._at.generation and head.seq >= self._at.seq
        if old_stamp := self._batch.index.stamps([self._log.name]).get(self._log.name):
            is_same = is_same and self._log.store.has_only_grown(self._log.name, old_stamp)
        if not is_same or (last and last.written.isoformat() != self._at.written):
            self._at = _Position(
                self._at.group, head.generation, is_rereading=bool(self._at.seq) or self._at.is_rereading
            )
        if settings := self._log.settings(head):
            self._move(settings.project, settings.agent)
        is_done = self._read(deadline)
        if self._at.is_rereading:
            self._batch.flush()
            self._batch.offer(self._batch.index.passages_of(self._log.name, self._at.seq + 1) if is_done else [])
            self._batch.flush()
            self._at.is_rereading = not is_done
        metadata = asdict(self._at) if head.seq or stamp else None
        self._batch.index.set_metadata(self._log.name, metadata, (stamp or "") if is_done else "")
        return is_done

    def _read(self, deadline: float) -> bool:
        for event in self._log.read(after=self._at.seq):
            if self._batch.is_full or (deadline < math.inf and _seconds_for(event) >= _left(deadline)):
                return False
            if self._at.is_rereading:
                self._batch.offer(self._batch.index.passages_of(self._log.name, self._at.seq + 1, event.head.seq))
            self._apply(event)
            self._at.seq, self._at.written = event.head.seq, event.written.isoformat()
        return True

    def _apply(self, event: Event) -> None:
        at = self._at
        match event:
            case Rewind():
                self._abandon(event)
            case Retention():
                self._retire(event.retired)
            case Observation():
                entry = self._entry(event, str(ObservationRef(self._log.session, event.head.seq)), mask(event.text))
                self._batch.put(self._slot(event), entry)
            case Message():
                self._retire(False)
                slot, speaker = self._slot(event, at.previous), event.speaker and one_line(mask(event.speaker), 80)
                for span in self._parser.parse(event).spans(mask):
                    if span.origin != "everlog":  # Or what was recalled would be found again as a second copy.
                        entry = self._entry(
                            event, self._log.ref(event.number), span.text, span.origin, span.role, speaker
                        )
                        self._batch.put(slot, entry, span.offset)
                at.previous = slot.previous

    def _slot(self, event: Event, previous: int = 0) -> Slot:
        return Slot(self._log.name, event.head.seq, self._at.group, previous, self._at.is_retired)

    def _entry(
        self,
        event: Event,
        ref: str,
        text: str,
        origin: Origin = "agent",
        role: Role | None = None,
        speaker: str | None = None,
    ) -> Entry:
        return Entry(
            ref=ref,
            text=text,
            kind="message" if isinstance(event, Message) else "observation",
            at=event.at,
            origin=origin,
            privacy=event.privacy,
            role=role,
            speaker=speaker,
            session=self._log.session,
            project=self._at.project,
            agent=self._at.agent,
        )

    def _abandon(self, rewind: Rewind) -> None:
        first = next(self._log.between(rewind.abandoned.start), None)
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
    return len(formats.text_of(event.view)) / _CHARACTERS_A_SECOND if isinstance(event, Message) else 0
