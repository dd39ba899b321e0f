"""Picks, from dropped messages, the lines that are most likely to be needed again.

Every name has a heat, from how lately and how deliberately it was used. Lines are taken greedily
by the heat that they add for their length, each with its two neighbours so that it can be read.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from everlog.context.compaction.traces import Quotable, Trace, bare_lines
from everlog.models.tokens import Count

# Half-lives are in steps. Most names cool quickly, but a little of each use lingers.
_FAST_HALF_LIFE, _SLOW_HALF_LIFE, _SLOW_SHARE = 4, 60, 0.04
_SATURATION = 0.8
"""The tenth use of a name says less than the second."""
_SHOWN_SHARE = 0.05
"""What is left of a name's heat once it is in view."""
_FILE_LINE_HEAT, _FILE_HALF_LIFE = 0.12, 15
"""A line of a file that was open lately is worth something in itself, since an edit has to quote it."""
_SHORT_LINE = 20
_MISFITS = 30


@dataclass(slots=True)
class _Candidate:
    source: Quotable
    free: set[int]
    """The lines that are still true, not to be had from a newer source, and not yet taken."""
    line_heat: float
    taken: list[int] = field(default_factory=list)

    def around(self, at: int) -> list[int]:
        return [near for near in (at - 1, at, at + 1) if near in self.free]

    def names(self, lines: list[int]) -> frozenset[str]:
        return frozenset().union(*(self.source.names[at] for at in lines))

    def worth(self, at: int, heat: dict[str, float]) -> float:
        lines = self.around(at)
        sizes = [len(self.source.lines[near]) for near in lines]
        # Sorted, as the order of a set, and with it the rounding of a sum, differs between processes.
        gain = sum(heat.get(name, 0) for name in sorted(self.names(lines)))
        gain += self.line_heat * sum(size >= _SHORT_LINE for size in sizes)
        return gain / (sum(sizes) + 8 * len(sizes) + (1 if self.taken else len(self.source.heading)))

    def tokens(self, lines: list[int], count: Count) -> int:
        opening = "…" if self.taken else self.source.heading
        return sum(count(row) + 1 for row in (opening, *(f"| {self.source.lines[at]}" for at in lines)))

    def rows(self) -> Iterator[str]:
        yield self.source.heading
        taken = sorted(self.taken)
        for before, at in zip([taken[0] - 1, *taken], taken, strict=False):
            if at != before + 1:
                yield "…"
            yield f"| {self.source.lines[at]}"


def heat_of(traces: Sequence[Trace]) -> dict[str, float]:
    heat: dict[str, float] = defaultdict(float)
    for age, trace in _aged(traces):
        cooled = 0.5 ** (age / _FAST_HALF_LIFE) + _SLOW_SHARE * 0.5 ** (age / _SLOW_HALF_LIFE)
        for name, weight in trace.uses.items():
            heat[name] += weight * cooled
    return {name: warmth**_SATURATION for name, warmth in heat.items()}


def selected_lines(traces: Sequence[Trace], heat: dict[str, float], shown: str, budget: int, count: Count) -> list[str]:
    """Rows of at most `budget` tokens, under their sources, oldest first. `shown` is all that is in view already."""
    left = {name: warmth * (_SHOWN_SHARE if name in shown else 1) for name, warmth in heat.items()}
    candidates = _candidates(traces, shown)
    queue = [
        (-candidate.worth(at, left), index, at)
        for index, candidate in enumerate(candidates)
        for at in candidate.free
        if candidate.source.names[at] or candidate.line_heat
    ]
    heapq.heapify(queue)
    misfits = 0
    while queue and misfits < _MISFITS:
        hoped, index, at = heapq.heappop(queue)
        candidate = candidates[index]
        if not (worth := candidate.worth(at, left)):
            continue
        if worth < -hoped:  # Its names have been shown since it was queued.
            heapq.heappush(queue, (-worth, index, at))
        elif (tokens := candidate.tokens(lines := candidate.around(at), count)) > budget:
            misfits += 1
        else:
            budget -= tokens
            candidate.taken += lines
            candidate.free.difference_update(lines)
            left |= {
                name: min(heat[name] * _SHOWN_SHARE, left[name] / 2) for name in candidate.names(lines) if name in heat
            }
    return [row for candidate in reversed(candidates) if candidate.taken for row in candidate.rows()]


def warm_names(heat: dict[str, float], shown: str, budget: int, count: Count) -> list[str]:
    """The warmest names that are nowhere in `shown`, so that the model knows what it can search for."""
    names = []
    for name in sorted(heat, key=lambda name: (-heat[name] / (len(name) + 8), name)):
        if name in shown:
            continue
        if (budget := budget - count(f" {name},")) < 0:
            break
        names.append(name)
    return names


def _aged(traces: Sequence[Trace]) -> Iterator[tuple[int, Trace]]:
    """Newest first, each with its age in steps."""
    age = 0
    for trace in reversed(traces):
        yield age, trace
        age += trace.is_step


def _candidates(traces: Sequence[Trace], shown: str) -> list[_Candidate]:
    gone = bare_lines(shown)
    candidates = []
    for age, trace in _aged(traces):
        for source in trace.sources:
            bare = [line.strip() for line in source.lines]
            # A closing bracket is the same everywhere, and is still wanted where it is a neighbour.
            free = {at for at, line in enumerate(bare) if len(line) < 12 or line not in gone}
            line_heat = _FILE_LINE_HEAT * 0.5 ** (age / _FILE_HALF_LIFE) if source.is_file else 0
            candidates.append(_Candidate(source, free, line_heat))
            gone.update(bare)
        gone |= trace.replaced
    return candidates
