"""The events of a session's log: one frozen class for each kind of record (docs/format.md).

A class's own fields are the keys of the stored body. The whole body is kept too, so a kind or a key that a later
version added survives being read and written again.
"""

from collections.abc import Mapping
from dataclasses import MISSING, asdict, field, fields, replace
from datetime import datetime
from functools import cache, cached_property
from typing import Any, ClassVar, Literal, dataclass_transform

from everlog import formats
from everlog.core.frozen import Frozen
from everlog.core.records import Head, Json, Origin, Privacy, Record, SessionSettings, record_of
from everlog.core.times import now
from everlog.formats import View

Job = Literal["observe", "distil", "flush", "life"]


@dataclass_transform(kw_only_default=True, frozen_default=True, field_specifiers=(field,))
class Event(Frozen, kw_only=True):
    """What every event has. One of a kind that this version does not know has no more than this."""

    KIND: ClassVar[str] = ""

    at: datetime = field(default_factory=now)
    origin: Origin = "everlog"
    privacy: Privacy = "private"
    source: str | None = None
    """The id that it had where it was imported from."""
    stored: Record | None = None
    """The record that it was read from. None until it is appended."""

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __init_subclass__(cls) -> None:
        super().__init_subclass__(kw_only=True)

    @property
    def head(self) -> Head:
        """Where the log stood just after this event."""
        return self.stored.head if self.stored else Head()

    @property
    def written(self) -> datetime:
        return self.stored.written if self.stored else self.at

    @property
    def body(self) -> Json:
        """As it is stored. An optional field is left out while it has its default."""
        body = dict(self.stored.body) if self.stored else {}
        for key, (name, default) in self._body_fields().items():
            if (value := getattr(self, name)) == default:
                body.pop(key, None)
            else:
                body[key] = value
        return body

    @classmethod
    @cache
    def _body_fields(cls) -> dict[str, tuple[str, Any]]:
        """For each key of the body, its field's name and default. A key that Python reserves has `_` in its field."""
        return {
            f.name.rstrip("_"): (f.name, f.default if f.default_factory is MISSING else f.default_factory())
            for f in fields(cls)[len(fields(Event)) :]
        }


class Message(Event):
    """One message, exactly as it was added. An erased one keeps its number, and has an empty `message`."""

    KIND = "message"

    speaker: str | None = None
    """A person's name, in a group."""
    typed: str | None = None
    """What the user typed into a tool result, as when rejecting the call."""
    message: Json = field(default_factory=dict)
    native: Json | None = None
    """The message as an agent framework serialises it."""
    lean_native: Json | None = None
    """Like `native`, with a marker for each attachment that `message` holds. Only one of the two is set."""
    erased: bool = False
    bookmark: list[int] | None = None
    """The byte offset and number of its line in a transcript, from where an import goes on."""
    reasoning: bool = False
    """Only on an erased message: it was a reasoning item, which the rest of its turn needed."""
    replaces_prompt: bool = False
    """A system message that takes the place of all the earlier ones."""
    stale_thinking: bool = False
    """Its signed thinking answered a request that this log does not give, so it is sent without."""

    @property
    def number(self) -> int:
        return self.head.messages

    @property
    def is_prompt(self) -> bool:
        """Whether it gives the agent something to do: it is the user's, or another agent's in the user's role."""
        return self.origin == "user" or (self.origin == "agent" and self.message.get("role") == "user")

    @cached_property
    def view(self) -> View:
        """Its content, whatever its format. A message that only has the user's role gets the system's."""
        if self.erased:
            return View("system")
        view = formats.read(self.message)
        if self.typed is not None:
            return replace(view, text="\n".join(filter(None, (view.text, self.typed))))
        return replace(view, role="system") if view.role == "user" and self.origin != "user" else view


class SettingsChanged(Event):
    """Holds all the session's settings, whichever of them changed."""

    KIND = "settings"

    @classmethod
    def to(cls, settings: SessionSettings) -> "SettingsChanged":
        body, usual = asdict(settings), SessionSettings()
        for name in ("guessed", "rewound", "tools", "result_tokens", "warn_when_full"):
            if body[name] == getattr(usual, name):
                del body[name]
        return cls(privacy=settings.privacy, stored=Record(cls.KIND, body))

    @property
    def settings(self) -> SessionSettings:
        return record_of(SessionSettings, self.body)


class Rewind(Event):
    """The conversation goes on from message `to`, as after an edit or a regenerated answer."""

    KIND = "rewind"

    to: int

    @property
    def abandoned(self) -> range:
        """The numbers of the messages that no longer count."""
        return range(self.to + 1, self.head.messages + 1)

    def abandons(self, place: Head) -> bool:
        """Whether the event at `place` is one of those messages, or was derived from one."""
        return place.seq < self.head.seq and place.messages > self.to


class Compaction(Event):
    """The whole window after a compaction, with all the state that spares reading anything before it."""

    KIND = "compaction"

    reason: str
    cycle: int
    """How many compactions there have been, with this one."""
    before: int
    after: int
    """The request's size in tokens."""
    whole: int
    """The tokens of every message so far."""
    recalled: int
    flushed: int
    """The last message that recall was tried for, and the last that the journal has."""
    usage: Json
    notes: Json
    """Which notes the window shows."""
    parts: list[Json]
    ledger: Json
    condensed: Json | None = None
    """The model's summaries and progress, if a model has worked on the session."""


