"""Reads a session's log forwards while others write to it, and adds to it only what still holds."""

from collections.abc import Iterator
from datetime import datetime
from itertools import takewhile

from everlog.condense.summaries import Condensed
from everlog.core.errors import ConflictError, EverlogError
from everlog.core.records import Event, Json, SessionSettings
from everlog.core.times import now
from everlog.log.session_log import SessionLog


class OvertakenError(EverlogError):
    """A rewind or an erasure came after the messages were read, so what was made from them is dropped."""


class Cursor:
    def __init__(self, log: SessionLog) -> None:
        self.log = log
        self._head = log.head()
        self.end = self._head.messages
        """The last message that there was when it was opened. Later ones wait for the next cursor."""
        self.settings = log.settings(self._head) or SessionSettings()
        self.state = Condensed.at(log, self._head)
        self._rewinds: list[Event] = []
        self._searched_from = self._head.seq + 1
        self._searched_after = self.end

    def events(self, after: int) -> Iterator[Event]:
        """The live events from the message after number `after`, oldest first."""
        if after < self._searched_after:  # A rewind stands after what it abandons, so they are found first, once.
            back = self.log.store.read_back(self.log.name, before=self._searched_from)
            for event in takewhile(lambda event: event.head.messages > after, back):
                self._rewinds += [event] if event.kind == "rewind" else []
                self._searched_from = event.head.seq
            self._searched_after = after
        for event in self.log.store.read_from_message(self.log.name, after + 1):
            place = event.head
            if not any(each.head.seq > place.seq and each.body["to"] < place.messages for each in self._rewinds):
                yield event

    def catch_up(self) -> None:
        """Take in what others have written, or raise `OvertakenError`."""
        head = self.log.head()
        onward = self.log.store.read(self.log.name, after=self._head.seq) if head != self._head else ()
        for event in takewhile(lambda event: event.head.seq <= head.seq, onward):
            if event.kind in ("rewind", "erasure"):
                raise OvertakenError
            self.state = self.state.after(event)
        if head.generation != self._head.generation:
            raise OvertakenError
        self._head = head

    def append(self, kind: str, body: Json, at: datetime | None = None) -> None:
        event = Event(kind, body, at or now(), privacy=self.settings.privacy)
        while True:
            self.catch_up()
            try:
                [placed] = self.log.append([event], expected=self._head)
            except ConflictError:
                continue
            self._head, self.state = placed.head, self.state.after(placed)
            return
