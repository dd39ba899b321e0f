"""A stored session, opened for a reader who may see it."""

from dataclasses import dataclass
from itertools import islice, takewhile

from everlog.core.errors import NotFoundError
from everlog.core.records import Head, SessionSettings
from everlog.core.visibility import Reader
from everlog.log.events import Compaction, Event, Injection, Message, Rewind, Unanswered
from everlog.log.session_log import SessionLog
from everlog.space import Space

_LONGEST_STEP = 1_000
"""In events."""


@dataclass(frozen=True, slots=True)
class Recalled:
    ref: str
    reason: str


@dataclass(frozen=True, slots=True)
class SessionHistory:
    space: Space
    reader: Reader
    log: SessionLog
    head: Head
    settings: SessionSettings
    """The last two are as they were when it was opened."""

    @classmethod
    def open(cls, space: Space, session: str, reader: Reader) -> "SessionHistory":
        log = SessionLog(space.store, space.session_ids.resolve(session, reader, whole=True))
        head = log.head()
        return cls(space, reader, log, head, log.settings(head) or SessionSettings())

    def head_after(self, number: int) -> Head:
        """Where the log stood after that message, just before the next message or a rewind moved it on.

        Where the model answered again after a rewind, it is where the log stood for that second answer.
        """
        events = list(self.log.between(number, number)) if number > 0 else []
        if not events:
            raise NotFoundError(
                f"There is no step {number} in {self.log.session}. Name a message from 1 to {self.head.messages}."
            )
        before = list(takewhile(lambda event: not isinstance(event, Rewind), events)) or events
        is_redone = before != events and is_by_model(events[0]) and is_by_model(self.log.message(number + 1))
        return (events if is_redone else before)[-1].head

    def request_for(self, number: int) -> int:
        """The step whose request led to the model's message, or first held anyone else's message.

        One answer can be several messages, such as reasoning and two calls, and so can the results of those calls.
        """
        if (message := self.log.message(number)) and is_by_model(message):
            earlier = (event for event in self.log.read_back(before=message.head.seq) if not is_by_model(event))
            found = next(
                (each for each in earlier if isinstance(each, Message | Rewind | Compaction | Injection)), None
            )
            return found.head.messages if found else 0
        for event in islice(self.log.between(number), _LONGEST_STEP):
            if is_by_model(event) or isinstance(event, Rewind | Compaction | Injection | Unanswered):
                break
            number = event.head.messages
        return number

    def shown(self, text: str) -> str:
        return self.reader.shown(text, session=self.log.session)


def reasons_for(event: Injection) -> tuple[Recalled, ...]:
    """Why each record was recalled. The first release logged no reasons."""
    unknown = "the agent asked for its attachments" if event.attaches is not None else "no reason was recorded"
    refs = event.refs or []
    return tuple(map(Recalled, refs, event.reasons or [unknown] * len(refs)))


def is_by_model(event: Event | None) -> bool:
    return isinstance(event, Message) and event.view.role == "assistant"
