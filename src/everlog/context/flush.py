"""The flush: writes an account of a window to the journal, before a compaction drops its messages."""

from collections.abc import Iterable

from everlog.context.ledger.account import account
from everlog.core.errors import EverlogError
from everlog.core.records import Head, SessionSettings
from everlog.core.visibility import Reader
from everlog.log.session_log import SessionLog
from everlog.log.speakers import ParsedMessage
from everlog.space import Space
from everlog.store import report

_ENTRY_TOKENS = 1_500


def flush(
    space: Space, log: SessionLog, settings: SessionSettings, messages: Iterable[ParsedMessage], head: Head
) -> bool:
    """Return whether the journal was written. `head` is the log's when `messages` were read."""
    try:
        if lines := account(log.session, messages, _ENTRY_TOKENS, space.count):
            reader, key = Reader.of(log.session, settings), str(head.messages)
            space.notebook.flush(lines, reader, privacy=settings.privacy, key=key, generation=head.generation)
    except EverlogError as error:  # The log has all of it, so the model call can go on.
        report(space.store, f"The journal was not written. {error}")
        return False
    return True
