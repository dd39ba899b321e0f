"""The size, cache reuse and cost of a session's requests, measured from its log. It writes nothing."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Literal

from everlog import formats
from everlog.condense.summaries import Condensed, Summary
from everlog.context.explain.session import SessionHistory, is_by_model
from everlog.context.parts import PartFactory
from everlog.context.window import Window, status_of
from everlog.core.errors import NotFoundError
from everlog.core.records import Head, Json, SessionSettings
from everlog.formats.weight import MESSAGE_TOKENS, weigh
from everlog.log.events import Compaction, Event, Flushed, Injection, Message, Rewind, Tombstone, Unanswered
from everlog.log.session_log import SessionLog
from everlog.space import Space

CACHED_PRICE, FRESH_PRICE = 0.1, 1.25
"""For a token of a repeated prefix and for a new one, relative to the plain input price."""
_STRETCH = 400
_LEAD_IN = 20
"""Messages read before a stretch, so that its first request has one before it to be compared with."""
_OPENING = 50
"""How many of a log's first events are checked for a sign that everlog built its requests."""
_NEAR = 1_000
"""How many events are read back in search of a compaction, unless `thorough` is set."""
_MAX_CHARACTERS_A_TOKEN = 12


@dataclass(frozen=True, slots=True, kw_only=True)
class Step:
    """One request. Sizes are in tokens, corrected by reported usage."""

    after: int
    """The number of the message that it followed."""
    tokens: int
    parts: dict[str, int]
    """As in `Status`."""
    cached: int
    """How much repeated the start of the request before."""
    whole_history: int
    whole_cached: int
    """The same two figures, had every message been sent each time."""
    is_compacted: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class Totals:
    compactions: int
    largest: int
    cache_reuse: float
    """The share of the tokens sent that repeated the start of the request before."""
    cost: float
    """Of the input, as a share of sending the whole history each time with the same cache."""

    @classmethod
    def of(cls, steps: Sequence[Step]) -> "Totals":
        sent, cached = sum(step.tokens for step in steps), sum(step.cached for step in steps)
        whole = _price(sum(step.whole_history for step in steps), sum(step.whole_cached for step in steps))
        return cls(
            compactions=sum(step.is_compacted for step in steps),
            largest=max((step.tokens for step in steps), default=0),
            cache_reuse=cached / (sent or 1),
            cost=_price(sent, cached) / (whole or 1),
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class Timeline:
    """The requests that were made during messages `first` to `last`."""

    head: Head
    settings: SessionSettings
    first: int
    last: int
    state: Literal["measured", "distant", "unsent"]
    """`distant`: far from a compaction, so measured only if `thorough`. `unsent`: everlog built no request."""
    steps: tuple[Step, ...] = ()
    measured_from: int | None = None
    """The first message after which there is a request to explain."""


def stretch_of(at: int, end: int, length: int) -> tuple[int, int]:
    """The first and last of `length` messages that include `at`. Stretches are counted back from the `end`."""
    last = max(end - (end - at) // length * length, min(end, length))
    return max(1, last - length + 1), last


def timeline(history: SessionHistory, at: int | None = None, *, thorough: bool = False) -> Timeline:
    """The stretch that holds message `at`, by default the last. Its cost does not grow with the log."""
    log, head, settings = history.log, history.head, history.settings
    if at is not None and not 1 <= at <= head.messages:
        raise NotFoundError(f"There is no message {log.ref(at)}. Name one from 1 to {head.messages}.")
    first, last = stretch_of(at or head.messages, head.messages, _STRETCH)
    events = list(log.between(max(1, first - _LEAD_IN), last))
    settings = (log.settings(events[-1].head) if events else None) or settings
    earlier, reach = _back_to_compaction(log, events[0].head if events else head, settings.window, thorough)
    if reach == "too far":  # Whatever came before, a compaction makes a fresh start.
        events = events[next((n for n, event in enumerate(events) if isinstance(event, Compaction)), len(events)) :]
    has_requests = any(map(_shows_a_request, chain(events, earlier, islice(log.read(), _OPENING))))
    if not events or not has_requests or reach == "distant":
        state: Literal["distant", "unsent"] = "distant" if events and has_requests else "unsent"
        return Timeline(head=head, settings=settings, first=first, last=last, state=state)
    found = tuple(step for step in steps_of(history.space, log, settings, events) if step.after >= first)
    start = max(first, events[0].head.messages)
    return Timeline(
        head=head, settings=settings, first=first, last=last, state="measured", steps=found, measured_from=start
    )


def steps_of(space: Space, log: SessionLog, settings: SessionSettings, events: Iterable[Event]) -> Iterator[Step]:
    """The requests among consecutive `events` of a log."""
    previous: list[Json] = []
    whole_before, since = 0, 0
    for window in _at_each_request(PartFactory.of(log, settings, space.count), log, events):
        request, status = _in_order(window.request.arguments()), status_of(window, settings)
        same = _shared_length(previous, request)
        fresh = sum(weigh(message, space.count).tokens for message in request[same:]) if same else window.request.tokens
        whole = window.usage.corrected(window.whole)
        compacted_at = window.compaction.head if window.compaction else Head()
        yield Step(
            after=window.head.messages,
            tokens=status.tokens,
            parts=status.parts,
            cached=window.usage.corrected(max(window.request.tokens - fresh, 0)) if same else 0,
            whole_history=whole,
            whole_cached=min(whole_before, whole),
            is_compacted=compacted_at.seq > since if since else compacted_at.messages == window.head.messages,
        )
        previous, whole_before, since = request, whole, window.head.seq


def summaries_at(history: SessionHistory, at: int) -> tuple[Summary, ...]:
    """The era, reflections and observations that stood after message `at`. Their text is for `get` to show."""
    return Condensed.at(history.log, history.head_after(at)).summaries


def _at_each_request(factory: PartFactory, log: SessionLog, events: Iterable[Event]) -> Iterator[Window]:
    """The window at each request: before each step of the model, and after each event that only `context()` writes."""
    window, was_requested = None, False
    for event in events:
        if window and window.parts and isinstance(event, Message | Rewind):
            if was_requested or (is_by_model(event) and not window.parts[-1].by_model):
                yield window
            was_requested = False
        window = window.after(event) if window else Window(log, factory, event.head)
        was_requested |= _is_kind(event, Compaction, Injection, Unanswered)
    if window and window.parts and was_requested:
        yield window


def _back_to_compaction(
    log: SessionLog, start: Head, window: int, thorough: bool
) -> tuple[list[Event], Literal["found", "distant", "too far"]]:
    """The events that the request at `start` is made from. It is too far if no window of that size could hold them."""
    events: list[Event] = []
    least_tokens = 0
    for event in log.live_back(start):
        events.append(event)
        if isinstance(event, Compaction):
            break
        if isinstance(event, Message) and not event.erased:
            view = event.view
            # A repeated system prompt is not sent again.
            characters = 0 if view.role == "system" else len(formats.text_of(view))
            least_tokens += MESSAGE_TOKENS + characters // _MAX_CHARACTERS_A_TOKEN
        if least_tokens > 2 * window:
            return events, "too far"
        if len(events) > _NEAR and not thorough:
            return events, "distant"
    return events, "found"


def _shows_a_request(event: Event) -> bool:
    """Whether only `context()` writes such an event. Hooks log recall too, so that does not count."""
    return _is_kind(event, Compaction, Flushed) or (isinstance(event, Injection) and event.what == "notes")


def _is_kind(event: Event, *kinds: type[Event]) -> bool:
    """An erased event still shows that a request was made."""
    return isinstance(event, kinds) or (isinstance(event, Tombstone) and any(map(event.was, kinds)))


def _in_order(request: Json) -> list[Json]:
    return formats.system_messages_of(request) + formats.messages_of(request)


def _shared_length(before: list[Json], after: list[Json]) -> int:
    if after[: len(before)] == before:
        return len(before)
    return next((at for at, pair in enumerate(zip(before, after, strict=False)) if pair[0] != pair[1]), len(after))


def _price(tokens: int, cached: int) -> float:
    return cached * CACHED_PRICE + (tokens - cached) * FRESH_PRICE
