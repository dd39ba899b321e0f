"""Encodes a record as one line of JSON, and decodes and validates such a line."""

import json
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from datetime import datetime
from typing import get_args

from everlog.core.records import Head, Json, Origin, Privacy, Record
from everlog.store.base import SeqFilter

ERASED_LINE = b"A damaged line was erased here.\n"
_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False)
_ORIGINS, _LEVELS = get_args(Origin), get_args(Privacy)
_UP_TO_GENERATION = re.compile(rb'({"seq":(\d{1,15}),[^{]*?,"settings":\d+)(?:,"generation":\d+)?')


def dump(value: object) -> bytes:
    """JSON that `grep` can read. A lone surrogate, which UTF-8 cannot hold, becomes a JSON escape."""
    return _ENCODER.encode(value).encode("utf-8", "backslashreplace")


def encode(event: Record, *, more: bool = False) -> bytes:
    """`more` marks a line that only counts once the rest of its batch is there."""
    fields: Json = {
        "seq": event.head.seq,
        "kind": event.kind,
        "at": event.at.isoformat(),
        "written": event.written.isoformat(),
        "origin": event.origin,
        "privacy": event.privacy,
        "messages": event.head.messages,
        "settings": event.head.settings,
    }
    optional = {"generation": event.head.generation, "source": event.source, "more": more}
    fields |= {key: value for key, value in optional.items() if value}
    if event.kind != "message":
        fields["check"] = _check(event.kind, event.body)
    return dump(fields | {"body": event.body}) + b"\n"


def decode(line: bytes, epoch: int = 0) -> tuple[Record, bool] | None:
    """The event and its `more` mark, or None if the line is damaged."""
    try:
        fields = json.loads(line)
        numbers = fields["seq"], fields["messages"], fields["settings"], fields.get("generation", 0)
        at, written = datetime.fromisoformat(fields["at"]), datetime.fromisoformat(fields["written"])
        kind, body, origin, privacy = fields["kind"], fields["body"], fields["origin"], fields["privacy"]
        is_intact = _is_message(body) if kind == "message" else fields["check"] == _check(kind, body)
    except (ValueError, KeyError, TypeError, RecursionError):
        return None
    event = Record(kind, body, at, origin, privacy, fields.get("source"), written, Head(*numbers, epoch))
    is_sound = (
        all(type(number) is int and number >= 0 for number in numbers)
        and isinstance(kind, str)
        and isinstance(body, dict)
        and isinstance(event.source, str | None)
        and origin in _ORIGINS
        and privacy in _LEVELS
        and None not in (at.tzinfo, written.tzinfo)
        and is_intact
    )
    return (event, bool(fields.get("more"))) if is_sound else None


def rewritten(
    line: bytes,
    change: Callable[[Record], Record],
    generation: int,
    is_unwanted: Callable[[bytes], bool],
    only: SeqFilter,
) -> bytes:
    """The line after `change`. An unwanted damaged line becomes `ERASED_LINE`, which keeps its number in use."""
    if only and (start := _UP_TO_GENERATION.match(line)) and not only(int(start[2])):
        return b'%s,"generation":%d%s' % (start[1], generation, line[start.end() :])
    if decoded := decode(line):
        return encode(change(decoded[0]).placed(replace(decoded[0].head, generation=generation)))
    return ERASED_LINE if line.strip() and is_unwanted(line) else line


def wanted(batches: Iterable[list[bytes]], is_wanted: Callable[[bytes], object]) -> Iterator[bytes]:
    """The lines that are wanted. Each batch is tested as a whole first, which spares most lines a call."""
    return (line for batch in batches if is_wanted(b"".join(batch)) for line in batch if is_wanted(line))


def _check(kind: str, body: object) -> int:
    """A checksum, because readers trust the shape of these bodies, and damage can leave valid JSON."""
    return zlib.crc32(dump([kind, body]))


def _is_message(body: object) -> bool:
    """A message has no checksum: its readers accept any JSON, and a person may correct its words."""
    if not isinstance(body, dict):
        return False
    labels = (body.get(key) for key in ("speaker", "typed"))
    return ("erased" in body or isinstance(body.get("message"), dict)) and all(
        isinstance(x, str | None) for x in labels
    )
