"""Passages and vectors as rows. Text is stored as bytes, which can hold NUL and lone surrogates."""

import json
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import fields
from datetime import datetime
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from everlog.records import Entry
from everlog.store.index import DamagedIndexError, Ids, Passage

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


def ids_of(passages: Sequence[Passage]) -> Ids:
    return np.array([passage.id for passage in passages], np.intp)


def passages_by_id(rows: Iterable[Sequence[Any]], ids: Sequence[int]) -> list[Passage]:
    """From rows of id, text, details and checksum, in the order of `ids`."""
    found = {row[0]: _passage_of(*row) for row in rows}
    if found.keys() != set(ids):
        raise DamagedIndexError("a passage is missing")
    return [found[id] for id in ids]


def passages_in_order(rows: Iterable[Sequence[Any]]) -> list[Passage]:
    return sorted((_passage_of(*row) for row in rows), key=lambda passage: (passage.seq, passage.offset))


def vectors_by_id(rows: Iterable[tuple[int, bytes]], ids: Ids, size: int) -> NDArray[np.int8]:
    found, zeros = dict(rows), bytes(size)
    try:
        return np.frombuffer(b"".join([found.get(id, zeros) for id in ids.tolist()]), np.int8).reshape(-1, size)
    except (TypeError, ValueError):
        raise DamagedIndexError("a vector is malformed") from None


def _passage_of(id: int, text: Any, details: Any, crc: int) -> Passage:
    if not (type(text) is type(details) is bytes) or zlib.crc32(details, zlib.crc32(text)) != crc:
        raise DamagedIndexError("a passage's checksum is wrong")
    length, of_entry, of_passage = _load(decode(details))[0]
    values, words = dict(zip(_OF_ENTRY, of_entry, strict=True)), decode(text)
    values["at"] = datetime.fromisoformat(values["at"])
    values["until"] = values["until"] and datetime.fromisoformat(values["until"])
    entry = Entry(text=words[:length], **values)
    return Passage(id=id, entry=entry, ahead=words[length:], **dict(zip(_OF_PASSAGE, of_passage, strict=True)))
