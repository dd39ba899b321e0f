"""Message lists in the providers' formats, however they are wrapped."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import count, islice
from pathlib import Path
from typing import Any

from everlog import formats
from everlog.errors import ConflictError, EverlogError
from everlog.formats import Format
from everlog.formats.content import mapping, string
from everlog.integrations.importing.host import OUR_OWN, without_injections
from everlog.integrations.importing.names import usable_name
from everlog.integrations.importing.reading import check_size, json_lines, modified, opened, time_of
from everlog.integrations.importing.results import Outcome, Run, UnknownFileError
from everlog.log import SessionLog, message_event, settings_event
from everlog.records import Event, Head, Json, SessionSettings
from everlog.store import Store

_BATCH = 500
_SPACE = re.compile(r"\s*")

Items = Callable[[Outcome], Iterator[tuple[str, Any]]]
"""Gives each value with where it stands, afresh on every call."""


@dataclass(frozen=True, slots=True)
class _Events:
    """A run's events, which can be gone through again without being held. Only a whole pass is reported."""

    items: Items
    format: Format
    start: datetime
    outcome: Outcome

    def __iter__(self) -> Iterator[Event]:
        outcome, at = Outcome(""), self.start
        for number, (where, item) in enumerate(self.items(outcome), 1):
            try:
                message = without_injections(formats.checked(item, self.format))
            except EverlogError as error:
                outcome.fault(where, str(error))
                continue
            if message is None:
                outcome.skip(OUR_OWN)
                continue
            at = time_of(message.get("timestamp") or message.get("created_at")) or at
            yield message_event(message, privacy="private", at=at, source=f"item/{number}")
        self.outcome.include(outcome)


def read_lists(path: Path, outcome: Outcome) -> Iterator[Run]:
    values = _values(path)
    name, start = usable_name(path.stem), modified(path)
    first = next((v for _, v in islice(values(Outcome("")), 100) if _is_message(v) or _messages_in(v)), None)
    if first is None:
        raise UnknownFileError(
            f"{path} holds no messages. Name a Claude Code or Codex transcript, a list of messages, or Markdown."
        )
    if _is_message(first):
        yield _run(name, values, None, start, outcome)
        return
    for number, (where, value) in enumerate(values(outcome), 1):
        if not (messages := _messages_in(value)):
            outcome.fault(where, "not a list of messages")
            continue
        own_name = name if number == 1 else f"{name}-{number}"
        yield _run(own_name, _placed(where, messages), _declared(mapping(value)), start, outcome)


def _run(name: str, items: Items, format: Format | None, start: datetime, outcome: Outcome) -> Run:
    marked = (formats.detect(mapping(item)) for _, item in items(Outcome("")))
    format = format or next(filter(None, marked), formats.named("openai"))
    return Run(name, format.NAME, _Events(items, format, start, outcome))


def _placed(where: str, messages: list[Any]) -> Items:
    return lambda outcome: ((f"{where}, message {number}", item) for number, item in enumerate(messages, 1))


def _is_message(value: object) -> bool:
    fields = mapping(value)
    is_item = "call_id" in fields or fields.get("type") == "reasoning"
    return is_item or ("role" in fields and not fields.keys().isdisjoint({"content", "tool_calls"}))


def _messages_in(value: object) -> list[Any]:
    """The messages of an array, of a `{"format", "messages"}` object, or of a request with its system prompt."""
    fields = mapping(value)
    messages = fields.get("messages", fields.get("input")) if fields else value
    if isinstance(messages, str) and "model" in fields:
        messages = [{"role": "user", "content": messages}]
    if not isinstance(messages, list) or not any(map(_is_message, messages)):
        return []
    system = fields.get("system") or fields.get("instructions")
    return [{"role": "system", "content": system}, *messages] if system else messages


