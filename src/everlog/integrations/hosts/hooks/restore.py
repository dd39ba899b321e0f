"""Carries the user's words and the finished work across a host's own compaction.

Before it, `prepare` takes the time to bring a `Ledger` up to date and logs it as a checkpoint. After it, `restored`
has little left to read, however long the session is.
"""

import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice, takewhile

from everlog.context.compaction import digest
from everlog.context.ledger.lines import Ledger, extended
from everlog.context.ledger.render import Row, row_tokens, trimmed
from everlog.core.masking import mask
from everlog.core.records import SessionSettings
from everlog.core.visibility import Reader
from everlog.log.events import Checkpoint, Event, Message, Rewind
from everlog.log.session_log import SessionLog
from everlog.log.speakers import ParsedMessage, parse_all
from everlog.space import Space

_DETAILED_BEFORE, _DETAILED_AFTER = 5_000, 200
"""How many of the latest messages count in full, before and after a compaction. Of older ones, the user's words do."""
_MAX_MESSAGES_AFTER = 2_000
_OPENING_EVENTS = 200
_BATCH = 1_000
_NOTES_SHARE = 0.3
_HISTORY_SHARE = 0.7
"""The most that the user's words and the changes take of what the notes leave. The rest is for the reasoning."""
_TASK_BYTES = 1_500
_MIN_LEDGER_TOKENS = 600
"""Tokens that the ledger keeps even if pinned notes would take them all."""


@dataclass(slots=True)
class _SinceCheckpoint:
    """The last checkpoint's ledger, and the messages after it, oldest first."""

    ledger: Ledger = field(default_factory=Ledger)
    messages: list[ParsedMessage] = field(default_factory=list)
    stopped_at: int = 0
    """The oldest message that was looked at, if neither a checkpoint nor the start was reached."""
    opening: int = 1
    """The number of the first message that gave the agent a task, and that no rewind abandoned. 1 if unknown."""


def prepare(space: Space, log: SessionLog, settings: SessionSettings, budget: int, tick: Callable[[], None]) -> None:
    """Write the journal and a checkpoint for `restored` within `budget`. `tick` is called as the work advances."""
    from everlog.context.flush import flush_rest, ticking  # Imported late, so that `restored` does not wait for it.

    head = log.head()
    recent = _since_checkpoint(log, ticking(log.live_back(head), tick), _DETAILED_BEFORE, sys.maxsize)
    if not recent.messages:
        return
    ledger = recent.ledger
    for start in range(0, len(recent.messages), _BATCH):
        ledger = extended(ledger, ticking(recent.messages[start : start + _BATCH], tick))
        ledger = trimmed(ledger, budget, space.count)
    flush_rest(space, log.session, tick)
    checkpoint = Checkpoint(ledger=ledger.stored(), generation=head.generation, opening=recent.opening)
    log.append([replace(checkpoint, privacy=settings.privacy)])


def restored(space: Space, log: SessionLog, reader: Reader, budget: int) -> str:
    """The opening task, the user's words, what was done, and the notes. Only pinned notes can exceed `budget`."""
    notes = space.notebook.briefing(reader, budget=int(budget * _NOTES_SHARE)).text
    recent = _since_checkpoint(log, log.live_back(), _DETAILED_AFTER, _MAX_MESSAGES_AFTER)
    opening = _opening(log, recent.opening, recent.stopped_at)
    ledger = extended(recent.ledger, opening[1:] + recent.messages)
    rows = [Row(0, _task_row(message)) for message in opening[:1]]
    task = [("user", message.number) for message in opening[:1]]
    if recent.stopped_at > _OPENING_EVENTS:
        rows.append(Row(0, f"Most messages before #{recent.stopped_at} are not shown, so search for them."))
    lines = tuple(line for line in ledger.lines if (line.kind, line.number) not in task)
    # The host's notices are its own to repeat, and one of them is the summary that it has just written.
    sentences = tuple(each for each in ledger.sentences if each.source != "host")
    ledger = replace(ledger, lines=lines, sentences=sentences, through=log.head().messages)
    if not ledger.through:
        return notes
    count, left = space.count, budget - space.count(notes) - 1
    left = max(left - row_tokens(rows, count), _MIN_LEDGER_TOKENS)
    # The renderers take a window's size and use a share of it, so they are given multiples of what is left.
    history = digest.history(ledger, log.session, 2 * left, int(left * _HISTORY_SHARE), count)
    shown = digest.text_of_rows(rows := rows + history)
    rows += digest.reasoning(ledger, shown, 8 * left, left - count(digest.text_of_rows(history)), count)
    return "\n".join(filter(None, [digest.text_of_rows(rows), notes]))


def _since_checkpoint(log: SessionLog, newest_first: Iterable[Event], detailed: int, limit: int) -> _SinceCheckpoint:
    """Of at most `limit` messages, the latest `detailed` count in full, and of the others only the user's words."""
    recent = _SinceCheckpoint()

    def back_to_checkpoint() -> Iterator[Message]:
        for event in newest_first:
            if isinstance(event, Checkpoint) and event.generation == event.head.generation:
                recent.ledger, recent.opening = Ledger.restored(event.ledger), event.opening
                return
            if isinstance(event, Message):
                recent.opening = event.number if event.is_prompt else recent.opening
                yield event

    messages = back_to_checkpoint()
    recent.messages = list(parse_all(log, reversed(list(islice(messages, detailed)))))
    older = islice(messages, limit - detailed)
    while batch := list(islice(older, _BATCH)):
        recent.messages[:0] = [m.with_user_words_only() for m in parse_all(log, reversed(batch)) if m.user_words]
    if beyond := next(messages, None):
        recent.stopped_at, recent.opening = beyond.number + 1, 1
    return recent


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
    return (
        f"{who} (#{message.number}, the opening task): {_without_middle(mask(message.user_words or message.view.text))}"
    )


def _without_middle(text: str) -> str:
    data = text.encode("utf-8", "replace")
    if len(data) <= _TASK_BYTES:
        return text
    head, tail = data[: _TASK_BYTES * 3 // 4], data[-_TASK_BYTES // 4 :]
    return f"{head.decode('utf-8', 'ignore')} […] {tail.decode('utf-8', 'ignore')}"
