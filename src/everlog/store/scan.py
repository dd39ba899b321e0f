"""Reads an open log file: walks its lines, bisects it, and finds where it ends, whatever damage it has."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import pairwise
from typing import BinaryIO, NamedTuple

from everlog.core.records import Head
from everlog.store import lines

Lines = Iterator[tuple[int, bytes]]
"""Each line, with the offset at which it starts."""

_BLOCK = 4096
_OPENING = 2 * _BLOCK
_CHECKED_BYTES = 16 * _BLOCK
"""How much of a log's end is checked for order when it is opened. A merge leaves its disorder at the end."""
_SHORTEST_LINE = 170
"""Bytes. No event takes fewer, so a damaged stretch hides at most one event for each this many."""
_SEQ = re.compile(rb'\n{"seq":(\d{1,15}),')
_HEADER = rb'{"seq":(\d{1,15}),"kind":"(\w*)'
_LINE_START = rb"{[^\x00-\x1f\xf8-\xff]*"
"""What a write that was cut short can leave: JSON escapes control characters, and UTF-8 lacks the other bytes."""


class Tail(NamedTuple):
    head: Head = Head()
    """The last intact event's."""
    start: int = 0
    """Where that event's line starts."""
    end: int = 0
    """Where the finished writes end. Anything after that is torn, and was never acknowledged."""
    has_newline: bool = True
    hidden: int = 0
    """The most events that the damaged lines after the last intact one may have held."""
    hides_settings: bool = False
    has_merge_marker: bool = False


def find_tail(file: BinaryIO, size: int, *, may_end_in_batch: bool = True) -> Tail:
    head, start, end, damaged = Head(), 0, size, list[bytes]()
    has_newline, unfinished = True, None
    for offset, line in backward(file, size):
        decoded = lines.decode(line)
        if not damaged and (decoded[1] and may_end_in_batch if decoded else _is_torn(line)):
            end, unfinished = offset, decoded and decoded[0].head
            continue
        if offset + len(line) == end:
            has_newline = line.endswith(b"\n")
        if decoded:
            head, start = decoded[0].head, offset
            break
        if line.strip():
            damaged.append(line)
    if unfinished and unfinished.seq <= head.seq:  # Its batch was finished, and the line was moved here later.
        return find_tail(file, size, may_end_in_batch=False)
    if not damaged:
        return Tail(head, start, end, has_newline)
    headers = [found for line in damaged for found in re.findall(_HEADER, line)]
    hidden = max([sum(map(_most_events_in, damaged)), *(int(seq) - head.seq for seq, _ in headers)])
    hides_settings = any(kind == b"settings" for _, kind in headers)
    return Tail(head, start, end, has_newline, hidden, hides_settings, any(map(is_merge_marker, damaged)))


def is_merge_marker(line: bytes) -> bool:
    return line.startswith((b"<<<<<<<", b"|||||||", b"=======", b">>>>>>>"))


def ends_in_order(file: BinaryIO, tail: Tail, since: int) -> bool:
    """A quick look at whether the last lines, from offset `since` on at most, have ascending numbers."""
    if tail.has_merge_marker:
        return False
    start = file.seek(max(since, tail.start - _CHECKED_BYTES))
    block = b"\n" + file.read(max(0, tail.start - start))
    numbers = [*map(int, _SEQ.findall(block)), tail.head.seq]
    return all(earlier < later for earlier, later in pairwise(numbers))


class SortedLog(NamedTuple):
    """A log whose lines were repeated, reordered or merged, as it is to be read."""

    data: bytes
    """One line for each event, in order."""
    left_out: frozenset[int]
    """The offsets, in the file, of the lines whose number another line has too."""


def in_order(events: list[tuple[int, bytes, Head]]) -> tuple[SortedLog, Head]:
    """Sort intact lines, each given with its offset and head. Also return a head with the highest numbers in use.

    Of two lines with one number, the one wins whose run of consecutive numbers reaches further, or else the later.
    So one side of a merge is read whole, and appending to the file never changes which.
    """
    runs: list[list[tuple[int, bytes, Head]]] = []
    for event in events:
        if not runs or event[2].seq != runs[-1][-1][2].seq + 1:
            runs.append([])
        runs[-1].append(event)
    by_seq = {event[2].seq: event for run in sorted(runs, key=lambda run: run[-1][2].seq) for event in run}
    kept = [by_seq[seq] for seq in sorted(by_seq)]
    data = b"".join(line.rstrip() + b"\n" for _, line, _ in kept)
    left_out = frozenset(offset for offset, _, _ in events) - {offset for offset, _, _ in kept}
    return SortedLog(data, left_out), replace(kept[-1][2], messages=max(head.messages for _, _, head in events))


def bracket(file: BinaryIO, end: int, is_past: Callable[[Head], bool]) -> tuple[int, int]:
    """Two nearby line starts: no event before the first `is_past`, and every one from the second on is.

    The probes look near the start, then gallop back from the end before they bisect. So the opening
    events and the recent ones, which are all that a context needs, cost the same in a log of any length.
    """
    low, high, limit, stride = 0, end, end, _BLOCK
    while limit - low > _BLOCK:
        probe = min(_OPENING, end // 2) if stride == _BLOCK else max((low + limit) // 2, limit - stride // 4)
        stride *= 4
        file.seek(probe)
        start = probe + len(file.readline())
        found = ((at, d[0]) for at, line in forward(file, start, high) if (d := lines.decode(line)))
        offset, event = next(found, (high, None))
        if event is None or is_past(event.head):
            high, limit = offset, probe
        else:
            low = offset
    return low, high


def forward(file: BinaryIO, start: int, end: int) -> Lines:
    file.seek(start)
    while start < end and (line := file.readline()):
        yield start, line
        start += len(line)


def backward(file: BinaryIO, end: int) -> Lines:
    rest, size = b"", _BLOCK
    while end:
        start = max(0, end - size)
        file.seek(start)
        data = file.read(end - start) + rest
        stop = len(data)
        while begin := data.rfind(b"\n", 0, stop - 1) + 1:
            yield start + begin, data[begin:stop]
            stop = begin
        rest, end = data[:stop], start
        size = max(min(size * 2, 64 * _BLOCK), len(rest))  # Doubling keeps a huge line linear.
    if rest:
        yield 0, rest


def _is_torn(line: bytes) -> bool:
    """Whether `line` is the start of a write that was cut short. Any other broken line may have been acknowledged."""
    could_be_torn = len(line) < _SHORTEST_LINE or re.fullmatch(_LINE_START, line)
    return bool(could_be_torn) and not line.endswith(b"\n") and _json_length(line) is None


def _most_events_in(damaged: bytes) -> int:
    if is_merge_marker(damaged):
        return 0
    return 1 if _json_length(damaged) == len(damaged.rstrip()) else max(1, len(damaged) // _SHORTEST_LINE)


def _json_length(line: bytes) -> int | None:
    """The length of the whole JSON value that `line` starts with, if it starts with one."""
    try:
        return json.JSONDecoder().raw_decode(line.decode("latin-1"))[1]
    except (ValueError, RecursionError):
        return None
