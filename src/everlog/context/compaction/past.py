"""The stretch of the log that a compaction selects lines from."""

from itertools import islice

from everlog.context.compaction.traces import Trace, trace
from everlog.formats import Call, text_of
from everlog.log import SessionLog, view_of
from everlog.records import Head

_MESSAGES = 700
_MOST_CHARACTERS = 4_000_000
"""With the limit on messages, this bounds a compaction's time and memory whatever the log holds."""


class Past:
    """Keeps each message's trace from one compaction to the next. The result is the same without it."""

    def __init__(self) -> None:
        self._known: dict[tuple[int, int], Trace] = {}

    def traces(self, log: SessionLog, head: Head) -> list[Trace]:
        """Oldest first."""
        events = (event for event in log.live_back(before=head.seq + 1) if event.kind == "message")
        views, room = [], _MOST_CHARACTERS
        for event in islice(events, _MESSAGES):
            views.append((event.head, view := view_of(event)))
            if (room := room - len(text_of(view))) < 0:
                break
        calls: dict[str, Call] = {}
        traces = {}
        for place, view in reversed(views):
            if all(result.call_id in calls for result in view.results):
                key = place.generation, place.seq
                traces[key] = self._known.get(key) or trace(place.messages, view, calls)
            calls |= {call.id: call for call in view.calls}
        self._known = traces
        return list(traces.values())
