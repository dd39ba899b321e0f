"""One log as a file of JSON lines. Writers hold its lock; readers need none."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

from everlog.core.errors import ConflictError
from everlog.core.records import Head, Record
from everlog.store import lines
from everlog.store.disk import draft_of, explained, private, replacing, stamp_of, sync_folder

_BLOCK = 4096
_OPENING = 2 * _BLOCK


@dataclass(frozen=True, slots=True)
class _Tail:
    head: Head
    end: int
    """Where the finished writes end. Anything after it was torn, and never acknowledged."""
    has_newline: bool = True


class LogFile:
    def __init__(self, path: Path, report: Callable[[str], None]) -> None:
        self.path = path
        self._report = report
        self._known = "", _Tail(Head(), 0)
        self._last_read = _Tail(Head(), 0)

    def head(self) -> Head:
        with explained("read", self.path):
            try:
                stamp, tail = self._known
                if stamp == stamp_of(self.path.stat()):
                    return tail.head
                with self.path.open("rb") as file:
                    return self._tail(file).head
            except FileNotFoundError:
                return Head()

    def read(self, is_wanted: Callable[[Head], bool]) -> Iterator[Record]:
        """The events from the first that `is_wanted`, which must then hold for all later ones."""
        with explained("read", self.path):
            if not self.path.exists():
                return
            with self.path.open("rb") as file:
                last, tail = self._last_read, self._tail(file)
                self._last_read = tail
                start = last.end if _goes_on_at(file, last, is_wanted) else _bracket(file, tail.end, is_wanted)[0]
                yield from (e for e in self._events(_lines(file, start, tail.end)) if is_wanted(e.head))

    def read_back(self, before: int | None) -> Iterator[Record]:
        with explained("read", self.path):
            if not self.path.exists():
                return
            with self.path.open("rb") as file:
                end = self._tail(file).end
                if before is not None:
                    _, end = _bracket(file, end, lambda head: head.seq >= before)
                yield from (e for e in self._events(_lines_back(file, end)) if before is None or e.head.seq < before)

    def append(self, events: Sequence[Record], expected: Head | None) -> list[Record]:
        # Unbuffered, or closing the file would retry a write that has just been taken back.
        with open(self.path, "a+b", buffering=0, opener=private) as file:
            tail = self._tail(file)
            if expected not in (None, tail.head):
                raise ConflictError(f"{self.path} changed while it was being read. Read it again.")
            head, placed = tail.head, []
            for event in events:
                head = head.after(event.kind)
                placed.append(event.placed(head))
            data = b"".join(lines.encode(event, more=event is not placed[-1]) for event in placed)
            end = _write_at(file, tail.end, data if tail.has_newline else b"\n" + data)
            self._known = stamp_of(os.fstat(file.fileno())), _Tail(head, end)
        if not tail.end:
            sync_folder(self.path.parent)
        return placed

    def rewrite(
        self, change: Callable[[Record], Record], is_unwanted: Callable[[bytes], bool] = lambda _: False
    ) -> None:
        with replacing(self.path) as new, self.path.open("rb") as old:
            tail = self._tail(old)
            for _, line in _lines(old, 0, tail.end):
                new.write(lines.rewritten(line, change, tail.head.generation + 1, is_unwanted))

    def fragments(self) -> Iterator[bytes]:
        """Each damaged line, a torn ending, and the draft of a rewrite that was cut short."""
        with self.path.open("rb") as file:
            end = self._tail(file).end
            for offset, line in _lines(file, 0, os.fstat(file.fileno()).st_size):
                if line.strip() and line != lines.ERASED_LINE and (offset >= end or not lines.decode(line)):
                    yield line
        with suppress(FileNotFoundError), draft_of(self.path).open("rb") as file:
            yield from file

    def _tail(self, file: BinaryIO) -> _Tail:
        status = os.fstat(file.fileno())
        stamp, tail = self._known
        if stamp != stamp_of(status):
            tail = _find_tail(file, status.st_size)
            self._known = stamp_of(status), tail
        return tail

    def _events(self, found: Iterator[tuple[int, bytes]]) -> Iterator[Record]:
        for offset, line in found:
            if decoded := lines.decode(line):
                yield decoded[0]
            elif line.strip():
                self._report(
                    f"{self.path} has a damaged line at byte {offset}, which is skipped. "
                    "Repair it in an editor or restore it from a backup; the other lines are unaffected."
                )


def _write_at(file: BinaryIO, end: int, data: bytes) -> int:
    """Put `data` durably after `end`, or leave nothing there. Return the new end."""
    try:
        if file.seek(0, os.SEEK_END) != end:
            file.truncate(end)
        rest = memoryview(data)
        while rest:
            rest = rest[file.write(rest) :]
        os.fsync(file.fileno())
    except BaseException:
        file.truncate(end)
        raise
    return end + len(data)


def _find_tail(file: BinaryIO, size: int) -> _Tail:
    end, damaged = size, 0
    for offset, line in _lines_back(file, size):
        decoded = lines.decode(line)
        is_unfinished = decoded[1] if decoded else not line.endswith(b"\n")
        if is_unfinished and not damaged:
            end = offset
        elif decoded:
            # A damaged line may have been a message, and its ref must never name another.
            head = decoded[0].head
            head = replace(head, seq=head.seq + damaged, messages=head.messages + damaged)
            return _Tail(head, end, line.endswith(b"\n"))
        elif line.strip():
            damaged += 1
    return _Tail(Head(damaged, damaged), end)


def _goes_on_at(file: BinaryIO, last: _Tail, is_wanted: Callable[[Head], bool]) -> bool:
    """Whether the wanted events begin where the log ended when it was last read, as they do in an agent's loop."""
    if is_wanted(last.head) or not is_wanted(last.head.after("message")):
        return False
    file.seek(last.end)
    return file.read(30).startswith(b'{"seq":%d,' % (last.head.seq + 1))


def _bracket(file: BinaryIO, end: int, is_past: Callable[[Head], bool]) -> tuple[int, int]:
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
        found = ((at, d[0]) for at, line in _lines(file, start, high) if (d := lines.decode(line)))
        offset, event = next(found, (high, None))
        if event is None or is_past(event.head):
            high, limit = offset, probe
        else:
            low = offset
    return low, high


def _lines(file: BinaryIO, start: int, end: int) -> Iterator[tuple[int, bytes]]:
    file.seek(start)
    while start < end and (line := file.readline()):
        yield start, line
        start += len(line)


def _lines_back(file: BinaryIO, end: int) -> Iterator[tuple[int, bytes]]:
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
