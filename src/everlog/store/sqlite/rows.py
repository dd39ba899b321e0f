"""A passage as a row. Text is stored as bytes, which can hold NUL and lone surrogates."""

import json
import zlib
from dataclasses import fields
from datetime import datetime
from operator import attrgetter
from typing import Any

from everlog.records import Entry
from everlog.store.index import DamagedIndexError, Passage

_OF_ENTRY = [each.name for each in fields(Entry) if each.name != "text"]
_OF_PASSAGE = [each.name for each in fields(Passage) if each.name not in ("id", "entry", "ahead")]
_entry_values, _passage_values = attrgetter(*_OF_ENTRY), attrgetter(*_OF_PASSAGE)
_dump = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=datetime.isoformat).encode
_load = json.JSONDecoder().raw_decode

LAYOUT = zlib.crc32(" ".join(_OF_ENTRY + _OF_PASSAGE).encode())
"""Values are stored by position, so rows cannot be read once a field is added or moved."""


def encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def decode(data: bytes) -> str:
    return data.decode("utf-8", "surrogatepass")


def row_of(passage: Passage) -> tuple[int, bytes, int, bytes, bytes, int]:
    text = encode(passage.entry.text + passage.ahead)
    details = encode(_dump([len(passage.entry.text), _entry_values(passage.entry), _passage_values(passage)]))
    return passage.id, encode(passage.source), passage.seq, text, details, zlib.crc32(details, zlib.crc32(text))


def passage_of(id: int, text: Any, details: Any, crc: int) -> Passage:
    if not (type(text) is type(details) is bytes) or zlib.crc32(details, zlib.crc32(text)) != crc:
        raise DamagedIndexError("a passage's checksum is wrong")
    length, of_entry, of_passage = _load(decode(details))[0]
    values, words = dict(zip(_OF_ENTRY, of_entry, strict=True)), decode(text)
    values["at"] = datetime.fromisoformat(values["at"])
    values["until"] = values["until"] and datetime.fromisoformat(values["until"])
    entry = Entry(text=words[:length], **values)
    return Passage(id=id, entry=entry, ahead=words[length:], **dict(zip(_OF_PASSAGE, of_passage, strict=True)))
