"""Turns messages into observations, and folds each level into the next when it is full."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from everlog.condense import checks
from everlog.condense.batches import Batch
from everlog.condense.checks import RejectedError, Source
from everlog.condense.client import ModelClient
from everlog.condense.cursor import Cursor
from everlog.condense.summaries import (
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


@dataclass(frozen=True, slots=True)
class Observer:
    cursor: Cursor
    client: ModelClient
    limits: SummaryLimits

    def observe(self, batch: Batch) -> None:
        """A batch that gives no summary is not tried again. The digest still covers it, and search finds it."""
        earlier = top_summaries(self.cursor.state.summaries, self.limits.earlier, self.client.count)
        material = f"{_EARLIER}\n{render_summaries(earlier)}\n{_NEW}\n{batch.text}" if earlier else batch.text
        try:
            lines = self._ask("observation", material, sources_in(earlier) + batch.sources) if batch.entries else ()
        except RejectedError as error:
            self._warn("observation", batch.first, batch.last, error)
            return self.cursor.job_done("observe", batch.first, batch.last, str(error))
        known = {line.text for summary in earlier for line in summary.lines}
        if not (lines := tuple(line for line in lines if line.text not in known)):
            return self.cursor.job_done("observe", batch.first, batch.last, "nothing to keep")
        self._append(Summary("observation", batch.first, batch.last, lines))
        return self._fold_full_levels()

    def _fold_full_levels(self) -> None:
        for level, into in _FOLDS:
            while oldest := self.limits.to_fold(self.cursor.state, level, self.client.count):
                if not self._fold(oldest, level, into):
                    break

    def _fold(self, oldest: list[Summary], level: Level, into: Level) -> bool:
        """Return whether it worked. If not, the summaries stay, and the next observation brings another try."""
        first, last, count = oldest[0].first, oldest[-1].last, self.client.count
        try:
            lines = self._ask(into, render_summaries(oldest), sources_in(oldest))
        except RejectedError as error:
            self._warn(into, first, last, error)
            if not self.limits.is_overgrown(self.cursor.state, level, count):
                return False
            lines = top_lines([line for each in oldest for line in each.lines], self.limits.answer(into), count)
            warn(f"After many rejections, {self.cursor.log.ref(first)}-{last} keeps only its {len(lines)} top lines.")
        self._append(Summary(into, first, last, lines), oldest)
        return True

    def _ask(self, level: Level, material: str, sources: Sequence[Source]) -> tuple[SummaryLine, ...]:
        count, limit = self.client.count, self.limits.answer(level)
        given = count(material)

        def read(answer: str) -> tuple[SummaryLine, ...]:
            if level == "observation" and checks.is_no_reply(answer):
                return ()
            lines = checks.read_lines(checks.with_short_refs(answer, self.cursor.log.session), sources, given, count)
            if kept := fitted(lines, limit, count, f"{level} of {self.cursor.log.session}"):
                return kept
            raise RejectedError("its lines are too long")

        return self.client.ask(_PROMPTS[level], material, asked_length(limit, given), read)

    def _append(self, summary: Summary, folded: Sequence[Summary] = ()) -> None:
        newest = self.cursor.log.message(summary.last)
        event = summary.event(self.cursor.log.session, folded)
        self.cursor.append(replace(event, at=newest.at) if newest else event)

    def _warn(self, level: Level, first: int, last: int, error: RejectedError) -> None:
        warn(f"The model's {level} for {self.cursor.log.ref(first)}-{last} was rejected, as {error}. Nothing is lost.")


def render_summaries(summaries: Sequence[Summary]) -> str:
    rows = ([f"{each.level} {each.ref}", *(f"| {line.render()}" for line in each.lines)] for each in summaries)
    return "\n".join(row for group in rows for row in group)


def sources_in(summaries: Sequence[Summary]) -> list[Source]:
    return [
        Source((summary.ref, *line.refs), line.day, line.text, line.from_tool)
        for summary in summaries
        for line in summary.lines
    ]
