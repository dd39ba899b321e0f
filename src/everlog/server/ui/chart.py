"""The shapes of a session's chart. A step is one unit wide, and the plot is 100 high."""

from collections.abc import Sequence
from dataclasses import dataclass

from everlog.context.explain.timeline import Step

PARTS = ("system", "notes", "task", "digest", "recall", "user", "assistant", "tool")
"""From the bottom up, in about their order in a request."""
_HEADROOM = 1.08
_FEWEST_COLUMNS = 12
_ZOOM_BELOW = 0.25
"""While every request is under this share of the window, the plot ends at the largest, so that its parts show."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Chart:
    areas: dict[str, str]
    """The outline of each part that any step has, as SVG points."""
    cache: str
    """The outline of each step's cache reuse."""
    levels: dict[int, float]
    """Some sizes in tokens, the highest first, with how far down the plot each is."""
    columns: int


def chart_of(steps: Sequence[Step], window: int) -> Chart:
    largest = max(1, *(step.tokens for step in steps))
    level = largest if largest < _ZOOM_BELOW * window else window
    top = _HEADROOM * max(level, largest)
    # Parts are in everlog's own count, so they are scaled to fill the corrected total.
    scales = [step.tokens / top / (sum(step.parts.values()) or 1) for step in steps]
    areas, below = {}, [0.0] * len(steps)
    for part in PARTS:
        above = [low + step.parts.get(part, 0) * scale for low, step, scale in zip(below, steps, scales, strict=True)]
        if above != below:
            areas[part] = _outline(below, above)
        below = above
    return Chart(
        areas=areas,
        cache=_outline([0] * len(steps), [step.cached / (step.tokens or 1) for step in steps]),
        levels={tokens: round(100 - 100 * tokens / top, 2) for tokens in (level, level // 2)},
        columns=max(len(steps), _FEWEST_COLUMNS),
    )


def _outline(below: Sequence[float], above: Sequence[float]) -> str:
    return " ".join([*_stairs(above), *reversed(_stairs(below))])


def _stairs(shares: Sequence[float]) -> list[str]:
    return [f"{x},{100 - 100 * share:.2f}" for at, share in enumerate(shares) for x in (at, at + 1)]
