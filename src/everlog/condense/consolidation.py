"""The model's part in consolidation: it judges contradictions, summarises a week's journal, and draws lessons."""

import re
from dataclasses import dataclass, field

from everlog.condense import checks
from everlog.condense.batches import cut_middle
from everlog.condense.checks import RejectedError
from everlog.condense.client import ModelClient
from everlog.condense.lessons import draw_lessons
from everlog.condense.spend import PausedError
from everlog.core.escaping import quoted
from everlog.notes.notebook import Notebook
from everlog.search.searcher import Searcher
from everlog.store import Store

_VERDICT = re.compile(r"\W{0,10}(yes|no)\b", re.I)
_JOURNAL_REF = re.compile(r"memory/[\w./-]{1,60}\.md(?::\d+(?:-\d+)?)?")
_FROM_TOOL = re.compile(r"\[[^\]]*, tool\]")
_WEEK_TOKENS = 500
_MIN_ENTRY_CHARACTERS = 200


@dataclass(frozen=True, slots=True)
class ConsolidationModel:
    """If the model gives no usable answer, consolidation goes on without one, and `warnings` says why."""

    client: ModelClient
    warnings: set[str] = field(default_factory=set)

    def contradicts(self, older: str, newer: str) -> bool:
        def read(answer: str) -> bool:
            if not (verdict := _VERDICT.match(answer)):
                raise RejectedError("it is neither YES nor NO")
            return verdict[1].lower() == "yes"

        try:
            return self.client.ask("contradiction", f"older\n{quoted(older)}\nnewer\n{quoted(newer)}", 2, read)
        except (RejectedError, PausedError) as error:
            self._warn("Some notes were not checked for contradictions.", error)
            return False

    def summarise_week(self, journal: str) -> str | None:
        """Tool output is left out, as the summary is stored in the journal as the agent's words."""
        count = self.client.count
        rows = [row for row in journal.splitlines() if not _FROM_TOOL.match(row)]
        given = count(material := quoted("\n".join(rows)))
        while given > self.client.settings.input_tokens and len(rows) > 1:
            longest = max(map(len, rows)) // 2
            rows = [cut_middle(row, longest) for row in rows] if longest > _MIN_ENTRY_CHARACTERS else rows[::2]
            given = count(material := quoted("\n".join(rows)))

        def read(answer: str) -> str:
            checks.check_prose(answer, min(given, 4 * _WEEK_TOKENS), count)
            cited = set(_JOURNAL_REF.findall(answer))
            if not cited or not cited <= set(_JOURNAL_REF.findall(material)):
                raise RejectedError("it cites no entry, or one that it was not given")
            return f"A model's summary of the week:\n{answer}"

        try:
            return self.client.ask("week", material, min(_WEEK_TOKENS, given * 2 // 3), read) if rows else None
        except (RejectedError, PausedError) as error:
            self._warn("A week of the journal has excerpts, and no summary.", error)
            return None

    def draw_lessons(self, store: Store, notebook: Notebook, searcher: Searcher) -> None:
        try:
            if self.client.settings.distil:
                draw_lessons(store, notebook, searcher, self.client)
        except (RejectedError, PausedError) as error:
            self._warn("Some repeated mistakes have no lesson yet.", error)

    def _warn(self, effect: str, error: Exception) -> None:
        cause = f"The model's answer was rejected, as {error}." if isinstance(error, RejectedError) else str(error)
        self.warnings.add(f"{effect} {cause}")
