"""Notices that sessions have ended, so that each leaves a journal entry. No session says when it is over.

It is a module of its own so that a program that only adds messages need not import flush.py until it ends.
"""

import atexit
from collections import deque
from datetime import datetime
from functools import cache, partial

from everlog.core.errors import EverlogError
from everlog.core.tasks import BackgroundTasks
from everlog.core.times import now
from everlog.space import Space
from everlog.store import Store, report

_MOST_UNCLOSED = 16
_Unclosed = deque[tuple[Store, dict[str, datetime], BackgroundTasks]]


def added_to(space: Space, session: str) -> None:
    if not space.added:
        _unclosed().append((space.store, space.added, space.background))
    space.added[session] = now()


def finish(space: Space) -> None:
    """Flush each session that this process has added to."""
    space.background.wait()
    for session in space.added.copy():
        from everlog.context.flush import flush_rest

        space.added.pop(session, None)
        flush_rest(space, session)


def catch_up(space: Space, but: str | None = None) -> None:
    """Flush in the background the sessions that have paused, or whose process was killed."""
    from everlog.context.flush import flush_paused

    space.background.submit("journal", "paused", partial(flush_paused, space, but))


@cache
def _unclosed() -> _Unclosed:
    """What is left to flush when the program exits. It holds no `Space`, so a dropped one still frees its index."""
    unclosed = _Unclosed(maxlen=_MOST_UNCLOSED)
    atexit.register(_finish_unclosed, unclosed)
    return unclosed


def _finish_unclosed(unclosed: _Unclosed) -> None:
    for store, added, background in list(unclosed):
        background.wait()
        try:
            if added:
                space = Space(store, model="none", embedder="none")
                space.added = added
                finish(space)
        except EverlogError as error:
            report(store, f"The latest messages are stored, but are not in the journal yet. {error}")
