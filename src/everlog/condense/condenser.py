"""Decides when the model works on a space, and keeps that work off the caller's thread."""

import threading
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from datetime import datetime
from functools import partial
from itertools import takewhile

from everlog.condense.batches import BatchReader
from everlog.condense.client import ModelClient, StoppedError
from everlog.condense.consolidation import ConsolidationModel
from everlog.condense.cursor import Cursor, StaleWorkError
from everlog.condense.distil import distil
from everlog.condense.flush import flush
from everlog.condense.life import Life
from everlog.condense.observer import Observer
from everlog.condense.spend import PausedError, Spend, spend_of
from everlog.condense.summaries import Condensed, SummaryLimits
from everlog.core.errors import BusyError, EverlogError, warn
from everlog.core.records import SessionSettings
from everlog.core.settings import ModelSettings
from everlog.core.tasks import BackgroundTasks
from everlog.core.visibility import Reader
from everlog.log.events import Erasure, Event, JobDone, Message, Observation, Rewind
from everlog.log.lives import life_of
from everlog.log.session_log import SessionLog, unfinished_sessions
from everlog.models.llm import Model
from everlog.models.tokens import Count
from everlog.notes.note import Report
from everlog.notes.notebook import Notebook
from everlog.search.query import Query
from everlog.search.searcher import Searcher
from everlog.store import Store, report

_LANES = 16
"""Sessions share this many threads and locks, however many of them there are."""
_ENDS_LANE = "ends"
"""Sessions are read to their ends in one lane, oldest first, so that a later one can replace its notes."""
_CLOSING_SECONDS = 5


