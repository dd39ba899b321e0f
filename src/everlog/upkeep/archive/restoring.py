"""Restores an archive. All of it is checked before anything is written, and an interrupted restore can be resumed."""

import json
import re
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from everlog.core.errors import EverlogError
from everlog.core.records import Document, Head, Record
from everlog.core.refs import check_name
from everlog.core.settings import read_settings
from everlog.store import ERASURES, SESSIONS, SETTINGS_FILE, Store, lines
from everlog.store.base import check_size
from everlog.store.disk import explained
from everlog.upkeep.archive import format

_MAX_LINE = 256 * 2**20
_MAX_GROWTH, _ALWAYS_ALLOWED = 200, 2**30
"""An archive may unpack to this many times its size, or to this many bytes. Real ones grow about tenfold."""
_MAX_GENERATION = 1_000
_BATCH_BYTES = 2**20
_ELSEWHERE = "Nothing was changed. Import it into a new store, or into a new space with --space."


class Restored(NamedTuple):
    """What was added."""

    sessions: list[str]
    messages: int
    files: int


class _MalformedError(Exception):
    """Says what is wrong with the archive."""


def restore(store: Store, path: Path) -> Restored:
    try:
        with explained("read", path), zipfile.ZipFile(path) as zip:
            logs, files = _members(zip, path.stat().st_size)
            _check(store, zip, logs, files)
            # Without the lock, a reader could find notes in the history but not yet in a file, and log them as deleted.
            with store.lock("notes"):
                added = {log: _restore_log(store, log, _events(zip, member)) for log, member in logs.items()}
                written = sum(_restore_document(store, _document(zip, member)) for member in files)
    except (_MalformedError, zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeError) as error:
        raise EverlogError(f"{path} is not a sound everlog archive: {error}. Export it again.") from None
    sessions = [log.removeprefix(SESSIONS) for log, count in added.items() if count and log.startswith(SESSIONS)]
    return Restored(sessions, sum(added.values()), written)


def _members(zip: zipfile.ZipFile, size: int) -> tuple[dict[str, zipfile.ZipInfo], list[zipfile.ZipInfo]]:
    members = format.members_of(zip)
    if (unpacked := sum(member.file_size for member in members)) > max(_ALWAYS_ALLOWED, size * _MAX_GROWTH):
        raise _MalformedError(f"it would unpack to {unpacked >> 20:,} MB, over {_MAX_GROWTH} times its size")
    if len({member.filename for member in members}) < len(members):
        raise _MalformedError("it has two members of one name")
    if any(m.flag_bits & 1 or m.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for m in members):
        raise _MalformedError("it is encrypted, or compressed in an unusual way")
    _check_manifest(zip, {member.filename: member for member in members})
    logs, files = {}, []
    for member in members:
        name, log = member.filename, format.log_of(member.filename)
        if name.startswith(format.FILES):
            files.append(member)
        elif re.fullmatch(f"{SESSIONS}.+|[a-z_-]{{1,40}}", log) and format.member_of(log) == name:
            check_name(log.removeprefix(SESSIONS), "session id")
            logs[log] = member
        elif name != format.MANIFEST:
            raise _MalformedError(f"{name[:200]!r} is neither a log nor a file of a store")
    return logs, files


def _check_manifest(zip: zipfile.ZipFile, members: dict[str, zipfile.ZipInfo]) -> None:
    try:
        with zip.open(members[format.MANIFEST]) as member:
            is_newer = json.loads(member.read(2**16))["format"] > format.VERSION
    except (ValueError, KeyError, TypeError, RecursionError):
        raise _MalformedError(f"{format.MANIFEST} does not give its format") from None
    if is_newer:
        raise EverlogError(f"{zip.filename} was written by a newer everlog. Upgrade everlog; the store is unchanged.")


def _check(store: Store, zip: zipfile.ZipFile, logs: dict[str, zipfile.ZipInfo], files: list[zipfile.ZipInfo]) -> None:
    erasures = sum(1 for _ in _events(zip, logs[ERASURES])) if ERASURES in logs else 0
    if store.head(ERASURES).seq > erasures:
        raise EverlogError(f"Something was erased from this store, and {zip.filename} may hold it. {_ELSEWHERE}")
    for log, member in logs.items():
        stored, end = store.read(log), store.head(log).seq
        for event, _ in _events(zip, member):
            if event.head.seq <= end and _content(next(stored, None)) != _content(event):
                raise EverlogError(f"The store has another {_described(log)} than {zip.filename}. {_ELSEWHERE}")
    for member in files:
        document = _document(zip, member)
        store.resolve(document.path)
        if document.path == SETTINGS_FILE:
            read_settings(document)
        if (old := store.document(document.path)) and old.data != document.data:
            raise EverlogError(f"The store has another {document.path} than {zip.filename}. {_ELSEWHERE}")


def _described(log: str) -> str:
    return f"session {log.removeprefix(SESSIONS)}" if log.startswith(SESSIONS) else f"{log} log"


def _content(event: Record | None) -> Record | None:
    return event and event.placed(replace(event.head, generation=0, epoch=0))


def _events(zip: zipfile.ZipFile, member: zipfile.ZipInfo) -> Iterator[tuple[Record, int]]:
    """Each event, and its size in bytes."""
    head = Head()
    with zip.open(member) as file:
        while line := file.readline(_MAX_LINE):
            event, _ = lines.decode(line) or (None, False)
            if event is None or replace(event.head, generation=0) != (head := head.after(event.kind)):
                raise _MalformedError(f"an event of {member.filename} is damaged or out of order, near line {head.seq}")
            yield event, len(line)


def _document(zip: zipfile.ZipFile, member: zipfile.ZipInfo) -> Document:
    path = member.filename.removeprefix(format.FILES)
    check_size(path, member.file_size)
    try:  # A member that was edited or added with another program has only ZIP's own time.
        text = member.comment.decode() or "{:04}-{:02}-{:02}T{:02}:{:02}:{:02}".format(*member.date_time)
        modified = datetime.fromisoformat(text).astimezone(UTC)
    except (ValueError, OverflowError):
        raise _MalformedError(f"{path[:200]!r} has no usable time") from None
    with zip.open(member) as file:
        return Document(path, file.read(member.file_size), modified)


def _restore_log(store: Store, log: str, events: Iterator[tuple[Record, int]]) -> int:
    """Append the events that the store lacks. Return how many of them are messages."""
    start = head = store.head(log)
    for batch in _batches(islice(events, head.seq, None)):
        head = store.append(log, batch, expected=head)[-1].head
        # An import goes by the generation to know that a session was erased from, and only a rewrite raises it.
        while head.generation < min(batch[0].head.generation, _MAX_GENERATION):
            store.rewrite(log, lambda event: event)
            head = store.head(log)
    return head.messages - start.messages


def _batches(events: Iterator[tuple[Record, int]]) -> Iterator[list[Record]]:
    """The first event of an erased-from log comes alone, so that raising the generation copies only one line."""
    batch: list[Record] = []
    room = _BATCH_BYTES
    for event, size in events:
        batch.append(event)
        if (room := room - size) < 0 or (event.head.seq == 1 and event.head.generation):
            yield batch
            batch, room = [], _BATCH_BYTES
    if batch:
        yield batch


def _restore_document(store: Store, document: Document) -> bool:
    if store.document(document.path):
        return False
    store.write(document.path, document.data, expected=None, modified=document.modified)
    return True
