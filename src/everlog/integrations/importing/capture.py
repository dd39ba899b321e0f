"""Copies a transcript into its session, whole or as it grows. `import` and the hooks both come through here.

The last message of each write carries a bookmark: where its line starts in the file. If that line is still
there, reading goes on from it. If not, the file was rewritten, and source ids tell which of its lines are new.
"""

import copy
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import datetime
from itertools import islice
from pathlib import Path

from everlog.core.errors import ConflictError, EverlogError
from everlog.core.records import SessionSettings
from everlog.formats.content import mapping
from everlog.integrations.importing.claude_code import ClaudeCode
from everlog.integrations.importing.codex import Codex
from everlog.integrations.importing.names import project_of, usable_name
from everlog.integrations.importing.parser import TranscriptParser
from everlog.integrations.importing.reading import FileReport, JsonLine, json_lines, modified
from everlog.log.events import Erasure, Event, Message, SettingsChanged
from everlog.log.session_log import SessionLog
from everlog.store import ERASURES, Store

Progress = Callable[[int], None]
"""Told how many bytes of the file have been read."""

_HOSTS: tuple[type[TranscriptParser], ...] = (ClaudeCode, Codex)
_BATCH_BYTES = 2**20
_RECENT = 500
"""How many messages are checked for a line that the host has written twice."""


def recognise(path: Path) -> TranscriptParser | None:
    """A reader for the file, or None if it is not a transcript, or not one yet."""
    for line in islice(json_lines(path, FileReport(str(path))), 10_000):
        fields = mapping(line.value)
        is_bookkeeping = fields.keys() >= {"type", "sessionId"}  # Claude Code's may come first, and have an `input`.
        if (fields.keys() & {"role", "messages", "input"} and not is_bookkeeping) or isinstance(line.value, list):
            break
        for host in _HOSTS:
            if transcript := host.opened_by(fields, modified(path)):
                return transcript
    return None


def events_of(transcript: TranscriptParser, line: JsonLine, report: FileReport) -> list[Message]:
    try:
        read = [] if line.value is None else transcript.read(mapping(line.value))
    except EverlogError as error:
        report.fault(f"line {line.number}", str(error))
        return []
    if isinstance(read, str):
        report.skip(read)
        return []
    return read


def capture(store: Store, path: Path, *, deadline: float | None = None) -> FileReport:
    """Store the messages of a transcript that its session lacks. A file that has none yet is no error.

    Past `deadline`, a `time.monotonic()` value, it stores what it has read and leaves the rest for the next call.
    """
    report = FileReport(str(path))
    if path.exists() and (transcript := recognise(path)):
        store_transcript(store, path, transcript, report, deadline=deadline)
    return report


def store_transcript(
    store: Store,
    path: Path,
    transcript: TranscriptParser,
    report: FileReport,
    *,
    deadline: float | None = None,
    progress: Progress | None = None,
) -> None:
    report.kind, report.sessions = transcript.HOST, [transcript.session]
    log = SessionLog(store, transcript.session)
    while True:
        try:
            _Capture(log, path, copy.deepcopy(transcript), report, deadline).run(progress)
        except ConflictError:  # Another writer got further. Go on from where it stopped.
            report.skipped.clear()
            report.finished = True
        else:
            return


