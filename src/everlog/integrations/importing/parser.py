"""What the readers of the coding agents' transcripts have in common."""

import re
from abc import ABC, abstractmethod
from datetime import datetime
from typing import ClassVar, Self

from everlog import formats
from everlog.core.records import FormatName, Json, Origin
from everlog.formats.content import blocks, string
from everlog.integrations.importing.names import usable_name
from everlog.integrations.importing.reading import time_of
from everlog.log.events import (
    Message,
)
from everlog.log.speakers import (
    new_message,
    speakers_in,
    split_user_text,
)

OUR_OWN = "everlog's own injections"


class TranscriptParser(ABC):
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
    def read(self, line: Json) -> list[Message] | str:
        """The line's messages, or why it has none. Raises `EverlogError` for a message that is not whole."""

    @property
    def is_settled(self) -> bool:
        """Whether a new reader could go on from this line, and lose nothing."""
        return True

    def event(
        self, message: Json, source: str, at: object, origin: Origin | None = None, typed: str | None = None
    ) -> Message:
        checked = formats.checked(message, formats.named(self.FORMAT))
        self.at, self.source = time_of(at) or self.at, source
        return new_message(checked, privacy="private", at=self.at, source=source, origin=origin, typed=typed)

    def numbered(self, name: str) -> str:
        """A source id for a message that has none: `name`, and its place among neighbours of the same name."""
        previous, _, count = self.source.rpartition("/")
        return f"{name}/{int(count) + 1 if previous == name and count.isdecimal() else 1}"


def texts(message: Json) -> list[str]:
    return [string(block["text"]) for block in blocks(message.get("content")) if "text" in block]


def without_injections(message: Json) -> Json | None:
    """`message` without what everlog itself put into it. None if nothing else is left."""
    if message.get("role") == "assistant" or not any("everlog" in speakers_in(text) for text in texts(message)):
        return message
    kept = [rest for block in blocks(message["content"]) if (rest := _without_ours(block))]
    return message | {"content": kept} if kept else None


def is_from_host(message: Json, openings: str) -> bool:
    """Whether a message in the user's role holds only notices. `openings` matches those peculiar to this host."""
    said = texts(message)
    return bool(said) and all(re.match(openings, text.lstrip()) or speakers_in(text) == {"system"} for text in said)


def _without_ours(block: Json) -> Json | None:
    """The user's own words may share a text with a hook's output, or with a handoff that they pasted."""
    pieces = split_user_text(string(block.get("text")))
    if all(origin != "everlog" for origin, _ in pieces):
        return block
    rest = "".join(text for origin, text in pieces if origin != "everlog").strip()
    return block | {"text": rest} if rest else None
