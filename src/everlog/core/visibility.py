"""Who may read what. Search, get, notes, the tools, the inspector and export all ask `Reader.may_see`."""

from typing import Literal, get_args

from everlog.core.errors import EverlogError
from everlog.core.frozen import Frozen
from everlog.core.masking import mask
from everlog.core.records import EntryKind, Privacy, SessionSettings

RecordKind = EntryKind | Literal["session"]

LEVELS: tuple[Privacy, ...] = get_args(Privacy)
"""From the strictest to the most open."""


def check_level(level: str, what: str = "privacy") -> Privacy:
    if level not in LEVELS:
        raise EverlogError(f"{level!r} is not a level of {what}. Use local, private or shared.")
    return level


def strictest(*levels: Privacy) -> Privacy:
    """The level of whatever is derived from records at these levels."""
    return min(levels, key=LEVELS.index)


class Reader(Frozen):
    """Who is asking: a program, a session, a model or the store's owner."""

    audience: Privacy = "private"
    session: str | None = None
    project: str | None = None
    agent: str | None = None
    is_guessed: bool = False
    """Its session's settings were damaged, so its real audience may be stricter than `audience`."""

    @classmethod
    def of(cls, session: str, settings: SessionSettings) -> "Reader":
        return cls(settings.audience, session, settings.project, settings.agent, settings.guessed)

    @property
    def is_person(self) -> bool:
        """Whether this is the store's owner, at the command line or in the inspector, who sees everything."""
        return self.audience == "local" and self.session is None

    @property
    def levels(self) -> tuple[Privacy, ...]:
        """The levels that this reader sees outside its own session."""
        return LEVELS[LEVELS.index(self.audience) :]

    @property
    def write_level(self) -> Privacy:
        """The most open level that a file which this reader writes may have: it may repeat whatever it has read."""
        return strictest(self.audience, "private") if self.is_guessed else self.audience

    def may_see(
        self, privacy: Privacy, *, kind: RecordKind = "message", session: str | None = None, agent: str | None = None
    ) -> bool:
        """The one rule of visibility, for a record of this `kind` that belongs to this `session` and `agent`.

        A reader sees the levels that its audience allows, and all of its own session. An agent's records are for
        that agent alone, except for its messages and their summaries. A session's note stays in that session.
        """
        if self.is_person:
            return True
        if agent not in (None, self.agent) and kind not in ("message", "observation"):
            return False
        if kind == "note" and session not in (None, self.session):
            return False
        return privacy in self.levels or self._owns(session)

    def may_open(self, session: str, settings: SessionSettings) -> bool:
        """Whether a session may be shown as a whole, with the notes that were put into its requests."""
        if settings.guessed and not (self.is_person or self._owns(session)):
            return False  # It may have been an agent's.
        return self.may_see(settings.privacy, kind="session", session=session, agent=settings.agent)

    def shown(self, text: str, *, session: str | None = None) -> str:
        """`text` with its secrets masked, unless it is from this reader's own `session`."""
        return text if self._owns(session) else mask(text)

    def _owns(self, session: str | None) -> bool:
        return session is not None and session == self.session
