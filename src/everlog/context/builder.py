"""Builds a session's next request. Whatever that takes, such as a compaction, is logged before anyone sees it."""

from dataclasses import replace
from functools import partial

from everlog.condense.summaries import summary_rows
from everlog.context import injection
from everlog.context.attachments import attachments_event, fetched
from everlog.context.compaction.compactor import Compactor, Plan
from everlog.context.compaction.selection import ScanCache
from everlog.context.flush import flush
from everlog.context.large_results import shortening
from everlog.context.parts import PartFactory, step_starts
from everlog.context.pressure import PressureAlerts, warning
from everlog.context.request import RequestAssembler, size_of
from everlog.context.window import Window, budget_of
from everlog.core.errors import BusyError, ConflictError, EverlogError
from everlog.core.escaping import wrap
from everlog.core.records import Json, SessionSettings
from everlog.core.tracing import span
from everlog.core.visibility import Reader
from everlog.log.events import Compaction, Event, Flushed, JobDone, Journaled, Observation, Unanswered
from everlog.log.session_log import SessionLog
from everlog.space import Space

_FLUSH_AT = 0.9
"""A share of the window's budget."""
_ATTEMPTS = 500


class ContextBuilder:
    """Not thread-safe: its session takes a lock around it."""

    def __init__(self, space: Space, log: SessionLog) -> None:
        self._space = space
        self._log = log
        self._window: Window | None = None
        self._scans = ScanCache()
        self._sent: tuple[int, int] | None = None
        """The last request that this object built: its last message's number, and its tokens."""

    def window(self) -> tuple[Window, SessionSettings]:
        """The window as the log stands now, which may be over its budget."""
        head = self._log.head()
        settings = self._log.settings(head) or SessionSettings()
        factory = PartFactory.of(self._log, settings, self._space.count)
        known, self._window = self._window, None  # A window that fails halfway through an update is not used again.
        is_reusable = known is not None and known.factory == factory
        self._window = known.advanced(head) if known and is_reusable else Window(self._log, factory, head)
        return self._window, settings

    def build(self, *, compact: bool = False, alerts: PressureAlerts | None = None) -> Window:
        """The window within its budget, once every event that has to precede the request is in the log."""
        for _ in range(_ATTEMPTS):
            if alerts:
                alerts.check(self.window)
            window, settings = self.window()
            if not (event := self._next_event(window, settings, compact)):
                self._sent = (window.head.messages, window.request.tokens) if window.parts else None
                return window
            if self._append(replace(event, privacy=settings.privacy), window) and isinstance(event, Compaction):
                compact = False
        raise BusyError(f"Session {self._log.session} changes faster than a request is built. Slow its other writers.")

    def will_list_notes(self, *, compact: bool) -> bool:
        """Whether the next request lists the notes afresh, as the first does and each one after a compaction."""
        window, settings = self.window()
        is_due = window.notes is None or _reason_to_compact(window, budget_of(window, settings), compact)
        return bool(window.parts and is_due)

    def with_question(self, question: str) -> Json:
        """A request that ends with the flush's `question`. Nothing is logged, even if it has to be cut to fit."""
        window, settings = self.window()
        if not window.parts:
            raise EverlogError(f"Session {self._log.session} has no messages. Add some before you flush it.")
        last = window.factory.written("new", wrap("flush", question))
        parts, budget = window.parts, budget_of(window, settings) - last.tokens
        if reason := _reason_to_compact(window, budget, False):
            notes = injection.briefing(self._space, Reader.of(self._log.session, settings), budget)
            parts = self._plan(window, settings, reason, budget, notes.text).parts
        return RequestAssembler(window.factory, [*parts, last]).arguments()

    def last_request_tokens(self) -> int:
        """In everlog's count. If another process built it, it is taken to be all before the model's last step."""
        window, _ = self.window()
        starts = step_starts(window.parts)
        if self._sent and sum(window.parts[at].number > self._sent[0] for at in starts[-2:] if window.parts) < 2:
            return self._sent[1]
        if not window.parts:
            raise EverlogError(f"Session {self._log.session} has made no request. Report usage after a model call.")
        return size_of(window.factory, window.parts[: starts[-1] or None])

    def _next_event(self, window: Window, settings: SessionSettings, compact: bool) -> Event | None:
        """The event that has to come before a request, if one has to."""
        if not window.parts:
            return None
        if shortened := shortening(window, settings.result_tokens):
            return shortened
        budget, reader = budget_of(window, settings), Reader.of(self._log.session, settings)
        numbers = [] if window.request.is_mid_turn else fetched(window)
        attaching = attachments_event(window, numbers, budget) if numbers else None
        is_fresh = window.compaction and window.compaction.head.messages == window.head.messages
        needs_room = attaching is not None and attaching.attaches != numbers and not is_fresh
        if reason := _reason_to_compact(window, budget, compact or needs_room):
            return self._compaction(window, settings, reader, budget, reason)
        if window.request.is_mid_turn:
            return Unanswered() if window.request.ends_in_open_turn else None
        if event := injection.notes_event(self._space, reader, window, budget) or attaching:
            return event
        if settings.recall and (event := injection.recall_event(self._space, reader, window, budget)):
            return event
        if window.request.tokens >= budget * _FLUSH_AT and not window.has_flushed:
            return Flushed(through=flush(self._space, self._log, settings, window.head))
        return warning(window, budget) if settings.warn_when_full else None

    def _compaction(
        self, window: Window, settings: SessionSettings, reader: Reader, budget: int, reason: str
    ) -> Compaction:
        with span("compaction", {"everlog.reason": reason, "everlog.tokens_before": window.request.tokens}) as traced:
            notes = injection.briefing(self._space, reader, budget)
            plan = self._plan(window, settings, reason, budget, notes.text)
            flushed = flush(self._space, self._log, settings, window.head)
            compaction = window.compaction_to(plan.parts, plan.ledger, reason, notes.shown, flushed)
            traced["everlog.tokens"] = compaction.after
        return compaction

    def _plan(self, window: Window, settings: SessionSettings, reason: str, budget: int, notes: str) -> Plan:
        """Unless the window is full, or was asked to shrink and can, everything stays and is only made valid."""
        factory, condensed = window.factory, window.condensed
        compactor = Compactor(
            factory=factory,
            budget=budget,
            notes=factory.written("notes", notes) if notes else None,
            keep_thinking=settings.keep_thinking,
            summaries=partial(summary_rows, condensed, count=factory.count) if condensed.summaries else None,
        )
        whole = None if reason == "full" else compactor.repaired(window.parts, window.ledger)
        if whole and reason != "asked":
            return whole
        smaller = compactor.compacted(window.parts, window.ledger, self._scans.scans(self._log, window.head))
        return whole if whole and size_of(factory, whole.parts) <= size_of(factory, smaller.parts) else smaller

    def _append(self, event: Event, window: Window) -> bool:
        """Append `event` unless another writer has changed the window since it was made. Return whether it was.

        The events of background work change no request, and do not count: a fast model would starve the session.
        """
        while True:
            head = window.head
            if isinstance(event, Compaction):
                event = replace(event, condensed=self._model_progress(window))
            try:
                self._log.append([event], expected=head)
            except ConflictError:
                window, _ = self.window()
                news = self._log.read(after=head.seq)
                is_background = all(isinstance(each, Observation | JobDone | Journaled) for each in news)
                if not is_background or window.head != replace(head, seq=window.head.seq):
                    return False
            else:
                return True

    def _model_progress(self, window: Window) -> Json | None:
        """What a compaction passes on of the model's work. If the window was never flushed, a flush is due now."""
        done = window.condensed
        if not (self._space.condenser or done.observed or done.distilled or done.flushed):
            return None
        return replace(done, flush_due=done.flush_due if window.has_flushed else window.head.messages).stored()


def _reason_to_compact(window: Window, budget: int, is_asked: bool) -> str | None:
    if not window.request.fits(budget):
        return "full"
    if is_asked:
        return "asked"
    if window.is_erased:
        return "erasure"
    if window.has_new_prompt:
        return "new system prompt"
    return "late result" if window.request.has_changed_prefix else None
