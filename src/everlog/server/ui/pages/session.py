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
from everlog.server.ui.rendering import render, url
from everlog.server.ui.visit import Visit

_MESSAGES = 50


@dataclass(frozen=True, slots=True, kw_only=True)
class Place:
    """Where in which session a visit is. `history` and `timeline` may be those of a replay."""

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
        """The message that the request to show came after."""
        return self.chosen or max((step.after for step in self.timeline.steps), default=self.at)

    @property
    def has_request(self) -> bool:
        return self.timeline.measured_from is not None and self.timeline.measured_from <= self.step

    def link(self, path: str, at: int | None) -> str:
        return url(path, id=self.id, at=at, window=self.window)


def transcript(visit: Visit) -> Response:
    with _place(visit, thorough="thorough" in visit.fields) as place:
        first, last = stretch_of(place.at, place.stored.head.messages, _MESSAGES)
        rows = reading.transcript(visit.memory.inspect(place.id), first, last)
        return _page("transcript", place, rows=rows, first=first, last=last)


def step(visit: Visit) -> Response:
    with _place(visit, thorough=True) as place:
        if not place.has_request:
            return _page("step", place, found=None)
        summaries = [(s, visit.memory.get(place.id + s.ref)) for s in measuring.summaries_at(place.history, place.step)]
        return _page("step", place, found=explain(place.history, place.step), summaries=summaries)


def request(visit: Visit) -> Response:
    with _place(visit, thorough=True) as place:
        if not place.has_request:
            raise NotFoundError(f"everlog made no request after #{place.at}. The session's page offers a replay.")
        found = explain(place.history, place.step)
    return Response(encodable(json.dumps(found.request, indent=2, ensure_ascii=False)), media_type="application/json")


def version(visit: Visit) -> Response:
    """What a live page polls, to learn whether the log has changed."""
    return PlainTextResponse(_version(visit.memory.inspect(visit.text("id")).head))


@contextmanager
def _place(visit: Visit, *, thorough: bool) -> Iterator[Place]:
    session, at, window = visit.text("id"), visit.number("at"), visit.number("window")
    history = visit.memory.inspect(session)
    stored = measuring.timeline(history, at, thorough=thorough)
    place = Place(
        id=session,
        chosen=at,
        window=window,
        stored=stored,
        timeline=stored,
        history=history,
    )
    if window is None:
        yield place
        return
    with replayed(history, window, stored.last) as scratch:
        played = measuring.timeline(scratch, thorough=True)
        yield replace(place, timeline=played, history=scratch)


def _page(template: str, place: Place, **values: object) -> Response:
    steps = place.timeline.steps
    return render(
        template,
        place=place,
        version=_version(place.stored.head),
        chart=chart_of(steps, place.timeline.settings.window) if steps else None,
        totals=Totals.of(steps),
        prices=(measuring.CACHED_PRICE, measuring.FRESH_PRICE),
        most_replayed=MOST_REPLAYED,
        **values,
    )


def _version(head: Head) -> str:
    return f"{head.generation}.{head.epoch}.{head.seq}"