class Injection(Event):
    """Text that memory added to a request. It is logged even when empty, so that the lookup is not repeated."""

    KIND = "injection"

    what: Literal["notes", "recall"]
    text: str
    shown: Json | None = None
    """For notes: which ones the model has now been shown."""
    at_start: bool = False
    """For notes: they go right after the system prompt, not at the end."""
    for_: int | None = None
    """For recall: the number of the message that it was looked up for."""
    refs: list[str] | None = None
    """For recall: the records in `text`."""
    reasons: list[str] | None = None
    """For recall: why each of those was given. It never holds stored text."""
    attaches: list[int] | None = None
    """For recall: the messages of this session whose attachments follow `text`."""
    warns_at: float | None = None
    """In the place of recall: it tells the agent that this share of the window is full."""
    compacted: bool = False
    """A hook gave it to a host that had just compacted its own window."""


class Shortened(Event):
    """A tool's result was too large, so requests hold `message` in the place of the message with this `number`."""

    KIND = "shortened"

    number: int
    message: Json


class Checkpoint(Event):
    """The ledger of a host's session so far, so that a hook need not read the whole log."""

    KIND = "checkpoint"

    ledger: Json
    generation: int
    """Of the log that it was made from. After an erase that differs, and the ledger may hold erased words."""
    opening: int = 1
    """The number of the session's opening task, which is not its first prompt if that was rewound."""


class Observation(Event):
    """A model's summary of messages `first` to `last`."""

    KIND = "observation"

    text: str
    level: Literal["observation", "reflection", "era"]
    first: int
    last: int
    lines: list[Json]
    folds: list[int]
    """The `seq` of each lower summary that it replaces."""


class JobDone(Event):
    """One of the model's jobs has dealt with messages `first` to `last`."""

    KIND = "progress"

    job: Job
    first: int
    last: int
    outcome: str
    """It never holds stored text."""
    tries: int = 0
    """How often the model's answers on these messages have been rejected, unless one was then accepted."""


class UsageReported(Event):
    """One request's size in tokens, by everlog's count and by the provider's."""

    KIND = "usage"

    counted: int
    reported: int


class Flushed(Event):
    """The journal has what matters of the messages up to `through`."""

    KIND = "flush"

    through: int


class Journaled(Event):
    """Like `Flushed`, but written when the session paused or ended, so it says nothing of the window's fullness."""

    KIND = "journaled"

    through: int


class Unanswered(Event):
    """A request went out while calls had no result, so the model's next message begins a new turn."""

    KIND = "unanswered"


class Retention(Event):
    """The session left default search, or came back to it."""

    KIND = "retention"

    retired: bool


class Detail(Event):
    """A fact about the session that its host or application recorded. It replaces an earlier one of the same name."""

    KIND = "detail"
    BY_MODEL: ClassVar = ("title", "summary")
    """These are derived from the messages."""
    TITLES: ClassVar = ("name", *BY_MODEL)
    """In order of preference. `name` is the one that a person gave."""
    METADATA: ClassVar = "metadata."
    """Goes before each key of an application's metadata."""

    name: str
    """One of `TITLES`, `host`, `folder`, `branch`, or a key of the metadata."""
    value: str


class Dismissal(Event):
    """Something in an earlier message is never to be brought up unasked. Search still finds it."""

    KIND = "dismissal"

    message: int
    sentence: str
    """The checksum of the sentence or command."""


class Erasure(Event):
    """An erase changed earlier events. It forces a compaction, and no rewind abandons it."""

    KIND = "erasure"

    whole: bool = False


class Tombstone(Event):
    """Keeps the place of an erased event that was no message."""

    KIND = "lost"

    def was(self, kind: type[Event]) -> bool:
        return self.stored is not None and self.stored.kind == kind.KIND


def by_kind(*classes: type[Event]) -> dict[str, type[Event]]:
    return {each.KIND: each for each in classes}


SESSION_EVENTS = by_kind(
    *(Message, SettingsChanged, Rewind, Compaction, Injection, Shortened, Checkpoint, Observation, JobDone),
    *(UsageReported, Flushed, Journaled, Unanswered, Retention, Detail, Dismissal, Erasure),
)


def decode(record: Record, classes: Mapping[str, type[Event]] = SESSION_EVENTS) -> Event:
    body, kind = record.body, classes.get(record.kind, Event)
    if record.erased and kind is not Message:
        kind = Tombstone
    own = {name: body.get(key, default) for key, (name, default) in kind._body_fields().items()}
    if any(value is MISSING for value in own.values()):  # It has another shape, so it counts as an unknown kind.
        kind, own = Event, {}
    return kind(at=record.at, origin=record.origin, privacy=record.privacy, source=record.source, stored=record, **own)


def encode(event: Event) -> Record:
    stored = event.stored or Record(event.KIND, {})
    return Record(
        stored.kind, event.body, event.at, event.origin, event.privacy, event.source, stored.written, stored.head
    )
