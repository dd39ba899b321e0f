"""A stretch of a session for a person to read: its messages, and what everlog did between them."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import NamedTuple

from everlog import formats
from everlog.context.explain.session import Recalled, SessionHistory, reasons_for
from everlog.core.escaping import one_line
from everlog.core.refs import ObservationRef
from everlog.formats import Call, View
from everlog.log.events import Compaction, Event, Injection, Message, Observation, Rewind

_CALLS_BACK = 50
"""How many messages before a stretch are read for the calls that its results answer."""


class Answered(NamedTuple):
    """The call that a result belongs to."""

    ref: str
    brief: str
    has_failed: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class TranscriptRow:
    kind: str
    """A message's role, a summary's level, or else reasoning, erased, notes, recall, compaction or rewind."""
    number: int
    """Its own if it is a message, and otherwise that of the message before."""
    at: datetime
    text: str
    is_message: bool = False
    ref: str | None = None
    speaker: str = ""
    is_call: bool = False
    """The model called tools, and said nothing."""
    answers: tuple[Answered, ...] = ()
    recalled: tuple[Recalled, ...] = ()
    is_abandoned: bool = False


def transcript(history: SessionHistory, first: int, last: int) -> list[TranscriptRow]:
    log, reader = history.log, history.reader
    events = list(log.between(max(1, first - _CALLS_BACK), last))
    rewinds = log.rewinds() if last < history.head.messages else [each for each in events if isinstance(each, Rewind)]
    calls: dict[str, tuple[str, Call]] = {}
    rows = []
    for event in (event for event in events if reader.may_see(event.privacy, session=log.session)):
        view = event.view if isinstance(event, Message) else View("system")
        if event.head.messages >= first and (row := _row(history, event)):
            answered = ((*calls[each.call_id], each.failed) for each in view.results if each.call_id in calls)
            answers = tuple(Answered(ref, _in_brief(call, history), bool(failed)) for ref, call, failed in answered)
            rows.append(replace(row, answers=answers, is_abandoned=any(each.abandons(event.head) for each in rewinds)))
        calls |= {call.id: (log.ref(event.head.messages), call) for call in view.calls}
    return rows


def _in_brief(call: Call, history: SessionHistory) -> str:
    """Masked as a whole first, since an argument's name may be all that marks it as a secret."""
    return one_line(history.shown(formats.text_of(View("assistant", calls=(call,)))), 100)


def _row(history: SessionHistory, event: Event) -> TranscriptRow | None:
    def row(kind: str, text: str, ref: str | None = None) -> TranscriptRow:
        return TranscriptRow(kind=kind, number=event.head.messages, at=event.at, text=history.shown(text), ref=ref)

    match event:
        case Message(view=view):
            is_thought = view.is_reasoning or (view.thinking and not (view.text or view.calls))
            kind = "erased" if event.erased else "reasoning" if is_thought else view.role
            said = row(kind, formats.text_of(view), history.log.ref(event.number))
            is_call = bool(view.calls) and not (view.text or view.thinking)
            return replace(said, is_message=True, speaker=history.shown(event.speaker or ""), is_call=is_call)
        case Observation():
            return row(event.level, event.text, str(ObservationRef(history.log.session, event.head.seq)))
        case Compaction():
            return row("compaction", f"From {event.before:,} tokens to {event.after:,} ({event.reason}).")
        case Rewind():
            went = f"back to #{event.to}" if event.to else "back to its start"
            kept = "What came between is still stored, and is in no later request."
            return row("rewind", f"The conversation went {went}, as after an edit or a second try. {kept}")
        case Injection() if event.text:
            return replace(row(event.what, event.text), recalled=reasons_for(event))
    return None
