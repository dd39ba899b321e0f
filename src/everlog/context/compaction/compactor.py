"""Decides what a full window keeps. Pure: parts in, parts out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from everlog.context.compaction import digest
from everlog.context.compaction.shrinking import Shrinker
from everlog.context.compaction.standing import fixed_and_rest, task_and_rest
from everlog.context.compaction.traces import Trace
from everlog.context.layout import size_of
from everlog.context.ledger.lines import Ledger, extended
from everlog.context.ledger.rows import tokens_of, trimmed
from everlog.context.parts import Part, Wire, prompt_length, step_starts
from everlog.errors import EverlogError
from everlog.formats import text_of
from everlog.log import view_of
from everlog.quoting import wrap

# Shares of the room: the window, less the system prompt and the notes.
_TASK = 0.25
_RECENT, _RECENT_WITHOUT_TOOLS = 0.07, 0.3
_MESSAGES = 0.5
"""Recent steps are only kept while they and the newest stay within this."""
_AIDS = 0.345
_FULLEST = 0.84
"""Optional parts stop here, or the next step would bring the next compaction."""
_CROWD = 4


@dataclass(frozen=True, slots=True)
class Plan:
    parts: list[Part]
    ledger: Ledger


@dataclass(frozen=True, slots=True, kw_only=True)
class Compactor:
    wire: Wire
    budget: int
    notes: Part | None = None
    keep_thinking: bool = False
    summaries: digest.Summaries | None = None

    def repaired(self, parts: Sequence[Part], ledger: Ledger) -> Plan | None:
        """Everything as it is, made valid behind a changed prefix. None if that does not fit."""
        kept = self._shrink.unbound(
            replace(p, why="recent") if p.why == "new" else p for p in parts if p.why != "notes"
        )
        start = prompt_length(kept)
        kept[start:start] = [self.notes] if self.notes else []
        return Plan(kept, ledger) if self._size(kept) <= self.budget else None

    def compacted(self, parts: Sequence[Part], ledger: Ledger, traces: Sequence[Trace]) -> Plan:
        """A smaller window, or an error if the parts that cannot shrink leave no room."""
        fixed, rest = fixed_and_rest(parts, self.notes, self.budget)
        room = self.budget - self._size(fixed)
        # When it is asked for early, the optional parts are shares of what is in use, so that it still makes room.
        used = min(room, self._size(parts) - self._size(fixed))
        task, talk = task_and_rest(rest, is_first_compaction=not ledger.through)
        opening = self._shrink.squeezed(self._shrink.whole(task, "task"), int(room * _TASK)) or []
        rest = talk if opening else rest
        for cut in self._cuts(rest, used):
            dropped = [(p.number, view_of(p.event)) for p in rest[:cut] if p.event and p.number > ledger.through]
            told = trimmed(extended(ledger, dropped), int(room * digest.USER_SHARE), self.wire.count)
            told = replace(told, through=max([told.through, *(part.number for part in opening)]))
            if kept := self._arranged(fixed + opening, rest, cut, told, traces, room, used):
                return Plan(kept, told)
        raise EverlogError(
            f"The window is too small. After `reserve` it has {self.budget:,} tokens, and the system prompt and "
            f"pinned notes take {self._size(fixed):,}, which leaves too little for the conversation. "
            "Raise `window`, lower `reserve`, or shorten the prompt."
        )

    def _cuts(self, rest: list[Part], room: int) -> list[int]:
        """Where the kept messages may start, from the best choice to the last resort."""
        newest = step_starts(rest)[-1]
        answered = max((at for at, part in enumerate(rest) if part.by_model or part.view.results), default=-1)
        unanswered = [at for at in range(answered + 1, len(rest)) if rest[at].event]
        spare = room * _MESSAGES - sum(part.tokens for part in rest[newest:])
        if spare < 0 and len(unanswered) > _CROWD:
            # Many people spoke, and the model has not. Their earlier words go to the digest.
            sizes = accumulate(rest[at].tokens for at in reversed(unanswered))
            best = [unanswered[-max(1, sum(size <= room * _RECENT_WITHOUT_TOOLS for size in sizes))]]
        else:
            share = _RECENT if any(part.view.calls for part in rest) else _RECENT_WITHOUT_TOOLS
            best = [self._recent_start(rest, min(room * share, spare)), newest]
        return list(dict.fromkeys([*best, *unanswered[-1:], len(rest)]))

    def _recent_start(self, rest: list[Part], budget: float) -> int:
        """The earliest step from which those before the newest fit in `budget`, once they have shrunk."""
        *earlier, best = step_starts(rest)
        for start in reversed(earlier):
            budget -= sum(part.tokens for part in self._shrink.aged(rest[start:best]))
            if budget < 0:
                break
            best = start
        return best

    def _arranged(
        self,
        opening: list[Part],
        rest: list[Part],
        cut: int,
        ledger: Ledger,
        traces: Sequence[Trace],
        room: int,
        used: int,
    ) -> list[Part] | None:
        """The opening, a digest, and the messages from `cut` on. None if they cannot be made to fit."""
        count, last_step = self.wire.count, step_starts(rest)[-1]
        recent = self._shrink.aged(self._shrink.turn_opener(rest, cut) + rest[cut:last_step])
        newest = self._shrink.whole(rest[max(cut, last_step) :], "recent")
        free = self.budget - self._size(opening) - sum(part.tokens for part in recent)
        # The newest step is what the model has to act on, so the account gives way to it, down to a third.
        for_account = max(free - self._size(newest), min(free // 2, room // 3))
        rows = digest.account(ledger, self.wire.session, room, for_account, count) if ledger.through else []
        rows += digest.unseen_results(rest[last_step:cut], (for_account - tokens_of(rows, count)) * 3 // 4, count)
        front = opening + self._digest(rows) + recent
        kept = self._shrink.squeezed(newest, self.budget, after=front)
        if kept is None:
            return None

        left = self.budget - self._size(front + kept)
        spare = min(int(used * _AIDS), left - int(room * (1 - _FULLEST)))
        shown = "\n".join(text_of(part.view) for part in front + kept)
        while rows and spare > 50:
            aids = digest.aids(ledger, traces, shown, used, spare, count, self.summaries)
            fuller = opening + self._digest(rows + aids) + recent + kept
            if self._size(fuller) <= self.budget:
                return fuller
            spare //= 2
        return front + kept

    @property
    def _shrink(self) -> Shrinker:
        return Shrinker(self.wire, self.keep_thinking)

    def _digest(self, rows: list[str]) -> list[Part]:
        return [self.wire.written("digest", wrap("history", "\n".join(rows)))] if rows else []

    def _size(self, parts: Sequence[Part]) -> int:
        return size_of(self.wire, parts)
