"""Finds what is new in a history that a framework sends whole, again and again."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from everlog.integrations.likeness import likeness
from everlog.records import Json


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
    starts = starts or [at for at, said in enumerate(logged) if _is_same(said, first, is_last=len(sent) == 1)]
    best, start = (0, 0), 0
    for at in starts:  # The match with the most evidence, then the longest, then the latest.
        if len(logged) - at >= best[0] and (run := _run(logged, at, sent)) >= best:
            best, start = run, at
    length = best[1]
    is_history = any(said.message and said.message["role"] == "assistant" for said in sent)
    reaches_end = length > 0 and start + length == len(logged)
    # A lone question that the log has answered before is asked again, unless it is known to be the same one.
    if is_history or is_certain or reaches_end or (length and first.id is None and start == 0):
        return start + length, length
    return len(logged), 0


def _run(logged: Sequence[Said], start: int, sent: Sequence[Said]) -> tuple[int, int]:
    """How many messages match from `start` on: those that are more than a tombstone, and all of them."""
    whole = length = 0
    for old, new in zip(islice(logged, start, None), sent, strict=False):
        if not _is_same(old, new, is_last=length == len(sent) - 1):
            break
        whole, length = whole + (old.message is not None), length + 1
    return whole, length


def _is_same(logged: Said, sent: Said, *, is_last: bool) -> bool:
    """The framework still has what was erased, and taking that for an edit would log it again.

    But the question that is being asked is never given up for a likeness, unless its id vouches for that.
    """
    message = sent.message or {}
    if is_last and message.get("role") == "user" and (sent.id is None or sent.id != logged.id):
        return logged.message == message
    return likeness(logged.message, message) != "different"
