"""Makes the messages that a compaction keeps smaller, and valid behind their new prefix."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

from everlog.context.layout import size_of
from everlog.context.parts import Part, Why, Wire, step_starts

_OLD_RESULT_CHARACTERS = 450
_LEAST_CHARACTERS = 100
_MOST_CHARACTERS_A_TOKEN = 8


@dataclass(frozen=True, slots=True)
class Shrinker:
    wire: Wire
    keep_thinking: bool

    def unbound(self, parts: Iterable[Part]) -> list[Part]:
        """Signed thinking is bound to the messages before it, which a compaction changes."""
        stripped = parts if self.keep_thinking else map(self.wire.without_thinking, parts)
        return [part for part in stripped if part]

    def whole(self, parts: Iterable[Part], why: Why) -> list[Part]:
        """With any earlier shortening undone, so that a text is never cut twice."""
        originals = (self.wire.whole(part.event) if part.change and part.event else part for part in parts)
        return self.unbound(replace(part, why=why) if part.event else part for part in originals if part)

    def aged(self, parts: Iterable[Part]) -> list[Part]:
        """Steps that the model has acted on: their results shrink, and what was recalled for them goes."""
        kept = self.whole((part for part in parts if part.event), "recent")
        return [self.wire.shortened(p, _OLD_RESULT_CHARACTERS) if p.view.results and not p.by_user else p for p in kept]

    def squeezed(self, parts: list[Part], budget: int, *, after: Sequence[Part] = ()) -> list[Part] | None:
        """`parts` with the longest texts cut just enough to fit. The model's own words are cut last."""

        def cut(characters: int, *, spares_model: bool) -> list[Part]:
            stored = (part for part in parts if part.event)
            return [p if spares_model and p.by_model else self.wire.shortened(p, characters) for p in stored]

        def fits(characters: int, *, spares_model: bool) -> bool:
            return size_of(self.wire, [*after, *cut(characters, spares_model=spares_model)]) <= budget

        if size_of(self.wire, [*after, *parts]) <= budget:
            return parts
        for spares_model, least in ((True, _OLD_RESULT_CHARACTERS), (False, _LEAST_CHARACTERS)):
            if fits(least, spares_model=spares_model):
                most = _largest(least, budget * _MOST_CHARACTERS_A_TOKEN, partial(fits, spares_model=spares_model))
                return cut(most, spares_model=spares_model)
        return None

    def turn_opener(self, parts: list[Part], cut: int) -> list[Part]:
        """With a manual thinking budget, a tool loop has to begin with the step that holds its thinking."""
        if not self.keep_thinking or cut == len(parts) or not parts[cut].by_model or self._thinks(parts[cut]):
            return []
        steps = [parts[start:end] for start, end in pairwise(step_starts(parts[: cut + 1]))]
        opener = next((step for step in reversed(steps) if self._thinks(step[0])), [])
        is_loop = any(part.view.calls for part in opener)
        return [part for part in opener if is_loop and (part.by_model or part.view.results)]

    def _thinks(self, part: Part) -> bool:
        return self.wire.without_thinking(part) is not part


def _largest(low: int, high: int, holds: Callable[[int], bool]) -> int:
    """About the largest number up to `high` for which `holds`, given that it holds for `low`."""
    while high - low > 1 + low // 100:
        middle = (low + high) // 2
        low, high = (middle, high) if holds(middle) else (low, middle)
    return low
