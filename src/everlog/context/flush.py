"""The flush: writes an account of messages to the journal, before a compaction drops them and when a session ends."""

from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from typing import TypeVar

from everlog.context.ledger.account import account
from everlog.core.errors import ConflictError, EverlogError
from everlog.core.records import Head, SessionSettings
from everlog.core.times import now
from everlog.core.visibility import Reader
from everlog.log.events import Compaction, Flushed, Journaled, Message, Retention
from everlog.log.session_log import SessionLog, unfinished_sessions
from everlog.log.speakers import parse_all
from everlog.models.tokens import estimate
from everlog.space import Space
from everlog.store import report

T = TypeVar("T")

_ENTRY_TOKENS = 2_000
"""By `estimate`, so that a program that only adds messages loads no tokenizer."""
_MOST_MESSAGES, _MOST_EARLIER = 5_000, 50
_PAUSE = timedelta(minutes=10)


def flush(
    space: Space, log: SessionLog, settings: SessionSettings, head: Head, tick: Callable[[], None] = lambda: None
) -> int:
    """Write what the journal lacks of the messages up to `head`, and return the last one that it now has.

    The entry is dated by the last message. `tick` is called as the work advances.
    """
    after, events = _since_last_flush(log, head)
    lines = account(log.session, parse_all(log, ticking(events, tick)), _ENTRY_TOKENS, estimate, after=after)
    try:
        if lines:
            reader, key, at = Reader.of(log.session, settings), str(head.messages), events[-1].at
            space.notebook.flush(lines, reader, privacy=settings.privacy, key=key, at=at, generation=head.generation)
    except EverlogError as error:  # The log has all of it, so the model call can go on.
        report(space.store, f"The journal was not written. {error}")
        return after
    return head.messages


def flush_rest(space: Space, session: str, tick: Callable[[], None] = lambda: None) -> None:
    """Flush a session that has paused or ended, and log that. A subagent's work is told by its parent."""
    log = SessionLog(space.store, session)
    try:
        settings = log.settings(head := log.head())
        if settings is None or settings.parent or not _since_last_flush(log, head, most=1)[1]:
            return
        if flush(space, log, settings, head, tick) == head.messages:
            log.append([Journaled(through=head.messages, privacy=settings.privacy)], expected=head)
    except ConflictError:
        return  # The session has gone on. The next flush finds these lines in the journal, and adds the rest.
    except EverlogError as error:
        report(space.store, f"Session {session} is stored, but may not be in the journal yet. {error}")


def flush_paused(space: Space, but: str | None = None) -> None:
    """Flush the sessions that ended with no `close`: in a program that goes on running, or in one that was killed."""
    for session, at in space.added.copy().items():
        if session != but and now() - at >= _PAUSE:
            space.added.pop(session, None)
            flush_rest(space, session)
    try:
        others = unfinished_sessions(space.store, lambda log: not _since_last_flush(log, log.head(), most=1)[1], but)
        paused = [log.session for log in others if log.session not in space.added and _has_paused(log)]
    except EverlogError as error:
        return report(space.store, f"Earlier sessions may be missing from the journal. {error}")
    for session in reversed(paused):
        flush_rest(space, session)
    return None


def ticking(items: Iterable[T], tick: Callable[[], None]) -> Iterator[T]:
    for item in items:
        tick()
        yield item


def _has_paused(log: SessionLog) -> bool:
    """Whether no turn is under way. A transcript that was imported after the event is left out of the journal."""
    last, settings = next(log.messages_back(), None), log.settings()
    if last is None or settings is None or (settings.imported_from and last.written - last.at > _PAUSE):
        return False
    if isinstance(next(log.read_back()), Retention):  # One more event would make a retired session look active.
        return False
    return (last.view.role == "assistant" and not last.view.calls) or now() - last.written >= _PAUSE


def _since_last_flush(log: SessionLog, head: Head, most: int = _MOST_MESSAGES) -> tuple[int, list[Message]]:
    """The last message that the journal has; and those since, if there are any, with the turn that they follow on."""
    after, found = 0, list[Message]()
    for event in log.live_back(head):
        match event:
            case Flushed(through=through) | Journaled(through=through) | Compaction(flushed=through):
                after = max(after, through)
            case Message() if event.number <= after and not found:
                break
            case Message() if not event.erased:
                found.append(event)
                is_earlier = event.number <= after and (event.is_prompt or event.number <= after - _MOST_EARLIER)
                if is_earlier or len(found) == most:
                    break
    return after, found[::-1]
