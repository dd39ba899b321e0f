"""Tells the program, and if it wishes the agent, that the window is filling up."""

from collections.abc import Callable

from everlog.context.window import Status, Window, budget_of, status_of
from everlog.core.escaping import wrap
from everlog.core.records import SessionSettings
from everlog.log.events import Injection

_LEVELS = (0.75, 0.9)
"""Shares of the window's budget."""
_WARNING = (
    "Your context is over {:.0%} full, and older messages will soon leave it. "
    "Save what matters with memory_write or memory_remember, then go on."
)


def warning(window: Window, budget: int) -> Injection | None:
    """One line for the agent, once for each level between two compactions."""
    level = max((level for level in _LEVELS if _has_reached(window, level, budget)), default=0)
    if level <= window.warned:
        return None
    text = wrap("notice", _WARNING.format(level))
    fits = window.request.tokens + window.factory.written("recall", text).tokens <= budget
    return Injection(what="recall", text=text, for_=window.recalled, warns_at=level) if fits else None


class PressureAlerts:
    """Calls back once for each level between two compactions."""

    def __init__(self, callback: Callable[[float, Status], object]) -> None:
        self.callback = callback
        self._given: set[tuple[int, float]] = set()
        """Each alert of the present cycle, as the cycle and the level."""

    def check(self, current: Callable[[], tuple[Window, SessionSettings]]) -> None:
        for level in _LEVELS:
            window, settings = current()  # Afresh each time, as the callback may add or compact.
            if _has_reached(window, level, budget_of(window, settings)) and (window.cycle, level) not in self._given:
                self._given = {given for given in self._given if given[0] == window.cycle} | {(window.cycle, level)}
                self.callback(level, status_of(window, settings))


def _has_reached(window: Window, level: float, budget: int) -> bool:
    """A window that is this full straight after a compaction counts once it grows."""
    has_grown = window.compaction is None or window.head.messages > window.compaction.head.messages
    return has_grown and window.request.tokens >= level * budget