class _Capture:
    """One attempt, which holds only while nobody else writes to the log."""

    def __init__(
        self, log: SessionLog, path: Path, transcript: TranscriptParser, report: FileReport, deadline: float | None
    ) -> None:
        self._log, self._path, self._transcript, self._report = log, path, transcript, report
        self._deadline = deadline
        self._head = log.head()
        self._ahead: Counter[str | None] = Counter()
        """The stored messages that reading has still to pass."""
        self._recent: deque[str | None] | None = None
        self._batch: list[Message] = []

    def run(self, progress: Progress | None) -> None:
        lines = self._unread_lines(progress)
        saved, last_new = None, None
        for line in lines:
            saved = line.offset if saved is None else saved
            previous = self._transcript.at, self._transcript.source
            for event in events_of(self._transcript, line, self._report):
                is_new = self._is_new(event, previous)
                last_new = line if is_new and self._transcript.is_settled else None
                self._batch += [event] if is_new else []
            if line.offset - saved > _BATCH_BYTES:
                self._save(None if self._ahead else last_new)
                saved = line.offset
                if progress:
                    progress(line.offset)
            # Some headway is made on every call, however little time it has.
            if (self._batch or self._report.added or self._ahead) and self._is_late():
                self._report.finished = False
                break
        # A bookmark promises that no stored message comes after it in the file.
        self._save(last_new if self._report.finished or not self._ahead else None)

    def _stored(self) -> Iterator[Message]:
        events = self._log.read_back(before=self._head.seq + 1)
        return (event for event in events if isinstance(event, Message) and event.source)

    def _unread_lines(self, progress: Progress | None) -> Iterator[JsonLine]:
        is_rewritten = False
        for event in self._stored():
            if not is_rewritten and event.bookmark:
                if lines := self._lines_after(event, *event.bookmark):
                    return lines
                is_rewritten = True
            self._ahead[event.source] += 1
            if progress and len(self._ahead) % _RECENT == 0:
                progress(0)  # Nothing is read yet, but a hook has to know that the work goes on.
            if len(self._ahead) > _RECENT and self._is_late():
                self._report.finished = False
                return iter(())
        return json_lines(self._path, self._report)

    def _lines_after(self, event: Message, offset: int, number: int) -> Iterator[JsonLine] | None:
        """None unless the event's line is still where its bookmark says."""
        unheard = FileReport(str(self._path))
        line = next(json_lines(self._path, unheard, offset, number), None)
        found = events_of(copy.deepcopy(self._transcript), line, unheard) if line else []
        if not found or _without_number(found[-1].source) != _without_number(event.source):
            return None
        self._transcript.at, self._transcript.source = event.at, event.source or ""
        return islice(json_lines(self._path, self._report, offset, number), 1, None)

    def _is_new(self, event: Event, previous: tuple[datetime, str]) -> bool:
        is_suspect = event.at < previous[0] or event.source == previous[1]
        if self._recent is None and is_suspect and self._transcript.REPEATS_LINES:
            stored = [e.source for e in islice(self._stored(), _RECENT)]
            self._recent = deque([*reversed(stored), *(e.source for e in self._batch)], _RECENT)
        is_new = event.source not in self._ahead and event.source not in (self._recent or ())
        self._ahead[event.source] -= 1
        if self._ahead[event.source] <= 0:
            del self._ahead[event.source]
        if self._recent is not None:
            self._recent.append(event.source)
        return is_new

    def _is_late(self) -> bool:
        return self._deadline is not None and time.monotonic() >= self._deadline

    def _save(self, bookmarked: JsonLine | None) -> None:
        if not self._batch:
            return
        stored = self._log.settings(self._head)
        settings = self._settings(stored)
        batch = as_erased_elsewhere(self._log.store, self._path, self._batch, settings.parent)
        events = [replace(event, privacy=settings.privacy) for event in batch]
        if bookmarked:
            events[-1] = replace(events[-1], bookmark=[bookmarked.offset, bookmarked.number])
        opening = [] if settings == stored else [SettingsChanged.to(settings)]
        self._head = self._log.append([*opening, *events], expected=self._head)[-1]
        self._report.added += len(events)
        self._batch = []

    def _settings(self, stored: SessionSettings | None) -> SessionSettings:
        transcript = self._transcript
        if stored and self._head.messages and stored.format != transcript.FORMAT:
            raise EverlogError(
                f"The session {transcript.session} exists already, in the {stored.format} format. "
                f"Import {self._path} into another space."
            )
        inherited = SessionLog(self._log.store, transcript.parent).settings() if transcript.parent else None
        settings = stored or inherited or SessionSettings()
        return replace(
            settings,
            format=transcript.FORMAT,
            project=settings.project or project_of(transcript.cwd),
            parent=transcript.parent,
            imported_from=str(self._path.absolute()),
        )


def _without_number(source: str | None) -> str:
    """A message's place among its neighbours cannot be told from its line alone."""
    return (source or "").partition("/")[0]


# Keeps erased words from coming back in a fork, or in a subagent that is stored late.
#
# Claude Code starts a fork's file, beside its parent's, with a copy of the parent's messages under the same ids.
# Nothing in the file names the parent.


def as_erased_elsewhere(store: Store, path: Path, events: list[Message], parent: str | None) -> list[Message]:
    """`events` of the transcript at `path`, each as an erase left it in a neighbouring session, if one did."""
    erasure = next(store.read_back(ERASURES), None)
    older = {event.source: event.at for event in events if erasure and event.at <= erasure.written}
    if not older:
        return events
    copies: dict[str | None, Message] = {
        stored.source: stored
        for log in _rewritten_neighbours(store, path)
        if (first := log.message(1)) and first.at <= max(older.values())
        if (last := log.message(log.head().messages)) and last.at >= min(older.values())
        for stored in log.read()
        if isinstance(stored, Message) and older.get(stored.source) == stored.at
    }
    if parent and (erased_at := _erased_whole(SessionLog(store, parent))):
        copies |= {source: Message(erased=True) for source, at in older.items() if at <= erased_at}
    return [
        replace(copies[e.source], at=e.at, origin=e.origin, source=e.source, bookmark=None, stored=None)
        if e.source in copies
        else e
        for e in events
    ]


def _erased_whole(log: SessionLog) -> datetime | None:
    events = log.read_back() if log.head().generation else ()
    return next((event.written for event in events if isinstance(event, Erasure) and event.whole), None)


def _rewritten_neighbours(store: Store, path: Path) -> Iterator[SessionLog]:
    logs = (SessionLog(store, usable_name(other.stem)) for other in path.parent.glob("*.jsonl") if other != path)
    return (log for log in logs if log.head().generation)
