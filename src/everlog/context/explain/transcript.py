"""A stretch of a session for a person to read: its messages, and what everlog did between them."""

from dataclasses import dataclass, replace
from datetime import datetime

from everlog import formats
from everlog.context.explain.session import SessionHistory
from everlog.core.refs import ObservationRef
from everlog.core.visibility import Reader
from everlog.log.events import Compaction, Event, Injection, Message, Observation, Rewind
from everlog.log.session_log import SessionLog


@dataclass(frozen=True, slots=True, kw_only=True)
class Row:
    kind: str
    """A message's role, a summary's level, or else notes, recall, compaction or rewind."""
    number: int
    """Its own if it is a message, and otherwise that of the message before."""
    at: datetime
    text: str
    is_message: bool = False
    ref: str | None = None
    speaker: str = ""
    is_call: bool = False
    """The model called tools, and said nothing."""


def transcript(history: SessionHistory, first: int, last: int) -> list[Row]:
    log, reader = history.log, history.reader
    events = log.between(first, last)
    rows = (_row(log, event, reader) for event in events if reader.may_see(event.privacy, session=log.session))
    return list(filter(None, rows))


def _row(log: SessionLog, event: Event, reader: Reader) -> Row | None:
    def row(kind: str, text: str, ref: str | None = None) -> Row:
        shown = reader.shown(text, session=log.session)
        return Row(kind=kind, number=event.head.messages, at=event.at, text=shown, ref=ref)

    match event:
        case Message(view=view):
            said = row("erased" if event.erased else view.role, formats.text_of(view), log.ref(event.number))
            speaker = reader.shown(event.speaker or "", session=log.session)
            is_call = bool(view.calls) and not (view.text or view.thinking)
            return replace(said, is_message=True, speaker=speaker, is_call=is_call)
        case Observation():
            return row(event.level, event.text, str(ObservationRef(log.session, event.head.seq)))
        case Compaction():
            return row("compaction", f"From {event.before:,} tokens to {event.after:,} ({event.reason}).")
        case Rewind():
            return row("rewind", f"All that followed #{event.to} was abandoned here.")
        case Injection() if event.text:
            return row(event.what, event.text)
    return None
