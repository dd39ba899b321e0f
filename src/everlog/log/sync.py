"""Matches a history that is sent again with the log, to find what is new in it.

The sender may still have words that were erased from the log, so messages are compared with erasures allowed for.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Literal

from everlog import formats
from everlog.core.escaping import without_backslashes
from everlog.core.records import ERASED, Head, Json
from everlog.formats.mapping import without_other_thinking
from everlog.log.events import Message, Rewind
from everlog.log.session_log import SessionLog
from everlog.store.lines import dump

Match = Literal["equal", "redacted", "unknown", "different"]
"""`redacted` is equal but for what was erased. `unknown` has nothing left to compare."""

_ERASED_WORD = ERASED.strip("[]")
"""In an id or a tool's name, the erasure marker is written without its brackets."""
_IGNORED = re.compile(r"\btext\b|[\W\U00010000-\U0010ffff]")
"""To keep JSON valid, an erase may change its escapes and quotes, or put it all under the key `text`."""


@dataclass(frozen=True, slots=True)
class HistoryItem:
    message: Json | None
    """In OpenAI Chat format. None for a logged message that was erased."""
    id: str | None = None
    """The framework's id for the message. Some frameworks make new ids at each resend, so ids only break ties."""


class LiveMessages:
    """A session's live messages, erased ones included, cached so that each call reads only the new events."""

    def __init__(self, log: SessionLog) -> None:
        self._log = log
        self._head = Head()
        self._messages: list[Message] = []

    def read(self) -> list[Message]:
        """Oldest first. Not thread-safe."""
        head = self._log.head()
        events = [event for event in self._log.read(after=self._head.seq) if event.head.seq <= head.seq]
        if not head.extends(self._head) or any(isinstance(event, Rewind) for event in events):
            self._messages, events = [], list(self._log.live_back(head))[::-1]
        self._messages = self._messages + [event for event in events if isinstance(event, Message)]
        self._head = head
        return self._messages


def shared_prefix(logged: Sequence[HistoryItem], sent: Sequence[HistoryItem]) -> tuple[int, int]:
    """How many of the logged messages to keep, and how many of the sent ones are among those.

    What follows in the log was edited away or regenerated; what follows in `sent` is new. The sent
    history may begin anywhere in the log, since an application can trim it, or keep none between runs.
    """
    if not sent:
        return len(logged), 0
    first = sent[0]
    starts = [at for at, item in enumerate(logged) if first.id is not None and item.id == first.id]
    has_same_id = bool(starts)
    starts = starts or [at for at, item in enumerate(logged) if _is_same(item, first, is_last=len(sent) == 1)]
    best, start = (0, 0), 0
    for at in starts:  # Take the match with the most unerased messages, then the longest, then the latest.
        if len(logged) - at >= best[0] and (match := _match_length(logged, at, sent)) >= best:
            best, start = match, at
    length = best[1]
    has_replies = any(item.message and formats.read(item.message).role == "assistant" for item in sent)
    reaches_end = length > 0 and start + length == len(logged)
    if has_replies or has_same_id or reaches_end or (length and first.id is None and start == 0):
        return start + length, length
    return len(logged), 0  # A lone question is a new one, even if the same words were answered before.


def compare(kept: Json | None, given: Json) -> Match:
    """Whether `given` is the stored message `kept`, which is None if it was erased whole."""
    if kept is None:
        return "unknown"
    if kept == given:
        return "equal"
    given = without_other_thinking(given, kept)  # An erase removes such a block whole, and leaves no marker.
    if kept == given:
        return "redacted"
    if _ERASED_WORD.encode() not in dump(kept):
        return "different"
    old, new = formats.read(kept), formats.read(given)
    pieces = _letters(old).split(_ERASED_WORD)
    if old.role != new.role or not _consists_of(_letters(new), pieces):
        return "different"
    return "redacted" if any(pieces) else "unknown"


def _match_length(logged: Sequence[HistoryItem], start: int, sent: Sequence[HistoryItem]) -> tuple[int, int]:
    """How many messages match from `start` on: without the erased ones, and with them."""
    unerased = length = 0
    for old, new in zip(islice(logged, start, None), sent, strict=False):
        if not _is_same(old, new, is_last=length == len(sent) - 1):
            break
        unerased, length = unerased + (old.message is not None), length + 1
    return unerased, length


def _is_same(logged: HistoryItem, sent: HistoryItem, *, is_last: bool) -> bool:
    """An erased message matches its original, which would otherwise look like an edit and be logged again.

    The user's newest message has to match exactly or by id, so that a new question is never taken for an erased one.
    """
    message = sent.message or {}
    if is_last and formats.read(message).role == "user" and (sent.id is None or sent.id != logged.id):
        return logged.message == message
    return compare(logged.message, message) != "different"


def _letters(view: formats.View) -> str:
    return _IGNORED.sub("", without_backslashes(formats.text_of(view)))


def _consists_of(text: str, pieces: list[str]) -> bool:
    """Whether `text` is `pieces` in their order, with anything between them."""
    if len(pieces) == 1:
        return text == pieces[0]
    position = len(pieces[0])
    for piece in pieces[1:-1]:
        if (found := text.find(piece, position)) < 0:
            return False
        position = found + len(piece)
    return text.startswith(pieces[0]) and text.endswith(pieces[-1], position)
