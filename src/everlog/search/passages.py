"""Cuts entries into passages, at the most natural places, and gives each its terms."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from hashlib import blake2b
from typing import get_args

from everlog.records import Entry, Role
from everlog.search.terms import capital_terms, terms

AHEAD = 24
"""How many characters of the next passage each one carries."""
SPEAKER, CITES = "@", "<"
"""Start the terms that hold a speaker's name, and the ref of the message behind a note that no longer holds."""
DETAIL_TERM = "+"
"""The only term of a note's key, tag or reason. Those passages serve exact search; their words rank the note."""


WHOLE_BYTES = 800
"""Text up to this long is one passage."""
_AIM_BYTES = 480
_BREAKS = [re.compile(pattern) for pattern in (r"\n+", r"(?<!\d)[.!?]+[\"')]?\s+|[。！？；]", r"\s+|[，、,;]")]


def pieces(entry: Entry, offset: int) -> Iterator[tuple[Entry, int, str]]:
    """`entry` in parts of a passage's size, each with its offset and the characters that follow it."""
    text, line = entry.text, entry.line
    for start, end in spans(text):
        piece = entry if end - start == len(text) else replace(entry, text=text[start:end], line=line)
        yield piece, offset + start, text[end : end + AHEAD]
        line = line and line + piece.text.count("\n")


def spans(text: str) -> Iterator[tuple[int, int]]:
    """The start and end of each passage. Put together, the passages are the whole text."""
    start = 0
    while start < len(text):
        window = text[start : start + WHOLE_BYTES + 1]
        size = len(window.encode("utf-8", "replace"))
        end = start + (len(window) if size <= WHOLE_BYTES else _cut(window, len(window) / size))
        yield start, end
        start = end


def _cut(window: str, characters_per_byte: float) -> int:
    aim = _AIM_BYTES * characters_per_byte
    for pattern in _BREAKS:
        if ends := [found.end() for found in pattern.finditer(window, int(aim * 0.6), int(aim * 1.4))]:
            return min(ends, key=lambda end: abs(end - aim))
    return int(aim)


def terms_of(entry: Entry, title: str = "") -> str:
    found = _words(f"{entry.text} {title}")
    if speaker := speaker_of(entry):
        found += (SPEAKER + term for term in _words(speaker))
    if entry.kind == "note" and entry.state != "current" and entry.source:
        found.append(citing(entry.source))
    return " ".join(found)


def _words(text: str) -> list[str]:
    return terms(text) + capital_terms(text)


def citing(ref: str) -> str:
    return f"{CITES}{key(ref):x}"


def speaker_of(entry: Entry) -> str | None:
    """A speaker who is more than a role."""
    return None if entry.speaker in get_args(Role) else entry.speaker


@lru_cache(maxsize=256)
def key(name: str | None) -> int:
    """Stands for a name in the facts. No name is 0."""
    return int.from_bytes(blake2b(name.encode("utf-8", "replace"), digest_size=8).digest()) if name else 0