def _declared(fields: Json) -> Format | None:
    if string(fields.get("format")) in formats.FORMATS:
        return formats.named(fields["format"])
    if "input" in fields and "messages" not in fields:
        return formats.named("responses")
    is_plain = not any(formats.detect(mapping(item)) for item in _messages_in(fields))
    return formats.named("anthropic") if fields.get("system") and is_plain else None


def _values(path: Path) -> Items:
    if _is_json_lines(path):
        return lambda outcome: ((f"line {n}", value) for _, n, value in json_lines(path, outcome) if value is not None)
    found = list(_documents(path))
    return lambda outcome: iter(found)


def _is_json_lines(path: Path) -> bool:
    """Whether a value stands on a line of its own, from its first column. The very first line may be damaged."""
    with opened(path) as file:
        opening = file.read(4096).removeprefix(b"\xef\xbb\xbf").lstrip()
    lines = [line.value for line in islice(json_lines(path, Outcome("")), 5)]
    if lines and isinstance(lines[0], dict | list):
        return True
    is_spread = re.match(rb"\[|\{\s*$|\{.*[\[,]\s*$", opening.partition(b"\n")[0])
    return not is_spread and any(isinstance(value, dict) for value in lines)


def _documents(path: Path) -> Iterator[tuple[str, Any]]:
    """The values of a file that spreads them over many lines, one after another."""
    check_size(path.stat().st_size, str(path))
    try:
        with opened(path) as file:
            text = file.read().decode("utf-8-sig").rstrip()
        end, line = 0, 1
        while end < len(text):
            start = space.end() if (space := _SPACE.match(text, end)) else end
            line += text.count("\n", end, start)
            value, end = json.JSONDecoder().raw_decode(text, start)
            yield f"line {line}", value
            line += text.count("\n", start, end)
    except UnicodeError:
        raise UnknownFileError(f"{path} is not UTF-8. Save it again with the UTF-8 encoding.") from None
    except (ValueError, RecursionError) as error:
        raise UnknownFileError(f"{path} is not valid JSON ({error}). Correct it and import it again.") from None


def store_run(store: Store, run: Run, path: Path, outcome: Outcome) -> None:
    """Add what is new of `run` to the session that holds its start, or else to one with a free name."""
    names = (run.name if number == 1 else f"{run.name}_{number}" for number in count(1))
    log = SessionLog(store, next(names))
    while True:
        head, events = log.head(), iter(run.events)
        if head.seq and not _passes_stored(log, head, events, path):
            log = SessionLog(store, next(names))
            continue
        try:
            _append(log, head, events, SessionSettings(format=run.format, imported_from=str(path.absolute())), outcome)
        except ConflictError:  # Another importer got further. Compare again.
            continue
        outcome.sessions.append(log.session)
        return


def _passes_stored(log: SessionLog, head: Head, events: Iterator[Event], path: Path) -> bool:
    """Move `events` past the session's messages, if they are the same conversation. Lists have no ids to go by."""
    settings = log.settings(head)
    if not settings or not (settings.imported_from or head.generation):
        return False
    stored = (e for e in log.store.read(log.name) if e.kind == "message" and e.head.seq <= head.seq)
    same = different = 0
    for old, new in zip(stored, events, strict=False):
        if old.source is None:  # The conversation went on in everlog, and the file may have gone another way.
            return False
        is_same = old.erased or old.body["message"] == new.body["message"]
        same, different = same + is_same, different + (not is_same)
        if different and not head.generation:
            return False
    # Only `erase` rewrites a log, and what it changed must not come back as a conversation of its own.
    return same >= different or settings.imported_from == str(path.absolute())


def _append(log: SessionLog, head: Head, events: Iterator[Event], new: SessionSettings, outcome: Outcome) -> None:
    # The format may only show once a list has grown past its plain first messages.
    settings = replace(log.settings(head) or new, format=new.format)
    while batch := [replace(event, privacy=settings.privacy) for event in islice(events, _BATCH)]:
        opening = [] if settings == log.settings(head) else [settings_event(settings)]
        head = log.append(opening + batch, expected=head)[-1].head
        outcome.added += len(batch)
