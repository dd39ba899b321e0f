"""The interface of a reader. It says what a host's records mean, and never touches the store."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from itertools import count, islice, pairwise
from pathlib import Path
from typing import ClassVar, NamedTuple, Self

from everlog import formats
from everlog.core.errors import EverlogError
from everlog.core.records import FormatName, Json, Origin
from everlog.core.refs import MAX_ENCODED_NAME, encode_name
from everlog.formats.content import blocks, mapping, string
from everlog.formats.plain import MAX_MESSAGE_CHARACTERS
from everlog.integrations.importing.reading import FileReport, JsonLine, json_lines, modified, time_of
from everlog.integrations.importing.source import Source
from everlog.log.events import Message
from everlog.log.speakers import host_origin, new_message, speakers_in, split_user_text

INJECTED, EMPTY = "everlog's own injections", "empty (not a message)"
"""Why a message is left out."""
_OTHERS_KEYS = {"role", "messages", "input"}
"""A line with one of these shows that the file is a message list."""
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
    """One conversation in a host's file. A reader is a subclass of `TreeParser` or of `LineParser`."""

    HOST: ClassVar[str]
    FORMAT: ClassVar[FormatName] = "anthropic"

    def __init__(self, path: Path, session: str, cwd: str = "", parent: str | None = None) -> None:
        self.path, self.cwd = path, cwd
        self.session = usable_name(session)
        self.parent = usable_name(parent) if parent else None
        """For a subagent, the session that started it."""
        self.is_subagent = bool(parent)
        self.compacted_at: datetime | None = None
        """When the host last replaced its model's history with a summary, if no hook tells of that."""
        self.remote = ""
        """The repository's URL, if the host recorded it."""
        self.details = {"host": self.HOST, "folder": cwd}
        """By `Detail.name`, as of the latest record. An empty value tells nothing."""
        self.at = modified(path)
        """The time of the latest message, which also serves a record that has none."""
        self.source = ""
        """The source id of the latest message."""

    @classmethod
    @abstractmethod
    def recognises(cls, source: Source) -> bool:
        """Whether this host wrote the file. Every reader is asked about every file, so it has to be quick."""

    @classmethod
    @abstractmethod
    def conversations(cls, source: Source) -> Iterator[Self]:
        """A parser for each conversation in the file. `source.report` is told of those that cannot be read."""

    @classmethod
    def latest_in(cls, source: Source) -> str:
        """The session of a database that was written to last, for `everlog doctor`."""
        return ""

    @abstractmethod
    def read(self, record: Json, /) -> Sequence[Message | Undo] | str:
        """What one record holds, or why it holds nothing. Raises `EverlogError` for a malformed message."""

    def parse(self, record: object, where: str, report: FileReport) -> Sequence[Message | Undo]:
        """What `read` finds. If that is nothing, `report` is told why. None is a record that was reported already."""
        try:
            read = [] if record is None else self.read(mapping(record))
        except EverlogError as error:
            report.unreadable(where, str(error))
            return []
        if isinstance(read, str):
            report.skip(read)
            return []
        return read

    def subagent_files(self) -> Iterable[Path]:
        return ()

    def event(
        self, message: Json, source: str, at: object, origin: Origin | None = None, typed: str | None = None
    ) -> Message:
        checked = message if self._is_sound(message) else formats.checked(message, formats.named(self.FORMAT))
        self.at, self.source = time_of(at) or self.at, source
        return new_message(checked, privacy="private", at=self.at, source=source, origin=origin, typed=typed)

    def _is_sound(self, message: Json) -> bool:
        """Whether the message is known to be valid, and needs no check."""
        return False


class Node(NamedTuple):
    parent: str | None
    record: Json | None
    """None if it could not be read, or only links others."""
    where: str
    """Its place in the file, for error messages."""


