"""A session: its chart, above either the transcript or one step's request."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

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
from everlog.server.ui.chart import chart_of
from everlog.server.ui.page_request import PageRequest
from everlog.server.ui.rendering import render, url

_MESSAGES = 50


@dataclass(frozen=True, slots=True, kw_only=True)
class Position:
    """The session and the message that a page shows. `history` and `timeline` may be those of a replay."""

    id: str
    chosen: int | None
    """The message that was asked for. None means the latest."""
    window: int | None
    """Set when the requests are those of a replay through this window."""
    stored: Timeline
    timeline: Timeline
    history: SessionHistory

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

    def link(self, path: str, at: int | None) -> str:
        return url(path, id=self.id, at=at, window=self.window)


def transcript(request: PageRequest) -> Response:
    with _position(request, thorough="thorough" in request.fields) as position:
        first, last = stretch_of(position.at, position.stored.head.messages, _MESSAGES)
        rows = reading.transcript(request.memory.inspect(position.id), first, last)
        return _page("transcript", position, rows=rows, first=first, last=last)


def step(request: PageRequest) -> Response:
    with _position(request, thorough=True) as position:
        if not position.has_request:
            return _page("step", position, found=None)
        summaries = [
            (s, request.memory.get(position.id + s.ref))
            for s in measuring.summaries_at(position.history, position.step)
        ]
        return _page("step", position, found=explain(position.history, position.step), summaries=summaries)


def request_json(request: PageRequest) -> Response:
    with _position(request, thorough=True) as position:
        if not position.has_request:
            raise NotFoundError(f"everlog made no request after #{position.at}. The session's page offers a replay.")
        found = explain(position.history, position.step)
    return Response(encodable(json.dumps(found.request, indent=2, ensure_ascii=False)), media_type="application/json")


def version(request: PageRequest) -> Response:
    """What a live page polls, to learn whether the log has changed."""
    return PlainTextResponse(_version(request.memory.inspect(request.text("id")).head))


@contextmanager
def _position(request: PageRequest, *, thorough: bool) -> Iterator[Position]:
    session, at, window = request.text("id"), request.number("at"), request.number("window")
    history = request.memory.inspect(session)
    stored = measuring.timeline(history, at, thorough=thorough)
    position = Position(id=session, chosen=at, window=window, stored=stored, timeline=stored, history=history)
    if window is None:
        yield position
        return
    with replayed(history, window, stored.last) as scratch:
        played = measuring.timeline(scratch, thorough=True)
        yield replace(position, timeline=played, history=scratch)


def _page(template: str, position: Position, **values: object) -> Response:
    steps = position.timeline.steps
    return render(
        template,
        position=position,
        version=_version(position.stored.head),
        chart=chart_of(steps, position.timeline.settings.window) if steps else None,
        totals=Totals.of(steps),
        prices=(measuring.CACHED_PRICE, measuring.FRESH_PRICE),
        most_replayed=MOST_REPLAYED,
        **values,
    )


def _version(head: Head) -> str:
    return f"{head.generation}.{head.epoch}.{head.seq}"
