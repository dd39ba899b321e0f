"""Finds the message that a note's quotation came from, which shows whether the user stated the note."""

from itertools import islice

from everlog.core.errors import NotFoundError
from everlog.core.masking import mask
from everlog.core.refs import MessageRef, parse_ref
from everlog.core.visibility import Reader
from everlog.formats import text_of
from everlog.log.events import Message
from everlog.log.session_log import SessionLog
from everlog.log.speakers import MessageParser, ParsedMessage
from everlog.notes.similarity import normalised, subject
from everlog.store import Store

_MESSAGES_SEARCHED = 2_000
_SUPPORT = 1 / 3
"""The share of a note's words that its quotation must have, or any "ok" would support any note."""


def find_quote(log: SessionLog, quote: str, source: str | None = None) -> ParsedMessage | None:
    """The user's latest message with `quote` among their own words, or else the agent's. Never a tool's.

    With a `source`, only that message is looked at.
    """
    wanted, by_agent, parser = normalised(quote), None, MessageParser(log)

    def has_quote(text: str) -> bool:
        return bool(text) and wanted in normalised(mask(text) if "[secret" in wanted else text)

    named = [source_message(log.store, source, Reader(session=log.session))[1]] if source else None
    for event in named or islice(log.messages_back(), _MESSAGES_SEARCHED):
        # Parsing a result means looking for its call, so that is done only where the quotation is.
        if has_quote(text_of(event.view)) and has_quote((message := parser.parse(event)).words):
            if message.user_words:
                return message
            by_agent = by_agent or message
    return by_agent


def check_quote(store: Store, quote: str, source: str, reader: Reader) -> None:
    """Raise if an erase has taken `quote` out of the message in which it was found."""
    if not find_quote(SessionLog(store, reader.session or ""), quote, source):
        raise NotFoundError(f"The quoted words have just been erased from {source}. Do not remember them.")


def supports(quote: str, text: str) -> bool:
    words = subject(text)
    return normalised(text) in normalised(quote) or len(words & subject(quote)) >= max(1, _SUPPORT * len(words))


def source_message(store: Store, ref: str, reader: Reader) -> tuple[str, Message]:
    parsed = parse_ref(ref, session=reader.session)
    if isinstance(parsed, MessageRef):
        log = SessionLog(store, parsed.session)
        event = log.message(parsed.first)
        if event and reader.may_see(event.privacy, session=parsed.session):
            return log.ref(parsed.first), event
    raise NotFoundError(f"There is no message {ref}. A note's source is a ref such as billing#12.")
