"""What hooks have no time for, done by a server while it runs: the keyword index, and consolidation."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from everlog.errors import EverlogError, warn
from everlog.space import Space
from everlog.store import Changes

_PAUSE_SECONDS = 3


class _StoppedError(Exception):
    """Ends the indexing between two batches."""


@contextmanager
def in_background(space: Callable[[], Space]) -> Iterator[None]:
    """Keep up with the store until the block ends. No embedder is loaded: the first search does that."""
    stop = threading.Event()

    def check_stop(*_: object) -> None:
        if stop.is_set():
            raise _StoppedError

    def work() -> None:
        seen, problem = None, None
        while not stop.is_set():
            try:
                with suppress(_StoppedError):
                    seen = _catch_up(space(), seen, check_stop)
            except EverlogError as error:
                if problem != (problem := str(error)):
                    warn(f"Indexing in the background stopped, and will be tried again. {error}")
            stop.wait(_PAUSE_SECONDS)

    thread = threading.Thread(target=work, name="everlog-background")
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def _catch_up(space: Space, seen: Changes | None, progress: Callable[..., None]) -> Changes:
    changes = space.store.changes(seen.cursor if seen else None)
    if seen is None or (changes.logs and changes.logs != seen.logs):
        space.searcher.sync(progress, vectors=False)
        if seen:  # Consolidation follows a write. Opening a store is not one.
            space.consolidate_if_due()
    return changes
