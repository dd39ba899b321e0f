"""Cuts long text into passages, at the most natural places."""

import re
from collections.abc import Iterator

WHOLE_BYTES = 800
"""Text up to this long is one passage."""
_AIM_BYTES = 480

_BREAKS = [re.compile(pattern) for pattern in (r"\n+", r"(?<!\d)[.!?]+[\"')]?\s+|[。！？；]", r"\s+|[，、,;]")]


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
