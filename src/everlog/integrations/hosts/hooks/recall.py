"""Recall for a host's prompt: what clearly bears on it, less what the host's model can see already."""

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
"""A small store gets the longer time too, which is enough for all of it. A large one is left to the MCP server."""
_SMALL_LOGS, _SMALL_EVENTS = 200, 5_000
_EVENTS_IN_VIEW = 1_000
"""No window holds many more, whether or not a hook saw the last compaction."""


def recall(space: Space, log: SessionLog, reader: Reader, prompt: str, most: int) -> tuple[str, list[str]]:
    """The text to add, within `most` tokens and the store's setting, and the refs in it."""
    budget, in_view = min(space.settings.recall.budget, most), cache(lambda: _in_view(log))

    def is_known(hit: Hit) -> bool:
        """The host's own notices count too: it sends them again itself, and its summaries repeat earlier recall."""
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
    from everlog.context.injection import recalled  # Imported late: most prompts recall nothing.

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
