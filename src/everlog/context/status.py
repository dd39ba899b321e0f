"""How full a window is."""

from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING

from everlog.context.parts import Part
from everlog.context.window import Window
from everlog.records import SessionSettings

if TYPE_CHECKING:
    from everlog.condense.spend import Spend


@dataclass(frozen=True, slots=True, kw_only=True)
class Status:
    window: int
    reserve: int
    tokens: int
    """The size of the next request before any compaction, corrected by reported usage."""
    fullness: float
    """The share of the budget in use. Past 1, the next `context()` compacts."""
    parts: dict[str, int]
    """Tokens by part, in everlog's own count: system, notes, task, digest, recall, user, assistant and tool."""
    messages: int
    compactions: int
    problems: tuple[str, ...] = ()
    """Damage that was read past."""
    spend: "Spend | None" = None
    """Today's use of the model in the whole space, if there is a model."""


def budget_of(window: Window, settings: SessionSettings) -> int:
    return window.usage.budget(settings.window, settings.reserve + settings.preamble)


def group_of(part: Part) -> str:
    return part.view.role if part.why in ("recent", "new", "lasting") else part.why


def status_of(window: Window, settings: SessionSettings, problems: tuple[str, ...] = ()) -> Status:
    parts: Counter[str] = Counter()
    for part in window.parts:
        parts[group_of(part)] += part.tokens
    return Status(
        window=settings.window,
        reserve=settings.reserve,
        tokens=window.usage.corrected(window.layout.tokens),
        fullness=window.layout.tokens / max(budget_of(window, settings), 1),
        parts=dict(parts),
        messages=window.head.messages,
        compactions=window.cycle,
        problems=problems,
    )
