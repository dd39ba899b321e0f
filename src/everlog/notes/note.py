"""The records of durable memory."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal, NamedTuple, get_args

from everlog.privacy import Reader
from everlog.records import Privacy

Author = Literal["user", "agent"]
"""`user` is a person or their code. `agent` is any tool call or model."""
NoteKind = Literal["preference", "decision", "fact", "lesson"]
NoteState = Literal["current", "superseded", "forgotten", "retired", "deleted"]
Scope = Literal["session", "agent", "project", "global"]
LinkKind = Literal["reason", "context", "related", "override"]

SCOPES: tuple[Scope, ...] = get_args(Scope)
"""From the one that wins to the one that yields."""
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
    """The heading that it was typed under."""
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
    conflicts: tuple["Note", ...] = ()
    """From `remember`: the current notes that this one may contradict."""
    replaced: tuple["Note", ...] = ()
    """From `remember`: the notes that this one superseded."""
    dependents: tuple["Note", ...] = ()
    """From `remember`: the notes that rested on what it superseded."""

    @property
    def scope(self) -> Scope:
        return "session" if self.session else "agent" if self.agent else "project" if self.project else "global"

    @property
    def place(self) -> tuple[str | None, str | None, str | None]:
        """Notes merge and supersede each other only where this is the same."""
        return self.session, self.agent, self.project

    @property
    def said(self) -> datetime:
        return self.repeated or self.at

    def is_visible(self, reader: Reader) -> bool:
        return reader.may_see(self.privacy, session=self.session, only_agent=self.agent)
