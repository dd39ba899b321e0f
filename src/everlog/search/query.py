"""A query, and the hits that answer it."""

from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, datetime, time
from typing import Any, Literal, Self, get_args

from everlog.core.errors import EverlogError, check_flag
from everlog.core.records import EntryKind, EntryState, Excerpt, Origin, Privacy, Role
from everlog.core.refs import check_name
from everlog.core.times import utc

MAX_QUERY_CHARACTERS = 100_000
MAX_RECENCY = 1_000_000


@dataclass(frozen=True, slots=True, kw_only=True)
class Filters:
    """The part of a query that settles which passages it may draw on."""

    exact: bool = False
    as_of: datetime | None = None
    session: str | None = None
    project: str | None = None
    agent: str | None = None
    role: Role | None = None
    kind: EntryKind | None = None
    since: datetime | None = None
    until: datetime | None = None
    archived: bool = False
    corpus: Literal["all", "memory", "sessions"] = "all"
    """`memory` is the Markdown, and `sessions` is the logs."""


@dataclass(frozen=True, slots=True)
class Query(Filters):
    text: str
    limit: int = 10
    budget: int = 2000
    """Tokens for the text of all hits together."""
    min_confidence: float = 0
    recency: float | None = None
    """None takes the store's setting, as it does for `diversity`."""
    diversity: float | None = None

    @classmethod
    def of(cls, text: str, **options: Any) -> Self:
        """From a caller's options, whose times may be text. A date alone stands for the whole of that day."""
        for name, clock in (("since", time.min), ("until", time.max), ("as_of", time.max)):
            if (moment := options.get(name)) is not None:
                with suppress(TypeError, ValueError):  # It is not a date alone.
                    moment = datetime.combine(date.fromisoformat(moment), clock).isoformat()
                options[name] = utc(moment)
        options |= {name: check_flag(options.get(name), name) for name in ("exact", "archived")}
        return cls(text, **options)

    def __post_init__(self) -> None:
        if not isinstance(self.text, str):
            raise EverlogError(f"A query is text, not {type(self.text).__name__}. Pass the words to look for.")
        if len(self.text) > MAX_QUERY_CHARACTERS:
            raise EverlogError(f"The query is over {MAX_QUERY_CHARACTERS:,} characters. Search for a part of it.")
        for name in ("limit", "budget"):
            if type(value := getattr(self, name)) is not int or value < 1:
                raise EverlogError(f"`{name}` is {value!r}. Pass a whole number, 1 or more.")
        for name in ("session", "project", "agent"):
            if (value := getattr(self, name)) is not None:
                check_name(value, name)
        _check_choice("role", self.role, get_args(Role))
        _check_choice("kind", self.kind, get_args(EntryKind))
        _check_weight("recency", self.recency, MAX_RECENCY)
        _check_weight("diversity", self.diversity, 1)
        if self.since and self.until and self.since > self.until:
            raise EverlogError("`since` is later than `until`, so nothing can match. Swap them.")


@dataclass(frozen=True, slots=True, kw_only=True)
class Hit:
    """A stretch of stored words, with its source."""

    text: str
    """Verbatim, except that secrets are masked."""
    ref: str
    at: datetime
    role: Role | None = None
    speaker: str | None = None
    kind: EntryKind = "message"
    origin: Origin = "user"
    privacy: Privacy = "private"
    session: str | None = None
    path: str | None = None
    line: int | None = None
    offset: int = 0
    """Where `text` starts in the masked text of its message or note, in characters."""
    state: EntryState = "current"
    score: float = 0
    """Orders the hits of one query, and means nothing across queries."""
    confidence: float = 0
    """From 0 to 1, and comparable across queries: how likely this is to be relevant to the query."""
    remarks: tuple[str, ...] = ()
    context: tuple[Excerpt, ...] = ()
    """What it needs from other messages, such as the user's verdict on a proposal. Each one's remark says which."""
    signals: dict[str, float] = field(default_factory=dict, hash=False)
    """What each signal added to `score`."""


def _check_choice(name: str, value: str | None, choices: tuple[str, ...]) -> None:
    if value is not None and value not in choices:
        raise EverlogError(f"{value!r} is not a {name}. Use one of: {', '.join(choices)}.")


def _check_weight(name: str, value: float | None, most: float) -> None:
    if value is not None and not (isinstance(value, int | float) and 0 <= value <= most):
        raise EverlogError(f"`{name}` is {value!r}. Pass a number from 0 to {most:,}.")
