"""Copies a transcript into its session, whole or as it grows. `import` and the hooks both come through here.

The last message of each write carries a bookmark: where its line starts in the file. If that line is still
there, reading goes on from it. If not, the file was rewritten, and source ids tell which of its lines are new.
"""

import copy
import time
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from itertools import islice
from pathlib import Path

from everlog.core.errors import ConflictError
from everlog.integrations.importing.parser import LineParser, TranscriptParser, TreeParser, Undo
from everlog.integrations.importing.reading import FileReport, JsonLine, Progress, json_lines
from everlog.integrations.importing.transcripts import HOSTS_WITH_HOOKS, recognise
from everlog.integrations.importing.writer import SessionWriter
from everlog.log.events import Message, Rewind
from everlog.log.session_log import SessionLog
from everlog.store import ERASURES, Store

_BATCH_BYTES = 2**20
_RECENT = 500
"""How many messages are checked for a line that the host has written twice."""
_SCAN_STEP = 500
"""How many stored messages are scanned between two reports of progress, and before a deadline counts."""


def capture(store: Store, path: Path, *, session: str = "", deadline: float | None = None) -> FileReport:
    """Store the messages of a transcript that its session lacks. A file that has none yet is no error.

    Past `deadline`, a `time.monotonic()` value, it stores what it has read and leaves the rest for the next call.
    `session` picks one from a database.
    """
    report = FileReport(str(path))
    if path.exists() and (parser := recognise(path, HOSTS_WITH_HOOKS, session=session, report=report)):
        store_transcript(store, parser, report, deadline=deadline)
    return report


def warning_for(path: Path, report: FileReport) -> str | None:
    """Names the last place that could not be read, and not the cause, which may quote the conversation."""
    if not report.problems:
        return None
    place = report.problems[-1].partition(": ")[0]
    return f"{path} cannot be read at {place}, which was left out. To see why, import the file into a new `--store`."


def store_transcript(
    store: Store,
    parser: TranscriptParser,
    report: FileReport,
    *,
    deadline: float | None = None,
    progress: Progress | None = None,
) -> None:
    """`parser` must have read nothing yet, and is left so. A tree is stored whole, whatever the deadline."""
    if isinstance(parser, TreeParser):
        from everlog.integrations.importing.trees import TreeStorer  # Late, to keep most hooks quick.

        return TreeStorer(store, report, lambda: progress(0) if progress else None).store(parser)
    assert isinstance(parser, LineParser)
    report.kind, report.sessions = parser.HOST, [parser.session]
    log = SessionLog(store, parser.session)
    while True:
        try:
            _Capture(log, copy.deepcopy(parser), report, deadline).run(progress)
        except ConflictError:  # Another writer got further. Go on from where it stopped.
            report.skipped.clear()
            report.finished = True
        else:
            return None


