"""A session: its turns, or its chart above either the transcript or one step's request."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta

from starlette.responses import PlainTextResponse, Response

from everlog.context.explain import timeline as measuring
from everlog.context.explain import transcript as reading
from everlog.context.explain.replay import MOST_REPLAYED, replayed
from everlog.context.explain.session import SessionHistory
from everlog.context.explain.step import explain
from everlog.context.explain.timeline import Timeline, Totals, stretch_of
from everlog.core.errors import NotFoundError
from everlog.core.escaping import encodable
from everlog.core.records import Head
from everlog.core.times import now
from everlog.server.ui.chart import chart_of
from everlog.server.ui.page_request import PageRequest

_MESSAGES, _MOST_MESSAGES = 50, 500
"""On a page of the transcript, and on one that grows under its reader."""
_MESSAGES_OF_TURNS = 1_000
_RECENT = timedelta(hours=1)
"""A page says that it is following only if the last message is this new."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Position:
    """The session and the message that a page shows. `history` and `timeline` may be those of a replay."""

    chosen: int | None
    """The message that was asked for. None means the latest."""
    window: int | None
    """Set when the requests are those of a replay through this window."""
    session: SessionHistory
    stored: Timeline
    timeline: Timeline
    history: SessionHistory

    @property
    def id(self) -> str:
        return self.session.log.session

    @property
    def at(self) -> int:
        return self.chosen or self.stored.last

    @property
    def is_live(self) -> bool:
        return self.chosen is None and self.window is None

    @property
    def step(self) -> int:
        """The number of the last message before the model request that is shown."""
        return self.chosen or max((step.after for step in self.timeline.steps), default=self.at)

    @property
    def has_request(self) -> bool:
        return self.timeline.measured_from is not None and self.timeline.measured_from <= self.step


def turns(request: PageRequest) -> Response:
    history, at = request.memory.inspect(request.text("id")), request.number("at")
    session, end = history.log.session, history.head.messages
    first, last = stretch_of(min(at or end, end), end, _MESSAGES_OF_TURNS)
    first = first if at else max(request.number("from") or first, first - _MESSAGES_OF_TURNS)
    has_turns = next(history.log.messages_back(), None) is not None
    outline = request.memory.outline(session, first, last) if has_turns else None
    return _page(request, "turns", history, outline=outline, first=first, last=last)


def transcript(request: PageRequest) -> Response:
    """A live page gives `from` to keep its first message, while someone is reading it."""
    with _position(request, thorough="thorough" in request.fields) as position:
        history, end = position.session, position.stored.head.messages
        first, last = stretch_of(position.at, end, _MESSAGES)
        if position.is_live and (kept := request.number("from")) and kept < first:
            first, last = kept, min(end, kept + _MOST_MESSAGES - 1)
        rows = reading.transcript(history, first, last)
        return _page(request, "transcript", history, **_charted(position), rows=rows, first=first, last=last)


def step(request: PageRequest) -> Response:
    with _position(request, thorough=True) as position:
        history, details = position.history, {}
        found = explain(history, position.step) if position.has_request else None
        if found and found.left_out:
            summaries, seq = measuring.summaries_at(history, position.step), history.head_after(position.step).seq
            details = {
                "summaries": [(each, request.memory.get(position.id + each.ref)) for each in summaries],
                "abandoned": [each.abandoned for each in history.log.rewinds() if each.head.seq <= seq],
            }
        return _page(request, "step", position.session, **_charted(position), found=found, **details)


def request_json(request: PageRequest) -> Response:
    with _position(request, thorough=True) as position:
        if not position.has_request:
            raise NotFoundError(f"everlog made no request after #{position.at}. The session's page offers a replay.")
        found = explain(position.history, position.step)
    return Response(encodable(json.dumps(found.request, indent=2, ensure_ascii=False)), media_type="application/json")


def version(request: PageRequest) -> Response:
    """What a live page polls, to learn whether the log has changed."""
    return PlainTextResponse(_version(request.memory.inspect(request.text("id")).head))


def progress(request: PageRequest) -> Response:
    """What a page polls while it waits for a replay: the share that has been played."""
    return PlainTextResponse(f"{request.replays.get(request.text('id'), 0):.2f}")


@contextmanager
def _position(request: PageRequest, *, thorough: bool) -> Iterator[Position]:
    history, at, window = request.memory.inspect(request.text("id")), request.number("at"), request.number("window")
    stored, session = measuring.timeline(history, at, thorough=thorough), history.log.session
    position = Position(chosen=at, window=window, session=history, stored=stored, timeline=stored, history=history)
    if window is None:
        yield position
        return
    try:
        with replayed(history, window, stored.last, request.replays.__setitem__) as scratch:
            yield replace(position, timeline=measuring.timeline(scratch, thorough=True), history=scratch)
    finally:
        request.replays.pop(session, None)


def _charted(position: Position) -> dict[str, object]:
    steps = position.timeline.steps
    return {
        "position": position,
        "chart": chart_of(steps, position.timeline.settings.window) if steps else None,
        "totals": Totals.of(steps),
        "prices": (measuring.CACHED_PRICE, measuring.FRESH_PRICE),
        "most_replayed": MOST_REPLAYED,
    }


def _page(request: PageRequest, template: str, history: SessionHistory, **values: object) -> Response:
    session, last = history.log.session, history.log.message(history.head.messages)
    with request.memory.browsing() as known:
        summary = known.summary(session) if known.is_summarised(session) else None
    return request.render(
        template,
        id=session,
        summary=summary,
        is_recent=last is None or now() - last.at < _RECENT,
        settings=history.settings,
        end=history.head.messages,
        version=_version(history.head),
        chosen=request.number("at"),
        window=request.number("window"),
        **values,
    )


def _version(head: Head) -> str:
    return f"{head.generation}.{head.epoch}.{head.seq}"
