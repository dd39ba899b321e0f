"""What the readers of the coding agents' transcripts have in common."""

from abc import ABC, abstractmethod
from datetime import datetime
from typing import ClassVar, Self

from everlog import formats
from everlog.integrations.importing.names import usable_name
from everlog.integrations.importing.reading import time_of
from everlog.log import message_event
from everlog.records import Event, FormatName, Json, Origin


class Transcript(ABC):
    """Turns one host's lines into message events, in the order of the file."""

    HOST: ClassVar[str]
    FORMAT: ClassVar[FormatName]
    REPEATS_LINES: ClassVar[bool] = False
    """The host may write earlier lines again, with the same ids."""

    def __init__(self, session: str, cwd: str, start: datetime, parent: str | None = None) -> None:
        self.session = usable_name(session)
        self.parent = parent and usable_name(parent)
        self.cwd = cwd
        self.at = start
        """The time of the latest message, which also serves a line that has none."""
        self.source = ""
        """The source id of the latest message."""

    @classmethod
    @abstractmethod
    def opened_by(cls, line: Json, fallback: datetime) -> Self | None:
        """A reader for the file, if `line` shows it to be this host's and tells its session."""

    @abstractmethod
    def read(self, line: Json) -> list[Event] | str:
        """The line's messages, or why it has none. Raises `EverlogError` for a message that is not whole."""

    @property
    def is_settled(self) -> bool:
        """Whether a new reader could go on from this line, and lose nothing."""
        return True

    def event(
        self, message: Json, source: str, at: object, origin: Origin | None = None, typed: str | None = None
    ) -> Event:
        checked = formats.checked(message, formats.named(self.FORMAT))
        self.at, self.source = time_of(at) or self.at, source
        return message_event(checked, privacy="private", at=self.at, source=source, origin=origin, typed=typed)

    def numbered(self, name: str) -> str:
        """A source id for a message that has none: `name`, and its place among neighbours of the same name."""
        previous, _, count = self.source.rpartition("/")
        return f"{name}/{int(count) + 1 if previous == name and count.isdecimal() else 1}"
