"""A session: its chart, above either the transcript or one step's request."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from starlette.responses import PlainTextResponse, Response

from everlog.context.explain import timeline as measuring
from everlog.context.explain import transcript as reading
from everlog.context.explain.replay import MOST_REPLAYED, replayed
from everlog.context.explain.step import explain, visible_log
from everlog.context.explain.timeline import Timeline, Totals, stretch_of
from everlog.core.errors import NotFoundError
from everlog.core.escaping import encodable
from everlog.core.records import Head
from everlog.core.visibility import Reader
from everlog.server.ui.chart import chart_of
from everlog.server.ui.rendering import render, url
from everlog.server.ui.visit import Visit
from everlog.space import Space

_MESSAGES = 50


@dataclass(frozen=True, slots=True, kw_only=True)
class Place:
    """Where in which session a visit is, and the space that holds the requests there."""

    id: str
    chosen: int | None
    """The message that was asked for. None means the latest."""
    window: int | None
    """Set when the requests are those of a replay through this window."""
    stored: Timeline
    timeline: Timeline
    space: Space
    reader: Reader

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
    with _place(visit, patient="patient" in visit.fields) as place:
        first, last = stretch_of(place.at, place.stored.head.messages, _MESSAGES)
        rows = reading.transcript(visit.space, place.id, visit.reader, first, last)
        return _page("transcript", place, rows=rows, first=first, last=last)


def step(visit: Visit) -> Response:
    with _place(visit, patient=True) as place:
        if not place.has_request:
            return _page("step", place, found=None)
        asked = place.space, place.id, place.reader, place.step
        summaries = [(s, place.space.get(place.id + s.ref, place.reader)) for s in measuring.summaries_at(*asked)]
        return _page("step", place, found=explain(*asked), summaries=summaries)


def request(visit: Visit) -> Response:
    with _place(visit, patient=True) as place:
        if not place.has_request:
            raise NotFoundError(f"everlog made no request after #{place.at}. The session's page offers a replay.")
        found = explain(place.space, place.id, place.reader, place.step)
    return Response(encodable(json.dumps(found.request, indent=2, ensure_ascii=False)), media_type="application/json")


def version(visit: Visit) -> Response:
    """What a live page polls, to learn whether the log has changed."""
    return PlainTextResponse(_version(visible_log(visit.space, visit.text("id"), visit.reader)[1]))


@contextmanager
def _place(visit: Visit, *, patient: bool) -> Iterator[Place]:
    session, at, window = visit.text("id"), visit.number("at"), visit.number("window")
    stored = measuring.timeline(visit.space, session, visit.reader, at, patient=patient)
    place = Place(
        id=session,
        chosen=at,
        window=window,
        stored=stored,
        timeline=stored,
        space=visit.space,
        reader=visit.reader,
    )
    if window is None:
        yield place
        return
    with replayed(visit.space, session, visit.reader, window, stored.last) as scratch:
        played = measuring.timeline(scratch, session, Reader(), patient=True)
        yield replace(place, timeline=played, space=scratch, reader=Reader())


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
    return f"{head.generation}.{head.seq}"
