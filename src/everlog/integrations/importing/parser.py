"""What the readers of the coding agents' transcripts have in common."""

from abc import ABC, abstractmethod
from datetime import datetime
from typing import ClassVar, Self

from everlog import formats
from everlog.core.escaping import is_wrapped
from everlog.core.records import Event, FormatName, Json, Origin
from everlog.formats.content import blocks, string
from everlog.integrations.importing.names import usable_name
from everlog.integrations.importing.reading import time_of
from everlog.log.session_log import message_event, without_notices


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


# What everlog injected comes back in a transcript, and must not be stored as if someone had said it.

OUR_OWN = "everlog's own injections"


def texts(message: Json) -> list[str]:
    return [string(block["text"]) for block in blocks(message.get("content")) if "text" in block]


def without_injections(message: Json) -> Json | None:
    """None if the message holds only what everlog itself put there."""
    if message.get("role") == "assistant" or not any(map(_is_ours, texts(message))):
        return message
    kept = [rest for block in blocks(message["content"]) if (rest := _without_ours(block))]
    return message | {"content": kept} if kept else None


def _without_ours(block: Json) -> Json | None:
    """The user's own words may follow a reminder, or a handoff that they pasted, in the same text."""
    text = string(block.get("text"))
    if not _is_ours(text):
        return block
    words = without_notices(text)
    return block | {"text": words} if words else None


def _is_ours(text: str) -> bool:
    if text.startswith("<system-reminder>"):  # Claude Code wraps a hook's output once more.
        return "\n</everlog-" in text
    return is_wrapped(text)
