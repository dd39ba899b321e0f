"""Indexes a session's log event by event, and can stop after any of them."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Self

from everlog import formats
from everlog.core.escaping import one_line
from everlog.core.masking import mask
from everlog.core.records import Entry, Head, Json
from everlog.core.refs import ObservationRef
from everlog.log.events import Dismissal, Event, Message, Observation, Retention, Rewind
from everlog.log.session_log import SessionLog
from everlog.log.speakers import MessageParser, ParsedMessage
from everlog.log.statements import statements_in
from everlog.search.index.base import Passage
from everlog.search.index.interface import Transaction
from everlog.search.indexing.batch import PAGE, IndexBatch, IndexItem, PassageCursor
from everlog.search.passages import is_prose

LONG_MESSAGES = "long/"
"""A long message is a source of its own, `long/<seq>/<session>`, so that it does not hold up the rest of its log."""
_LONG_CHARACTERS = 100_000
_EVENT_WORK, _CHARACTERS_READ_A_MICROSECOND = 30, 50


@dataclass(slots=True)
class LogPosition:
    """How far a session's log is indexed, and the session's state at that point."""

    group: int = 0
    generation: int = 0
    seq: int = 0
    messages: int = 0
    written: str = ""
    """When event `seq` was written, which tells this log from another under the same name."""
    previous: int = 0
    turn: int = 0
    """The id of the passage that the next prose follows, and that passage's turn."""
    is_retired: bool = False
    settings: int = 0
    """The `seq` of the settings that gave `project` and `agent`."""
    project: str | None = None
    agent: str | None = None
    is_rereading: bool = False
    """The index may hold passages of later events, from before the log was rewritten."""
    relabel_from: int | None = None
    """The passages from this `seq` on have yet to be given the `is_retired`, `project` and `agent` above."""
    is_abandoning: bool = False
    """Those passages are also to be marked as abandoned."""
    long_messages: dict[str, Json] = field(default_factory=dict)
    """By source name: the `seq`, `written`, `characters`, `previous`, `turn` and `state` of each."""

    @classmethod
    def of(cls, index: Transaction, log: SessionLog) -> Self:
        return cls(**index.metadata(log.name))

    def later_events(self, index: Transaction, log: SessionLog) -> Iterator[Event] | None:
        """The events after `seq`. None if the log was rewritten, edited or replaced since it was indexed to here."""
        head, stamp = log.head(), index.stamps([log.name]).get(log.name)
        if head.generation != self.generation or head.seq < self.seq:
            return None
        if stamp and not log.store.has_only_grown(log.name, stamp):
            return None
        events = log.read(after=max(0, self.seq - 1))  # One read serves for both, as a huge line makes seeking slow.
        if (first := next(events, None)) is None or first.head.seq > self.seq:
            return chain([first] if first else [], events)
        return events if first.written.isoformat() == self.written else None

    def version_of(self, name: str) -> str:
        """Differs whenever the passages of this long message would. Empty if the log has no such message."""
        long = self.long_messages.get(name)
        return json.dumps([long, self.generation, self.is_retired, self.project, self.agent]) if long else ""


