"""What the model has cost today, and whether it may be called. Kept in a log, so every process agrees."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime, time, timedelta

from everlog.core.errors import ConflictError, EverlogError
from everlog.core.records import Head
from everlog.core.settings import ModelSettings
from everlog.core.times import local, local_day, now
from everlog.log.space_logs import SpendTotals, spend_log
from everlog.store import Store

_FIRST_PAUSE, _LONGEST_PAUSE = 2, 900
"""Seconds. The pause doubles with each failure in a row."""
_FREE_REJECTIONS = 6
"""One difficult batch must not stop the work on others, so only this many rejections in a row cause a pause."""


class PausedError(EverlogError):
    """The model is not to be called before `until`."""

    def __init__(self, message: str, until: datetime) -> None:
        super().__init__(message)
        self.until = until


@dataclass(frozen=True, slots=True)
class Spend:
    """Today's use of the model."""

    model: str | None
    tokens: int
    cap: int
    calls: int
    rejected: int
    paused: str | None
    """Why no call is being made, if none is."""

    def __str__(self) -> str:
        cap = f" of {self.cap:,}" if self.cap else ""
        used = f"{self.model}: {self.tokens:,}{cap} tokens today, in {self.calls:,} calls, {self.rejected:,} rejected."
        return f"{used} {self.paused}" if self.paused else used


class SpendTracker:
    def __init__(self, store: Store, model: str, cap: int) -> None:
        self._store, self._model, self._cap = store, model, cap

    def charge(self, tokens: int) -> None:
        """Count a call before it is made, in case the process dies during it. Raise `PausedError` to forbid it."""

        def charged(totals: SpendTotals) -> SpendTotals:
            if pause := _current_pause(totals):
                raise pause
            if self._cap and totals.tokens + tokens > self._cap:
                return replace(totals, wanted=totals.wanted or tokens)
            return replace(totals, tokens=totals.tokens + tokens, calls=totals.calls + 1, wanted=0)

        if self._change(charged).wanted:
            raise _cap_reached(self._cap)

    def settle(self, correction: int, *, rejection: str | None = None) -> None:
        """After an answer: `correction` is what it cost, less what was charged."""

        def settled(totals: SpendTotals) -> SpendTotals:
            totals = replace(totals, tokens=max(0, totals.tokens + correction), failures=0, retry_at=None)
            if rejection is None:
                return replace(totals, rejections=0, cause="")
            totals = replace(totals, rejected=totals.rejected + 1, rejections=totals.rejections + 1)
            return _with_pause(totals, totals.rejections - _FREE_REJECTIONS, f"its answer was rejected, as {rejection}")

        self._change(settled)

    def fail(self, charged: int, cause: str) -> datetime:
        """After a call that gave no answer. Return when to try again. `cause` must hold no stored text."""

        def failed(totals: SpendTotals) -> SpendTotals:
            totals = replace(totals, tokens=max(0, totals.tokens - charged), failures=totals.failures + 1)
            return _with_pause(totals, totals.failures, cause)

        return datetime.fromisoformat(self._change(failed).retry_at or "")

    def _change(self, change: Callable[[SpendTotals], SpendTotals]) -> SpendTotals:
        while True:
            head = spend_log(self._store).head()
            old = _totals(self._store, head, self._model)
            new = change(old)
            try:
                if new.body != old.body:
                    spend_log(self._store).append([replace(new, at=now(), stored=None)], expected=head)
            except ConflictError:
                continue
            return new


def spend_of(store: Store, settings: ModelSettings, model: str | None = None) -> Spend:
    """`model` is by default the one that was last called, or else the one in the settings."""
    totals, cap = _totals(store, spend_log(store).head(), model), settings.daily_tokens
    pause = _cap_reached(cap) if cap and totals.tokens + max(totals.wanted, 1) > cap else _current_pause(totals)
    paused = str(pause) if pause else None
    return Spend(totals.model or settings.name, totals.tokens, cap, totals.calls, totals.rejected, paused)


def _totals(store: Store, head: Head, model: str | None) -> SpendTotals:
    last = next((e for e in spend_log(store).read_back(before=head.seq + 1) if isinstance(e, SpendTotals)), None)
    if last is None:
        return SpendTotals(model=model)
    totals = last
    if model not in (None, totals.model):  # Another model shares the day's cap, but not the earlier model's pause.
        totals = SpendTotals(model=model, tokens=last.tokens, calls=last.calls, rejected=last.rejected)
    is_today = local_day(last.at) == local_day(now())
    return totals if is_today else replace(totals, tokens=0, calls=0, rejected=0, wanted=0)


def _with_pause(totals: SpendTotals, failures: int, cause: str) -> SpendTotals:
    if failures < 1:
        return totals
    seconds = min(_FIRST_PAUSE * 2 ** min(failures - 1, 20), _LONGEST_PAUSE)
    return replace(totals, cause=cause, retry_at=(now() + timedelta(seconds=seconds)).isoformat())


def _current_pause(totals: SpendTotals) -> PausedError | None:
    until = datetime.fromisoformat(totals.retry_at) if totals.retry_at else None
    # A pause that ends too far ahead was set by a wrong clock.
    if until is None or not 0 < (until - now()).total_seconds() <= _LONGEST_PAUSE:
        return None
    return PausedError(f"The model is paused until {local(until):%H:%M:%S}: {totals.cause}.", until)


def _cap_reached(cap: int) -> PausedError:
    midnight = datetime.combine(local_day(now()) + timedelta(days=1), time()).astimezone()
    return PausedError(
        f"The model's daily cap of {cap:,} tokens is reached, so it is paused until {midnight:%Y-%m-%d}. "
        "Messages are still stored. To go on, raise model.daily_tokens in everlog.toml.",
        midnight,
    )
