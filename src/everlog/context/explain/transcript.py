"""A stretch of a session for a person to read: its messages, and what everlog did between them."""

from dataclasses import dataclass, replace
from datetime import datetime
from itertools import takewhile

from everlog import formats
from everlog.context.explain.step import visible_log
from everlog.core.records import Event
from everlog.core.refs import ObservationRef
from everlog.core.visibility import Reader
from everlog.log.session_log import SessionLog, view_of
from everlog.space import Space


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


def transcript(space: Space, session: str, reader: Reader, first: int, last: int) -> list[Row]:
    log, _, _ = visible_log(space, session, reader)
    events = takewhile(lambda event: event.head.messages <= last, log.store.read_from_message(log.name, first))
    rows = (_row(log, event, reader) for event in events if reader.may_see(event.privacy, session=session))
    return list(filter(None, rows))


def _row(log: SessionLog, event: Event, reader: Reader) -> Row | None:
    body, number = event.body, event.head.messages

    def row(kind: str, text: str, ref: str | None = None) -> Row:
        return Row(kind=kind, number=number, at=event.at, text=reader.shown(text, session=log.session), ref=ref)

    if event.kind == "message":
        view = view_of(event)
        said = row("erased" if event.erased else view.role, formats.text_of(view), log.ref(number))
        speaker = reader.shown(body.get("speaker") or "", session=log.session)
        is_call = bool(view.calls) and not (view.text or view.thinking)
        return replace(said, is_message=True, speaker=speaker, is_call=is_call)
    if event.erased:
        return None
    if event.kind == "observation":
        return row(body["level"], body["text"], str(ObservationRef(log.session, event.head.seq)))
    if event.kind == "compaction":
        return row("compaction", f"From {body['before']:,} tokens to {body['after']:,} ({body['reason']}).")
    if event.kind == "rewind":
        return row("rewind", f"All that followed #{body['to']} was abandoned here.")
    return row(body["what"], body["text"]) if event.kind == "injection" and body["text"] else None
