"""Finds the words that a note came from."""

from itertools import islice

from everlog.core.errors import NotFoundError
from everlog.core.masking import mask
from everlog.core.records import Event
from everlog.core.refs import MessageRef, parse_ref
from everlog.core.visibility import Reader
from everlog.log.session_log import SessionLog, own_words, user_words, view_of
from everlog.notes.similarity import plain, subject
from everlog.store import Store

_EVENTS_SEARCHED = 2_000
_SUPPORT = 1 / 3
"""The share of a note's words that its quotation must have, or any "ok" would vouch for anything."""


def find_quote(log: SessionLog, quote: str, source: str | None = None) -> Event | None:
    """The user's latest message with `quote` among their own words, or else the agent's. Never a tool's.

    With a `source`, only that message is looked at.
    """
    wanted, by_agent = plain(quote), None
    is_masked = "[secret" in wanted
    named = [source_message(log.store, source, Reader(session=log.session))[1]] if source else None
    for event in named or islice(log.live_back(), _EVENTS_SEARCHED):
        if event.kind != "message":
            continue
        said = own_words(view_of(event))
        if wanted in plain(mask(said) if is_masked else said) and said:
            if is_users(event):
                return event
            by_agent = by_agent or event
    return by_agent


def is_users(event: Event) -> bool:
    return bool(user_words(view_of(event)))


def supports(quote: str, text: str) -> bool:
    words = subject(text)
    return plain(text) in plain(quote) or len(words & subject(quote)) >= max(1, _SUPPORT * len(words))


def source_message(store: Store, ref: str, reader: Reader) -> tuple[str, Event]:
    parsed = parse_ref(ref, session=reader.session)
    if isinstance(parsed, MessageRef):
        log = SessionLog(store, parsed.session)
        event = log.message(parsed.first)
        if event and reader.may_see(event.privacy, session=parsed.session):
            return log.ref(parsed.first), event
    raise NotFoundError(f"There is no message {ref}. A note's source is a ref such as billing#12.")
