"""Finds what is new in a history that a framework sends whole, again and again."""

from collections.abc import Sequence
from dataclasses import dataclass

from everlog.records import ERASED, Json


@dataclass(frozen=True, slots=True)
class Said:
    message: Json | None
    """In OpenAI Chat format. None for a logged message that was erased."""
    id: str | None = None
    """The framework's own, if it has one. Some are made anew at each resend, so it only settles doubts."""


def shared_prefix(logged: Sequence[Said], sent: Sequence[Said]) -> tuple[int, int]:
    """How many logged messages still stand, and how many of the sent ones are among them.

    What follows in the log was edited away or regenerated; what follows in `sent` is new. The sent
    history may begin anywhere in the log, since an application can trim it, or keep none between runs.
    """
    if not sent:
        return len(logged), 0
    first = sent[0]
    starts = [at for at, said in enumerate(logged) if first.id is not None and said.id == first.id]
    is_certain = bool(starts)
    starts = starts or [at for at, said in enumerate(logged) if _is_same(said, first)]
    length, start = 0, 0
    for at in starts:  # The longest match, and the latest of equals.
        if len(logged) - at >= length and (run := _run(logged, at, sent)) >= length:
            length, start = run, at
    is_history = any(said.message and said.message["role"] == "assistant" for said in sent)
    reaches_end = length > 0 and start + length == len(logged)
    # A lone question that the log has answered before is asked again, unless it is known to be the same one.
    if is_history or is_certain or reaches_end or (length and first.id is None and start == 0):
        return start + length, length
    return len(logged), 0


def _run(logged: Sequence[Said], start: int, sent: Sequence[Said]) -> int:
    length = 0
    while start + length < len(logged) and length < len(sent) and _is_same(logged[start + length], sent[length]):
        length += 1
    return length


def _is_same(logged: Said, sent: Said) -> bool:
    # The framework still has what was erased, and taking that for an edit would log it again.
    return logged.message == sent.message or logged.message is None or ERASED in str(logged.message)
