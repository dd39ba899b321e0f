"""Indexes a text, which is a Markdown file or a long message, a page of passages at a time.

A text is parsed and masked as a whole, since a secret or a privacy mark can span any cut.
"""

import zlib
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING, Self

from everlog.core.errors import EverlogError
from everlog.core.masking import mask
from everlog.core.records import Document, Json
from everlog.log.events import Message
from everlog.log.session_log import SessionLog
from everlog.log.speakers import MessageParser
from everlog.search.index.base import Passage
from everlog.search.index.interface import Transaction
from everlog.search.indexing.batch import PAGE, IndexBatch, IndexItem, PassageCursor
from everlog.search.indexing.logs import LogPosition, message_items, session_of
from everlog.store import Store, report

if TYPE_CHECKING:
    from everlog.notes.storage import Snapshot

FILES = "files/"
"""Starts the source name of a Markdown file."""
_BYTES_PARSED_A_MICROSECOND, _CHARACTERS_MASKED_A_MICROSECOND = 3, 25


@dataclass(slots=True)
class Text:
    """One version of a file or of a long message."""

    first: PassageCursor
    """Where its first passage goes."""
    version: str = ""
    """Empty if the text no longer exists."""
    stamp: str = ""
    work_to_parse: int = 0
    parse: Callable[[], list[IndexItem]] = list
    parsed: list[IndexItem] | None = None

    def items(self) -> list[IndexItem]:
        if self.parsed is None:
            self.parsed = [item for item in self.parse() if item.entry.text]
        return self.parsed


@dataclass(slots=True)
class _Position:
    """How far one version of a text is indexed. Passages with a greater `seq` are left from an earlier version."""

    version: str
    group: int
    cursor: PassageCursor
    items: int = 0
    is_at_end: bool = False

    @classmethod
    def of(cls, index: Transaction, text: Text) -> Self | None:
        saved = index.metadata(text.first.source)
        return cls(cursor=PassageCursor(**saved.pop("cursor")), **saved) if saved else None


class Texts:
    """Opens texts, and keeps each one until it changes, so that it is parsed once for many transactions."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._open: dict[str, Text] = {}
        self.notes: Snapshot | None = None
        """Made when the first file needs it, and shared by the rest until it is set to None."""

    def get(self, index: Transaction, name: str) -> Text:
        """The text as it is now. Asked under the lock, this keeps text that was parsed before an erase out."""
        known = self._open.get(name)
        if name.startswith(FILES):
            stamp = self._store.stamp(name.removeprefix(FILES)) or ""
            text = known if known and known.stamp == stamp else self._file(name, stamp)
        else:
            text = self._long_message(index, name)
        if not known or (known.version, known.stamp) != (text.version, text.stamp):
            self._open[name] = text
        return self._open[name]

    def close(self, name: str) -> None:
        self._open.pop(name, None)

    def _file(self, name: str, stamp: str) -> Text:
        try:
            if document := stamp and self._store.document(name.removeprefix(FILES)):
                version = f"{zlib.crc32(document.data)} {document.modified}"
                work = len(document.data) // _BYTES_PARSED_A_MICROSECOND
                return Text(PassageCursor(name), version, stamp, work, partial(self._file_items, document))
        except EverlogError as error:
            report(self._store, f"Search skips a file. {error}")
        return Text(PassageCursor(name), stamp=stamp)

    def _file_items(self, document: Document) -> list[IndexItem]:
        from everlog.notes.entries import entries  # Imported late: a hook with no changed file cannot spare the time.
        from everlog.notes.storage import NoteStorage

        self.notes = self.notes or NoteStorage(self._store).snapshot()
        try:
            masked = [replace(entry, text=mask(entry.text)) for entry in entries(document, self.notes)]
        except EverlogError as error:
            report(self._store, f"Search skips a file. {error}")
            return []
        items: list[IndexItem] = []
        for _, (entry, *details) in groupby(masked, lambda entry: entry.ref):
            titles = [mask(document.path.rpartition("/")[2][:-3])] if entry.kind == "file" and not items else []
            items.append(IndexItem(entry, title=" ".join(titles + [detail.text for detail in details])))
            items += (IndexItem(detail, is_detail=True) for detail in details)
        return items

    def _long_message(self, index: Transaction, name: str) -> Text:
        log = SessionLog(self._store, session_of(name))
        at = LogPosition.of(index, log)
        if not (long := at.long_messages.get(name)):
            return Text(PassageCursor(name))
        first = PassageCursor(name, 0, at.group, long["previous"], at.is_retired, long["turn"])
        work = long["characters"] // _CHARACTERS_MASKED_A_MICROSECOND
        return Text(first, at.version_of(name), "", work, partial(_long_message_items, log, at, long))


def index_text(batch: IndexBatch, text: Text) -> bool:
    """Go on from where this version of the text was left. Return whether it is done."""
    name, saved = text.first.source, _Position.of(batch.index, text)
    at = saved
    if at is None or at.version != text.version:
        at = _Position(text.version, text.first.group or (at.group if at else batch.new_group()), replace(text.first))
    while not at.is_at_end and not batch.is_full:
        batch.replace(batch.index.passages_of(name, at.cursor.seq + 1, at.cursor.seq + PAGE) if saved else [])
        _put_page(batch, at, text.items())
    is_done = at.is_at_end and (not saved or batch.remove_from(name, at.cursor.seq + 1))
    is_gone = is_done and not text.version and not text.stamp
    batch.index.set_metadata(name, None if is_gone else asdict(at), text.stamp)
    return is_done


def needs_parsing(index: Transaction, text: Text) -> bool:
    at = _Position.of(index, text)
    return text.parsed is None and not (at and at.version == text.version and at.is_at_end)


def is_from(index: Transaction, text: Text, passage: Passage) -> bool:
    """Whether `passage` was made from this version of the text."""
    at = _Position.of(index, text)
    return at is not None and at.version == text.version and passage.seq <= at.cursor.seq


def _put_page(batch: IndexBatch, at: _Position, items: list[IndexItem]) -> None:
    cursor, last = at.cursor, at.cursor.seq + PAGE
    while cursor.seq < last and at.items < len(items):
        item, cursor.seq = items[at.items], cursor.seq + 1
        if item.entry.kind != "message" and not cursor.start:  # A file's sections and notes are not neighbours.
            cursor.previous, cursor.group = 0, at.group if item.entry.kind == "file" and not item.is_detail else 0
        at.items += batch.put(cursor, item)
    at.is_at_end = at.items == len(items)


def _long_message_items(log: SessionLog, at: LogPosition, long: Json) -> list[IndexItem]:
    event = log.event(long["seq"])
    items = message_items(log, at, MessageParser(log).parse(event)) if isinstance(event, Message) else []
    return [replace(item, entry=replace(item.entry, state=long["state"])) for item in items]