class LogIndexer:
    def __init__(self, log: SessionLog, batch: IndexBatch) -> None:
        self._log, self._batch, self._parser = log, batch, MessageParser(log)
        self._at = LogPosition.of(batch.index, log)
        self._at.group = self._at.group or batch.new_group()
        self._long_before = self._long_versions()

    def run(self, stamp: str | None) -> bool:
        """Return whether the log is done."""
        head = self._log.head()
        if (events := self._at.later_events(self._batch.index, self._log)) is None:
            is_rereading = bool(self._at.seq) or self._at.is_rereading
            self._at = LogPosition(self._at.group, head.generation, is_rereading=is_rereading)
            events = self._log.read()
        is_done = self._relabel() and self._follow_settings(head) and self._read(events) and self._remove_leftovers()
        is_gone = is_done and not head.seq and not stamp
        self._batch.index.set_metadata(
            self._log.name, None if is_gone else asdict(self._at), (stamp or "") if is_done else ""
        )
        return is_done

    def changed_long_messages(self) -> list[str]:
        """The source names of those that `run` found to be new, changed or gone."""
        return sorted({name for name, _ in self._long_before ^ self._long_versions()})

    def _long_versions(self) -> set[tuple[str, str]]:
        return {(name, self._at.version_of(name)) for name in self._at.long_messages}

    def _follow_settings(self, head: Head) -> bool:
        """The newest project and agent hold for the whole session."""
        at = self._at
        settings, at.settings = self._log.settings(head) if head.settings != at.settings else None, head.settings
        if settings and (settings.project, settings.agent) != (at.project, at.agent):
            at.project, at.agent, at.relabel_from = settings.project, settings.agent, 0 if at.seq else None
        return self._relabel()

    def _read(self, events: Iterator[Event]) -> bool:
        at, batch = self._at, self._batch
        for event in events:
            if batch.is_full:
                return False
            if at.is_rereading:
                batch.replace(batch.index.passages_of(self._log.name, at.seq + 1, event.head.seq))
            self._apply(event)
            at.seq, at.messages, at.written = event.head.seq, event.head.messages, event.written.isoformat()
            batch.work += work_to_read(event)
            if not self._relabel():
                return False
        return True

    def _remove_leftovers(self) -> bool:
        if self._at.is_rereading:
            self._at.is_rereading = not self._batch.remove_from(self._log.name, self._at.seq + 1)
        return not self._at.is_rereading

    def _apply(self, event: Event) -> None:
        match event:
            case Rewind():
                self._abandon(event)
            case Retention():
                self._set_retired(event.retired)
            case Dismissal():
                self._dismiss(event)
            case Observation():
                ref = str(ObservationRef(self._log.session, event.head.seq))
                entry = _entry_maker(self._log, self._at, event, ref)
                self._put(event, [IndexItem(entry(text=mask(event.text), origin="agent"))])
            case Message():
                self._set_retired(False)
                self._add_message(self._parser.parse(event))

    def _add_message(self, message: ParsedMessage) -> None:
        at, event = self._at, message.event
        if not _is_long(message):
            end = self._put(event, message_items(self._log, at, message), at.previous, at.turn)
            at.previous, at.turn = end.previous, end.turn
            return
        at.long_messages[f"{LONG_MESSAGES}{event.head.seq}/{self._log.session}"] = {
            "seq": event.head.seq,
            "written": event.written.isoformat(),
            "characters": len(formats.text_of(message.view)),
            "previous": at.previous,
            "turn": at.turn,
            "state": "current",
        }
        if event.origin == "user":  # Or the message before would be taken for the user's latest.
            at.previous = at.turn = 0

    def _put(self, event: Event, items: list[IndexItem], previous: int = 0, turn: int = 0) -> PassageCursor:
        cursor = PassageCursor(self._log.name, event.head.seq, self._at.group, previous, self._at.is_retired, turn)
        for item in items:
            self._batch.put_whole(cursor, item)
        return cursor

    def _abandon(self, rewind: Rewind) -> None:
        at = self._at
        if first := next(self._log.between(rewind.abandoned.start), None):
            at.relabel_from, at.is_abandoning = first.head.seq, True
            at.previous = next((p.previous for p in self._page() if p.turn and is_prose(p.entry)), at.previous)
            at.turn = self._batch.index.passages([at.previous])[0].turn if at.previous else 0
            for long in at.long_messages.values():
                if long["seq"] >= first.head.seq:
                    long["state"] = "abandoned"

    def _dismiss(self, dismissal: Dismissal) -> None:
        self._batch.flush()
        if message := self._log.message(dismissal.message):
            passages = self._batch.index.passages_of(self._log.name, message.head.seq, message.head.seq)
            self._batch.amend([replace(p, dismissed=f"{p.dismissed} {dismissal.sentence}") for p in passages])

    def _set_retired(self, is_retired: bool) -> None:
        if is_retired != self._at.is_retired:
            self._at.is_retired, self._at.relabel_from = is_retired, 0

    def _relabel(self) -> bool:
        """Return False if the batch is full before all passages are relabelled."""
        at = self._at
        while at.relabel_from is not None and (page := self._page()):
            if self._batch.is_full:
                return False
            self._batch.amend([self._relabelled(passage) for passage in page])
            at.relabel_from = page[-1].seq + 1
        at.relabel_from, at.is_abandoning = None, False
        return True

    def _relabelled(self, passage: Passage) -> Passage:
        at, entry = self._at, passage.entry
        entry = replace(
            entry, project=at.project, agent=at.agent, state="abandoned" if at.is_abandoning else entry.state
        )
        return replace(passage, entry=entry, is_retired=at.is_retired)

    def _page(self) -> list[Passage]:
        """The next passages to relabel."""
        self._batch.flush()
        return self._batch.index.passages_of(self._log.name, self._at.relabel_from or 0, self._at.seq, limit=PAGE)


def message_items(log: SessionLog, at: LogPosition, message: ParsedMessage) -> list[IndexItem]:
    """What everlog itself wrote is left out, or whatever was recalled would be found again as a second copy."""
    event = message.event
    if event.replaces_prompt:  # It is configuration, and a replaced one must not come back.
        return []
    speaker = event.speaker and one_line(mask(event.speaker), 80)
    entry = partial(_entry_maker(log, at, event, log.ref(event.number)), speaker=speaker)
    spans = [span for span in message.spans(lambda text: text and mask(text)) if span.origin != "everlog"]
    request = next((span for span in spans if span.origin == "user"), None)
    items = [
        IndexItem(
            entry(text=span.text, origin=span.origin, role=span.role, part=span.part),
            span.offset,
            opens_turn=span is request,
        )
        for span in spans
    ]
    return items + [
        IndexItem(entry(text=span.text[start:end], origin="user", role="user", part="statement"), span.offset + start)
        for span in spans
        if span.origin == "user" and not _is_long(message)
        for start, end in statements_in(span.text)
    ]


def _is_long(message: ParsedMessage) -> bool:
    return len(formats.text_of(message.view)) > _LONG_CHARACTERS


def session_of(long_message: str) -> str:
    return long_message.split("/", 2)[2]


def work_to_read(event: Event) -> int:
    """Counts all of the body, since an image or a compaction is slow to read though none of it is indexed."""
    characters, values = 0, [event.stored.body] if event.stored else []
    for value in values:
        characters += len(value) if isinstance(value, str) else 10
        values += value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return _EVENT_WORK + characters // _CHARACTERS_READ_A_MICROSECOND


def _entry_maker(log: SessionLog, at: LogPosition, event: Event, ref: str) -> partial[Entry]:
    """Makes entries of `event`, given their text and who said it."""
    return partial(
        Entry,
        ref=ref,
        kind="message" if isinstance(event, Message) else "observation",
        at=event.at,
        privacy=event.privacy,
        session=log.session,
        project=at.project,
        agent=at.agent,
    )
