"""One log as a file of JSON lines. Writers hold its lock; readers need none.

Other programs touch the file too: editors, git and sync tools. So each call compares the file with what the last one
saw, and unless it has only grown, the log gets a new `Head.epoch`, which tells every cache above to start again.
"""

import io
import operator
import os
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from typing import BinaryIO, NamedTuple

from everlog.core.errors import ConflictError
from everlog.core.records import Head, Record
from everlog.store import lines, scan
from everlog.store.base import EPOCHS, SeqFilter
from everlog.store.disk import draft_of, explained, private, replacing, stamp_of, sync_folder


class _State(NamedTuple):
    """The file as it was last seen. Threads share it, and only ever replace it whole."""

    stamp: str = ""
    status: os.stat_result | None = None
    head: Head = Head()
    """Its numbers include the events that damaged lines at the end may have held. `Head()` if the log is empty."""
    epoch: int = 0
    tail: scan.Tail = scan.Tail()
    checksum: int = 0
    """The CRC-32 of the bytes from `tail.start` to `tail.end`."""
    highest: tuple[int, int] = (0, 0)
    """The highest event and message numbers that the file has ever had, which are never given out again."""
    is_out_of_order: bool = False
    sorted: scan.SortedLog | None = None
    """What readers get instead of a file that is out of order."""


