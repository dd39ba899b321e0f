"""Carries the user's words and the finished work across a host's own compaction.

Before it, `prepare` takes the time to bring a `Ledger` up to date and logs it as a checkpoint. After it, `restored`
has little left to read, however long the session is.
"""

import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice, takewhile
from typing import TypeVar

from everlog.context.compaction import digest
from everlog.context.ledger.lines import Ledger, extended
from everlog.context.ledger.render import tokens_of, trimmed
from everlog.core.escaping import wrap
from everlog.core.masking import mask
from everlog.core.records import SessionSettings
from everlog.core.visibility import Reader
from everlog.log.events import Checkpoint, Event, Message, Rewind
from everlog.log.session_log import SessionLog
from everlog.log.speakers import ParsedMessage, parse_all
from everlog.space import Space

T = TypeVar("T")

_DETAILED, _DETAILED_IN_A_HURRY = 5_000, 200
"""The latest messages that count in full. Of older ones, only the user's words do."""
_EVENTS_IN_A_HURRY = 2_000
_OPENING_EVENTS = 200
_STEP = 1_000
_NOTES_SHARE = 0.3
_TASK_BYTES = 1_500
_LEAST_ACCOUNT = 600
"""Tokens that the ledger keeps even if pinned notes would take them all."""


@dataclass(slots=True)
class _Unread:
    """The last checkpoint, and the messages after it, oldest first."""

    ledger: Ledger = field(default_factory=Ledger)
    messages: list[ParsedMessage] = field(default_factory=list)
    stopped_at: int = 0
    """The oldest message that was looked at, if neither a checkpoint nor the start was reached."""
    opening: int = 1
    """The number of the first message that gave the agent a task, and that no rewind abandoned. 1 if unknown."""


def prepare(space: Space, log: SessionLog, settings: SessionSettings, budget: int, beat: Callable[[], None]) -> None:
    """Write the journal and a checkpoint for `restored` within `budget`. `beat` is called as the work advances."""
    from everlog.context.flush import flush  # Imported late: `restored` has less time.

    head = log.head()
    unread = _unread(log, _beating(log.live_back(head), beat), _DETAILED, sys.maxsize)
    if not unread.messages:
        return
    ledger = unread.ledger
    for start in range(0, len(unread.messages), _STEP):
        ledger = extended(ledger, _beating(unread.messages[start : start + _STEP], beat))
        ledger = trimmed(ledger, budget, space.count)
    flush(space, log, settings, _beating(unread.messages[-_DETAILED:], beat), head.generation)
    checkpoint = Checkpoint(ledger=ledger.stored(), generation=head.generation, opening=unread.opening)
    log.append([replace(checkpoint, privacy=settings.privacy)])


def restored(space: Space, log: SessionLog, reader: Reader, budget: int) -> str:
    """The opening task, the user's words, what was done, and the notes. Only pinned notes can exceed `budget`."""
    notes = space.notebook.briefing(reader, budget=int(budget * _NOTES_SHARE)).text
    unread = _unread(log, log.live_back(), _DETAILED_IN_A_HURRY, _EVENTS_IN_A_HURRY)
    opening = _opening(log, unread.opening, unread.stopped_at)
    ledger = extended(unread.ledger, opening[1:] + unread.messages)
    rows = [_task_row(message) for message in opening[:1]]
    task = [("user", message.number) for message in opening[:1]]
    if unread.stopped_at > _OPENING_EVENTS:
        rows.append(f"Most messages before #{unread.stopped_at} are not shown, so search for them.")
    # The host's notices are its own to repeat, and one of them is the summary that it has just written.
    lines = tuple(line for line in ledger.lines if line.kind != "notice" and (line.kind, line.number) not in task)
    ledger = replace(ledger, lines=lines, through=log.head().messages)
    if not ledger.through:
        return notes
    left = max(budget - tokens_of([notes, *rows], space.count), _LEAST_ACCOUNT)
    # The account's shares are those of a whole window, of which it gets about half.
    preface, *account = digest.render_history(ledger, log.session, 2 * left, left, space.count)
    rows = [preface, *rows, *account]
    left -= tokens_of([wrap("history", preface), *account], space.count)
    rows += digest.render_extras(ledger, [], "", 8 * left, left, space.count)
    return "\n".join(filter(None, [wrap("history", "\n".join(rows)), notes]))


def _unread(log: SessionLog, newest_first: Iterable[Event], detailed: int, most: int) -> _Unread:
    """Of at most `most` messages, the latest `detailed` count in full, and of the others only the user's words."""
    unread = _Unread()

    def since_checkpoint() -> Iterator[Message]:
        for event in newest_first:
            if isinstance(event, Checkpoint) and event.generation == event.head.generation:
                unread.ledger, unread.opening = Ledger.restored(event.ledger), event.opening
                return
            if isinstance(event, Message):
                unread.opening = event.number if event.is_prompt else unread.opening
                yield event

    messages = since_checkpoint()
    unread.messages = list(parse_all(log, reversed(list(islice(messages, detailed)))))
    older = islice(messages, most - detailed)
    while batch := list(islice(older, _STEP)):
        unread.messages[:0] = _user_words(log, reversed(batch))
    if beyond := next(messages, None):
        unread.stopped_at, unread.opening = beyond.number + 1, 1
    return unread


def _opening(log: SessionLog, first: int, before: int) -> list[ParsedMessage]:
    """The opening task, from message `first` on, and what the user said soon after it but `before` that number."""
    events: Iterable[Event] = islice(log.between(first), _OPENING_EVENTS)
    if before:  # The start was not reached from the end, so its rewinds are not known yet.
        events = list(events)
        rewinds = [event for event in events if isinstance(event, Rewind)]
        events = [event for event in events if not any(rewind.abandons(event.head) for rewind in rewinds)]
    messages = parse_all(log, (event for event in events if isinstance(event, Message)))
    task = list(islice((each for each in messages if each.user_words or (each.event.is_prompt and each.view.text)), 1))
    soon_after = takewhile(lambda each: each.number < before, messages)
    return task + [each.with_user_words_only() for each in soon_after if each.user_words]


def _task_row(message: ParsedMessage) -> str:
    """An agent writes the task of a subagent, and the plan that a session is started to carry out."""
    who = "User" if message.user_words else "Agent"
    return f"{who} (#{message.number}, the opening task): {_cut(mask(message.user_words or message.view.text))}"


def _user_words(log: SessionLog, messages: Iterable[Message]) -> Iterator[ParsedMessage]:
    return (message.with_user_words_only() for message in parse_all(log, messages) if message.user_words)


def _cut(text: str) -> str:
    data = text.encode("utf-8", "replace")
    if len(data) <= _TASK_BYTES:
        return text
    head, tail = data[: _TASK_BYTES * 3 // 4], data[-_TASK_BYTES // 4 :]
    return f"{head.decode('utf-8', 'ignore')} […] {tail.decode('utf-8', 'ignore')}"


def _beating(items: Iterable[T], beat: Callable[[], None]) -> Iterator[T]:
    for item in items:
        beat()
        yield item
