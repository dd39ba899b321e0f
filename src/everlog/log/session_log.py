"""Reads and appends typed events, and works out which of a session's events a rewind has abandoned."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice, takewhile
from typing import TypeVar

from everlog import formats
from everlog.core.errors import EverlogError, NotFoundError
from everlog.core.records import Head, Privacy, Record, SessionSettings
from everlog.core.refs import check_name
from everlog.formats import Format
from everlog.log.events import (
    SESSION_EVENTS,
    Detail,
    Erasure,
    Event,
    Message,
    Observation,
    Rewind,
    SettingsChanged,
    decode,
    encode,
)
from everlog.log.lives import AccountUpdated, life_of
from everlog.store import SESSIONS, Store, lines, report

E = TypeVar("E", bound=Event)

_LATEST, _FINISHED_IN_A_ROW = 20, 4
_NEAR = 8
"""Reading on over this many events is quicker than seeking."""


class Log:
    """One log of a store. It checks no privacy: callers hold a `Reader`."""

    def __init__(self, store: Store, name: str, classes: Mapping[str, type[Event]] = SESSION_EVENTS) -> None:
        self.store, self.name, self._classes = store, name, classes

    def head(self) -> Head:
        return self.store.head(self.name)

    def append(self, events: Sequence[Event], *, expected: Head | None = None) -> list[Head]:
        """Store all of `events` or none, and return their places. Raise `ConflictError` unless at `expected`."""
        return [record.head for record in self.store.append(self.name, list(map(encode, events)), expected=expected)]

    def read(self, *, after: int = 0) -> Iterator[Event]:
        """The events whose `seq` is greater than `after`, oldest first."""
        return map(self._decode, self.store.read(self.name, after=after))

    def read_back(self, *, before: int | None = None) -> Iterator[Event]:
        """The events whose `seq` is less than `before`, newest first."""
        return map(self._decode, self.store.read_back(self.name, before=before))

    def event(self, seq: int) -> Event | None:
        """None if there is no such event, or its line is damaged."""
        found = next(self.read(after=seq - 1), None)
        return found if found and found.head.seq == seq else None

    def events_at(self, seqs: Iterable[int]) -> Iterator[Event]:
        """In order, without any that is missing or damaged."""
        events: Iterator[Event] = iter(())
        reached = -_NEAR
        for seq in sorted(seqs):
            if not 0 < seq - reached <= _NEAR:
                events = self.read(after=seq - 1)
            if found := next((event for event in events if event.head.seq >= seq), None):
                reached = found.head.seq
                if reached == seq:
                    yield found

    def scan(self, is_candidate: Callable[[bytes], object]) -> Iterator[tuple[bytes, Event | None]]:
        """Each stored line that passes a test of its bytes, with its event, or None if the line is damaged."""
        for line in self.store.scan(self.name, is_candidate):
            decoded = lines.decode(line)
            yield line, self._decode(decoded[0]) if decoded else None

    def of_kinds(self, *kinds: type[E]) -> Iterator[E]:
        """Oldest first. Other lines are passed over without being decoded."""
        is_candidate = re.compile(rf'"kind"\s*:\s*"(?:{"|".join(kind.KIND for kind in kinds)})"'.encode()).search
        return (event for _, event in self.scan(is_candidate) if isinstance(event, kinds))

    def rewrite(self, change: Callable[[Event], Event], only: Callable[[int], bool] = lambda _: True) -> None:
        """Pass the events for whose `seq` `only` holds through `change`, in one atomic step. Only an erase does."""

        def changed(record: Record) -> Record:
            new = change(event := self._decode(record))
            return record if new is event else encode(new)

        self.store.rewrite(self.name, changed, only=only)

    def _decode(self, record: Record) -> Event:
        return decode(record, self._classes)


class SessionLog(Log):
    """A session's log. An event is live unless a later rewind has abandoned it."""

    def __init__(self, store: Store, session: str) -> None:
        self.session = check_name(session, "session id")
        super().__init__(store, SESSIONS + session)
        self._settings: tuple[tuple[int, ...], SessionSettings] | None = None

    def append(self, events: Sequence[Event], *, expected: Head | None = None) -> list[Head]:
        """If the space was erased meanwhile, the new log begins with the settings that the old one had."""
        known = None if events and isinstance(events[0], SettingsChanged) else self.cached_settings
        opening = [encode(SettingsChanged.to(known))] if known else []
        stored = self.store.append(self.name, list(map(encode, events)), expected=expected, opening=opening)
        if rewinds := [event.to for event in events if isinstance(event, Rewind)]:
            self._invalidate_lives(min(rewinds))
        return [record.head for record in stored]

    def ref(self, number: int) -> str:
        return f"{self.session}#{number}"

    def settings(self, head: Head | None = None) -> SessionSettings | None:
        """The settings in force at `head`, which is the end by default. None if there is no such session."""
        head = head or self.head()
        if not head.seq:
            return None
        key, known = (head.settings, *head.version), self._settings
        if known is None or known[0] != key:
            event = self.event(head.settings)
            if not isinstance(event, SettingsChanged) and not self.head().extends(head):
                return self.settings()  # The line is not damaged: the space was erased after `head` was read.
            settings = event.settings if isinstance(event, SettingsChanged) else self._guessed_settings(head)
            if settings.guessed:
                report(
                    self.store,
                    f"The settings of session {self.session} were damaged, so it runs on the narrowest guess: audience "
                    f"{settings.audience}, and no agent. Open it once with its `audience` and its other settings.",
                )
            known = self._settings = key, settings
        return known[1]

    def torn_settings(self) -> SessionSettings | None:
        """The safest guess for a log that was cut short before its first event ends, and so counts as empty.

        None if there is nothing left of that event, or what is left shows the default audience.
        """
        rest = b"".join(line for line, _ in self.scan(bool)) if self.store.has_torn_end(self.name) else b""
        if not rest or b'"audience":"private"' in rest:
            return None
        return SessionSettings(audience="local" if b'"privacy":"local"' in rest else "shared", guessed=True)

    @property
    def cached_settings(self) -> SessionSettings | None:
        """The last settings that were found, with no look at the store."""
        return self._settings and self._settings[1]

    def between(self, first: int, last: int | None = None) -> Iterator[Event]:
        """Messages `first` to `last`, each with the events that follow it, abandoned or not."""
        events = map(self._decode, self.store.read_from_message(self.name, first))
        return events if last is None else takewhile(lambda event: event.head.messages <= last, events)

    def message(self, number: int) -> Message | None:
        found = next(self.between(number), None)
        return found if isinstance(found, Message) and found.number == number else None

    def messages_at(self, numbers: Iterable[int]) -> dict[int, Message]:
        """The messages with these numbers, in one read for each run of nearby ones."""
        found: dict[int, Message] = {}
        wanted = sorted(set(numbers), reverse=True)
        while wanted:
            for event in self.between(wanted[-1]):
                while wanted and wanted[-1] <= event.head.messages:
                    if wanted.pop() == event.head.messages and isinstance(event, Message):
                        found[event.number] = event
                if not wanted or wanted[-1] > event.head.messages + 2:
                    break
            else:
                break
        return found

    def live_back(self, at: Head | None = None) -> Iterator[Event]:
        """The live events as they stood at `at`, by default the end, newest first."""
        deepest: Rewind | None = None
        for event in self.read_back(before=at.seq + 1 if at else None):
            if isinstance(event, Rewind):
                deepest = deepest if deepest and deepest.to <= event.to else event
            elif not (deepest and deepest.abandons(event.head)) or isinstance(event, Erasure):
                yield event

    def messages_back(self, at: Head | None = None) -> Iterator[Message]:
        """The live messages that are not erased, newest first."""
        return (event for event in self.live_back(at) if isinstance(event, Message) and not event.erased)

    def details(self) -> Iterator[Detail]:
        return self.of_kinds(Detail)

    def rewinds(self) -> list[Rewind]:
        return list(self.of_kinds(Rewind))

    def abandoned(self, numbers: Collection[int]) -> set[int]:
        """Those of these messages that a rewind has abandoned."""
        rewinds = [event for event in self.between(min(numbers)) if isinstance(event, Rewind)]
        return {number for number in numbers if any(number in rewind.abandoned for rewind in rewinds)}

    def rewind(self, to: int) -> None:
        """Abandon all that followed message `to`; 0 abandons everything."""
        settings = self.settings()
        target = self.message(to) if to else None
        if settings is None or (to and target is None):
            raise NotFoundError(f"There is no message {self.ref(to)}. Rewind to a ref that `add` returned.")
        if target and self.abandoned([to]):
            raise EverlogError(f"{self.ref(to)} was abandoned by an earlier rewind. Rewind to a message before it.")
        self.append([Rewind(to=to, privacy=settings.privacy)])

    def _invalidate_lives(self, rewound_to: int) -> None:
        """If an observation was abandoned, each life that may have copied it has to check its sources."""
        if any(isinstance(event, Observation) for event in self.between(rewound_to + 1)):
            for name in filter(None, {life_of(event.settings) for event in self.of_kinds(SettingsChanged)}):
                Log(self.store, name).append([AccountUpdated()])

    def _guessed_settings(self, head: Head) -> SessionSettings:
        """For a log whose settings line is damaged. Nobody may see more than before, so whatever is unknown is narrow.

        An earlier settings line gives the audience, which never changes. With none, only `local` shows in the events.
        """
        format: Format | None = None
        audience: Privacy = "shared"
        for event in self.read_back(before=head.seq + 1):
            if isinstance(event, SettingsChanged):
                return replace(event.settings, agent=None, guessed=True)
            audience = "local" if event.privacy == "local" else audience
            format = format or (formats.detect(event.message) if isinstance(event, Message) else None)
        return SessionSettings(format=format.NAME if format else "openai", audience=audience, guessed=True)


