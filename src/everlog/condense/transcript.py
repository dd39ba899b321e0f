"""A stretch of messages, as the model is given it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

from everlog.condense.checks import Source
from everlog.formats import View
from everlog.log import SessionLog, user_words
from everlog.models.tokens import Count, estimate
from everlog.privacy import Reader
from everlog.quoting import quoted
from everlog.records import Entry, Event
from everlog.search.events import entries_of

_CHARACTERS = {"user": 6_000, "agent": 3_000, "tool": 1_500}
_VOICES = {"user": "user", "agent": "agent", "tool": "tool output"}
_ANSWER_CHARACTERS = 8
_MOST_MESSAGES = 200
"""What one `get` can return."""
_CALLS_BACK = 30
"""How many events before a stretch may hold the calls that its first results answer."""


@dataclass(frozen=True, slots=True)
class Passage:
    number: int
    source: Source
    row: str
    tokens: int


@dataclass(frozen=True, slots=True)
class Stretch:
    first: int
    last: int
    passages: tuple[Passage, ...]
    events: tuple[Event, ...]
    """All that is live in it, whether or not the model is given it."""
    weight: int
    """About how many tokens its messages have, uncut."""

    @property
    def text(self) -> str:
        return "\n".join(passage.row for passage in self.passages)

    @property
    def sources(self) -> list[Source]:
        return [passage.source for passage in self.passages]


@dataclass(frozen=True, slots=True)
class Transcriber:
    """The model never gets prompts, a host's notices, everlog's own text, or what passed through its tools."""

    log: SessionLog
    reader: Reader
    count: Count

    def stretch(self, events: Iterable[Event], after: int, through: int, budget: int) -> Stretch:
        """As many messages after number `after` as `budget` tokens hold, and at least one. A repeat is left out."""
        own_calls = self._open_calls(after)
        passages: dict[object, Passage] = {}
        taken, room, weight, last = [], budget, 0, min(through, after + _MOST_MESSAGES)
        for event in events:
            if event.head.messages > last:
                break
            entries = list(self._entries(event, own_calls))
            fresh = {key: each for each in entries if (key := _identity(each)) not in passages}
            new = {key: self._passage(event, each, budget // len(fresh)) for key, each in fresh.items()}
            room -= sum(passage.tokens for passage in new.values())
            if room < 0 and passages:
                last = event.head.messages - 1
                break
            passages |= new
            weight += sum(estimate(each.text) for each in entries)
            taken.append(event)
        return Stretch(after + 1, last, tuple(passages.values()), tuple(taken), weight)

    def _entries(self, event: Event, own_calls: set[str]) -> Iterator[Entry]:
        if event.kind == "message" and self.reader.may_see(event.privacy):
            for entry, _ in entries_of(self.log.session, event, own_calls):
                text = user_words(View("user", entry.text)) if entry.origin == "user" else entry.text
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

    def _passage(self, event: Event, entry: Entry, budget: int) -> Passage:
        number, at, voice = event.head.messages, entry.at.astimezone(), entry.origin
        text = ends_of(entry.text, _CHARACTERS[voice])
        if (tokens := self.count(text)) > budget:
            text = ends_of(text, len(text) * budget // tokens)
        name = f" {entry.speaker}" if entry.speaker and voice != "tool" else ""
        row = f"#{number} {at:%Y-%m-%d %H:%M} {_VOICES[voice]}{name}\n{quoted(text)}"
        return Passage(number, Source((f"#{number}",), f"{at:%Y-%m-%d}", text, voice == "tool"), row, self.count(row))


def _identity(entry: Entry) -> object:
    """What a repeat has in common. A "yes" answers a new question each time, so it is never one."""
    return entry.origin, entry.text, entry.ref if len(entry.text) <= _ANSWER_CHARACTERS else None


def ends_of(text: str, characters: int) -> str:
    if len(text) <= characters:
        return text
    return f"{text[: characters * 2 // 3]} […] {text[len(text) - characters // 3 :]}"
