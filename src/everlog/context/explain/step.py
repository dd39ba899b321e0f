"""Rebuilds the request of any past step, with the reason for each part of it."""

import re
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise

from everlog import formats
from everlog.context.explain.session import Recalled, SessionHistory, reasons_for
from everlog.context.parts import Part, PartFactory
from everlog.context.window import Status, Window, group_of, status_of
from everlog.core.records import Json
from everlog.formats.content import map_strings
from everlog.log.events import Injection
from everlog.log.session_log import SessionLog

_REASONS = {
    "system": "instructions, which stay",
    "lasting": "a later instruction or the provider's state, which stays",
    "notes": "notes that apply to the session",
    "task": "the opening task, which stays",
    "digest": "stands for the messages that were left out",
    "recent": "recent at the last compaction",
    "recall": "recalled for the user's message",
    "new": "added since the last compaction",
}
_CITED = re.compile(r"[( ]#(\d+)[,)]")


@dataclass(frozen=True, slots=True, kw_only=True)
class Shown:
    ref: str | None
    part: str
    reason: str
    tokens: int
    text: str
    recalled: tuple[Recalled, ...] = ()
    """For recall: each record in `text`, and why it was given."""


@dataclass(frozen=True, slots=True, kw_only=True)
class LeftOut:
    """A stretch of messages that the request does not hold."""

    first: int
    last: int
    replaced_by: tuple[str, ...]
    """The digest's lines that cite them."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Explanation:
    session: str
    at: int
    status: Status
    """A `fullness` over 1 means that no request was made at this step, or it would have been compacted."""
    compacted_at: int | None
    compacted_on: datetime | None
    compacted_because: str | None
    shown: tuple[Shown, ...]
    left_out: tuple[LeftOut, ...]
    request: Json


def explain(history: SessionHistory, at: int | None = None) -> Explanation:
    """The request as it stood after message `at`, by default the last. It writes nothing."""
    log, head = history.log, history.head if at is None else history.head_after(at)
    settings = log.settings(head) or history.settings
    window = Window(log, PartFactory.of(log, settings, history.space.count), head)
    compaction, reasons = window.compaction, _recall_reasons(log, window)
    return Explanation(
        session=log.session,
        at=head.messages,
        status=status_of(window, settings),
        compacted_at=compaction.head.messages if compaction else None,
        compacted_on=compaction.at if compaction else None,
        compacted_because=compaction.reason if compaction else None,
        shown=tuple(_shown(history, part, reasons.get(part.view.text, ())) for part in window.parts),
        left_out=tuple(_left_out(window)),
        request=map_strings(window.request.arguments(), history.shown),
    )


def _recall_reasons(log: SessionLog, window: Window) -> dict[str, tuple[Recalled, ...]]:
    """By the text of each recall in the window. It reads back no further than the oldest of them."""
    wanted = {part.view.text for part in window.parts if part.why == "recall" and part.view.text}
    found: dict[str, tuple[Recalled, ...]] = {}
    for event in log.read_back(before=window.head.seq + 1):
        if len(found) == len(wanted):
            break
        if isinstance(event, Injection) and event.text in wanted:
            found.setdefault(event.text, reasons_for(event))
    return found


def _shown(history: SessionHistory, part: Part, recalled: tuple[Recalled, ...]) -> Shown:
    reason = _REASONS["system" if part.is_system_prompt else part.why] + (f"; {part.change}" if part.change else "")
    ref, text = history.log.ref(part.number) if part.source else None, history.shown(formats.text_of(part.view))
    return Shown(ref=ref, part=group_of(part), reason=reason, tokens=part.tokens, text=text, recalled=recalled)


def _left_out(window: Window) -> list[LeftOut]:
    digest = [line.strip() for part in window.parts if part.why == "digest" for line in part.view.text.splitlines()]
    cited = [(int(found[1]), line) for line in digest if line[:1] != "|" and (found := _CITED.search(line))]
    numbers = [0, *sorted(part.number for part in window.parts if part.source), window.head.messages + 1]
    return [
        LeftOut(first=before + 1, last=after - 1, replaced_by=tuple(line for n, line in cited if before < n < after))
        for before, after in pairwise(numbers)
        if after - before > 1
    ]
