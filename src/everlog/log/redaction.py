"""Takes words out of a session's events, for an erase and for a masked export."""

from dataclasses import replace
from typing import cast

from everlog.core.records import Json, Record
from everlog.formats.mapping import Redact, redact_message, redact_value
from everlog.log import events
from everlog.log.events import Event, Message, Tombstone, decode, encode

_WORDLESS = (
    *(events.SettingsChanged, events.Rewind, events.UsageReported, events.Unanswered),
    *(events.Flushed, events.Retention, events.Erasure, events.JobDone, Tombstone),
)


def has_words(event: Event) -> bool:
    """Whether it may hold anything that was said. One of an unknown kind may."""
    return not isinstance(event, _WORDLESS) and not (isinstance(event, Message) and event.erased)


def tombstone(event: Event) -> Event:
    """What is left of an erased event: its place, and for a message what an import and a request need to go on."""
    return _erased(event) if isinstance(event, Message) else decode(replace(encode(event), body={"erased": True}))


def placeholder(like: Record, *, is_message: bool) -> Record:
    """A tombstone for an event that is damaged or missing, so that the later ones keep their numbers."""
    kind = Message.KIND if is_message else Tombstone.KIND
    return replace(like, kind=kind, body={"erased": True}, origin="everlog", source=None)


def redacted(event: Message, redact: Redact) -> Message:
    """`event` itself if nothing changes, and an erased message if what is left is no message."""
    if (message := redact_message(event.message, redact)) is None:
        return _erased(event)
    body = {key: message if key == "message" else redact_value(value, key, redact) for key, value in event.body.items()}
    return event if body == event.body else _with_body(event, body)


def _erased(event: Message) -> Message:
    is_reasoning = event.reasoning or event.view.is_reasoning
    return replace(_with_body(event, {}), erased=True, bookmark=event.bookmark, reasoning=is_reasoning)


def _with_body(event: Message, body: Json) -> Message:
    return cast(Message, decode(replace(encode(event), body=body)))