class _Capture:
    """One attempt. It raises `ConflictError` if someone else writes to the log meanwhile."""

    def __init__(self, log: SessionLog, parser: LineParser, report: FileReport, deadline: float | None) -> None:
        self._log, self._parser, self._report, self._deadline = log, parser, report, deadline
        self._writer = SessionWriter(log, parser)
        self._ahead: Counter[str | None] = Counter()
        """The source ids of stored messages whose lines have yet to be read."""
        self._newest: Message | Rewind | None = None
        """The last stored event, until its line has been read."""
        self._recent: deque[str | None] | None = None
        self._batch: list[Message] = []
        self._output_length = 0
        """How much tool output the batch has from outside the transcript."""
        self._bookmark: JsonLine | None = None
        """The line of the batch's last message, if reading could go on from there."""

    def run(self, progress: Progress | None) -> None:
        missed = self._missed_details()
        batch_start, lines = None, self._unread_lines(progress)
        self._parser.details |= missed | self._parser.details_elsewhere()
        self._writer.saved_details = {} if missed else self._writer.saved_details
        for line in lines:
            batch_start = line.offset if batch_start is None else batch_start
            previous = self._parser.at, self._parser.source
            for item in self._parser.parse(line.value, f"line {line.number}", self._report):
                if isinstance(item, Undo):
                    self._rewind(item, f"undo/{line.number}")
                else:
                    self._add(item, line, previous)
            if line.offset - batch_start + self._output_length > _BATCH_BYTES:
                self._save()
                batch_start = line.offset
                if progress:
                    progress(line.offset)
            # Every call stores something, however little time it has.
            if (self._batch or self._report.added or self._ahead) and self._is_late():
                self._report.finished = False
                break
        self._save(is_end=self._report.finished)
        if self._report.finished:
            self._writer.append([])

    def _unread_lines(self, progress: Progress | None) -> Iterator[JsonLine]:
        is_rewritten = False
        for event in self._stored():
            if not is_rewritten and isinstance(event, Message) and event.bookmark:
                if lines := self._lines_after(event, *event.bookmark):
                    return lines
                is_rewritten = True
            self._newest = self._newest or event
            if isinstance(event, Message):
                self._ahead[event.source] += 1
            if progress and len(self._ahead) % _SCAN_STEP == 0:
                progress(0)  # Nothing is read yet, but a hook has to know that the work goes on.
            if len(self._ahead) > _SCAN_STEP and self._is_late():
                self._report.finished = False
                return iter(())
        return json_lines(self._parser.path, self._report)

    def _stored(self) -> Iterator[Message | Rewind]:
        """What earlier captures stored, newest first."""
        events = self._log.read_back(before=self._writer.head.seq + 1)
        return (event for event in events if isinstance(event, Message | Rewind) and event.source)

    def _lines_after(self, event: Message, offset: int, number: int) -> Iterator[JsonLine] | None:
        """None unless the event's line is still where its bookmark says."""
        path, unreported = self._parser.path, FileReport("")
        line = next(json_lines(path, unreported, offset, number), None)
        trial = copy.deepcopy(self._parser)
        found = trial.parse(line.value, "", unreported)[-1:] if line else []
        if not line or not any(isinstance(each, Message) and _has_same_line(each, event) for each in found):
            return None
        self._parser.resume_after(line, event)
        self._parser.details, self._writer.saved_details = trial.details, dict(trial.details)
        return islice(json_lines(path, self._report, offset, number), 1, None)

    def _add(self, message: Message, line: JsonLine, previous: tuple[datetime, str]) -> None:
        self._note_read(message.source)
        is_new = self._is_new(message, previous)
        self._bookmark = line if is_new and self._parser.can_resume else None
        if is_new:
            message, length = self._parser.with_saved_output(message, self._report)
            self._batch.append(message)
            self._output_length += length

    def _rewind(self, undo: Undo, source: str) -> None:
        """An undo on a line before the last stored one was applied already, or would now abandon too much."""
        if self._newest and (undo.at <= self._newest.at or source == self._newest.source):
            self._note_read(source)
            return
        self._save()
        live = (event for event in self._log.live_back(self._writer.head) if isinstance(event, Message))
        if first := undo.first_withdrawn(live):
            self._writer.append([Rewind(to=first.number - 1, at=undo.at, source=source)])

    def _note_read(self, source: str | None) -> None:
        if self._newest and self._newest.source == source:
            self._newest = None

    def _is_new(self, message: Message, previous: tuple[datetime, str]) -> bool:
        may_be_repeated = message.at < previous[0] or message.source == previous[1]
        if self._recent is None and may_be_repeated and self._parser.REPEATS_LINES:
            stored = [event.source for event in islice(self._stored(), _RECENT)]
            self._recent = deque([*reversed(stored), *(each.source for each in self._batch)], _RECENT)
        is_new = message.source not in self._ahead and message.source not in (self._recent or ())
        self._ahead[message.source] -= 1
        if self._ahead[message.source] <= 0:
            del self._ahead[message.source]
        if self._recent is not None:
            self._recent.append(message.source)
        return is_new

    def _is_late(self) -> bool:
        return self._deadline is not None and time.monotonic() >= self._deadline

    def _save(self, *, is_end: bool = False) -> None:
        if not self._batch:
            return
        events = self._batch
        if erasure := next(self._log.store.read_back(ERASURES), None):
            from everlog.integrations.importing.forks import without_erased  # Late, to keep most hooks quick.

            events = without_erased(self._log.store, self._parser, events, erasure.written)
        if self._bookmark and (is_end or not self._ahead):  # It promises that no stored message comes after it.
            events[-1] = replace(events[-1], bookmark=[self._bookmark.offset, self._bookmark.number])
        self._writer.append(events)
        self._report.added += len(events)
        for event in events:
            self._parser.originals.pop(event.source, None)
        self._batch, self._output_length = [], 0

    def _missed_details(self) -> dict[str, str]:
        """The whole file's details, for a log that was imported without any. A hook has no time to read them."""
        is_due = self._deadline is None and self._writer.head.messages and not self._writer.head.generation
        if not is_due or any(each.name == "host" for each in self._log.details()):
            return {}
        parser, unreported = copy.deepcopy(self._parser), FileReport("")
        for line in json_lines(parser.path, unreported):
            parser.parse(line.value, "", unreported)
        return parser.details | self._parser.details_elsewhere()


def _has_same_line(read: Message, stored: Message) -> bool:
    """A source id may end in the message's place among its neighbours, which its line alone does not tell."""
    return (read.source or "").partition("/")[0] == (stored.source or "").partition("/")[0]
