"""Notices that sessions have ended, so that each leaves a journal entry. No session says when it is over.

This is apart from the flush, which a program that only adds messages need not import until it ends.
"""

import atexit
from functools import cache, partial
from weakref import WeakSet

from everlog.core.times import now
from everlog.space import Space


def added_to(space: Space, session: str) -> None:
    space.added[session] = now()
    _open_spaces().add(space)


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
def _open_spaces() -> WeakSet[Space]:
    """A program may exit without closing them."""
    spaces = WeakSet[Space]()
    atexit.register(lambda: [finish(space) for space in list(spaces)])
    return spaces
