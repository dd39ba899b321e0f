"""What the parsers of Claude Code's and Codex's transcripts have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from datetime import datetime
from pathlib import Path
from typing import ClassVar, NamedTuple, Self

from everlog import formats
from everlog.core.records import FormatName, Json, Origin
from everlog.core.refs import MAX_ENCODED_NAME, encode_name
from everlog.formats.content import blocks, string
from everlog.integrations.importing.reading import FileReport, JsonLine, modified, time_of
from everlog.log.events import Message
from everlog.log.speakers import new_message, speakers_in, split_user_text

INJECTED = "everlog's own injections"
"""Why a message is left out."""
_ROOM_FOR_SUFFIX = 20


class Undo(NamedTuple):
    """The user took back a prompt, and with it all that followed."""

    at: datetime
    first_withdrawn: Callable[[Iterator[Message]], Message | None]
    """Picks that prompt from the session's live messages, which it is given newest first."""


class Original(NamedTuple):
    """The message that a fork has copied."""

    session: str
    source: str | None
    """None if the host does not say which message of that session it is."""


class TranscriptParser(ABC):
    """Turns one transcript's lines into messages, in the order of the file."""

    HOST: ClassVar[str]
    FORMAT: ClassVar[FormatName]
    REPEATS_LINES: ClassVar[bool] = False
    """The host may write earlier lines again, with the same ids."""

    def __init__(self, path: Path, session: str, cwd: str, parent: str | None = None) -> None:
        self.path, self.cwd = path, cwd
        self.session = usable_name(session)
        self.parent = usable_name(parent) if parent else None
        """For a subagent, the session that started it."""
        self.remote = ""
        """The repository's URL, if the host recorded it."""
        self.details = {"host": self.HOST, "folder": cwd}
        """By `Detail.name`, as of the latest line. An empty value tells nothing."""
        self.at = modified(path)
        """The time of the latest message, which also serves a line that has none."""
        self.source = ""
        """The source id of the latest message."""
        self.originals: dict[str | None, Original] = {}
        """By source id, for the messages that are a fork's copies. The caller removes those that it has stored."""

    @classmethod
    @abstractmethod
    def opened_by(cls, line: Json, path: Path) -> Self | None:
        """A parser for the file, if `line` shows it to be this host's and tells its session."""

    @abstractmethod
    def read(self, line: Json) -> list[Message | Undo] | str:
        """What the line holds, or why it holds nothing. Raises `EverlogError` for a malformed message."""

    @property
    def can_resume(self) -> bool:
        """Whether a new parser could go on after the latest line, and lose nothing."""
        return True

    def resume_after(self, line: JsonLine, message: Message) -> None:
        """Go on after `line`, whose last message was stored as `message`."""
        self.at, self.source = message.at, message.source or ""

    def details_elsewhere(self) -> dict[str, str]:
        """The details that the host keeps outside the transcript, if they may have changed since the latest message."""
        return {}

    def with_saved_output(self, message: Message, report: FileReport) -> tuple[Message, int]:
        """`message` with any tool output that the host keeps in a file of its own, and that output's length."""
        return message, 0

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


def usable_name(text: str) -> str:
    """The nearest name for a session or a project that every back end takes."""
    name = "".join(letter if letter.isprintable() else "_" for letter in text[:MAX_ENCODED_NAME])
    while len(encode_name(name)) > MAX_ENCODED_NAME - _ROOM_FOR_SUFFIX:
        name = name[:-1]
    return name.strip() or "unnamed"


def texts(message: Json) -> list[str]:
    return [string(block["text"]) for block in blocks(message.get("content")) if "text" in block]


def without_injections(message: Json) -> Json | None:
    """`message` without what everlog itself put into it. None if nothing else is left."""
    if message.get("role") == "assistant" or not any("everlog" in speakers_in(text) for text in texts(message)):
        return message
    kept = [rest for block in blocks(message["content"]) if (rest := _block_without_injections(block))]
    return message | {"content": kept} if kept else None


def _block_without_injections(block: Json) -> Json | None:
    """The user's own words may share a text with a hook's output, or with a handoff that they pasted."""
    pieces = split_user_text(string(block.get("text")))
    if all(origin != "everlog" for origin, _ in pieces):
        return block
    rest = "".join(text for origin, text in pieces if origin != "everlog").strip()
    return block | {"text": rest} if rest else None
