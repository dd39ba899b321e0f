"""Matches a history that is sent again with the log, to find what is new in it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Literal

from everlog import formats
from everlog.core.records import ERASED, Json
from everlog.store.lines import dump


@dataclass(frozen=True, slots=True)
class HistoryItem:
    message: Json | None
    """In OpenAI Chat format. None for a logged message that was erased."""
    id: str | None = None
    """The framework's own, if it has one. Some are made anew at each resend, so it only settles doubts."""


def shared_prefix(logged: Sequence[HistoryItem], sent: Sequence[HistoryItem]) -> tuple[int, int]:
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


def _run(logged: Sequence[HistoryItem], start: int, sent: Sequence[HistoryItem]) -> tuple[int, int]:
    """How many messages match from `start` on: those that are more than a tombstone, and all of them."""
    whole = length = 0
    for old, new in zip(islice(logged, start, None), sent, strict=False):
        if not _is_same(old, new, is_last=length == len(sent) - 1):
            break
        whole, length = whole + (old.message is not None), length + 1
    return whole, length


def _is_same(logged: HistoryItem, sent: HistoryItem, *, is_last: bool) -> bool:
    """The framework still has what was erased, and taking that for an edit would log it again.

    But the question that is being asked is never given up for a near match, unless its id vouches for that.
    """
    message = sent.message or {}
    if is_last and message.get("role") == "user" and (sent.id is None or sent.id != logged.id):
        return logged.message == message
    return compare(logged.message, message) != "different"


# Tells whether a message from outside is one that is stored, when an erase may have changed the stored one.

Match = Literal["equal", "redacted", "unknown", "different"]
"""`redacted` is equal but for what was erased. `unknown` has nothing left to compare."""

_MARK = ERASED.strip("[]")
"""In an id or a tool's name, it stands without its brackets."""
_ESCAPE = re.compile(r"\\++(?:u([0-9a-fA-F]{4})|[nrt])?")
_LAYOUT = re.compile(r"\btext\b|[\W\U00010000-\U0010ffff]")
"""To keep JSON valid, an erase may change its escapes and quotes, or put it all under the key `text`."""


def compare(kept: Json | None, given: Json) -> Match:
    """`kept` is None for a message that was erased whole."""
    if kept is None:
        return "unknown"
    if kept == given:
        return "equal"
    if isinstance(kept.get("content"), list) and isinstance(given.get("content"), list):
        # Signed thinking goes whole, and leaves no mark.
        given = given | {
            "content": [b for b in given["content"] if b.get("type") != "thinking" or b in kept["content"]]
        }
    if kept == given:
        return "redacted"
    if _MARK.encode() not in dump(kept) or kept.get("role") != given.get("role"):
        return "different"
    pieces = _letters(kept).split(_MARK)
    if not _fits(pieces, _letters(given)):
        return "different"
    return "redacted" if any(pieces) else "unknown"


def _letters(message: Json) -> str:
    text = formats.text_of(formats.read(message))
    return _LAYOUT.sub("", _ESCAPE.sub(lambda found: chr(int(found[1], 16)) if found[1] else " ", text))


def _fits(pieces: list[str], text: str) -> bool:
    """Whether `text` is `pieces` in their order, with anything between them."""
    if len(pieces) == 1:
        return text == pieces[0]
    position = len(pieces[0])
    for piece in pieces[1:-1]:
        if (found := text.find(piece, position)) < 0:
            return False
        position = found + len(piece)
    return text.startswith(pieces[0]) and text.endswith(pieces[-1], position)
