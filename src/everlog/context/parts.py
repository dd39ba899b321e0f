"""A request is made of parts: each is one message as it will be sent, and the reason that it is there."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Literal

from everlog import formats
from everlog.core.escaping import quoted, wrap
from everlog.core.records import Json, SessionSettings
from everlog.formats import Format, View
from everlog.formats.attachments import attachments_alone, has_attachment
from everlog.formats.content import encodable_data
from everlog.formats.weight import Weight, weigh
from everlog.log.sentences import ERROR_LINE
from everlog.log.session_log import SessionLog
from everlog.log.speakers import ParsedMessage, without_notices
from everlog.models.tokens import Count

Why = Literal["system", "lasting", "notes", "task", "digest", "recent", "recall", "new"]
Change = Literal["shortened", "thinking removed"]

_HEAD, _ERRORS = 0.55, 0.2
"""The shares of a clipped text that go to its start and to error lines from its middle. Its end gets the rest."""
_SEARCHED, _SEARCHED_PER_KEPT = 200_000, 50
"""How many characters of the middle are searched for error lines: at least, and for each that is kept."""
_CHARACTERS_PER_ERROR = 2_000
_MEDIA_LABEL = re.compile(r"^\[(?:image|audio|document)\b", re.M)


@dataclass(frozen=True, slots=True)
class Part:
    why: Why
    message: Json
    view: View
    weight: Weight
    source: ParsedMessage | None = None
    """The logged message that the part shows. None for what everlog wrote."""
    change: Change | None = None

    @property
    def tokens(self) -> int:
        return self.weight.tokens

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
    def is_system_prompt(self) -> bool:
        return self.view.is_system_prompt

    @property
    def has_user_role(self) -> bool:
        """Whether the part is a message of the user's, or a notice that a host put in the user's role."""
        return self.view.role in ("user", "system") and not (self.is_system_prompt or self.view.lasting)

    def stored(self) -> Json:
        """The part's entry in a compaction event. An unchanged message is stored as its number."""
        entry: Json = {"why": self.why} | ({"number": self.number} if self.source else {})
        if self.change:
            entry["change"] = self.change
        if not self.source:  # Only its text is restored, so an attachment that was shown again is not stored again.
            return entry | {"message": formats.text_message(formats.read(self.message).text)}
        return entry | {"message": self.message} if self.change else entry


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
        return None if message is None else self._part(why, message, source.view, source)

    def written(self, why: Why, text: str) -> Part:
        """Text of everlog's own. Every format takes it as a plain user message."""
        return self._part(why, formats.text_message(text), View("user", text))

    def attachments_of(self, message: Json) -> Part | None:
        alone = attachments_alone(message)
        return self._part("recall", alone, formats.read(alone)) if alone["content"] else None

    def restored(self, entry: Json, source: ParsedMessage | None) -> Part | None:
        """The inverse of `Part.stored`."""
        if "number" not in entry:
            return self.written(entry["why"], formats.read(entry["message"]).text)
        if source is None or "message" not in entry:
            return self.whole(source, entry["why"]) if source else None
        return self._part(entry["why"], entry["message"], formats.read(entry["message"]), source, entry["change"])

    def without_thinking(self, part: Part) -> Part | None:
        message = self.format.without_thinking(part.message)
        if message is None or message is part.message:
            return None if message is None else part
        view = replace(part.view, thinking="")
        return self._part(part.why, message, view, part.source, part.change or "thinking removed")

    def without_provider_summary(self, part: Part) -> Part:
        """A provider's summary as plain text. As it came, it would hide the notes and the digest that precede it."""
        if not part.view.hides_earlier:
            return part
        return self.cut_to(part, self.format.shortened(part.message, lambda text: text))

    def cut_to(self, part: Part, message: Json) -> Part:
        return self._part(part.why, message, formats.read(message), part.source, "shortened")

    def shortened(self, part: Part, characters: int) -> Part:
        """The part with each of its texts cut to about `characters`, if that makes it smaller."""
        if part.source is None or part.tokens * 5 < characters:
            return part
        ref, drops_media = f"{self.session}#{part.number}", has_attachment(part.message)
        message = self.format.shortened(part.message, lambda text: clip(text, characters, ref, drops_media=drops_media))
        short = self.cut_to(part, message)
        return short if short.tokens < part.tokens else part

    def _part(
        self, why: Why, message: Json, view: View, source: ParsedMessage | None = None, change: Change | None = None
    ) -> Part:
        message = encodable_data(message)
        return Part(why, message, view, weigh(message, self.count), source, change)


def prompt_length(parts: Sequence[Part]) -> int:
    return next((at for at, part in enumerate(parts) if not part.is_system_prompt), len(parts))


def step_starts(parts: Sequence[Part]) -> list[int]:
    """Where each step of the model begins. A cut there separates no call from its result or its reasoning.

    The steps of a program that the provider is still running count as one.
    """
    starts = [at for at, part in enumerate(parts) if part.by_model and not (at and parts[at - 1].by_model)]
    starts = starts or [0]
    running = {id for part in parts[starts[-1] :] if part.view.server_calls for id in part.view.server_calls.continued}
    for at, part in enumerate(parts if running else ()):
        if part.view.server_calls and part.view.server_calls.started & running:
            return [start for start in starts if start <= at]
    return starts


def clip(text: str, characters: int, ref: str, *, drops_media: bool = False) -> str:
    """A long text cut down to its start, its errors and its end, with the ref that returns the rest."""
    pointer = f'memory_get("{ref}")'
    if len(text) <= characters + len(pointer) + 40:
        has_lost_media = drops_media and _MEDIA_LABEL.search(text)
        return f"{text}\n[attachment left out; it is stored in {ref}]" if has_lost_media else text
    if (plain := without_notices(text)) != text and plain:  # A host's reminders give way before the content does.
        return clip(plain, characters, ref, drops_media=drops_media)
    head = _whole_lines(text[: int(characters * _HEAD)], at_end=True)
    middle = text[len(head) : len(head) + max(_SEARCHED, _SEARCHED_PER_KEPT * characters)]
    found = islice(ERROR_LINE.finditer(middle), max(3, characters // _CHARACTERS_PER_ERROR))
    errors = "\n".join(line[0].strip()[:160] for line in found)
    errors = errors[: int(characters * _ERRORS)] if characters >= 400 else ""
    tail = _whole_lines(text[len(text) - (characters - len(head) - len(errors)) :], at_end=False)
    gap = f"[… {len(text) - len(head) - len(tail):,} characters left out; {pointer} has them …]"
    return "\n".join(filter(None, (head, gap, f"{errors}\n[…]" if errors and errors not in tail else "", tail)))


def _whole_lines(piece: str, *, at_end: bool) -> str:
    """Drop the line that was cut, unless that is much of the piece."""
    kept = piece.rpartition("\n")[0] if at_end else piece.partition("\n")[2]
    return kept if len(kept) > len(piece) * 0.6 else piece
