"""Decides when the model works on a space, and keeps that work off the caller's thread."""

import threading
import zlib
from collections.abc import Callable, Hashable
from contextlib import ExitStack
from dataclasses import replace
from datetime import datetime
from functools import partial
from itertools import islice

from everlog.condense.batches import BatchReader
from everlog.condense.client import ModelClient, StoppedError
from everlog.condense.consolidation import ConsolidationModel
from everlog.condense.cursor import Cursor, StaleWorkError
from everlog.condense.distil import distil
from everlog.condense.flush import flush
from everlog.condense.observer import Observer
from everlog.condense.spend import PausedError, Spend, spend_of
from everlog.condense.summaries import Condensed, SummaryLimits
from everlog.core.errors import BusyError, EverlogError, warn
from everlog.core.records import SessionSettings
from everlog.core.settings import ModelSettings
from everlog.core.visibility import Reader
from everlog.log.session_log import SessionLog, latest_sessions
from everlog.models.llm import Model
from everlog.models.tokens import Count
from everlog.notes.note import Report
from everlog.notes.notebook import Notebook
from everlog.store import Store, report

_LANES = 16
"""Sessions share this many threads and locks, however many of them there are."""
_RECENT_SESSIONS = 20
_CLOSING_SECONDS = 5


class Condenser:
    def __init__(self, store: Store, notebook: Notebook, model: Model, settings: ModelSettings, count: Count) -> None:
        self._store, self._notebook, self._settings = store, notebook, settings
        self._client = ModelClient(store, model, settings, count)
        self._background = BackgroundTasks()

    def wake(
        self, session: str, settings: SessionSettings, done: Condensed, *, window: int, unobserved: int, dropped: int
    ) -> None:
        """Start whatever is due after a request.

        `window` and `unobserved` are in tokens. `dropped` is the last message that a compaction has left out.
        """
        limits = SummaryLimits(window, self._settings)
        is_due = unobserved >= limits.threshold or done.observed < dropped or done.flushed < done.flush_due
        if not self._may_read(settings):
            report(self._store, "Local sessions are not summarised, as the model is not declared to be local.")
        elif is_due and not self._client.is_paused:
            self._submit(session, "window", partial(self._work, limits=limits, dropped=dropped))

    def consolidate(self, reader: Reader, *, now: datetime | None, dry_run: bool) -> Report:
        if not dry_run:
            self._distil_recent()
            self.wait()
        model = ConsolidationModel(self._client)
        done = self._notebook.consolidate(
            reader, now=now, dry_run=dry_run, judge=model.contradicts, summarise=model.summarise_week
        )
        return replace(done, warnings=(*done.warnings, *sorted(model.warnings))) if reader.may_see("private") else done

    def consolidate_if_due(self) -> None:
        def run() -> None:
            if self._notebook.is_due():
                self._distil_recent()
            model = ConsolidationModel(self._client)
            self._notebook.consolidate_if_due(judge=model.contradicts, summarise=model.summarise_week)
            for warning in sorted(model.warnings):
                warn(warning)

        self._background.submit("consolidation", None, partial(self._run_and_report, run))

    def spend(self) -> Spend:
        return spend_of(self._store, self._settings, self._client.model.name)

    def wait(self) -> None:
        """Block until the work that has started is done, or has met a failure or the cap."""
        self._background.wait()

    def close(self) -> None:
        """Wait a few seconds. New calls may start in the first half, so that a short program still makes progress."""
        is_done = self._background.wait(_CLOSING_SECONDS / 2)
        self._client.stopping.set()
        self._background.wait(_CLOSING_SECONDS / 2)
        self._client.stopped.set()
        if not is_done:
            warn("The memory was closed while its model was at work. Call `memory.sync()` first to let it finish.")

    def _may_read(self, settings: SessionSettings) -> bool:
        return self._client.reader.may_see(settings.privacy)

    def _work(self, cursor: Cursor, limits: SummaryLimits, dropped: int) -> None:
        batches, observer = self._batch_reader(cursor), Observer(cursor, self._client, limits)
        while (after := cursor.state.observed) < cursor.end:
            batch = batches.read(cursor.live.after(after), after, cursor.end, limits.batch)
            if batch.last == cursor.end and batch.uncut_tokens < limits.threshold // 2 and after >= dropped:
                break
            observer.observe(batch)
        if cursor.state.flushed < cursor.state.flush_due:
            flush(self._notebook, cursor, self._client, batches)
        self._distil(cursor, cursor.state.observed)

    def _distil(self, cursor: Cursor, through: int | None = None) -> None:
        batches, through = self._batch_reader(cursor), cursor.end if through is None else through
        while self._settings.distil and (after := cursor.state.distilled) < through:
            batch = batches.read(cursor.live.after(after), after, through, self._settings.input_tokens)
            distil(self._notebook, cursor, self._client, batch)

    def _distil_recent(self) -> None:
        """A session may end before it has enough to observe, and one that was imported has no window at all."""
        recent = list(islice(latest_sessions(self._store), _RECENT_SESSIONS)) if self._settings.distil else []
        for log in reversed(recent):
            self._submit(log.session, "notes", self._distil)

    def _batch_reader(self, cursor: Cursor) -> BatchReader:
        return BatchReader(cursor.log, self._client.reader, self._client.count)

    def _submit(self, session: str, what: str, work: Callable[[Cursor], None]) -> None:
        lane = f"model-{zlib.crc32(session.encode()) % _LANES}"

        def run() -> None:
            with ExitStack() as held:
                try:
                    held.enter_context(self._store.lock(lane, timeout=0))
                except BusyError:
                    return  # Another process holds the lane. The next request checks again.
                cursor = Cursor(SessionLog(self._store, session))
                if self._may_read(cursor.settings) and not self._client.is_paused:
                    work(cursor)

        self._background.submit(lane, (session, what), partial(self._run_and_report, run))

    def _run_and_report(self, task: Callable[[], None]) -> None:
        try:
            if not self._client.stopping.is_set():
                task()
        except (StaleWorkError, StoppedError):
            return  # Not an error: the log shows the work as still to do.
        except PausedError as pause:
            warn(str(pause))
        except EverlogError as error:
            report(self._store, f"The model's work stopped. {error}")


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
