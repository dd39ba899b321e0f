"""A stretch of messages, as the model is given it."""

from collections.abc import Iterable
from dataclasses import dataclass

from everlog.condense.checks import Source
from everlog.core.escaping import one_line, quoted
from everlog.core.masking import mask
from everlog.core.times import local_day, to_minute
from everlog.core.visibility import Reader
from everlog.log.events import (
    Event,
    Injection,
    Message,
)
from everlog.log.session_log import SessionLog
from everlog.log.speakers import MessageParser, ParsedMessage, Span
from everlog.models.tokens import Count, estimate

_CHARACTERS = {"user": 6_000, "agent": 3_000, "tool": 1_500}
_VOICES = {"user": "user", "agent": "agent", "tool": "tool output"}
_ANSWER_CHARACTERS = 8
_MOST_MESSAGES = 200
"""What one `get` can return."""


@dataclass(frozen=True, slots=True)
class Quotation:
    number: int
    source: Source
    row: str
    tokens: int


@dataclass(frozen=True, slots=True)
class Stretch:
    first: int
    last: int
    quotations: tuple[Quotation, ...]
    events: tuple[ParsedMessage | Injection, ...]
    """The live messages and what memory added between them, whether or not the model is given them."""
    weight: int
    """About how many tokens its messages have, uncut."""

    @property
    def text(self) -> str:
        return "\n".join(quotation.row for quotation in self.quotations)

    @property
    def sources(self) -> list[Source]:
        return [quotation.source for quotation in self.quotations]


@dataclass(frozen=True, slots=True)
class Transcriber:
    """The model never gets prompts, a host's notices, everlog's own text, or what passed through its tools."""

    log: SessionLog
    reader: Reader
    count: Count

    def stretch(self, events: Iterable[Event], after: int, through: int, budget: int) -> Stretch:
        """As many messages after number `after` as `budget` tokens hold, and at least one. A repeat is left out."""
        parser = MessageParser(self.log)
        quotations: dict[object, Quotation] = {}
        taken: list[ParsedMessage | Injection] = []
        room, weight, last = budget, 0, min(through, after + _MOST_MESSAGES)
        for event in events:
            if event.head.messages > last:
                break
            if not isinstance(event, Message):
                taken += [event] if isinstance(event, Injection) else []
                continue
            message = parser.parse(event)
            spans = (
                [s for s in message.spans(mask) if s.origin in _VOICES] if self.reader.may_see(event.privacy) else []
            )
            fresh = {key: span for span in spans if (key := _identity(event, span)) not in quotations}
            new = {key: self._quotation(event, span, budget // len(fresh)) for key, span in fresh.items()}
            room -= sum(quotation.tokens for quotation in new.values())
            if room < 0 and quotations:
                last = event.number - 1
                break
            quotations |= new
            weight += sum(estimate(span.text) for span in spans)
            taken.append(message)
        return Stretch(after + 1, last, tuple(quotations.values()), tuple(taken), weight)

    def _quotation(self, message: Message, span: Span, budget: int) -> Quotation:
        text = ends_of(span.text.strip() if span.origin == "user" else span.text, _CHARACTERS[span.origin])
        if (tokens := self.count(text)) > budget:
            text = ends_of(text, len(text) * budget // tokens)
        name = f" {one_line(mask(message.speaker), 80)}" if message.speaker and span.origin != "tool" else ""
        row = f"#{message.number} {to_minute(message.at)} {_VOICES[span.origin]}{name}\n{quoted(text)}"
        source = Source((f"#{message.number}",), str(local_day(message.at)), text, span.origin == "tool")
        return Quotation(message.number, source, row, self.count(row))


def _identity(message: Message, span: Span) -> object:
    """What a repeat has in common. A "yes" answers a new question each time, so it is never one."""
    return span.origin, span.text, message.number if len(span.text.strip()) <= _ANSWER_CHARACTERS else None


def ends_of(text: str, characters: int) -> str:
    if len(text) <= characters:
        return text
    return f"{text[: characters * 2 // 3]} […] {text[len(text) - characters // 3 :]}"
