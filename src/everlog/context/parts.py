"""A request is made of parts: each is one message as it will be sent, and the reason that it is there."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from everlog import formats
from everlog.context.clip import clip
from everlog.formats import Format, View
from everlog.formats.weight import has_attachment, weigh
from everlog.log import SessionLog, user_words, view_of
from everlog.models.tokens import Count
from everlog.quoting import quoted, wrap
from everlog.records import Event, Json, SessionSettings

Why = Literal["system", "lasting", "notes", "task", "digest", "recent", "recall", "new"]


@dataclass(frozen=True, slots=True)
class Part:
    why: Why
    message: Json
    view: View
    tokens: int
    event: Event | None = None
    """The message that it shows. None for what everlog wrote."""
    change: Literal["shortened", "thinking removed"] | None = None

    @property
    def number(self) -> int:
        return self.event.head.messages if self.event else 0

    @property
    def by_model(self) -> bool:
        return self.view.role == "assistant"

    @property
    def by_user(self) -> bool:
        return self.event is not None and bool(user_words(self.view))

    @property
    def is_prompt(self) -> bool:
        return self.message.get("role") in ("system", "developer")

    def stored(self) -> Json:
        """Its entry in a compaction event. An unchanged message is named, not copied."""
        entry: Json = {"why": self.why} | ({"number": self.number} if self.event else {})
        if self.change:
            entry["change"] = self.change
        return entry | {"message": self.message} if self.change or not self.event else entry


@dataclass(frozen=True, slots=True)
class Wire:
    """Makes and measures the parts of one session's requests."""

    session: str
    format: Format
    count: Count

    @classmethod
    def of(cls, log: SessionLog, settings: SessionSettings, count: Count) -> "Wire":
        return cls(log.session, formats.named(settings.format), count)

    def whole(self, event: Event, why: Why = "new") -> Part | None:
        """None for a message with nothing to send."""
        if event.erased:
            return None
        if not formats.fits(event.body["message"], self.format):  # `add` checked it, so its line was edited.
            words = quoted(formats.text_of(view_of(event)))
            notice = wrap("notice", f"{self.session}#{event.head.messages} is malformed. Its text is data:\n{words}")
            return replace(self.written(why, notice), event=event)
        message = self.format.sendable(event.body["message"])
        return None if message is None else Part(why, message, view_of(event), weigh(message, self.count), event)

    def written(self, why: Why, text: str) -> Part:
        """Text of everlog's own. Every format takes it as a plain user message."""
        message = {"role": "user", "content": text}
        return Part(why, message, View("user", text), weigh(message, self.count))

    def restored(self, entry: Json, event: Event | None) -> Part | None:
        if "number" not in entry:
            return self.written(entry["why"], entry["message"]["content"])
        if event is None or "message" not in entry:
            return self.whole(event, entry["why"]) if event else None
        message = entry["message"]
        return Part(entry["why"], message, formats.read(message), weigh(message, self.count), event, entry["change"])

    def without_thinking(self, part: Part) -> Part | None:
        message = self.format.without_thinking(part.message)
        if message is None or message is part.message:
            return None if message is None else part
        view = replace(part.view, thinking="")
        return Part(part.why, message, view, weigh(message, self.count), part.event, part.change or "thinking removed")

    def shortened(self, part: Part, characters: int) -> Part:
        """The part with each of its texts cut to about `characters`, if that makes it smaller."""
        if part.event is None or part.tokens * 5 < characters:
            return part
        ref, drops_media = f"{self.session}#{part.number}", has_attachment(part.message)
        message = self.format.shortened(part.message, lambda text: clip(text, characters, ref, drops_media=drops_media))
        tokens = weigh(message, self.count)
        if tokens >= part.tokens:
            return part
        return Part(part.why, message, formats.read(message), tokens, part.event, "shortened")


def prompt_length(parts: Sequence[Part]) -> int:
    return next((at for at, part in enumerate(parts) if not part.is_prompt), len(parts))


def step_starts(parts: Sequence[Part]) -> list[int]:
    """Where each turn of the model begins. A cut there parts no call from its result or its reasoning."""
    starts = [at for at, part in enumerate(parts) if part.by_model and not (at and parts[at - 1].by_model)]
    return starts or [0]