class LogFile:
    def __init__(self, path: Path, report: Callable[[str], None], check_store: Callable[[], object]) -> None:
        """`check_store` is called when the file is missing, and raises if the whole store is."""
        self.path = path
        self._report, self._check_store = report, check_store
        self._known = _State()
        self._last_read = Head(), 0
        """The head at the last forward read, and the offset at which the next event would start."""

    def head(self) -> Head:
        try:  # Every add and every context asks, so this is the short way.
            if (known := self._known).stamp == stamp_of(os.stat(self.path)):
                return known.head
            with open(self.path, "rb", buffering=0) as file:
                return self._state(file).head
        except OSError:
            with self._reading() as (_, _, head):  # This deals with a missing file, and explains any other error.
                return head

    def forget(self) -> None:
        """The file is gone. A new one starts again from 1, and no cache takes it for the old."""
        self._known = _State(epoch=next(EPOCHS))

    def has_only_grown(self, stamp: str) -> bool:
        """Whether the file is as it was at `stamp`, or a new event starts exactly where it then ended."""
        size, modified, _ = map(int, stamp.split(":"))
        with explained("read", self.path), suppress(FileNotFoundError), self.path.open("rb") as file:
            status = os.fstat(file.fileno())
            file.seek(size)
            return (status.st_size, status.st_mtime_ns) == (size, modified) or file.read(7) == b'{"seq":'
        return False

    def has_torn_end(self) -> bool:
        with suppress(OSError), self.path.open("rb") as file:  # Reading the log reports why it cannot be opened.
            return self._state(file).tail.end < os.fstat(file.fileno()).st_size
        return False

    def read(self, is_wanted: Callable[[Head], bool]) -> Iterator[Record]:
        """The events from the first that `is_wanted`, which must then hold for all later ones."""
        with self._reading() as (file, end, head):
            (last, start), self._last_read = self._last_read, (head, end)
            if not (head.extends(last) and _continues_at(file, start, last, is_wanted)):
                start, _ = scan.bracket(file, end, is_wanted)
            events = self._events(scan.forward(file, start, end), head.epoch, operator.lt)
            yield from (event for event in events if is_wanted(event.head))

    def read_back(self, before: int | None) -> Iterator[Record]:
        with self._reading() as (file, end, head):
            if before is not None:
                _, end = scan.bracket(file, end, lambda each: each.seq >= before)
            events = self._events(scan.backward(file, end), head.epoch, operator.gt)
            yield from (event for event in events if before is None or event.head.seq < before)

    def append(self, events: Sequence[Record], expected: Head | None, opening: Sequence[Record]) -> list[Record]:
        # Unbuffered, or closing the file would retry a write that has just been taken back.
        with open(self.path, "a+b", buffering=0, opener=private) as file:
            state = self._state(file)
            if expected not in (None, state.head):
                raise ConflictError(f"{self.path} changed while it was being read. Read it again.")
            if not events:
                return []
            head = Head(*state.highest, state.head.settings, state.head.generation, state.epoch)
            records = events if state.head.seq else [*opening, *events]
            placed = [record.placed(head := head.after(record.kind)) for record in records]
            encoded = [lines.encode(event, more=event is not placed[-1]) for event in placed]
            data = b"".join(encoded)
            end = _write_at(file, state.tail.end, data if state.tail.has_newline else b"\n" + data)
            self._known = _State(
                stamp=stamp_of(status := os.fstat(file.fileno())),
                status=status,
                head=head,
                epoch=state.epoch,
                tail=scan.Tail(head, end - len(encoded[-1]), end),
                checksum=zlib.crc32(encoded[-1]),
                highest=(head.seq, head.messages),
                is_out_of_order=state.is_out_of_order,
                sorted=state.sorted and state.sorted._replace(data=state.sorted.data + data),
            )
        if not state.tail.end:
            sync_folder(self.path.parent)
        return placed[-len(events) :]

    def rewrite(
        self,
        change: Callable[[Record], Record],
        is_unwanted: Callable[[bytes], bool] = lambda _: False,
        only: SeqFilter = None,
    ) -> None:
        # If the log is a link, replacing the link would leave the old text in its target.
        with replacing(self.path.resolve()) as new, self.path.open("rb") as old:
            state = self._state(old)
            for offset, line in scan.forward(old, 0, state.tail.end):
                if state.sorted and offset in state.sorted.left_out and is_unwanted(line):
                    line = lines.ERASED_LINE
                new.write(lines.rewritten(line, change, state.head.generation + 1, is_unwanted, only))

    def batches(self) -> Iterator[list[bytes]]:
        """Every line of the file as it is, some hundred at a time."""
        with explained("read", self.path), suppress(FileNotFoundError), self.path.open("rb") as file:
            while batch := file.readlines(2**16):
                yield batch

    def fragments(self) -> Iterator[bytes]:
        """All that `read` leaves out: damaged and repeated lines, a torn ending, and the draft of a killed rewrite."""
        with self.path.open("rb") as file:
            state = self._state(file)
            left_out = state.sorted.left_out if state.sorted else ()
            for offset, line in scan.forward(file, 0, os.fstat(file.fileno()).st_size):
                is_read = offset < state.tail.end and offset not in left_out and lines.decode(line)
                if not is_read and line.strip() and line != lines.ERASED_LINE:
                    yield line
        with suppress(FileNotFoundError), draft_of(self.path.resolve()).open("rb") as file:
            yield from file

    @contextmanager
    def _reading(self) -> Iterator[tuple[BinaryIO, int, Head]]:
        """A file with the log's events in order, the offset at which they end, and the head."""
        had_events = self._known.head.seq  # Asked first, since another thread may create the file after it is missed.
        with explained("read", self.path):
            try:
                file: BinaryIO = self.path.open("rb")
            except (FileNotFoundError, NotADirectoryError):
                self._check_store()
                if had_events:
                    self._report(f"{self.path} was deleted while it was open. If that was a mistake, restore it.")
                    self.forget()
                yield io.BytesIO(), 0, Head()
                return
            with file:
                state = self._state(file)
                if state.sorted:
                    yield io.BytesIO(state.sorted.data), len(state.sorted.data), state.head
                else:
                    yield file, state.tail.end, state.head

    def _state(self, file: BinaryIO) -> _State:
        """Bring what is known of the file up to date."""
        known, status = self._known, os.fstat(file.fileno())
        if known.stamp == stamp_of(status):
            return known
        tail = scan.find_tail(file, status.st_size)
        was_rewritten = tail.head.generation > known.head.generation  # The generation tells the caches of that.
        has_same_end = _checksum(file, known.tail) == known.checksum
        has_only_grown = has_same_end and not _was_overwritten(known, status)
        # A file with no link is an old one that this thread opened just before an erase replaced it.
        if not has_same_end and not was_rewritten and status.st_nlink:
            self._report(
                f"{self.path} was replaced or edited while it was open, and is read as it is now. "
                "If messages are missing from it, look for a conflict copy or a backup."
            )
        head, ordered = tail.head, None
        if known.is_out_of_order or not scan.ends_in_order(file, tail, known.tail.start if has_only_grown else 0):
            ordered, head = self._sorted(file, tail) or (None, head)
        epoch = known.epoch if (has_only_grown or was_rewritten) and not ordered else next(EPOCHS)
        # A damaged line may have been a message, whose ref must never name another, or the settings in force.
        seq, messages = head.seq + tail.hidden, head.messages + tail.hidden
        head = Head(seq, messages, seq if tail.hides_settings else head.settings, head.generation, epoch)
        self._known = state = _State(
            stamp=stamp_of(status),
            status=status,
            head=head if seq else Head(),
            epoch=epoch,
            tail=tail,
            checksum=_checksum(file, tail),
            highest=(max(seq, known.highest[0]), max(messages, known.highest[1])),
            is_out_of_order=bool(ordered),
            sorted=ordered,
        )
        return state

    def _sorted(self, file: BinaryIO, tail: scan.Tail) -> tuple[scan.SortedLog, Head] | None:
        """Read the whole file. Unless its events are in order, report that, and sort them."""
        file.seek(0)
        found = scan.forward(io.BytesIO(file.read()), 0, tail.end)  # A writer's file is unbuffered.
        events = [(offset, line, event.head) for offset, line in found if (event := self._decoded(offset, line, 0))]
        for (_, _, earlier), (offset, _, later) in pairwise(events):
            if later.seq <= earlier.seq:
                self._report(
                    f"{self.path} is out of order: event {later.seq} follows event {earlier.seq} at byte {offset}. "
                    "Its events are read in order, and of lines with one number only one is read. In an "
                    "editor, keep one side of a merge, delete repeated lines, and put the rest in order."
                )
                return scan.in_order(events)
        return None

    def _events(self, found: scan.Lines, epoch: int, is_in_order: Callable[[int, int], bool]) -> Iterator[Record]:
        previous = 0
        for offset, line in found:
            if event := self._decoded(offset, line, epoch):
                if previous and not is_in_order(previous, event.head.seq) and not self._known.is_out_of_order:
                    self._known = self._known._replace(stamp="", is_out_of_order=True)
                    self.head()  # Reports the disorder, and sorts the log for later readers.
                previous = event.head.seq
                yield event

    def _decoded(self, offset: int, line: bytes, epoch: int) -> Record | None:
        if decoded := lines.decode(line, epoch):
            return decoded[0]
        if scan.is_merge_marker(line):
            self._report(f"{self.path} has git's merge markers. In an editor, keep one side, and delete the markers.")
        elif line.strip():
            self._report(
                f"{self.path} has a damaged line at byte {offset}, which is skipped. "
                "Repair it in an editor or restore it from a backup; the other lines are unaffected."
            )
        return None


def _was_overwritten(known: _State, new: os.stat_result) -> bool:
    """Whether it is another file under the same name, or was written to and kept its size.

    An append looks like that only for the instant between its change of the time and of the size. That costs a cache.
    """
    if (old := known.status) is None or not known.tail.end:
        return False
    return old.st_ino != new.st_ino or (old.st_size == new.st_size and old.st_mtime_ns != new.st_mtime_ns)


def _checksum(file: BinaryIO, tail: scan.Tail) -> int:
    file.seek(tail.start)
    return zlib.crc32(file.read(tail.end - tail.start))


def _continues_at(file: BinaryIO, offset: int, last: Head, is_wanted: Callable[[Head], bool]) -> bool:
    """Whether the wanted events begin at `offset`, just after `last`, as they do in an agent's loop."""
    if is_wanted(last) or not is_wanted(last.after("message")):
        return False
    file.seek(offset)
    return file.read(30).startswith(b'{"seq":%d,' % (last.seq + 1))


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
