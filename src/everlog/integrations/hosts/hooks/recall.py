"""Recall for a host's prompt: the clearly relevant hits that the host's model has not seen already."""

import time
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
from everlog.store import Store

if TYPE_CHECKING:
    from everlog.context.injection import InView

_INDEXING_SECONDS, _FINISHING_SECONDS = 0.04, 0.5
"""Time for indexing. A small store also gets the second, enough to finish. The MCP server indexes a large one."""
_SMALL_LOGS, _SMALL_EVENTS = 200, 5_000
_EVENTS_IN_VIEW = 1_000
"""About the limit that a host's window holds. It bounds the search if no hook saw the last compaction."""


def recall(space: Space, log: SessionLog, reader: Reader, prompt: str, limit: int) -> tuple[str, list[str]]:
    """The text to add, within `limit` tokens and the store's setting, and the refs in it."""
    budget, in_view = min(space.settings.recall.budget, limit), cache(lambda: _in_view(log))

    def is_known(hit: Hit) -> bool:
        """A host's notices are never recalled: the host repeats them itself, and its summaries hold earlier recall."""
        return hit.origin == "system" or in_view().holds(hit)

    def found(timeout: float) -> list[Hit]:
        try:
            return space.searcher.recall(prompt, reader, budget=budget, skip=is_known, timeout=timeout)
        except BusyError as error:  # Another process is building the index, which is no fault.
            warn(f"Recall was skipped. {error}")
            return []

    start = time.monotonic()
    hits = found(_INDEXING_SECONDS)
    if time.monotonic() - start >= _INDEXING_SECONDS and _is_small(space.store):
        hits = found(_FINISHING_SECONDS)
    if not hits:
        return "", []
    from everlog.context.injection import recalled  # Imported late: limit prompts recall nothing.

    return recalled(hits, budget, space)


def _is_small(store: Store) -> bool:
    logs = store.changes().logs
    return len(logs) <= _SMALL_LOGS and sum(store.head(log).seq for log in logs) <= _SMALL_EVENTS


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
