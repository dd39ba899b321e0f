"""Takes words out of a session's events, for an erase and for a masked export."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import cast

from everlog.core.records import Json, Record
from everlog.formats.mapping import Redact, redact_message, redact_value
from everlog.log import events
from everlog.log.events import Event, Message, Tombstone, decode, encode

_WORDLESS = (
    *(events.SettingsChanged, events.Rewind, events.UsageReported, events.Unanswered),
    *(events.Flushed, events.Journaled, events.Retention, events.Erasure, events.JobDone, Tombstone),
)
SUMMARY_LINE = re.compile(rb'"(?:compaction|observation|checkpoint|compacted|shortened|detail)"')
"""Matches the stored line of each event that may hold a clipped copy of the events before it."""
_MAX_NUMBERS = 1_000


def has_words(event: Event) -> bool:
    """Whether it may hold anything that was said. One of an unknown kind may."""
    return not isinstance(event, _WORDLESS) and not (isinstance(event, Message) and event.erased)


def labels(event: Event) -> list[str]:
    """The names that an event carries besides its words. Erasing a text leaves them, as records are found by them."""
    settings = event.body.items() if isinstance(event, events.SettingsChanged) else ()
    names = (value for key, value in settings if key not in ("format", "audience"))
    return [name for name in (event.source, *names) if isinstance(name, str)]


def contents(event: Event) -> list[object]:
    """The values of its body, without those that only give a position."""
    return [value for key, value in event.body.items() if key != "bookmark"]


def message_line(numbers: range) -> re.Pattern[bytes]:
    """Matches the stored line of each of these messages, among others."""
    choices: Iterable[int | str] = numbers if len(numbers) <= _MAX_NUMBERS else [r"\d+"]
    return re.compile(rf'"messages"\s*:\s*(?:{"|".join(map(str, choices))})\b'.encode())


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
    unsearched = {key: value for key, value in event.body.items() if key == "bookmark"} | {"message": message}
    body = {key: unsearched.get(key) or redact_value(value, key, redact) for key, value in event.body.items()}
    return event if body == event.body else _with_body(event, body)


def _erased(event: Message) -> Message:
    is_reasoning = event.reasoning or event.view.is_reasoning
    return replace(_with_body(event, {}), erased=True, bookmark=event.bookmark, reasoning=is_reasoning)


def _with_body(event: Message, body: Json) -> Message:
    return cast(Message, decode(replace(encode(event), body=body)))
