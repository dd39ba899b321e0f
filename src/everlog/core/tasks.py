"""Runs work off the caller's thread."""

import threading
from collections.abc import Callable, Hashable


class BackgroundTasks:
    """The tasks of one lane run in turn, and lanes run in parallel. A lane has a thread only while it has tasks."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._lanes: dict[str, dict[Hashable, Callable[[], None]]] = {}
        """The queued tasks of each running lane, by key."""

    def submit(self, lane: str, key: Hashable, task: Callable[[], None]) -> None:
        """Queue `task`, in place of any queued task with the same key."""
        with self._changed:
            if lane not in self._lanes:
                # A daemon, so that a model that hangs cannot keep the program from ending.
                threading.Thread(target=self._work, args=(lane,), name=f"everlog-{lane}", daemon=True).start()
            self._lanes.setdefault(lane, {})[key] = task

    def wait(self, timeout: float | None = None) -> bool:
        """Return whether all is done."""
        with self._changed:
            return self._changed.wait_for(lambda: not self._lanes, timeout)

    def _work(self, lane: str) -> None:
        try:
            while task := self._next(lane):
                task()
        except BaseException:  # `threading.excepthook` reports it. Ending the lane releases whoever waits.
            self._end_lane(lane)
            raise

    def _next(self, lane: str) -> Callable[[], None] | None:
        with self._changed:
            if waiting := self._lanes[lane]:
                return waiting.pop(next(iter(waiting)))
            self._end_lane(lane)
            return None

    def _end_lane(self, lane: str) -> None:
        with self._changed:
            del self._lanes[lane]
            self._changed.notify_all()
