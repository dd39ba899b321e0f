"""Keeps erased words from coming back in a fork, or in a subagent that is stored late.

A fork's transcript starts with a copy of another session's messages, and an erase cannot reach a host's files. So each
copied message is stored as the erase left its original.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime

from everlog.core.records import ERASED
from everlog.integrations.importing.parser import LineParser, Original, usable_name
from everlog.log.events import Erasure, Message
from everlog.log.session_log import SessionLog, latest_sessions
from everlog.log.sync import compare
from everlog.store import Store
from everlog.store.lines import dump


def without_erased(store: Store, parser: LineParser, events: list[Message], until: datetime) -> list[Message]:
    """`events`, which `parser` has just read, each as an erase left its original. The last erase was at `until`."""
    originals = [parser.originals.get(event.source) for event in events]
    times = [event.at for event in events if event.at <= until]
    named = (SessionLog(store, usable_name(name)) for name in {each.session for each in originals if each})
    logs = [log for log in named if log.head().generation]
    stored = _ErasedSessions([*logs, *(_neighbours(store, parser, min(times), max(times)) if times else ())])
    parent_erased = erased_whole(SessionLog(store, parser.parent)) if parser.parent else None

    def as_stored(event: Message, original: Original | None) -> Message | None:
        if parent_erased and event.at <= parent_erased:
            return Message(erased=True)
        if original and original.source is None:
            return stored.by_content(event)
        return stored.by_id(event, original)

    return [in_place_of(event, as_stored(event, original)) for event, original in zip(events, originals, strict=True)]


def changed_by_erase(store: Store) -> dict[datetime, list[Message]]:
    """Every message that an erase has changed, by its time. This looks at every session."""
    found = defaultdict(list)
    for log in latest_sessions(store):
        for event in log.read() if log.head().generation else ():
            if isinstance(event, Message) and is_changed_by_erase(event):
                found[event.at].append(event)
    return found


def in_place_of(event: Message, stored: Message | None) -> Message:
    """`event` with the content of `stored`, if there is one."""
    if stored is None:
        return event
    return replace(stored, at=event.at, origin=event.origin, source=event.source, bookmark=None, stored=None)


def is_changed_by_erase(message: Message) -> bool:
    return message.erased or ERASED.strip("[]").encode() in dump(message.message)


class _ErasedSessions:
    """The messages of sessions that an erase has rewritten."""

    def __init__(self, logs: Iterable[SessionLog]) -> None:
        messages = [event for log in logs for event in log.read() if isinstance(event, Message)]
        self._by_source = {message.source: message for message in sorted(messages, key=is_changed_by_erase)}
        self._intact: set[bytes] = set()
        self._changed: dict[datetime, list[Message]] = defaultdict(list)
        for message in messages:
            if is_changed_by_erase(message):
                self._changed[message.at].append(message)
            else:
                self._intact.add(dump(message.message))
        self._redacted = [message for group in self._changed.values() for message in group if not message.erased]
        self._unmatched = Counter(message.origin for message in messages if message.erased)

    def by_id(self, event: Message, original: Original | None) -> Message | None:
        """Claude Code's copies keep their times, and either keep their ids or name the original's."""
        found = self._by_source.get(original.source if original else event.source)
        if original is None:
            return found if found and found.at == event.at else None
        # A fork of a fork names a session that may never have been stored.
        return found or first_like(event, self._changed.get(event.at, ()))

    def by_content(self, event: Message) -> Message | None:
        """Codex's copies have new times and no lasting ids. One that the original session lacks was erased there."""
        if dump(event.message) in self._intact:
            return None
        if (found := first_like(event, self._redacted)) or not self._unmatched[event.origin]:
            return found
        self._unmatched[event.origin] -= 1
        return Message(erased=True)


def first_like(event: Message, changed: Sequence[Message]) -> Message | None:
    """The first of `changed` that an erase could have made from `event`."""
    alike = (each for each in changed if each.origin == event.origin)
    return next((each for each in alike if compare(each.message or None, event.message) != "different"), None)


def _neighbours(store: Store, parser: LineParser, start: datetime, end: datetime) -> Iterator[SessionLog]:
    """The rewritten sessions of the transcripts in the same folder, where they have messages in this period."""
    for other in parser.path.parent.glob("*.jsonl"):
        log = SessionLog(store, usable_name(other.stem))
        if other != parser.path and (head := log.head()).generation:
            first, last = log.message(1), log.message(head.messages)
            if first and last and first.at <= end and last.at >= start:
                yield log


def erased_whole(log: SessionLog) -> datetime | None:
    events = log.read_back() if log.head().generation else ()
    return next((event.written for event in events if isinstance(event, Erasure) and event.whole), None)
