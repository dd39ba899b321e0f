"""A note, and the records that describe changes to notes."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Literal, NamedTuple, get_args

from everlog.core.records import Json, Privacy
from everlog.core.visibility import Reader

Author = Literal["user", "agent"]
"""`user` is a person or their code. `agent` is any tool call or model."""
NoteKind = Literal["preference", "decision", "fact", "lesson"]
NoteState = Literal["current", "superseded", "forgotten", "retired", "deleted"]
Scope = Literal["session", "agent", "project", "global"]
LinkKind = Literal["reason", "context", "related", "override"]
Judge = Callable[[str, str], bool]
"""Given an older and a newer note's text, whether the newer contradicts it."""
Summarise = Callable[[str], str | None]
"""From a week's journal to a model's summary of it, or None if it has none to give."""

SCOPES: tuple[Scope, ...] = get_args(Scope)
"""In order of precedence."""
LINK_KINDS: tuple[LinkKind, ...] = get_args(LinkKind)


class Link(NamedTuple):
    kind: LinkKind
    ref: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Note:
    """One remembered statement."""

    ref: str
    text: str
    at: datetime
    """When it was first said."""
    repeated: datetime | None = None
    """When the user last said it again."""
    kind: NoteKind = "fact"
    key: str | None = None
    """What it is about. A scope has one current note for each key."""
    why: str | None = None
    source: str | None = None
    """The ref of the words that it came from."""
    quote: str | None = None
    author: Author = "user"
    confidence: Literal["stated", "inferred"] = "stated"
    typed: bool = False
    """A person typed it into the file."""
    heading: str | None = None
    """The headings that it was typed under, and any line that leads into its list."""
    tags: tuple[str, ...] = ()
    links: tuple[Link, ...] = ()
    pinned: bool = False
    privacy: Privacy = "private"
    session: str | None = None
    agent: str | None = None
    project: str | None = None
    state: NoteState = "current"
    until: datetime | None = None
    """When it stopped being current."""
    replaced_by: str | None = None
    cause: str | None = None
    """Why consolidation retired it."""
    conflicts: tuple["Note", ...] = field(default=(), compare=False)
    """From `remember`: the current notes that this one may contradict."""
    replaced: tuple["Note", ...] = field(default=(), compare=False)
    """From `remember`: the notes that this one superseded."""
    dependents: tuple["Note", ...] = field(default=(), compare=False)
    """From `remember` and `forget`: the notes that gave a replaced or forgotten one as their reason or context."""

    @property
    def scope(self) -> Scope:
        return "session" if self.session else "agent" if self.agent else "project" if self.project else "global"

    @property
    def place(self) -> tuple[str | None, str | None, str | None]:
        """The exact scope. Only notes with the same one merge or supersede each other."""
        return self.session, self.agent, self.project

    @property
    def said(self) -> datetime:
        """When it was last said."""
        return self.repeated or self.at

    @property
    def is_dated(self) -> bool:
        """False for a typed note, whose time only keeps the order of its file."""
        return not self.typed or self.repeated is not None

    def is_visible(self, reader: Reader) -> bool:
        return reader.may_see(self.privacy, kind="note", session=self.session, agent=self.agent)

    def applies_to(self, reader: Reader) -> bool:
        is_in_scope = self.session in (None, reader.session) and self.project in (None, reader.project)
        return is_in_scope and self.agent in (None, reader.agent) and self.is_visible(reader)

    def shown_to(self, reader: Reader) -> "Note":
        """A copy with secrets masked, since a person may have typed one into the file."""
        texts = {"text": self.text, "why": self.why, "quote": self.quote, "key": self.key, "heading": self.heading}
        masked: Json = {name: reader.shown(text) for name, text in texts.items() if text}
        return replace(self, **masked)


@dataclass(frozen=True, slots=True, kw_only=True)
class Change:
    """One change in the history of a note or a file."""

    ref: str
    action: str
    """Added, repeated, edited, superseded, forgotten, retired, deleted, restored or renamed."""
    at: datetime
    by: str
    """The `user`, an `agent`, an `editor`, or `everlog` itself."""
    text: str = ""
    """A note's text after the change. For a file, the text that it removed."""
    source: str | None = None
    why: str | None = None
    changed: tuple[str, ...] = ()
    """How a note differs from its version before, such as `reworded`, `pinned` or `made shared`."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Report:
    """What a consolidation did or would do, as far as the reader may see."""

    retired: tuple[Change, ...]
    """Each has a ref that `restore` takes, and says why."""
    warnings: tuple[str, ...] = ()
    dry_run: bool = False
