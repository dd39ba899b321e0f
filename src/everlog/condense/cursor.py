"""Reads a session's log while others write to it, and appends the model's results unless they have gone stale."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile

from everlog.condense.summaries import Condensed, Summary
from everlog.core.errors import ConflictError, EverlogError
from everlog.core.records import Head, SessionSettings
from everlog.log.events import Erasure, Event, Job, JobDone, Rewind
from everlog.log.session_log import LiveReader, SessionLog


class StaleWorkError(EverlogError):
    """A rewind or an erasure came after the messages were read, so what was made from them is dropped."""


class Cursor:
    def __init__(self, log: SessionLog) -> None:
        self.log, self.name = log, log.session
        self._head = log.head()
        self.end = self._head.messages
        """The log's last message when the cursor was opened. Later ones wait for the next cursor."""
        self.settings = log.settings(self._head) or SessionSettings()
        self.state = Condensed.at(log, self._head)
        self.live = LiveReader(log, self._head)

    def catch_up(self) -> None:
        """Read the events that others have appended, or raise `StaleWorkError`."""
        self._read_to(self.log.head())

    def append(self, event: Event) -> None:
        while True:
            self.catch_up()
            with suppress(ConflictError):
                [head] = self.log.append([replace(event, privacy=self.settings.privacy)], expected=self._head)
                return self._read_to(head)

    def add(self, summary: Summary, folded: Sequence[Summary] = ()) -> None:
        sources = ", ".join(f"{self.name}{each.ref} (messages {each.first} to {each.last})" for each in folded)
        event = summary.event(self.name, sources or f"{self.name}#{summary.first}-{summary.last}", folded)
        newest = self.log.message(summary.last)
        self.append(replace(event, at=newest.at) if newest else event)

    def job_done(self, job: Job, first: int, last: int, outcome: str) -> None:
        self.append(JobDone(job=job, first=first, last=last, outcome=outcome))

    def _read_to(self, head: Head) -> None:
        if not head.extends(self._head):
            raise StaleWorkError
        onward = self.log.read(after=self._head.seq) if head != self._head else ()
        for event in takewhile(lambda event: event.head.seq <= head.seq, onward):
            if isinstance(event, Rewind | Erasure):
                raise StaleWorkError
            self.state = self.state.after(event)
        self._head = head
