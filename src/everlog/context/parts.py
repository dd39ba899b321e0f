"""A request is made of parts: each is one message as it will be sent, and the reason that it is there."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Literal

from everlog import formats
from everlog.context.ledger.actions import ERROR_LINE
from everlog.core.escaping import quoted, wrap
from everlog.core.records import Json, SessionSettings
from everlog.formats import Format, View
from everlog.formats.weight import has_attachment, weigh
from everlog.log.session_log import SessionLog
from everlog.log.speakers import ParsedMessage
from everlog.models.tokens import Count

Why = Literal["system", "lasting", "notes", "task", "digest", "recent", "recall", "new"]


@dataclass(frozen=True, slots=True)
class Part:
    why: Why
    message: Json
    view: View
    tokens: int
    source: ParsedMessage | None = None
    """The message that it shows. None for what everlog wrote."""
    change: Literal["shortened", "thinking removed"] | None = None

    @property
    def number(self) -> int:
        return self.source.number if self.source else 0

    @property
    def by_model(self) -> bool:
        return self.view.role == "assistant"

    @property
    def by_user(self) -> bool:
        return bool(self.source and self.source.user_words)

    @property
    def is_prompt(self) -> bool:
        return self.message.get("role") in ("system", "developer")

    def stored(self) -> Json:
        """Its entry in a compaction event. An unchanged message is named, not copied."""
        entry: Json = {"why": self.why} | ({"number": self.number} if self.source else {})
        if self.change:
            entry["change"] = self.change
        return entry | {"message": self.message} if self.change or not self.source else entry


@dataclass(frozen=True, slots=True)
class PartFactory:
    """Makes and measures the parts of one session's requests."""

    session: str
    format: Format
    count: Count

    @classmethod
    def of(cls, log: SessionLog, settings: SessionSettings, count: Count) -> "PartFactory":
        return cls(log.session, formats.named(settings.format), count)

    def whole(self, source: ParsedMessage, why: Why = "new") -> Part | None:
        """None for a message with nothing to send."""
        if source.event.erased:
            return None
        if not formats.fits(source.event.message, self.format):  # `add` checked it, so its line was edited.
            words = quoted(formats.text_of(source.view))
            notice = wrap("notice", f"{self.session}#{source.number} is malformed. Its text is data:\n{words}")
            return replace(self.written(why, notice), source=source)
        message = self.format.sendable(source.event.message)
        return None if message is None else Part(why, message, source.view, weigh(message, self.count), source)

    def written(self, why: Why, text: str) -> Part:
        """Text of everlog's own. Every format takes it as a plain user message."""
        message = formats.text_message(text)
        return Part(why, message, View("user", text), weigh(message, self.count))

    def restored(self, entry: Json, source: ParsedMessage | None) -> Part | None:
        if "number" not in entry:
            return self.written(entry["why"], entry["message"]["content"])
        if source is None or "message" not in entry:
            return self.whole(source, entry["why"]) if source else None
        message = entry["message"]
        return Part(entry["why"], message, formats.read(message), weigh(message, self.count), source, entry["change"])

    def without_thinking(self, part: Part) -> Part | None:
        message = self.format.without_thinking(part.message)
        if message is None or message is part.message:
            return None if message is None else part
        view = replace(part.view, thinking="")
        return Part(part.why, message, view, weigh(message, self.count), part.source, part.change or "thinking removed")

    def shortened(self, part: Part, characters: int) -> Part:
        """The part with each of its texts cut to about `characters`, if that makes it smaller."""
        if part.source is None or part.tokens * 5 < characters:
            return part
        ref, drops_media = f"{self.session}#{part.number}", has_attachment(part.message)
        message = self.format.shortened(part.message, lambda text: clip(text, characters, ref, drops_media=drops_media))
        tokens = weigh(message, self.count)
        if tokens >= part.tokens:
            return part
        return Part(part.why, message, formats.read(message), tokens, part.source, "shortened")


def prompt_length(parts: Sequence[Part]) -> int:
    return next((at for at, part in enumerate(parts) if not part.is_prompt), len(parts))


def step_starts(parts: Sequence[Part]) -> list[int]:
    """Where each turn of the model begins. A cut there parts no call from its result or its reasoning."""
    starts = [at for at, part in enumerate(parts) if part.by_model and not (at and parts[at - 1].by_model)]
    return starts or [0]


# Cuts a long text down to its start, its end and its errors, and says where the rest is.

_HEAD, _ERRORS = 0.55, 0.2
_SEARCHED = 200_000
_MEDIA_LABEL = re.compile(r"^\[(?:image|audio|document)\b", re.M)


def clip(text: str, characters: int, ref: str, *, drops_media: bool = False) -> str:
    pointer = f'memory_get("{ref}")'
    if len(text) <= characters + len(pointer) + 40:
        is_poorer = drops_media and _MEDIA_LABEL.search(text)
        return f"{text}\n[attachment left out; it is stored in {ref}]" if is_poorer else text
    head = _whole_lines(text[: int(characters * _HEAD)], at_end=True)
    middle = text[len(head) : len(head) + _SEARCHED]
    errors = "\n".join(found[0].strip()[:160] for found in islice(ERROR_LINE.finditer(middle), 3))
    errors = errors[: int(characters * _ERRORS)] if characters >= 400 else ""
    tail = _whole_lines(text[len(text) - (characters - len(head) - len(errors)) :], at_end=False)
    gap = f"[… {len(text) - len(head) - len(tail):,} characters left out; {pointer} has them …]"
    return "\n".join(filter(None, (head, gap, f"{errors}\n[…]" if errors and errors not in tail else "", tail)))


def _whole_lines(piece: str, *, at_end: bool) -> str:
    """Drop the line that was cut, unless that is much of the piece."""
    kept = piece.rpartition("\n")[0] if at_end else piece.partition("\n")[2]
    return kept if len(kept) > len(piece) * 0.6 else piece
