"""When consolidation is due. There is no daemon: whoever is writing anyway runs it."""

from collections.abc import Callable
from contextlib import ExitStack
from datetime import datetime, timedelta

from everlog.core.errors import BusyError, EverlogError
from everlog.core.times import now
from everlog.log.space_logs import Consolidated, history_log
from everlog.store import HISTORY, Store, report


class Schedule:
    def __init__(self, store: Store, interval: timedelta) -> None:
        self._store = store
        self._interval = interval
        self._not_before: datetime | None = None

    def is_due(self) -> bool:
        """Whether the interval has passed since the last run, or else since the history began."""
        if not self._interval or (self._not_before and now() < self._not_before):
            return False
        since = now()
        for event in history_log(self._store).read_back():
            since = event.written
            if now() - since > self._interval:
                return True
            if isinstance(event, Consolidated):
                break
        self._not_before = since + self._interval
        return False

    def run_if_due(self, run: Callable[[], None]) -> None:
        try:
            if self._interval and not self._store.head(HISTORY).seq:
                history_log(self._store).append([Consolidated()])  # The first run is counted from here.
            if self.is_due():
                self._run_alone(run)
        except EverlogError as error:
            report(self._store, f"Consolidation was due, and stopped. {error}")

    def _run_alone(self, run: Callable[[], None]) -> None:
        with ExitStack() as held:
            try:
                held.enter_context(self._store.lock("consolidation", timeout=0))
            except BusyError:
                return  # Another process is consolidating.
            if self.is_due():
                try:
                    run()
                finally:
                    self._not_before = now() + self._interval  # A run that fails is not repeated at every call.
