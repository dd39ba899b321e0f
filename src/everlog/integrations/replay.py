"""Plays a recorded run through a session, and measures each request against sending everything."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from everlog import formats
from everlog.context.fitter import Fitter
from everlog.formats.weight import weigh
from everlog.log import SessionLog, settings_event, view_of
from everlog.records import Event, Head, Json, SessionSettings
from everlog.space import Space

CACHED_PRICE, FRESH_PRICE = 0.1, 1.25
"""For a token of a repeated prefix and for a new one, relative to the plain input price."""


@dataclass(frozen=True, slots=True)
class Request:
    after: int
    """The number of the message that it followed."""
    tokens: int
    cached: int
    whole_history: int
    is_compacted: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class Replay:
    session: str
    format: str
    window: int
    messages: int
    compactions: int
    largest: int
    cache_reuse: float
    """The share of the tokens sent that repeated the start of the request before."""
    cost: float
    """Of the input, as a share of sending the whole history each time with the same cache."""
    requests: tuple[Request, ...]


def replay(space: Space, session: str, settings: SessionSettings, events: Iterable[Event]) -> Replay:
    """`session` must be new. A request is made wherever the recorded model was called."""
    log = SessionLog(space.store, session)
    log.append([settings_event(settings)], expected=Head())
    requests = tuple(_requests(space, log, events))
    sent, cached = sum(r.tokens for r in requests), sum(r.cached for r in requests)
    whole = [request.whole_history for request in requests]
    return Replay(
        session=session,
        format=settings.format,
        window=settings.window,
        messages=log.head().messages,
        compactions=sum(request.is_compacted for request in requests),
        largest=max((request.tokens for request in requests), default=0),
        cache_reuse=cached / (sent or 1),
        cost=_price(sent, cached) / (_price(sum(whole), sum(whole[:-1])) or 1),
        requests=requests,
    )


def _requests(space: Space, log: SessionLog, events: Iterable[Event]) -> Iterator[Request]:
    fitter = Fitter(space, log)
    previous: list[Json] = []
    waiting: list[Event] = []
    whole, cycle, is_models_turn = 0, 0, False
    for event in events:
        role = view_of(event).role
        if role == "assistant" and is_models_turn:
            log.append(waiting)
            waiting = []
            window = fitter.fitted()
            request = _in_order(window.layout.request())
            same = next(
                (at for at, pair in enumerate(zip(request, previous, strict=False)) if pair[0] != pair[1]),
                len(previous),
            )
            fresh = sum(weigh(message, space.count) for message in request[same:])
            tokens = window.layout.tokens
            yield Request(
                window.head.messages, tokens, max(tokens - fresh, 0) if same else 0, whole, window.cycle > cycle
            )
            previous, cycle = request, window.cycle
        is_models_turn = role != "assistant"
        waiting.append(event)
        whole += weigh(event.body["message"], space.count)
    if waiting:
        log.append(waiting)


def _in_order(request: Json) -> list[Json]:
    system = [{"role": "system", "content": request["system"]}] if "system" in request else []
    return system + formats.messages_of(request)


def _price(tokens: int, cached: int) -> float:
    return cached * CACHED_PRICE + (tokens - cached) * FRESH_PRICE