class LiveReader:
    """Reads forwards through the events that were live at `head`.

    A rewind is logged after what it abandons, so the rewinds are found first. No part of the log is searched twice.
    """

    def __init__(self, log: SessionLog, head: Head) -> None:
        self._log = log
        self._rewinds: list[Rewind] = []
        self._searched_from, self._searched_after = head.seq + 1, head.messages

    def after(self, number: int) -> Iterator[Event]:
        """From the message that follows `number`, oldest first."""
        if number < self._searched_after:
            for event in takewhile(lambda e: e.head.messages > number, self._log.read_back(before=self._searched_from)):
                if isinstance(event, Rewind):
                    self._rewinds.append(event)
                self._searched_from = event.head.seq
            self._searched_after = number
        onward = self._log.between(number + 1)
        return (event for event in onward if not any(rewind.abandons(event.head) for rewind in self._rewinds))


def latest_sessions(store: Store) -> Iterator[SessionLog]:
    """Every session's log, starting with the one that was written to last."""
    names = (name for name in reversed(store.changes().logs) if name.startswith(SESSIONS))
    return (SessionLog(store, name.removeprefix(SESSIONS)) for name in names)


def unfinished_sessions(store: Store, is_finished: Callable[[SessionLog], bool], but: str | None) -> list[SessionLog]:
    """Those of the latest sessions that some background job has yet to finish, newest first.

    Every new session asks, so the search ends at a few in a row that are finished.
    """
    found, in_a_row = [], 0
    for log in islice((log for log in latest_sessions(store) if log.session != but), _LATEST):
        in_a_row = in_a_row + 1 if is_finished(log) else 0
        if not in_a_row:
            found.append(log)
        elif in_a_row == _FINISHED_IN_A_ROW:
            break
    return found
