"""Writes a space to one archive. It uses only the `Store` interface, so it works on every back end."""

import json
import zipfile
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from everlog.core.errors import EverlogError
from everlog.core.records import Document, Head, Privacy, Record
from everlog.core.times import local
from everlog.core.visibility import Reader
from everlog.formats.content import map_strings
from everlog.log.events import Detail, Dismissal, Event, Message, Observation, decode, encode
from everlog.log.lives import is_life
from everlog.log.redaction import has_words, placeholder, redacted, tombstone
from everlog.log.session_log import Log, SessionLog
from everlog.log.space_logs import FileChanged, MistakesSettled, history_log
from everlog.notes.history import revision_in
from everlog.notes.lookup import visible_part
from everlog.notes.storage import NoteStorage
from everlog.store import ARCHIVE, HISTORY, SESSIONS, SETTINGS_FILE, Store, lines
from everlog.store.disk import explained, replacing
from everlog.upkeep.archive import format
from everlog.upkeep.redaction import redact_document, redact_revision

_MAX_GAP = 100_000
"""The most missing events in a row that tombstones fill. A larger gap means that a number is damaged."""
_END = "end"


@dataclass(frozen=True, slots=True, kw_only=True)
class Export:
    path: str
    audience: Privacy
    is_masked: bool
    sessions: int
    messages: int
    files: int
    left_out: tuple[str, ...]
    """What could not be read, each with its cause."""


def export(store: Store, reader: Reader, path: Path) -> Export:
    """For the store's owner, all of it, word for word. For any other reader, what it may see, with secrets masked."""
    if path.exists() and not format.is_archive(path):
        raise EverlogError(f"{path} exists, and is not an everlog archive. Name a new file, such as memory.zip.")
    logs, paths = store.changes().logs, [*sorted(store.documents()), SETTINGS_FILE]
    if not logs and len(paths) == 1:
        raise EverlogError(f"There is nothing in {store.location} to export. Check --store and --space.")
    left_out: list[str] = []
    heads: dict[str, Head] = {}
    times: dict[str, datetime] = {}
    with explained("write", path), replacing(path) as file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as zip:
        zip.writestr(format.MANIFEST, json.dumps({"format": format.VERSION, "audience": reader.audience}))
        for document in _documents(store, paths, reader, left_out):
            zip.writestr(_file_member(document), document.data, zipfile.ZIP_DEFLATED)
            times[document.path] = document.modified
        for log in logs:
            events = (
                _without_gaps(store, log, left_out)
                if reader.is_person
                else _visible_records(store, log, reader, times, left_out)
            )
            heads[log] = _write_log(zip, log, events)
    sessions = [head for log, head in heads.items() if log.startswith(SESSIONS) and head.seq]
    return Export(
        path=str(path),
        audience=reader.audience,
        is_masked=not reader.is_person,
        sessions=len(sessions),
        messages=sum(head.messages for head in sessions),
        files=len(times),
        left_out=tuple(left_out),
    )


def _file_member(document: Document) -> zipfile.ZipInfo:
    """ZIP's own time is coarse and has no zone, so the exact one is in the member's comment."""
    shown = local(document.modified).timetuple()[:6]
    member = zipfile.ZipInfo(
        format.FILES + document.path, min(max(shown, (1980, 1, 1, 0, 0, 0)), (2107, 1, 1, 0, 0, 0))
    )
    member.comment = document.modified.isoformat().encode()
    return member


def _documents(store: Store, paths: list[str], reader: Reader, left_out: list[str]) -> Iterator[Document]:
    notes = NoteStorage(store).snapshot()
    for path in paths:
        try:
            document = store.document(path)
            if document and (seen := visible_part(document, reader, notes.page)):
                yield seen if reader.is_person else redact_document(seen, reader.shown)
        except EverlogError as error:
            left_out.append(str(error) if reader.is_person else "A file cannot be read. Run `everlog status --check`.")


def _write_log(zip: zipfile.ZipFile, log: str, events: Iterator[Record]) -> Head:
    last = next(events, None)
    if last is None:
        return Head()
    with zip.open(format.member_of(log), "w", force_zip64=True) as member:
        member.write(lines.encode(last))
        for last in events:
            member.write(lines.encode(last))
    return last.head


def _without_gaps(store: Store, log: str, left_out: list[str]) -> Iterator[Record]:
    """A log's records, with a tombstone for each that is damaged or missing, so that every ref keeps its meaning."""
    end = store.head(log)
    head, missing = Head(generation=end.generation), 0
    for record in _with_end_marker(store.read(log), end):
        gap, messages = record.head.seq - head.seq - 1, record.head.messages - head.after(record.kind).messages
        if not 0 <= messages <= gap <= _MAX_GAP:
            raise EverlogError(f"The events of {log} are out of order. `everlog status --check` says where.")
        for filler in (placeholder(record, is_message=at < messages) for at in range(gap)):
            yield filler.placed(head := head.after(filler.kind))
        missing += gap
        if record.kind != _END:
            yield record.placed(head := head.after(record.kind))
    if missing:
        left_out.append(f"{log} has {missing:,} damaged or missing events. Tombstones keep their places.")


def _with_end_marker(events: Iterator[Record], end: Head) -> Iterator[Record]:
    """Damaged lines at the end of a log count too, so a last record marks the log's true end."""
    last = Record(_END, {})
    for last in events:
        yield last
    if last.head.seq < end.seq:
        yield replace(last, kind=_END, head=end.after(_END))


def _visible_records(
    store: Store, log: str, reader: Reader, paths: Collection[str], left_out: list[str]
) -> Iterator[Record]:
    if log == HISTORY:
        head = Head()
        for event in _visible_revisions(store, reader, paths):
            record = encode(redact_revision(event, reader.shown))
            yield record.placed(head := head.after(record.kind))
    elif (privacy := _privacy_of(store, log)) and reader.may_see(privacy):
        yield from (encode(_visible_event(decode(record), reader)) for record in _without_gaps(store, log, left_out))


def _privacy_of(store: Store, log: str) -> Privacy | None:
    """Of a session or a life. None for any other log."""
    if is_life(log):
        return next((event.privacy for event in Log(store, log).read() if isinstance(event, Observation)), None)
    settings = SessionLog(store, log.removeprefix(SESSIONS)).settings() if log.startswith(SESSIONS) else None
    return settings.privacy if settings else None


def _visible_event(event: Event, reader: Reader) -> Event:
    """Compactions and injections become tombstones: they may hold notes that this reader must not see."""
    match event:
        case _ if not has_words(event):
            return event
        case Message() if reader.may_see(event.privacy):
            return redacted(event, reader.shown)
        case Dismissal() if reader.may_see(event.privacy):
            return event
        case Detail() if reader.may_see(event.privacy):
            return replace(event, value=reader.shown(event.value))
        case Observation() if reader.may_see(event.privacy):
            return replace(event, text=reader.shown(event.text), lines=map_strings(event.lines, reader.shown))
    return tombstone(event)


def _visible_revisions(store: Store, reader: Reader, paths: Collection[str]) -> Iterator[Event]:
    """The revisions of notes and files that the reader could see then, and still can."""
    notes = NoteStorage(store).snapshot()
    for event in history_log(store).read():
        if revision := revision_in(event):
            is_visible = revision.note.is_visible(reader) and notes.get(revision.note.ref, reader) is not None
        else:
            path = event.ref if isinstance(event, FileChanged) else ""
            is_visible = reader.may_see(event.privacy) and (path in paths or ARCHIVE + path in paths)
        if is_visible or (isinstance(event, MistakesSettled) and reader.may_see(event.privacy)):
            yield event
