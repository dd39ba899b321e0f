"""The flush: copies a window's instructions, changes and errors to the journal, before a compaction drops them."""

from collections.abc import Iterable
from typing import Literal

from everlog.context.ledger.lines import Ledger, LedgerLine, extended
from everlog.core.errors import EverlogError
from everlog.core.records import SessionSettings
from everlog.core.visibility import Reader
from everlog.log.sentences import ERROR_LINE
from everlog.log.session_log import SessionLog
from everlog.log.speakers import OWN_TOOL, ParsedMessage
from everlog.notes.journal import JournalLine
from everlog.space import Space
from everlog.store import report

_MOST_LINES = 500
"""For each kind of line. Only the first request of a long imported session has more."""
_LEAST_BYTES = 12
"""A shorter message, such as "ok" or "go on", means nothing without the question that it answers."""


def flush(
    space: Space, log: SessionLog, settings: SessionSettings, messages: Iterable[ParsedMessage], generation: int
) -> bool:
    """Return whether the journal was written. `generation` is the log's when `messages` were read."""
    ledger = extended(Ledger(), messages)
    kinds = {line: kind for line in ledger.lines if (kind := _kind(line))}
    kept = {line for kind in set(kinds.values()) for line in [x for x in kinds if kinds[x] == kind][-_MOST_LINES:]}
    lines = [_journal_line(kind, line, log) for line, kind in kinds.items() if line in kept]
    try:
        if lines:
            reader = Reader.of(log.session, settings)
            space.notebook.flush(
                lines, reader, privacy=settings.privacy, key=str(ledger.through), generation=generation
            )
    except EverlogError as error:  # The log has all of it, so the model call can go on.
        report(space.store, f"The journal was not written. {error}")
        return False
    return True


def _kind(line: LedgerLine) -> Literal["instruction", "change", "error"] | None:
    if line.kind == "user":
        return "instruction" if len(line.text.encode("utf-8", "replace")) >= _LEAST_BYTES else None
    if OWN_TOOL.fullmatch(line.tool):  # What it changed is in memory already.
        return None
    if line.kind in ("change", "command") and (line.failures or ERROR_LINE.search(line.outcome)):
        return "error"
    return "change" if line.kind == "change" else None


def _journal_line(kind: Literal["instruction", "change", "error"], line: LedgerLine, log: SessionLog) -> JournalLine:
    if kind == "instruction":
        return JournalLine(kind, line.text, log.ref(line.number), "user")
    return JournalLine(
        kind, f"{line.tool} {line.text}{line.repeats} → {line.outcome}".strip(), log.ref(line.number), "tool"
    )
