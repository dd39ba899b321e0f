"""A thread for work that a call leaves unfinished."""

import atexit
import threading
from collections.abc import Callable


class BackgroundThread:
    """Runs one job at a time. A job is given an event, and must return soon after that is set."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._lock, self._stop = threading.Lock(), threading.Event()
        self._thread: threading.Thread | None = None

    @property
    def is_running(self) -> bool:
        return (thread := self._thread) is not None and thread.is_alive()

    def start(self, job: Callable[[threading.Event], None]) -> None:
        """Does nothing while a job is running."""
        with self._lock:
            if not self.is_running:
                self._thread = threading.Thread(target=job, args=[self._stop], name=self._name, daemon=True)
                self._thread.start()
                atexit.unregister(self.stop)
                atexit.register(self.stop)  # Python must not end in the middle of a transaction or a model's call.

    def stop(self) -> None:
        with self._lock:
            if self._thread:
                self._stop.set()
                self._thread.join()
                self._thread = None
                self._stop.clear()
                atexit.unregister(self.stop)