class TreeParser(TranscriptParser):
    """A conversation that is held whole, as records that each name their parent. Any reader can be one.

    `conversations` adds the records. Those from `leaf` back to the root are live, and the others were taken back.
    `read` is called only for records that are not stored yet, and makes its messages with the methods below.
    """

    def __init__(self, path: Path, session: str, cwd: str = "", parent: str | None = None) -> None:
        super().__init__(path, session, cwd, parent)
        self.nodes: dict[str, Node] = {}
        self.leaf: str | None = None
        self.is_unwanted = False
        """The user has marked it in the host as not to be remembered."""
        self.complete_at: datetime | None = None
        """For a host that deletes what is taken back: an earlier message that has no node was taken back."""
        self.is_fork = False
        """It may begin with another session's messages under new ids."""
        self._sources: Iterator[str] = iter(())

    def add(self, id: str, record: Json | None, where: str) -> None:
        """Add a record after the leaf, as the new leaf. One with a known id replaces the record in its place."""
        if id in self.nodes:
            self.nodes[id] = Node(self.nodes[id].parent, record, where)
        else:
            self.nodes[id], self.leaf = Node(self.leaf, record, where), id

    def link(self, id: str, parent: object) -> None:
        """Give a record another parent than the one before it. None makes it a root."""
        if parent is None or isinstance(parent, str):
            self.nodes[id] = Node(parent, *self.nodes[id][1:])

    def end_at(self, leaf: object) -> None:
        """End the live branch at `leaf`, or if there is no such record, at the last one that has no children."""
        parents = {node.parent for node in self.nodes.values()}
        childless = (id for id in reversed(self.nodes) if id not in parents)
        self.leaf = leaf if isinstance(leaf, str) and leaf in self.nodes else next(childless, self.leaf)

    def live_branch(self) -> list[str]:
        """The ids from the root to the leaf. If a parent is lost, the record before stands in for it."""
        before = {id: earlier for earlier, id in pairwise(self.nodes)}
        found: dict[str, None] = {}
        id = self.leaf
        while id is not None and id not in found:
            found[id], parent = None, self.nodes[id].parent
            id = parent if parent is None or parent in self.nodes else before.get(id)
        return list(found)[::-1]

    def messages_in(self, id: str, report: FileReport) -> list[Message]:
        """The node's messages. A source id is the node's, then a slash and the message's place in the node."""
        node, self._sources = self.nodes[id], (f"{id}/{place}" for place in count(1))
        return [each for each in self.parse(node.record, node.where, report) if isinstance(each, Message)]

    def user(self, content: str | list[Json], at: object, origin: Origin | None = None) -> list[Message]:
        """A message in the user's role. It counts as the user's words, unless `origin` says whose it is."""
        message = without_injections({"role": "user", "content": content}) if _holds_something(content) else None
        if message is None:
            return []
        origin = origin or host_origin(texts(message), is_submitted=True) or ("agent" if self.is_subagent else "user")
        return [self.event(message, next(self._sources), at, origin)]

    def assistant(self, content: str | list[Json], at: object, origin: Origin = "agent") -> list[Message]:
        message = {"role": "assistant", "content": content}
        return [self.event(message, next(self._sources), at, origin)] if _holds_something(content) else []

    def result(self, call: object, output: object, at: object, *, failed: object, typed: str = "") -> list[Message]:
        """A tool's result. `typed` is what the host confirms that the user wrote in it."""
        block = {"type": "tool_result", "tool_use_id": call, "content": output, "is_error": bool(failed)}
        return [self.event({"role": "user", "content": [block]}, next(self._sources), at, "tool", typed)]

    def _is_sound(self, message: Json) -> bool:
        """Most messages are one text, and checking those would take a tenth of an import's time."""
        match message["content"]:
            case str(text) | [{"type": "text", "text": str(text)}]:
                return len(text) < MAX_MESSAGE_CHARACTERS // 2
        return False


class LineParser(TranscriptParser):
    """JSON lines that only grow. They are read one at a time, and on from where the last capture stopped."""

    OPENING_LINES: ClassVar[int] = 10_000
    """How many lines may come before the one that tells the session."""
    REPEATS_LINES: ClassVar[bool] = False
    """The host may write earlier lines again, with the same ids."""

    def __init__(self, path: Path, session: str, cwd: str = "", parent: str | None = None) -> None:
        super().__init__(path, session, cwd, parent)
        self.originals: dict[str | None, Original] = {}
        """By source id, for the messages that are a fork's copies. The caller removes those that it has stored."""

    @classmethod
    @abstractmethod
    def opened_by(cls, line: Json, path: Path) -> Self | None:
        """A parser for the file, if `line` shows it to be this host's and tells its session."""

    @classmethod
    def recognises(cls, source: Source) -> bool:
        return any(cls.conversations(source))

    @classmethod
    def conversations(cls, source: Source) -> Iterator[Self]:
        for line in islice(json_lines(source.path, FileReport("")), cls.OPENING_LINES if source.may_be_lines else 0):
            fields = mapping(line.value)
            is_bookkeeping = fields.keys() >= {"type", "sessionId"}  # It may come first, and have an `input`.
            if (fields.keys() & _OTHERS_KEYS and not is_bookkeeping) or isinstance(line.value, list):
                return
            if parser := cls.opened_by(fields, source.path):
                yield parser
                return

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

    def numbered(self, name: str) -> str:
        """A source id for a message that has none: `name`, and its place among neighbours of the same name."""
        previous, _, place = self.source.rpartition("/")
        return f"{name}/{int(place) + 1 if previous == name and place.isdecimal() else 1}"


def text_block(text: object) -> Json:
    return {"type": "text", "text": text}


def thinking_block(text: object) -> Json:
    return {"type": "thinking", "thinking": text}


def call_block(id: object, name: object, arguments: object) -> Json:
    """Arguments that are no object are kept under the key `input`."""
    named = arguments if isinstance(arguments, dict) else {"input": arguments} if arguments else {}
    return {"type": "tool_use", "id": id, "name": name, "input": named}


def document_block(title: object, text: str) -> Json:
    """An attachment, which can be searched but is nobody's statement."""
    return {"type": "document", "title": title, "source": {"type": "text", "media_type": "text/plain", "data": text}}


def _holds_something(content: str | list[Json]) -> bool:
    """A text that is no string counts, so that it is refused and named."""
    return any(block.get("type") != "text" or str(block.get("text")).strip() for block in blocks(content))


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
