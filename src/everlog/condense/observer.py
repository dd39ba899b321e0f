"""Turns messages into observations, and folds each level into the next when it is full."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from everlog.condense import checks
from everlog.condense.batches import MessageBatch
from everlog.condense.checks import GivenText, RejectedError
from everlog.condense.client import ModelClient
from everlog.condense.cursor import Cursor
from everlog.condense.summaries import (
    Condensed,
    Level,
    Summary,
    SummaryLimits,
    SummaryLine,
    asked_length,
    fitted,
    top_lines,
    top_summaries,
)
from everlog.core.errors import warn

_FOLDS: tuple[tuple[Level, Level], ...] = (("observation", "reflection"), ("reflection", "era"))
_PROMPTS: dict[Level, str] = {"observation": "observe", "reflection": "reflect", "era": "era"}
_EARLIER, _NEW = "Already observed, so not to be repeated:", "New messages:"


class SummaryLog(Protocol):
    """Where summaries are kept: a session's `Cursor`, or a `Life`."""

    name: str

    @property
    def state(self) -> Condensed: ...

    def add(self, summary: Summary, folded: Sequence[Summary]) -> None:
        """Log `summary` in the place of those that it `folded`, or raise `StaleWorkError`."""


@dataclass(frozen=True, slots=True)
class Observer:
    client: ModelClient
    limits: SummaryLimits

    def observe(self, cursor: Cursor, batch: MessageBatch) -> None:
        """A batch that gives no summary is not tried again. The digest still covers it, and search finds it."""
        earlier = top_summaries(cursor.state.summaries, self.limits.earlier, self.client.count)
        material = f"{_EARLIER}\n{render_summaries(earlier)}\n{_NEW}\n{batch.text}" if earlier else batch.text
        sources = sources_in(earlier) + batch.sources
        try:
            lines = self._ask("observation", cursor.name, material, sources) if batch.entries else ()
        except RejectedError as error:
            _warn("observation", f"{cursor.log.ref(batch.first)}-{batch.last}", error)
            return cursor.job_done("observe", batch.first, batch.last, str(error))
        known = {line.text for summary in earlier for line in summary.lines}
        if not (lines := tuple(line for line in lines if line.text not in known)):
            return cursor.job_done("observe", batch.first, batch.last, "nothing to keep")
        cursor.add(Summary("observation", batch.first, batch.last, lines))
        return self.fold_full_levels(cursor)

    def fold_full_levels(self, kept: SummaryLog) -> None:
        for level, into in _FOLDS:
            while oldest := self.limits.to_fold(kept.state, level, self.client.count):
                if not self._fold(kept, oldest, level, into):
                    break

    def _fold(self, kept: SummaryLog, oldest: list[Summary], level: Level, into: Level) -> bool:
        """Return whether it worked. If not, the summaries stay, and the next observation brings another try."""
        what, count = f"{kept.name}{oldest[0].ref} to {oldest[-1].ref}", self.client.count
        # A life's lines cite many sessions. The model is given a short number for each of those refs.
        whole = dict.fromkeys(ref for each in oldest for line in each.lines for ref in line.refs if ref[0] != "#")
        numbers = {ref: f"#{number}" for number, ref in enumerate(whole, 1)}
        given = [replace(each, lines=_with_refs(each.lines, numbers)) for each in oldest]
        try:
            lines = self._ask(into, kept.name, render_summaries(given), sources_in(given))
            lines = _with_refs(lines, {number: ref for ref, number in numbers.items()})
        except RejectedError as error:
            _warn(into, what, error)
            if not self.limits.is_overgrown(kept.state, level, count):
                return False
            lines = top_lines([line for each in oldest for line in each.lines], self.limits.answer(into), count)
            warn(f"After many rejections, the {into} of {what} keeps only its {len(lines)} top lines.")
        kept.add(Summary(into, min(s.first for s in oldest), max(s.last for s in oldest), lines), oldest)
        return True

    def _ask(self, level: Level, name: str, material: str, sources: Sequence[GivenText]) -> tuple[SummaryLine, ...]:
        count, limit = self.client.count, self.limits.answer(level)
        given = count(material)

        def read(answer: str) -> tuple[SummaryLine, ...]:
            if level == "observation" and checks.is_no_reply(answer):
                return ()
            lines = checks.read_lines(checks.with_short_refs(answer, name), sources, given, count)
            if kept := fitted(lines, limit, count, f"{level} of {name}"):
                return kept
            raise RejectedError("its lines are too long")

        return self.client.ask(_PROMPTS[level], material, asked_length(limit, given), read)


def _warn(level: Level, what: str, error: RejectedError) -> None:
    warn(f"The model's {level} for {what} was rejected, as {error}. Nothing is lost.")


def _with_refs(lines: Sequence[SummaryLine], new: dict[str, str]) -> tuple[SummaryLine, ...]:
    """With each ref that is a key of `new` replaced. A stretch of such refs gives way to its two ends."""

    def replaced(ref: str) -> list[str]:
        ends = [ref] if ref in new else ref.replace("-", " #").split()
        return [new[end] for end in ends] if new.keys() >= set(ends) else [ref]

    return tuple(replace(line, refs=tuple(each for ref in line.refs for each in replaced(ref))) for line in lines)


def render_summaries(summaries: Sequence[Summary]) -> str:
    rows = ([f"{each.level} {each.ref}", *(f"| {line.render()}" for line in each.lines)] for each in summaries)
    return "\n".join(row for group in rows for row in group)


def sources_in(summaries: Sequence[Summary]) -> list[GivenText]:
    return [
        GivenText((summary.ref, *line.refs), line.day, line.text, line.from_tool)
        for summary in summaries
        for line in summary.lines
    ]
