"""The frozen records that the layers pass to each other."""

from codecs import BOM_UTF8
from dataclasses import asdict, dataclass, field, is_dataclass, replace
from datetime import datetime
from typing import Any, Literal, TypeVar

from everlog.core.errors import EverlogError
from everlog.core.frozen import Frozen
from everlog.core.times import now

_Record = TypeVar("_Record")

Json = dict[str, Any]
FormatName = Literal["openai", "anthropic", "responses"]
Role = Literal["system", "user", "assistant", "tool"]
Origin = Literal["system", "user", "agent", "tool", "everlog"]
Privacy = Literal["local", "private", "shared"]

ERASED = "[erased]"
"""What `erase` leaves in the place of a text."""


class Head(Frozen):
    """A position in a log: the counts up to and including one record. For an empty log they are all zero."""

    seq: int = 0
    """The event's number, from 1."""
    messages: int = 0
    """How many messages there are up to and including the event: a message's own number."""
    settings: int = 0
    """The `seq` of the settings event in force, so that reopening needs no scan."""
    generation: int = 0
    """How many times an erase has rewritten the log."""
    epoch: int = 0
    """Changes when the open store finds that another program has replaced or edited the log. It is never stored."""

    @property
    def version(self) -> tuple[int, int]:
        """Within one version a log only grows, so this is the key under which its events can be cached."""
        return self.generation, self.epoch

    def extends(self, earlier: "Head") -> bool:
        """Whether the log has only been appended to since `earlier`, so that what was read up to there still holds."""
        return self.version == earlier.version and self.seq >= earlier.seq

    def after(self, kind: str) -> "Head":
        """The head once a record of this kind is appended."""
        seq = self.seq + 1
        settings = seq if kind == "settings" else self.settings
        return Head(seq, self.messages + (kind == "message"), settings, self.generation, self.epoch)


class Record(Frozen):
    """One line of a log, as the store holds it. `log.events` gives each kind of record its type."""

    kind: str
    body: Json
    at: datetime = field(default_factory=now)
    """When it was said."""
    origin: Origin = "everlog"
    privacy: Privacy = "private"
    source: str | None = None
    """The id that it had where it came from, so that a second import adds nothing."""
    written: datetime = field(default_factory=now)
    head: Head = field(default_factory=Head)
    """Given by the store, on append."""

    @property
    def erased(self) -> bool:
        """An erased record keeps its position and its source id, and none of its text."""
        return "erased" in self.body

    def placed(self, head: Head) -> "Record":
        return replace(self, head=head)


class SessionSettings(Frozen, kw_only=True):
    """What `Memory.session` was given, and what everlog has noted about the session."""

    format: FormatName = "openai"
    window: int = 100_000
    reserve: int = 0
    """Tokens taken off the window, for tool definitions and the reply."""
    preamble: int = 0
    """Tokens that a framework adds to each request, as its adapter measured them: instructions and tools."""
    project: str | None = None
    agent: str | None = None
    audience: Privacy = "private"
    keep_thinking: bool = False
    """Keep the open tool turn's signed thinking at a compaction, as manual-budget models require."""
    recall: bool = True
    tools: list[str] | None = None
    """The names of the memory tools that the agent gets. None is all of them."""
    result_tokens: int = 25_000
    """A longer tool result is sent in part. 0 is no limit."""
    warn_when_full: bool = False
    """Ask the agent to save what matters, at 75% and 90% of the window."""
    parent: str | None = None
    """For a subagent, the session that started it."""
    imported_from: str | None = None
    """The file that the messages were read from, which `erase` cannot reach and so must name."""
    rewound: bool = False
    """An import has logged a rewind. Without this, a hook need not search an imported log for one."""
    guessed: bool = False
    """The stored settings were damaged, and these are the safest that fit. It lasts until `audience` is given again."""

    @property
    def privacy(self) -> Privacy:
        """A session that may read local records may also repeat them, so its own are local."""
        return "local" if self.audience == "local" else "private"


class Document(Frozen):
    """A file of the store, byte for byte."""

    path: str
    """Relative to the store, with forward slashes."""
    data: bytes
    modified: datetime

    @property
    def text(self) -> str:
        """Without a byte order mark. Line ends are as they were saved."""
        try:
            return self.data.decode("utf-8-sig")
        except UnicodeDecodeError as error:
            raise EverlogError(
                f"{self.path} is not UTF-8 (at byte {error.start}). Save it again with the UTF-8 encoding."
            ) from None

    def with_text(self, text: str) -> "Document":
        """The document with other text, and with its byte order mark if it has one."""
        encoding = "utf-8-sig" if self.data.startswith(BOM_UTF8) else "utf-8"
        return replace(self, data=text.encode(encoding, "backslashreplace"))


EntryKind = Literal["message", "observation", "note", "journal", "file"]
MessagePart = Literal["speech", "reasoning", "call", "output", "error", "statement"]
"""Which part of a message a text is. All that is written for people to read is `speech`, Markdown included.

A `statement` is a sentence of the user's speech, indexed again by itself for recall.
"""
EntryState = Literal["current", "abandoned", "superseded", "archived"]


class Entry(Frozen, kw_only=True):
    """A piece of stored text for search to index: a message, a summary, a note or a section of a file."""

    ref: str
    text: str
    kind: EntryKind
    at: datetime
    origin: Origin
    privacy: Privacy
    role: Role | None = None
    part: MessagePart = "speech"
    speaker: str | None = None
    session: str | None = None
    """The session that it was said in, or that a note is confined to."""
    project: str | None = None
    agent: str | None = None
    path: str | None = None
    line: int | None = None
    """Where `text` starts in the file at `path`, from 1."""
    state: EntryState = "current"
    until: datetime | None = None
    """When a superseded note stopped being current."""
    replaced_by: str | None = None
    """The ref of the note that superseded it."""
    pinned: bool = False
    source: str | None = None
    """The ref of the words that a note came from."""


class Attachment(Frozen, kw_only=True):
    """An image or a PDF."""

    media_type: str
    data: str
    """In base64."""
    name: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Excerpt:
    """What `get` returns: the text of a ref, or one page of it."""

    ref: str
    text: str
    """Stored text and nothing else."""
    at: datetime | None = None
    role: Role | None = None
    speaker: str | None = None
    offset: int = 0
    next_offset: int | None = None
    """Where the next page starts, in characters. None on the last."""
    remarks: tuple[str, ...] = ()
    """What a reader should know besides the text, such as a note's reasons or a file's backlinks."""
    neighbours: tuple["Excerpt", ...] = ()
    attachments: tuple[Attachment, ...] = field(default=(), repr=False)
    """Of a single message, with its first page."""


@dataclass(frozen=True, slots=True, kw_only=True)
class StoredMessage:
    """One message of a `transcript`."""

    ref: str
    at: datetime
    role: Role
    """`tool` for tool results in every format."""
    text: str
    """The speaker's own words, with a label for each attachment. It has no thinking, calls or results."""
    speaker: str | None
    id: str | None
    """The id that it was added with."""
    message: Json
    """As it was added."""


def record_of(kind: type[_Record], stored: Json) -> _Record:
    """A dataclass from its stored fields. Those that a later version added are ignored."""
    known = kind.__dataclass_fields__  # type: ignore[attr-defined]
    return kind(**{name: value for name, value in stored.items() if name in known})


def as_json(value: object) -> object:
    """The `default` with which `json.dumps` takes records and times."""
    if is_dataclass(value) and not isinstance(value, type):
        return asdict(value)
    if isinstance(value, datetime):
        return value.isoformat()
    raise TypeError(f"{type(value).__name__} has no JSON form")