class Condenser:
    def __init__(
        self, store: Store, notebook: Notebook, searcher: Searcher, model: Model, settings: ModelSettings, count: Count
    ) -> None:
        self._store, self._notebook, self._searcher, self._settings = store, notebook, searcher, settings
        self._client = ModelClient(store, model, settings, count)
        self._background = BackgroundTasks()
        self._lanes = [threading.Lock() for _ in range(_LANES)]
        self._lock = threading.Lock()
        self._last_added: dict[str, float] = {}
        """When this process last added to each session that the model has yet to read to its end, oldest first."""
        self._timer: threading.Timer | None = None
        self._was_stopped = False

    def added_to(self, session: str) -> None:
        """Have the session read to its end once it goes idle, or the memory is synced or closed."""
        with self._lock:
            self._last_added.pop(session, None)
            self._last_added[session] = time.monotonic()
            self._set_timer()

    def catch_up(self, but: str | None = None) -> None:
        """Read the latest sessions to their ends. One may have been imported, or its process may have been killed."""

        def run() -> None:
            logs = unfinished_sessions(self._store, self._is_read_to_end, but)
            times = {log.session: last.at for log in logs if (last := next(log.messages_back(), None))}
            for session in sorted(times, key=times.__getitem__):
                self._finish(session)

        self._background.submit(_ENDS_LANE, (None, but), partial(self._run_and_report, run))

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
            work = partial(self._run, session, partial(self._work, limits=limits, dropped=dropped))
            self._background.submit(f"model-{_lane_of(session)}", session, work)

    def consolidate(self, reader: Reader, *, now: datetime | None, dry_run: bool) -> Report:
        model = ConsolidationModel(self._client)
        if not dry_run:
            self.catch_up()
            self.wait()
            model.draw_lessons(self._store, self._notebook, self._searcher)
        done = self._notebook.consolidate(
            reader, now=now, dry_run=dry_run, judge=model.contradicts, summarise=model.summarise_week
        )
        return replace(done, warnings=(*done.warnings, *sorted(model.warnings))) if reader.may_see("private") else done

    def consolidate_if_due(self) -> None:
        def run() -> None:
            model = ConsolidationModel(self._client)
            if self._notebook.is_due():
                self.catch_up()
                model.draw_lessons(self._store, self._notebook, self._searcher)
            self._notebook.consolidate_if_due(judge=model.contradicts, summarise=model.summarise_week)
            for warning in sorted(model.warnings):
                warn(warning)

        self._background.submit("consolidation", None, partial(self._run_and_report, run))

    def spend(self) -> Spend:
        return spend_of(self._store, self._settings, self._client.model.name)

    def wait(self) -> None:
        """Block until the work that has started is done, or has met a failure or the cap."""
        self._background.wait()

    def finish_idle(self, seconds: float = 0) -> None:
        """Start to read to their ends the sessions that this process has not added to for `seconds`."""
        with self._lock:
            if self._timer:
                self._timer.cancel()
                self._timer = None
            for session in [each for each, at in self._last_added.items() if time.monotonic() - at >= seconds]:
                del self._last_added[session]
                self._finish(session)
            self._set_timer()

    def close(self) -> None:
        """Wait a few seconds. New calls may start in the first half, so that a short program still makes progress."""
        self.finish_idle()
        self._background.wait(_CLOSING_SECONDS / 2)
        self._client.stopping.set()
        is_done = self._background.wait(_CLOSING_SECONDS / 2)
        self._client.stopped.set()
        if self._was_stopped or not is_done:
            warn("The memory was closed while its model was at work. Call `memory.sync()` first to let it finish.")

    def _set_timer(self) -> None:
        if self._last_added and not self._timer:
            idle = self._settings.idle_seconds
            left = next(iter(self._last_added.values())) + idle - time.monotonic()
            self._timer = threading.Timer(min(left, threading.TIMEOUT_MAX), self.finish_idle, [idle])
            self._timer.daemon = True
            self._timer.start()

    def _finish(self, session: str) -> None:
        self._background.submit(_ENDS_LANE, session, partial(self._run, session, self._read_to_end))

    def _may_read(self, settings: SessionSettings) -> bool:
        return self._client.reader.may_see(settings.privacy)

    def _work(self, cursor: Cursor, limits: SummaryLimits, dropped: int) -> None:
        self._observe(cursor, limits, dropped)
        if cursor.state.flushed < cursor.state.flush_due:
            flush(self._notebook, cursor, self._client, self._batch_reader(cursor))
        self._distil(cursor, cursor.state.distilled, cursor.state.observed)

    def _is_read_to_end(self, log: SessionLog) -> bool:
        cursor = Cursor(log)
        is_distilled = cursor.state.distilled >= cursor.end and not cursor.state.rejected
        lacks_life = self._settings.life_tokens and life_of(cursor.settings) and any(_since_added_to_life(log))
        return (is_distilled or not self._settings.distil) and not lacks_life

    def _read_to_end(self, cursor: Cursor) -> None:
        for first, last, _ in cursor.state.rejected:
            self._distil(cursor, first - 1, last)
        self._distil(cursor, cursor.state.distilled, cursor.end)
        if self._settings.life_tokens and (name := life_of(cursor.settings)):
            self._add_to_life(cursor, name)

    def _observe(self, cursor: Cursor, limits: SummaryLimits, through: int) -> None:
        """Past message `through`, a last batch waits until it is worth a call."""
        batches, observer = self._batch_reader(cursor), Observer(self._client, limits)
        while (after := cursor.state.observed) < cursor.end:
            batch = batches.read(cursor.live.after(after), after, cursor.end, limits.batch)
            if batch.last == cursor.end and batch.uncut_tokens < limits.threshold // 2 and after >= through:
                break
            observer.observe(cursor, batch)

    def _add_to_life(self, cursor: Cursor, name: str) -> None:
        if not any(_since_added_to_life(cursor.log)):
            return
        self._observe(
            cursor, SummaryLimits(cursor.settings.window - cursor.settings.reserve, self._settings), cursor.end
        )
        new = [
            event for event in _since_added_to_life(cursor.log) if isinstance(event, Observation) and not event.folds
        ]
        life = Life(self._store, name)
        life.take_in(cursor, reversed(new))
        cursor.job_done("life", 1, cursor.end, f"{len(new)} added")
        for session in sorted(life.lost):
            self._finish(session)
        Observer(self._client, SummaryLimits.of_life(self._settings)).fold_full_levels(life)

    def _distil(self, cursor: Cursor, after: int, through: int) -> None:
        batches = self._batch_reader(cursor)
        while self._settings.distil and after < through:
            batch = batches.read(cursor.live.after(after), after, through, self._settings.input_tokens)
            distil(self._notebook, cursor, self._client, batch, self._related_notes)
            after = batch.last

    def _related_notes(self, text: str, reader: Reader) -> list[str]:
        return [hit.ref for hit in self._searcher.search(Query(text, kind="note"), reader)]

    def _batch_reader(self, cursor: Cursor) -> BatchReader:
        return BatchReader(cursor.log, self._client.reader, self._client.count)

    def _run(self, session: str, work: Callable[[Cursor], None]) -> None:
        def run() -> None:
            with self._lanes[lane := _lane_of(session)], ExitStack() as held:
                try:
                    held.enter_context(self._store.lock(f"model-{lane}", timeout=0))
                except BusyError:
                    return  # Another process holds the lane. The next request or session checks again.
                cursor = Cursor(SessionLog(self._store, session))
                if self._may_read(cursor.settings) and not self._client.is_paused:
                    work(cursor)

        self._run_and_report(run)

    def _run_and_report(self, task: Callable[[], None]) -> None:
        try:
            if self._client.stopping.is_set():
                raise StoppedError
            task()
        except StoppedError:
            self._was_stopped = True
        except StaleWorkError:
            return  # Not an error: the log shows the work as still to do.
        except PausedError as pause:
            warn(str(pause))
        except EverlogError as error:
            report(self._store, f"The model's work stopped. {error}")


def _since_added_to_life(log: SessionLog) -> Iterator[Event]:
    """The messages, summaries and erasures, newest first."""
    since = takewhile(lambda event: not (isinstance(event, JobDone) and event.job == "life"), log.live_back())
    return (event for event in since if isinstance(event, Message | Observation | Rewind | Erasure))


def _lane_of(session: str) -> int:
    return zlib.crc32(session.encode()) % _LANES
