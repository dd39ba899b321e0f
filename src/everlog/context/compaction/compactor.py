"""Decides what a full window keeps. It is pure: parts in, parts out.

The new window is, in order: the system prompt and the notes, the opening task, a digest of the dropped messages, a few
recent steps with their results shortened, and the newest step whole.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, dropwhile, pairwise, takewhile

from everlog.context.compaction import digest
from everlog.context.compaction.selection import MessageScan
from everlog.context.ledger.lines import Ledger, extended
from everlog.context.ledger.render import Row, row_tokens, trimmed
from everlog.context.parts import Part, PartFactory, Why, prompt_length, step_starts
from everlog.context.request import RequestAssembler, size_of
from everlog.core.errors import EverlogError
from everlog.formats import text_of

# Shares of the "room", which is the window less the system prompt and the notes.
_TASK = 0.25
_RECENT, _RECENT_WITHOUT_TOOLS = 0.07, 0.3
_MESSAGES = 0.5
"""Recent steps are kept only while they and the newest step stay within this."""
_EXTRAS, _LEAST_REASONS = 0.385, 0.06
"""The most for the digest's reasoning and excerpts together, and the least for its reasoning."""
_FULLEST, _FULLEST_WITH_REASONS = 0.8, 0.92
"""The excerpts stop at the first, and the reasoning at the second. A fuller window would soon be compacted again."""
_LASTING = 0.25
"""For instructions and provider state that came after the system prompt."""

_SAME_PROMPT = 0.8
"""The share of words in common from which a system message is a new version of an earlier one."""
_MOST_TASK_MESSAGES = 4
_GROUP_MESSAGES = 4
"""With more unanswered messages than this, the session is taken to be a group chat."""
_OLD_RESULT_CHARACTERS, _LEAST_CHARACTERS = 450, 100
_MOST_CHARACTERS_A_TOKEN = 8


@dataclass(frozen=True, slots=True)
class Plan:
    parts: list[Part]
    ledger: Ledger


