"""What a list shows of each session, cached in the search index so that listing reads only the logs that changed.

An entry is made in two steps. The ends of a log give its settings and times, which every list needs in order to filter
and sort. The title and the changed files take the whole log, so they are read once they are wanted, and then extended.
"""

import re
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from datetime import datetime
from itertools import takewhile

from everlog.browse.recent import topic_of
from everlog.context.ledger.actions import changed_files
from everlog.core.errors import BusyError
from everlog.core.escaping import one_line
from everlog.core.masking import mask
from everlog.core.records import Json, SessionSettings, record_of
from everlog.log.events import Detail, Event, Message, Rewind
from everlog.log.session_log import SessionLog
from everlog.log.speakers import MessageParser
from everlog.search.index.base import LOCK_TIMEOUT
from everlog.search.index.interface import Index
from everlog.space import Space
from everlog.store import SESSIONS, Store

_NAME = "catalog-1"
"""The catalog's key in the index's metadata."""
_TITLE_CHARACTERS = 100
_SAVE_SECONDS = 1
_TIMES = ("started", "last_at")


@dataclass(slots=True, kw_only=True)
class SessionContents:
    """A fold over a log's events. All text in it is masked."""

    seq: int = 0
    """The last event that was taken in."""
    details: dict[str, str] = field(default_factory=dict)
    """By `Detail.name`."""
    opening: str = ""
    opening_number: int = 0
    """The start of the first prompt, and the number of its message."""
    files: dict[str, int] = field(default_factory=dict)
    """Each changed file, with the number of the first message that reported a change to it."""

    @property
    def title(self) -> str | None:
        titles = (*map(self.details.get, Detail.TITLES), self.opening)
        return next((one_line(title, _TITLE_CHARACTERS) for title in titles if title), None)

    @property
    def metadata(self) -> dict[str, str]:
        named = ((name.partition(Detail.METADATA), value) for name, value in self.details.items())
        return {key: value for (other, _, key), value in named if value and not other}

    def add(self, event: Event, parser: MessageParser) -> None:
        match event:
            case Message():
                message = parser.parse(event)
                for path in changed_files(message):
                    self.files.setdefault(path, event.number)
                words = message.prompt or message.command
                if words and re.fullmatch(r"(/\S+)?", self.opening):  # A bare command says too little by itself.
                    self.opening = one_line(f"{self.opening} {topic_of(mask(words))}", _TITLE_CHARACTERS)
                    self.opening_number = event.number
            case Detail():
                self.details[event.name] = mask(event.value)
            case Rewind():
                self.files = {path: number for path, number in self.files.items() if number <= event.to}
                if self.opening_number > event.to:  # A model's title describes the prompt that was withdrawn.
                    self.details = {name: value for name, value in self.details.items() if name not in Detail.BY_MODEL}
                    self.opening, self.opening_number = "", 0


@dataclass(frozen=True, slots=True, kw_only=True)
class CatalogEntry:
    stamp: str
    """The store's stamp of the log, taken before anything here was read from it."""
    generation: int
    seq: int
    messages: int
    settings: SessionSettings
    started: datetime | None
    last_at: datetime | None
    """The times of the first message, and of the last that is neither erased nor rewound. None if there is none."""
    contents: SessionContents
    """It may lag behind `seq`. `Catalog.contents` completes it."""


class Catalog:
    """Every session, whoever may see it. Use it in a `with` block, whose end saves what had to be read."""

    def __init__(self, space: Space) -> None:
        self._store, self._indexes = space.store, space.searcher.indexes
        stamps = _stamps(self._store)
        self._saved = self._indexes.run(_load) if stamps else {}
        self.entries = {id: self._entry(id, stamp) for id, stamp in stamps.items()}
        self._has_changed = stamps != {id: saved["stamp"] for id, saved in self._saved.items()}

    def __enter__(self) -> "Catalog":
        return self

    def __exit__(self, error: object, *_: object) -> None:
        if self._has_changed and not error:
            entries = {id: _encoded(entry) for id, entry in self.entries.items()}
            with suppress(BusyError):  # The list is right all the same, and the next one saves its work.
                self._indexes.run(lambda index: _save(self._store, index, entries, _SAVE_SECONDS), _SAVE_SECONDS)

    def contents(self, session: str) -> SessionContents:
        entry = self.entries[session]
        contents = entry.contents
        if contents.seq < entry.seq:
            log = SessionLog(self._store, session)
            parser = MessageParser(log)
            for event in takewhile(lambda event: event.head.seq <= entry.seq, log.read(after=contents.seq)):
                contents.add(event, parser)
            contents.seq, self._has_changed = entry.seq, True
        return contents

    def _entry(self, session: str, stamp: str) -> CatalogEntry:
        old = _decoded(self._saved[session]) if session in self._saved else None
        if old and old.stamp == stamp:
            return old
        log = SessionLog(self._store, session)
        head = log.head()
        is_longer = old and old.generation == head.generation and old.seq <= head.seq
        kept = old.contents if old and is_longer and self._store.has_only_grown(log.name, old.stamp) else None
        first, last = next(log.between(1), None), next(log.messages_back(head), None)
        return CatalogEntry(
            stamp=stamp,
            generation=head.generation,
            seq=head.seq,
            messages=head.messages,
            settings=log.settings(head) or SessionSettings(),
            started=first.at if first else None,
            last_at=last.at if last else None,
            contents=kept or SessionContents(),
        )


def complete_catalog(space: Space) -> None:
    """Read all that any list could want."""
    with Catalog(space) as catalog:
        for session in catalog.entries:
            catalog.contents(session)


def purge_catalog(space: Space) -> None:
    """Drop the entry of each log that has changed, as one does in an erase."""
    indexes = space.searcher.indexes
    if indexes.stored.may_hold_text():
        indexes.run_on_stored(lambda index: _save(space.store, index, _load(index), LOCK_TIMEOUT))


def _load(index: Index) -> Json:
    with index.reading(LOCK_TIMEOUT) as transaction:
        return transaction.metadata(_NAME)


def _save(store: Store, index: Index, entries: Json, timeout: float) -> None:
    """Stamps are compared under the index's lock, so that no entry from before an erase is written after its purge."""
    with index.writing(timeout) as transaction:
        stamps = _stamps(store)
        transaction.set_metadata(_NAME, {id: each for id, each in entries.items() if each["stamp"] == stamps.get(id)})


def _stamps(store: Store) -> dict[str, str]:
    logs = store.changes().logs
    return {log.removeprefix(SESSIONS): stamp for log, stamp in logs.items() if log.startswith(SESSIONS)}


def _encoded(entry: CatalogEntry) -> Json:
    plain = asdict(entry)
    return plain | {name: plain[name] and plain[name].isoformat() for name in _TIMES}


def _decoded(saved: Json) -> CatalogEntry:
    times = {name: saved[name] and datetime.fromisoformat(saved[name]) for name in _TIMES}
    parts = {
        "settings": record_of(SessionSettings, saved["settings"]),
        "contents": SessionContents(**saved["contents"]),
    }
    return record_of(CatalogEntry, {**saved, **times, **parts})
