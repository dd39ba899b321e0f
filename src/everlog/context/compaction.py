"""Decides what a full window keeps. Pure: parts in, parts out."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise, takewhile

from everlog.context import digest, ledger
from everlog.context.history import History, extended
from everlog.context.layout import Layout
from everlog.context.parts import Part, Why, Wire, prompt_length, step_starts
from everlog.context.traces import Trace
from everlog.errors import EverlogError
from everlog.formats import text_of
from everlog.log import view_of
from everlog.quoting import wrap

# Shares of the room: the window, less the system prompt and the notes.
_TASK, _LASTING, _WHOLE_STEPS = 0.25, 0.25, 0.5
_RECENT, _RECENT_WITHOUT_TOOLS = 0.07, 0.3
_AIDS = 0.35
_FULLEST = 0.84
"""Optional parts stop here, or the next step would bring the next compaction."""
_OLD_RESULT_CHARACTERS = 450
_LEAST_CHARACTERS = 100
_CROWD = 4


@dataclass(frozen=True, slots=True)
class Plan:
    parts: list[Part]
    history: History


@dataclass(frozen=True, slots=True, kw_only=True)
class Compactor:
    wire: Wire
    budget: int
    notes: Part | None = None
    keep_thinking: bool = False
    summaries: digest.Summaries | None = None

    def repaired(self, parts: Sequence[Part], history: History) -> Plan | None:
        """Everything as it is, made valid behind a changed prefix. None if that does not fit."""
        kept = self._unbound(replace(p, why="recent") if p.why == "new" else p for p in parts if p.why != "notes")
        start = prompt_length(kept)
        kept[start:start] = [self.notes] if self.notes else []
        return Plan(kept, history) if self._size(kept) <= self.budget else None

    def compacted(self, parts: Sequence[Part], history: History, traces: Sequence[Trace]) -> Plan:
        """A smaller window, or an error if the parts that cannot shrink leave no room."""
        fixed, rest = self._fixed(parts)
        room = self.budget - self._size(fixed)
        task = _task(rest, history)
        opening = self._squeezed(self._originals(task, "task"), int(room * _TASK)) or []
        rest = rest[len(task) :] if opening else rest
        for cut in self._cuts(rest, room):
            if plan := self._plan(fixed, opening, rest, cut, history, traces):
                return plan
        raise EverlogError(
            f"The window is too small. After `reserve` it has {self.budget:,} tokens, and the system prompt and "
            f"pinned notes take {self._size(fixed):,}, which leaves too little for the conversation. "
            "Raise `window`, lower `reserve`, or shorten the prompt."
        )

    def _fixed(self, parts: Sequence[Part]) -> tuple[list[Part], list[Part]]:
        """The system prompt, later instructions, the notes and the provider's state; then the messages that remain."""
        prompt = [replace(part, why="system") for part in parts[: prompt_length(parts)] if part.why != "lasting"]
        rest = [part for part in parts[len(prompt) :] if part.event or part.why == "recall"]
        newest = {part.number for part in rest[step_starts(rest)[-1] :]}
        room = int((self.budget - self._size(prompt)) * _LASTING)
        lasting: list[Part] = []
        settled = set()
        for part in reversed(rest):
            twin = next((at for at, other in enumerate(prompt) if part.is_prompt and _is_revision(part, other)), None)
            if twin is not None:
                prompt[twin] = max(prompt[twin], replace(part, why="system"), key=lambda each: each.number)
            elif not (part.is_prompt or part.view.lasting) or part.number in newest or part.tokens > room:
                continue
            elif all(part.message != other.message for other in lasting):
                lasting.insert(0, replace(part, why="lasting"))
                room -= part.tokens
            settled.add(part.number)
        instructions, state = [p for p in lasting if p.is_prompt], [p for p in lasting if not p.is_prompt]
        fixed = prompt + instructions + ([self.notes] if self.notes else []) + state
        return fixed, [part for part in rest if part.number not in settled]

    def _cuts(self, rest: list[Part], room: int) -> list[int]:
        """Where the kept messages may start, from the best choice to the last resort."""
        starts = step_starts(rest)
        has_tools = any(part.view.calls for part in rest)
        budget = room * (_RECENT if has_tools else _RECENT_WITHOUT_TOOLS)
        spare = room * _WHOLE_STEPS - sum(part.tokens for part in rest[starts[-1] :])
        best = starts[-1]
        for start in reversed(starts[:-1]):
            tokens = sum(part.tokens for part in self._aged(rest[start:best]))
            budget, spare = budget - tokens, spare - tokens
            if min(budget, spare) < 0:
                break
            best = start
        last_reply = max((at for at, part in enumerate(rest) if part.by_model or part.view.results), default=-1)
        said = [at for at in range(last_reply + 1, len(rest)) if rest[at].event]
        cuts = [best, starts[-1], *said[-1:], len(rest)]
        if spare < 0 and len(said) > _CROWD:  # Many people spoke, and the model has not: their words go to the digest.
            sizes = accumulate(rest[at].tokens for at in reversed(said))
            cuts = [said[-max(1, sum(size <= room * _RECENT_WITHOUT_TOOLS for size in sizes))], *cuts[2:]]
        return list(dict.fromkeys(cuts))

    def _plan(
        self,
        fixed: list[Part],
        opening: list[Part],
        rest: list[Part],
        cut: int,
        history: History,
        traces: Sequence[Trace],
    ) -> Plan | None:
        count, room = self.wire.count, self.budget - self._size(fixed)
        dropped = [
            (part.number, view_of(part.event)) for part in rest[:cut] if part.event and part.number > history.through
        ]
        history = ledger.trimmed(extended(history, dropped), int(room * digest.USER_SHARE), count)
        history = replace(history, through=max([history.through, *(part.number for part in opening)]))

        newest_at = max(cut, step_starts(rest)[-1])
        recent = self._aged(self._turn_opener(rest, cut) + rest[cut:newest_at])
        newest = self._unbound(self._originals(rest[newest_at:], "recent"))
        free = room - sum(part.tokens for part in opening + recent)
        # The newest step is what the model has to act on, so the account gives way to it, down to a third.
        for_account = max(free - self._size(newest), min(free // 2, room // 3))
        rows = digest.account(history, self.wire.session, room, for_account, count) if history.through else []
        front = fixed + opening + self._digest(rows) + recent
        kept = self._squeezed(newest, self.budget, after=front)
        if kept is None:
            return None

        spare = min(int(room * _AIDS), int(room * _FULLEST) + self._size(fixed) - self._size(front + kept))
        shown = "\n".join(text_of(part.view) for part in front + kept)
        while rows and spare > 50:
            helps = digest.aids(history, traces, shown, room, spare, count, self.summaries)
            fuller = fixed + opening + self._digest(rows + helps) + recent + kept
            if self._size(fuller) <= self.budget:
                return Plan(fuller, history)
            spare //= 2
        return Plan(front + kept, history)

    def _digest(self, rows: list[str]) -> list[Part]:
        return [self.wire.written("digest", wrap("history", "\n".join(rows)))] if rows else []

    def _turn_opener(self, rest: list[Part], cut: int) -> list[Part]:
        """With a manual thinking budget, a tool loop has to begin with the step that holds its thinking."""

        def thinks(part: Part) -> bool:
            return self.wire.without_thinking(part) is not part

        if not self.keep_thinking or cut == len(rest) or thinks(rest[cut]) or not rest[cut].by_model:
            return []
        starts = [start for start in step_starts(rest) if start <= cut]
        steps = [rest[start:end] for start, end in pairwise(starts)]
        opener = next((step for step in reversed(steps) if thinks(step[0])), [])
        return (
            [part for part in opener if part.by_model or part.view.results] if any(p.view.calls for p in opener) else []
        )

    def _aged(self, parts: list[Part]) -> list[Part]:
        """Steps that the model has acted on: their results shrink, and what was recalled for them goes."""
        kept = self._unbound(self._originals([part for part in parts if part.event], "recent"))
        return [self.wire.shortened(p, _OLD_RESULT_CHARACTERS) if p.view.results and not p.by_user else p for p in kept]

    def _squeezed(self, parts: list[Part], budget: int, *, after: Sequence[Part] = ()) -> list[Part] | None:
        """`parts` with the longest texts cut just enough to fit. The model's own words are cut last."""

        def fits(candidate: list[Part]) -> bool:
            return self._size([*after, *candidate]) <= budget

        if fits(parts):
            return parts
        parts = [part for part in parts if part.event]
        for spares_model, least in ((True, _OLD_RESULT_CHARACTERS), (False, _LEAST_CHARACTERS)):

            def cut_to(characters: int, spares_model: bool = spares_model) -> list[Part]:
                return [p if spares_model and p.by_model else self.wire.shortened(p, characters) for p in parts]

            if fits(cut_to(least)):
                return cut_to(_largest(least, budget * 8, lambda characters: fits(cut_to(characters))))
        return None

    def _originals(self, parts: Iterable[Part], why: Why) -> list[Part]:
        """Undo earlier shortening, so that a text is never cut twice."""
        whole = (self.wire.whole(p.event, why) if p.change and p.event else p for p in parts)
        return [replace(part, why=why) if part.event else part for part in whole if part]

    def _unbound(self, parts: Iterable[Part]) -> list[Part]:
        """Signed thinking is bound to the messages before it, which a compaction changes."""
        stripped = parts if self.keep_thinking else map(self.wire.without_thinking, parts)
        return [part for part in stripped if part]

    def _size(self, parts: Sequence[Part]) -> int:
        return Layout(self.wire, parts).tokens


def _task(rest: list[Part], history: History) -> list[Part]:
    """What was said before the model first answered. A host may put a message of its own ahead of the user's."""
    if history.through:
        return list(takewhile(lambda part: part.why == "task", rest))
    if not any(part.by_model for part in rest):
        return []
    return list(
        takewhile(
            lambda part: part.message.get("role") == "user" and part.event and not part.view.results, rest[:_CROWD]
        )
    )


def _is_revision(later: Part, earlier: Part) -> bool:
    """Whether one prompt is another again, perhaps with a new date in it."""
    ours, theirs = set(later.view.text.split()), set(earlier.view.text.split())
    return len(ours & theirs) >= 0.8 * len(ours | theirs)


def _largest(low: int, high: int, holds: Callable[[int], bool]) -> int:
    """About the largest number up to `high` for which `holds`, given that it holds for `low`."""
    while high - low > 1 + low // 100:
        middle = (low + high) // 2
        low, high = (middle, high) if holds(middle) else (low, middle)
    return low
