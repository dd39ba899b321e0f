"""Reads message lists in the providers' formats, however they are wrapped."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any

from everlog import formats
from everlog.core.errors import EverlogError
from everlog.core.records import Json
from everlog.formats import Format
from everlog.formats.content import mapping, string
from everlog.integrations.importing.parser import INJECTED, usable_name, without_injections
from everlog.integrations.importing.reading import (
    FileReport,
    Run,
    UnknownFileError,
    check_size,
    json_lines,
    modified,
    opened,
    time_of,
)
from everlog.log.events import Message
from everlog.log.speakers import new_message

_SPACE = re.compile(r"\s*")

Items = Callable[[FileReport], Iterator[tuple[str, Any]]]
"""Each call reads the values from the start, each with its place in the file for error messages."""


@dataclass(frozen=True, slots=True)
class _Events:
    """A run's events, read anew for each pass and not held in memory. Only a complete pass adds to the report."""

    items: Items
    format: Format
    start: datetime
    report: FileReport

    def __iter__(self) -> Iterator[Message]:
        report, at = FileReport(""), self.start
        for number, (where, item) in enumerate(self.items(report), 1):
            try:
                message = without_injections(formats.checked(item, self.format))
            except EverlogError as error:
                report.unreadable(where, str(error))
                continue
            if message is None:
                report.skip(INJECTED)
                continue
            at = time_of(message.get("timestamp") or message.get("created_at")) or at
            yield new_message(message, privacy="private", at=at, source=f"item/{number}")
        self.report.include(report)


def read_lists(path: Path, report: FileReport) -> Iterator[Run]:
    """The file is either one list, with a message in each of its JSON values, or has a list in each."""
    values = _values(path)
    name, start = usable_name(path.stem), modified(path)
    first = next((v for _, v in islice(values(FileReport("")), 100) if _is_message(v) or _messages_in(v)), None)
    if first is None:
        raise UnknownFileError(
            f"{path} holds no messages. Name a list of messages, Markdown, or a transcript "
            "as Claude Code or Codex wrote it: whole, and with one JSON object on each line."
        )
    if _is_message(first):
        yield _run(name, _readable(values), None, start, report)
        return
    # An unreadable line counts too, so that correcting it does not rename the runs after it.
    for number, (where, value) in enumerate(values(report), 1):
        if value is None:
            continue
        if not (messages := _messages_in(value)):
            report.unreadable(where, "not a list of messages")
            continue
        own_name = name if number == 1 else f"{name}-{number}"
        yield _run(own_name, _numbered(where, messages), _declared_format(mapping(value)), start, report)


def _run(name: str, items: Items, format: Format | None, start: datetime, report: FileReport) -> Run:
    detected = (formats.detect(mapping(item)) for _, item in items(FileReport("")))
    format = format or next(filter(None, detected), formats.named("openai"))
    return Run(name, format.NAME, _Events(items, format, start, report))


def _readable(values: Items) -> Items:
    return lambda report: ((where, value) for where, value in values(report) if value is not None)


def _numbered(where: str, messages: list[Any]) -> Items:
    return lambda report: ((f"{where}, message {number}", item) for number, item in enumerate(messages, 1))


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


def _declared_format(fields: Json) -> Format | None:
    if string(fields.get("format")) in formats.FORMATS:
        return formats.named(fields["format"])
    if "input" in fields and "messages" not in fields:
        return formats.named("responses")
    is_plain = not any(formats.detect(mapping(item)) for item in _messages_in(fields))
    return formats.named("anthropic") if fields.get("system") and is_plain else None


def _values(path: Path) -> Items:
    if _is_json_lines(path):
        return lambda report: ((f"line {n}", value) for _, n, value in json_lines(path, report))
    found = list(_documents(path))
    return lambda report: iter(found)


def _is_json_lines(path: Path) -> bool:
    """Whether a value stands on a line of its own, from its first column. The very first line may be damaged."""
    with opened(path) as file:
        opening = file.read(4096).removeprefix(b"\xef\xbb\xbf").lstrip()
    lines = [line.value for line in islice(json_lines(path, FileReport("")), 5)]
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
        raise EverlogError(f"{path} is not UTF-8. Save it again with the UTF-8 encoding.") from None
    except (ValueError, RecursionError) as error:
        raise EverlogError(f"{path} is not valid JSON ({error}). Correct it and import it again.") from None