@dataclass(frozen=True, slots=True, kw_only=True)
class Compactor:
    factory: PartFactory
    budget: int
    notes: Part | None = None
    keep_thinking: bool = False
    summaries: digest.SummaryRows | None = None

    def repaired(self, parts: Sequence[Part], ledger: Ledger) -> Plan | None:
        """All the parts, with fresh notes and made valid after an erasure or a late result. None if they do not fit."""
        kept = self._shrink.for_new_prefix(
            replace(p, why="recent") if p.why == "new" else p for p in parts if p.why != "notes"
        )
        start = prompt_length(kept)
        kept[start:start] = [self.notes] if self.notes else []
        return Plan(kept, ledger) if RequestAssembler(self.factory, kept).fits(self.budget) else None

    def compacted(self, parts: Sequence[Part], ledger: Ledger, scans: Sequence[MessageScan]) -> Plan:
        """A smaller window, or an error if the parts that cannot shrink leave no room."""
        fixed, rest = _split_fixed(parts, self.notes, self.budget)
        room = self.budget - self._size(fixed)
        # A window that is compacted on request may be far from full. Sizing by what is in use still shrinks it.
        used = min(room, self._size(parts) - self._size(fixed))
        task, talk = _split_task(rest, is_first_compaction=not ledger.through)
        opening = self._shrink.cut_to_fit(self._shrink.whole(task, "task"), int(room * _TASK)) or []
        rest = talk if opening else rest
        for cut in self._cut_points(rest, used):
            dropped = [p.source for p in rest[:cut] if p.source and p.number > ledger.through]
            carried = trimmed(extended(ledger, dropped), int(room * digest.USER_SHARE), self.factory.count)
            carried = replace(carried, through=max([carried.through, *(part.number for part in opening)]))
            if kept := self._window_from(fixed + opening, rest, cut, carried, scans, room, used):
                return Plan(kept, carried)
        summary = ", the provider's own summary" * any(part.view.is_irreplaceable for part in fixed)
        raise EverlogError(
            f"The window is too small. After `reserve` it has {self.budget:,} tokens, and the system prompt{summary} "
            f"and pinned notes take {self._size(fixed):,}, which leaves too little for the conversation. "
            "Raise `window`, lower `reserve`, or shorten the prompt."
        )

    def _cut_points(self, rest: list[Part], room: int) -> list[int]:
        """The places in `rest` at which the kept messages may start, from the best choice to the last resort."""
        newest = step_starts(rest)[-1]
        answered = max((at for at, part in enumerate(rest) if part.by_model or part.view.results), default=-1)
        unanswered = [at for at in range(answered + 1, len(rest)) if rest[at].source]
        spare = room * _MESSAGES - sum(part.tokens for part in rest[newest:])
        if spare < 0 and len(unanswered) > _GROUP_MESSAGES:
            # Many people have spoken since the model did, so their earlier words go to the digest.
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
            budget -= sum(part.tokens for part in self._shrink.as_old_steps(rest[start:best]))
            if budget < 0:
                break
            best = start
        return best

    def _window_from(
        self,
        opening: list[Part],
        rest: list[Part],
        cut: int,
        ledger: Ledger,
        scans: Sequence[MessageScan],
        room: int,
        used: int,
    ) -> list[Part] | None:
        """The opening, a digest, and the messages from `cut` on. None if they cannot be made to fit."""
        count, last_step = self.factory.count, step_starts(rest)[-1]
        recent = self._shrink.as_old_steps(self._shrink.thinking_step(rest, cut) + rest[cut:last_step])
        newest = self._shrink.whole(rest[max(cut, last_step) :], "recent")
        free = self.budget - self._size(opening) - sum(part.tokens for part in recent)
        # The newest step is what the model has to act on, so the history gives way to it, down to a third.
        for_history = max(free - self._size(newest), min(free // 2, room // 3))
        rows = digest.history(ledger, self.factory.session, room, for_history, count) if ledger.through else []
        rows += digest.unseen_results(rest[last_step:cut], (for_history - row_tokens(rows, count)) * 3 // 4, count)
        shown = "\n".join([*(text_of(part.view) for part in opening + recent + newest), *(row.text for row in rows)])
        left = free - self._size(newest) - self._size(self._digest(rows))
        extras = min(int(used * _EXTRAS), left - int(room * (1 - _FULLEST)))
        reasons = min(int(used * _EXTRAS), left - int(room * (1 - _FULLEST_WITH_REASONS)))
        reasons = max(reasons, min(int(used * _LEAST_REASONS), for_history - row_tokens(rows, count)))
        if rows:
            rows += (told := digest.reasoning(ledger, shown, used, reasons, count, self.summaries))
            shown, extras = "\n".join([shown, *(row.text for row in told)]), extras - row_tokens(told, count)
            rows += digest.excerpts(ledger, scans, shown, used, extras, count) if extras > 50 else []
        front = opening + self._digest(rows) + recent
        kept = self._shrink.cut_to_fit(newest, self.budget, after=front)
        return None if kept is None else front + kept

    @property
    def _shrink(self) -> "Shrinker":
        return Shrinker(self.factory, self.keep_thinking)

    def _digest(self, rows: list[Row]) -> list[Part]:
        return [self.factory.written("digest", digest.text_of_rows(rows))] if rows else []

    def _size(self, parts: Sequence[Part]) -> int:
        return size_of(self.factory, parts)


@dataclass(frozen=True, slots=True)
class Shrinker:
    """Makes the messages that a compaction keeps smaller, and valid now that what precedes them has changed."""

    factory: PartFactory
    keep_thinking: bool

    def for_new_prefix(self, parts: Iterable[Part]) -> list[Part]:
        """A provider's signed thinking and its own summary are valid only after the messages that they followed."""
        stripped = parts if self.keep_thinking else map(self.factory.without_thinking, parts)
        return [self.factory.without_provider_summary(part) for part in stripped if part]

    def whole(self, parts: Iterable[Part], why: Why) -> list[Part]:
        """The original messages, with any earlier shortening undone so that a text is never cut twice."""
        originals = (self.factory.whole(part.source) if part.change and part.source else part for part in parts)
        return self.for_new_prefix(replace(part, why=why) if part.source else part for part in originals if part)

    def as_old_steps(self, parts: Iterable[Part]) -> list[Part]:
        """Steps that the model has acted on: their results shrink, and what was recalled for them goes."""
        kept = self.whole((part for part in parts if part.source), "recent")
        return [
            self.factory.shortened(p, _OLD_RESULT_CHARACTERS) if p.view.results and not p.by_user else p for p in kept
        ]

    def cut_to_fit(self, parts: list[Part], budget: int, *, after: Sequence[Part] = ()) -> list[Part] | None:
        """`parts` with the longest texts cut just enough to fit. The model's own words are cut last."""

        def cut(characters: int, *, spares_model: bool) -> list[Part]:
            stored = (part for part in parts if part.source)
            return [p if spares_model and p.by_model else self.factory.shortened(p, characters) for p in stored]

        def fits(characters: int, *, spares_model: bool) -> bool:
            return RequestAssembler(self.factory, [*after, *cut(characters, spares_model=spares_model)]).fits(budget)

        if RequestAssembler(self.factory, [*after, *parts]).fits(budget):
            return parts
        for spares_model, least in ((True, _OLD_RESULT_CHARACTERS), (False, _LEAST_CHARACTERS)):
            if fits(least, spares_model=spares_model):
                most = _largest(least, budget * _MOST_CHARACTERS_A_TOKEN, partial(fits, spares_model=spares_model))
                return cut(most, spares_model=spares_model)
        return None

    def thinking_step(self, parts: list[Part], cut: int) -> list[Part]:
        """With a manual thinking budget, a tool loop has to begin with the step that holds its thinking."""
        if not self.keep_thinking or cut == len(parts) or not parts[cut].by_model or self._thinks(parts[cut]):
            return []
        steps = [parts[start:end] for start, end in pairwise(step_starts(parts[: cut + 1]))]
        opener = next((step for step in reversed(steps) if self._thinks(step[0])), [])
        is_loop = any(part.view.calls for part in opener)
        return [part for part in opener if is_loop and (part.by_model or part.view.results)]

    def _thinks(self, part: Part) -> bool:
        return self.factory.without_thinking(part) is not part


def _split_fixed(parts: Sequence[Part], notes: Part | None, budget: int) -> tuple[list[Part], list[Part]]:
    """The parts that stay however old they are, with fresh `notes`; and the other messages, without the old digest."""
    prompt = [part for part in parts[: prompt_length(parts)] if part.why != "lasting"]
    rest = [part for part in parts[len(prompt) :] if part.source or part.why == "recall"]
    prompt, rest = _with_latest_prompt(prompt, rest)
    room = int((budget - sum(part.tokens for part in prompt)) * _LASTING)
    summary = [replace(part, why="lasting") for part in rest if part.view.is_irreplaceable][-1:]
    earlier = [part for part in rest[: step_starts(rest)[-1]] if not part.view.is_irreplaceable]
    lasting = summary + _lasting(earlier, room)
    fixed = [replace(part, why="system") for part in prompt]
    fixed += [part for part in lasting if part.is_system_prompt]
    fixed += [notes] if notes else []
    fixed += [part for part in lasting if not part.is_system_prompt]
    numbers = {part.number for part in lasting}
    return fixed, [part for part in rest if part.number not in numbers]


def _split_task(rest: list[Part], *, is_first_compaction: bool) -> tuple[list[Part], list[Part]]:
    """The messages that the user opened with, once the model has answered them; and the messages after those."""
    if not is_first_compaction:
        task = list(takewhile(lambda part: part.why == "task", rest))
        return task, rest[len(task) :]
    talk = list(dropwhile(lambda part: part.by_model and not part.view.calls, rest))  # Skip a greeting.
    said = takewhile(lambda part: part.source and part.has_user_role, talk)
    task = list(said)[:_MOST_TASK_MESSAGES]
    return (task, talk[len(task) :]) if task and any(part.by_model for part in talk) else ([], rest)


def _with_latest_prompt(prompt: list[Part], rest: list[Part]) -> tuple[list[Part], list[Part]]:
    """A program adds its prompt at each start, perhaps with a new date in it. The latest replaces the first."""
    prompt, others = list(prompt), []
    for part in rest:
        earlier_at = next(
            (at for at, old in enumerate(prompt) if part.is_system_prompt and _is_revision(part, old)), None
        )
        if earlier_at is None:
            others.append(part)
        else:
            prompt[earlier_at] = part
    return prompt, others


def _is_revision(later: Part, earlier: Part) -> bool:
    ours, theirs = set(later.view.text.split()), set(earlier.view.text.split())
    return len(ours & theirs) >= _SAME_PROMPT * len(ours | theirs)


def _lasting(parts: list[Part], room: int) -> list[Part]:
    """The newest distinct instructions and items of state that fit, in order."""
    kept: list[Part] = []
    for part in reversed(parts):
        is_wanted = (part.is_system_prompt or part.view.lasting) and all(
            part.message != other.message for other in kept
        )
        if is_wanted and part.tokens <= room:
            kept.insert(0, replace(part, why="lasting"))
            room -= part.tokens
    return kept


def _largest(low: int, high: int, holds: Callable[[int], bool]) -> int:
    """About the largest number up to `high` for which `holds`, given that it holds for `low`."""
    while high - low > 1 + low // 100:
        middle = (low + high) // 2
        low, high = (middle, high) if holds(middle) else (low, middle)
    return low
