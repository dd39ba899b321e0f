"""A stretch of messages, as the model is given it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

from everlog.condense.checks import Source
from everlog.core.escaping import quoted
from everlog.core.records import Entry, Event
from everlog.core.times import local_day, to_minute
from everlog.core.visibility import Reader
from everlog.log.session_log import SessionLog, without_notices
from everlog.models.tokens import Count, estimate
from everlog.search.indexer import entries_of

_CHARACTERS = {"user": 6_000, "agent": 3_000, "tool": 1_500}
_VOICES = {"user": "user", "agent": "agent", "tool": "tool output"}
_ANSWER_CHARACTERS = 8
_MOST_MESSAGES = 200
"""What one `get` can return."""
_CALLS_BACK = 30
"""How many events before a stretch may hold the calls that its first results answer."""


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
    events: tuple[Event, ...]
    """All that is live in it, whether or not the model is given it."""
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
        own_calls = self._open_calls(after)
        quotations: dict[object, Quotation] = {}
        taken, room, weight, last = [], budget, 0, min(through, after + _MOST_MESSAGES)
        for event in events:
            if event.head.messages > last:
                break
            entries = list(self._entries(event, own_calls))
            fresh = {key: each for each in entries if (key := _identity(each)) not in quotations}
            new = {key: self._quotation(event, each, budget // len(fresh)) for key, each in fresh.items()}
            room -= sum(quotation.tokens for quotation in new.values())
            if room < 0 and quotations:
                last = event.head.messages - 1
                break
            quotations |= new
            weight += sum(estimate(each.text) for each in entries)
            taken.append(event)
        return Stretch(after + 1, last, tuple(quotations.values()), tuple(taken), weight)

    def _entries(self, event: Event, own_calls: set[str]) -> Iterator[Entry]:
        if event.kind == "message" and self.reader.may_see(event.privacy):
            for entry, _ in entries_of(self.log.session, event, own_calls):
                text = without_notices(entry.text) if entry.origin == "user" else entry.text
                if text and entry.origin in _VOICES:
                    yield replace(entry, text=text)

    def _open_calls(self, after: int) -> set[str]:
        own_calls: set[str] = set()
        if start := self.log.message(after + 1):
            before = list(islice(self.log.live_back(before=start.head.seq), _CALLS_BACK))
            for event in reversed(before):
                if event.origin == "agent":
                    list(self._entries(event, own_calls))
        return own_calls

    def _quotation(self, event: Event, entry: Entry, budget: int) -> Quotation:
        number, voice = event.head.messages, entry.origin
        text = ends_of(entry.text, _CHARACTERS[voice])
        if (tokens := self.count(text)) > budget:
            text = ends_of(text, len(text) * budget // tokens)
        name = f" {entry.speaker}" if entry.speaker and voice != "tool" else ""
        row = f"#{number} {to_minute(entry.at)} {_VOICES[voice]}{name}\n{quoted(text)}"
        source = Source((f"#{number}",), str(local_day(entry.at)), text, voice == "tool")
        return Quotation(number, source, row, self.count(row))


def _identity(entry: Entry) -> object:
    """What a repeat has in common. A "yes" answers a new question each time, so it is never one."""
    return entry.origin, entry.text, entry.ref if len(entry.text) <= _ANSWER_CHARACTERS else None


def ends_of(text: str, characters: int) -> str:
    if len(text) <= characters:
        return text
    return f"{text[: characters * 2 // 3]} […] {text[len(text) - characters // 3 :]}"
