"""Recall for a host's prompt: the clearly relevant hits that the host's model has not seen already."""

from functools import cache
from itertools import islice
from typing import TYPE_CHECKING

from everlog.core.errors import BusyError, warn
from everlog.core.visibility import Reader
from everlog.formats import text_of
from everlog.log.events import Injection, Message
from everlog.log.session_log import SessionLog
from everlog.space import Space

if TYPE_CHECKING:
    from everlog.context.injection import InView

_EVENTS_IN_VIEW = 1_000
"""About the most that a host's window holds. It bounds the search if no hook saw the last compaction."""


def recall(space: Space, log: SessionLog, reader: Reader, prompt: str, limit: int) -> Injection | None:
    """What to add, within `limit` tokens and the store's setting."""
    budget, in_view = min(space.settings.recall.budget, limit), cache(lambda: _in_view(log))
    try:
        hits = space.recall(prompt, reader, budget=budget, skip=lambda hit: in_view().holds(hit), is_hook=True)
    except BusyError as error:  # Another process is building the index, which is no fault.
        warn(f"Recall was skipped. {error}")
        hits = []
    if not hits:
        return None
    from everlog.context.injection import recalled  # Imported late: most prompts recall nothing.

    return recalled(hits)


def _in_view(log: SessionLog) -> "InView":
    """The messages and injections since the host last compacted."""
    from everlog.context.injection import InView

    refs, texts = set(), []
    for event in islice(log.live_back(), _EVENTS_IN_VIEW):
        if isinstance(event, Message):
            refs.add(log.ref(event.number))
            texts.append(text_of(event.view))
        elif isinstance(event, Injection):
            refs.update(event.refs or ())
            texts.append(event.text)
            if event.compacted:
                break
    return InView(refs, texts)
