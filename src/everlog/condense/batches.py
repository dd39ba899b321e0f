"""Reads a session in batches that fit the model's input, and writes each batch as the text of a prompt."""

from collections.abc import Iterable
from dataclasses import dataclass

from everlog.condense.checks import GivenText
from everlog.core.escaping import one_line, quoted
from everlog.core.masking import mask
from everlog.core.records import Origin
from everlog.core.times import local_day, to_minute
from everlog.core.visibility import Reader
from everlog.log.events import Event, Injection, Message
from everlog.log.session_log import SessionLog
from everlog.log.speakers import MessageParser, ParsedMessage, Span
from everlog.models.tokens import Count, estimate
from everlog.search.fetch import MAX_STRETCH

_MAX_CHARACTERS = {"user": 6_000, "agent": 3_000, "tool": 1_500}
_SPEAKER_LABELS = {"user": "user", "agent": "agent", "tool": "tool output"}
_SHORT_REPLY_CHARACTERS = 8


@dataclass(frozen=True, slots=True)
class BatchEntry:
    """What one speaker said in message `number`. `row` is its text in the prompt."""

    number: int
    source: GivenText
    row: str
    tokens: int


@dataclass(frozen=True, slots=True)
class MessageBatch:
    first: int
    last: int
    entries: tuple[BatchEntry, ...]
    events: tuple[ParsedMessage | Injection, ...]
    """The live messages and what memory added between them, whether or not the model is given them."""
    uncut_tokens: int

    @property
    def text(self) -> str:
        return "\n".join(entry.row for entry in self.entries)

    @property
    def sources(self) -> list[GivenText]:
        return [entry.source for entry in self.entries]


@dataclass(frozen=True, slots=True)
class BatchReader:
    """A batch leaves out system prompts, a host's notices, everlog's own text, and the memory tools' traffic."""

    log: SessionLog
    reader: Reader
    count: Count

    def read(self, events: Iterable[Event], after: int, through: int, budget: int) -> MessageBatch:
        """As many messages after number `after` as `budget` tokens hold, and at least one. A repeat is left out."""
        parser = MessageParser(self.log)
        entries: dict[object, BatchEntry] = {}
        taken: list[ParsedMessage | Injection] = []
        room, uncut_tokens = budget, 0
        last = min(through, after + MAX_STRETCH)  # So that one `get` returns all that a summary covers.
        for event in events:
            if event.head.messages > last:
                break
            if not isinstance(event, Message):
                taken += [event] if isinstance(event, Injection) else []
                continue
            message = parser.parse(event)
            spans = list(message.spans(mask)) if self.reader.may_see(event.privacy) else []
            spans = [span for span in spans if span.origin in _SPEAKER_LABELS]
            fresh = {key: span for span in spans if (key := _duplicate_key(event, span)) not in entries}
            new = {key: self._entry(event, span, budget // len(fresh)) for key, span in fresh.items()}
            room -= sum(entry.tokens for entry in new.values())
            if room < 0 and entries:
                last = event.number - 1
                break
            entries |= new
            uncut_tokens += sum(estimate(span.text) for span in spans)
            taken.append(message)
        return MessageBatch(after + 1, last, tuple(entries.values()), tuple(taken), uncut_tokens)

    def _entry(self, message: Message, span: Span, budget: int) -> BatchEntry:
        text = cut_middle(span.text.strip() if span.origin == "user" else span.text, _MAX_CHARACTERS[span.origin])
        if (tokens := self.count(text)) > budget:
            text = cut_middle(text, len(text) * budget // tokens)
        row = f"{heading(message, span.origin)}\n{quoted(text)}"
        source = GivenText((f"#{message.number}",), str(local_day(message.at)), text, span.origin == "tool")
        return BatchEntry(message.number, source, row, self.count(row))


def heading(message: Message, origin: Origin) -> str:
    """A message's ref, time and speaker."""
    name = f" {one_line(mask(message.speaker), 80)}" if message.speaker and origin != "tool" else ""
    return f"#{message.number} {to_minute(message.at)} {_SPEAKER_LABELS[origin]}{name}"


def _duplicate_key(message: Message, span: Span) -> object:
    """Equal for repeats of one text. A short reply such as "yes" answers a new question, so it is never a repeat."""
    return span.origin, span.text, message.number if len(span.text.strip()) <= _SHORT_REPLY_CHARACTERS else None


def cut_middle(text: str, characters: int) -> str:
    if len(text) <= characters:
        return text
    return f"{text[: characters * 2 // 3]} […] {text[len(text) - characters // 3 :]}"
