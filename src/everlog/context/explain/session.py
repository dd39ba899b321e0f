"""A stored session, opened for a reader who may see it."""

from dataclasses import dataclass

from everlog.core.errors import NotFoundError
from everlog.core.records import Head, SessionSettings
from everlog.core.visibility import Reader
from everlog.log.events import Rewind
from everlog.log.session_log import SessionLog
from everlog.space import Space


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
        """Where the log stood after that message, just before the next message or a rewind moved it on."""
        found = None
        for event in self.log.between(number, number) if number > 0 else ():
            if isinstance(event, Rewind):
                break
            found = event.head
        if found is None:
            raise NotFoundError(
                f"There is no step {number} in {self.log.session}. Name a message from 1 to {self.head.messages}."
            )
        return found

    def shown(self, text: str) -> str:
        return self.reader.shown(text, session=self.log.session)
