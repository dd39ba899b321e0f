"""Brings a session's window up to date, and logs whatever that takes before anyone sees the result."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from everlog.condense.summaries import Condensed, Sizes, summary_rows
from everlog.context import injection
from everlog.context.compaction.compactor import Compactor, Plan
from everlog.context.compaction.selection import Past
from everlog.context.flush import flush
from everlog.context.parts import PartFactory, step_starts
from everlog.context.request import RequestAssembler, size_of
from everlog.context.window import MODEL_EVENTS, Status, Window, budget_of, status_of
from everlog.core.errors import BusyError, ConflictError, EverlogError
from everlog.core.escaping import wrap
from everlog.core.records import Event, Json, SessionSettings
from everlog.core.visibility import Reader
from everlog.log.session_log import SessionLog, view_of
from everlog.space import Space
from everlog.store import report

_PRESSURES = (0.75, 0.9)
_FLUSH_AT = 0.9
_ATTEMPTS = 500


class ContextBuilder:
    """Not thread-safe: its session takes a lock around it."""

    def __init__(self, space: Space, log: SessionLog) -> None:
        self._space = space
        self._log = log
        self._window: Window | None = None
        self._past = Past()
        self._sent_tokens: int | None = None
        self._announced: set[tuple[int, float]] = set()
        self.on_pressure: Callable[[float, Status], object] | None = None

    def window(self) -> tuple[Window, SessionSettings]:
        """The window as the log stands now, which may be over its budget."""
        head = self._log.head()
        settings = self._log.settings(head) or SessionSettings()
        factory = PartFactory.of(self._log, settings, self._space.count)
        known, self._window = self._window, None  # One that fails halfway must not be used again.
        self._window = (
            known.advanced(self._log, head) if known and known.factory == factory else Window(self._log, factory, head)
        )
        return self._window, settings

    def fitted(self, *, compact: bool = False) -> Window:
        """The window within its budget. Each event is appended only if nobody else wrote meanwhile."""
        for _ in range(_ATTEMPTS):
            self._announce()
            window, settings = self.window()
            if not (step := self._next_step(window, settings, compact)):
                self._sent_tokens = window.request.tokens
                self._wake_model(window, settings)
                return window
            if self._append(*step, window, settings):
                compact &= step[0] != "compaction"
        raise BusyError(f"Session {self._log.session} changes faster than it can be fitted. Slow its other writers.")

    def status(self) -> Status:
        condenser = self._space.condenser
        status = status_of(*self.window(), tuple(sorted(self._space.store.problems)))
        return replace(status, spend=condenser.spend()) if condenser else status

    def flush_request(self) -> Json:
        """The window with the flush's question at its end. Nothing is logged, even if it has to be cut to fit."""
        from everlog.condense.client import prompt

        window, settings = self.window()
        if not window.parts:
            raise EverlogError(f"Session {self._log.session} has no messages. Add some before you flush it.")
        question = window.factory.written("new", wrap("flush", prompt(self._space.store, "flush_turn")))
        parts, budget = window.parts, budget_of(window, settings) - question.tokens
        if reason := _reason_to_compact(window, budget, False):
            notes = injection.briefing(self._space, Reader.of(self._log.session, settings), budget)
            parts = self._plan(window, settings, reason, budget, notes.text).parts
        return RequestAssembler(window.factory, [*parts, question]).arguments()

    def last_request_tokens(self) -> int:
        """In everlog's count. After a restart, the last request is taken to be all before the model's last turn."""
        if self._sent_tokens is not None:
            return self._sent_tokens
        window, _ = self.window()
        if not window.parts:
            raise EverlogError(f"Session {self._log.session} has made no request. Report usage after a model call.")
        return size_of(window.factory, window.parts[: step_starts(window.parts)[-1] or None])

    def _next_step(self, window: Window, settings: SessionSettings, compact: bool) -> tuple[str, Json] | None:
        """The kind and body of the event that has to come before a request, if one has to."""
        if not window.parts:
            return None
        budget, reader = budget_of(window, settings), Reader.of(self._log.session, settings)
        if reason := _reason_to_compact(window, budget, compact):
            return "compaction", self._compaction(window, settings, reason)
        if window.request.is_mid_turn:
            return ("unanswered", {}) if window.request.ends_in_open_turn else None
        if window.notes is None:
            self._space.consolidate_if_due()
        if body := injection.notes_body(self._space, reader, window, budget):
            return "injection", body
        if settings.recall and (body := injection.recall_body(self._space, reader, window, budget)):
            return "injection", body
        if window.request.tokens >= budget * _FLUSH_AT and not window.has_flushed:
            return "flush", {"through": self._flushed(window, settings)}
        return None

    def _compaction(self, window: Window, settings: SessionSettings, reason: str) -> Json:
        budget = budget_of(window, settings)
        self._space.consolidate_if_due()
        notes = injection.briefing(self._space, Reader.of(self._log.session, settings), budget)
        plan = self._plan(window, settings, reason, budget, notes.text)
        return window.compaction_body(plan, reason, notes.shown, self._flushed(window, settings))

    def _plan(self, window: Window, settings: SessionSettings, reason: str, budget: int, notes: str) -> Plan:
        condensed = Condensed.of(window.marks)
        compactor = Compactor(
            factory=window.factory,
            budget=budget,
            notes=window.factory.written("notes", notes) if notes else None,
            keep_thinking=settings.keep_thinking,
            summaries=partial(summary_rows, condensed, count=window.factory.count) if condensed.summaries else None,
        )
        whole = None if reason == "full" else compactor.repaired(window.parts, window.ledger)
        if whole and reason != "asked":
            return whole
        smaller = compactor.compacted(window.parts, window.ledger, self._past.traces(self._log, window.head))
        return (
            whole
            if whole and size_of(window.factory, whole.parts) <= size_of(window.factory, smaller.parts)
            else smaller
        )

    def _append(self, kind: str, body: Json, window: Window, settings: SessionSettings) -> bool:
        """Return whether the event still held. The model's events do not undo it, or a fast model could starve it."""
        while True:
            head, carried = window.head, self._carried(window) if kind == "compaction" else {}
            try:
                self._log.append([Event(kind, body | carried, privacy=settings.privacy)], expected=head)
            except ConflictError:
                window, _ = self.window()
                ours = [e for e in window.marks if e.head.seq > head.seq and e.kind in MODEL_EVENTS]
                if window.head == replace(head, seq=head.seq + len(ours)):
                    continue
                return False
            return True

    def _carried(self, window: Window) -> Json:
        """What a compaction passes on of the model's work. A window that had no flush has one now."""
        condensed = Condensed.of(window.marks)
        if not (self._space.condenser or condensed.observed or condensed.distilled or condensed.flushed):
            return {}
        due = condensed.flush_due if window.has_flushed else window.head.messages
        return {"condensed": replace(condensed, flush_due=due).stored()}

    def _wake_model(self, window: Window, settings: SessionSettings) -> None:
        if not (condenser := self._space.condenser):
            return
        if not condenser.may_read(settings):
            report(self._space.store, "Local sessions are not summarised, as the model is not declared to be local.")
            return
        done, dropped = Condensed.of(window.marks), window.ledger.through
        sizes = Sizes(budget_of(window, settings), self._space.settings.model)
        unobserved = sum(part.tokens for part in window.parts if part.number > done.observed and not part.is_prompt)
        if unobserved >= sizes.step or done.observed < dropped or done.flushed < done.flush_due:
            condenser.wake(self._log.session, sizes, dropped)

    def _flushed(self, window: Window, settings: SessionSettings) -> int:
        """Flush what is new to the journal, and return the last message that the journal now has."""
        news = [
            (part.number, view_of(part.event)) for part in window.parts if part.event and part.number > window.flushed
        ]
        is_written = flush(self._space, self._log, settings, news, window.head.generation)
        return window.head.messages if is_written else window.flushed

    def _announce(self) -> None:
        for level in _PRESSURES if self.on_pressure else ():
            window, settings = self.window()  # Afresh each time, as the callback may add or compact.
            is_reached = window.request.tokens >= level * budget_of(window, settings)
            # A window that is this full straight after a compaction is announced once it grows.
            has_grown = window.compaction is None or window.head.messages > window.compaction.head.messages
            if self.on_pressure and is_reached and has_grown and (window.cycle, level) not in self._announced:
                self._announced = {key for key in self._announced if key[0] == window.cycle} | {(window.cycle, level)}
                self.on_pressure(level, status_of(window, settings))


def _reason_to_compact(window: Window, budget: int, is_asked: bool) -> str | None:
    if window.request.tokens > budget:
        return "full"
    if is_asked:
        return "asked"
    if window.is_erased:
        return "erasure"
    return "late result" if window.request.has_late_result else None
