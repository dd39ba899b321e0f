"""Reads message lists in the providers' formats, however they are wrapped."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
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
    documents,
    json_lines,
    modified,
    time_of,
)
from everlog.integrations.importing.source import Source
from everlog.log.events import Message
from everlog.log.speakers import new_message

_WHAT_IS_READ = (
    "Name a list of messages, Markdown, an export of ChatGPT, Claude.ai or everlog, or the sessions of Claude Code, "
    "Codex, Gemini CLI, OpenCode, OpenClaw or pi, whole and as their host wrote them."
)
_SAMPLE_BYTES = 1_000

Items = Callable[[FileReport], Iterator[tuple[str, Any]]]
"""Each call reads the values from the start, each with its place in the file for error messages."""


@dataclass(slots=True)
class _Events:
    """A run's events, read anew for each pass and not held in memory. The first complete pass is reported."""

    items: Items
    format: Format
    start: datetime
    report: FileReport
    is_reported: bool = False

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
        if not self.is_reported:
            self.report.include(report)
            self.is_reported = True


def read_lists(source: Source) -> Iterator[Run]:
    """The file is either one list, with a message in each of its JSON values, or has a list in each."""
    path, report = source.path, source.report
    values = _values(source)
    name, start = usable_name(path.stem), modified(path)
    first = next((v for _, v in islice(values(FileReport("")), 100) if _is_message(v) or _messages_in(v)), None)
    if first is None:
        raise UnknownFileError(f"{path} holds no messages. {_WHAT_IS_READ}")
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


def _values(source: Source) -> Items:
    path = source.path
    # In any of Unicode's encodings, so that JSON in the wrong one is told apart from a PDF or a database.
    starts_as_json = re.match(rb'[\xff\xfe\0\s]*(?:[\[{][\0\s]*(?:["\[\]{}]|\Z)|\Z)', source.opening)
    is_text = source.may_be_lines and "\ufffd" not in source.opening[:_SAMPLE_BYTES].decode("utf-8", "replace")[:-1]
    is_json = starts_as_json or (is_text and path.suffix.lower() in (".json", ".jsonl", ".ndjson"))
    if (is_json or source.may_be_lines) and _is_json_lines(source):
        return lambda report: ((f"line {n}", value) for _, n, value in json_lines(path, report))
    if not is_json:
        raise UnknownFileError(f"{path} is not a kind of file that everlog imports. {_WHAT_IS_READ}")
    found = list(documents(path))
    return lambda report: iter(found)


def _is_json_lines(source: Source) -> bool:
    """Whether a value stands on a line of its own, from its first column. The very first line may be damaged."""
    lines = [line.value for line in islice(json_lines(source.path, FileReport("")), 5)]
    if lines and isinstance(lines[0], dict | list):
        return True
    is_spread = re.match(rb"\[|\{\s*$|\{.*[\[,]\s*$", source.opening[:4096].partition(b"\n")[0])
    return not is_spread and any(isinstance(value, dict) for value in lines)
