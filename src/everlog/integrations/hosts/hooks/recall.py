"""Recall for a host's prompt: the clearly relevant hits that the host's model has not seen already."""

from functools import cache
from itertools import islice
from typing import TYPE_CHECKING

from everlog.core.errors import BusyError, warn
from everlog.core.visibility import Reader
from everlog.formats import text_of
from everlog.log.events import Injection, Message
from everlog.log.session_log import SessionLog
from everlog.search.query import Hit
from everlog.space import Space

if TYPE_CHECKING:
    from everlog.context.injection import InView

_EVENTS_IN_VIEW = 1_000
"""About the most that a host's window holds. It bounds the search if no hook saw the last compaction."""


def recall(space: Space, log: SessionLog, reader: Reader, prompt: str, limit: int) -> tuple[str, list[str]]:
    """The text to add, within `limit` tokens and the store's setting, and the refs in it."""
    budget, in_view = min(space.settings.recall.budget, limit), cache(lambda: _in_view(log))

    def is_known(hit: Hit) -> bool:
        """A host's notices are never recalled: the host repeats them itself, and its summaries hold earlier recall."""
        return hit.origin == "system" or in_view().holds(hit)

    try:
        hits = space.searcher.recall(prompt, reader, budget=budget, skip=is_known, is_hook=True)
    except BusyError as error:  # Another process is building the index, which is no fault.
        warn(f"Recall was skipped. {error}")
        hits = []
    if not hits:
        return "", []
    from everlog.context.injection import recalled  # Imported late: most prompts recall nothing.

    return recalled(hits, budget, space)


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
