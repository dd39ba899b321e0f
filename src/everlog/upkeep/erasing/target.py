"""What an erase was asked to destroy, which records that affects, and where they were imported from."""

import json
import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from everlog import formats
from everlog.core.errors import EverlogError
from everlog.core.records import ERASED
from everlog.core.refs import FileRef, MessageRef, ObservationRef, Ref, check_name, parse_ref
from everlog.log.events import (
    Event,
    Message,
)
from everlog.log.redaction import redacted, tombstone
from everlog.log.session_log import latest_sessions
from everlog.notes import locations
from everlog.notes.note import Note
from everlog.store import ARCHIVE, Store
from everlog.store.base import check_path
from everlog.store.lines import dump
from everlog.upkeep.erasing.phrase import Phrase


@dataclass(frozen=True, slots=True)
class Target:
    """Exactly one of the three is set."""

    phrase: Phrase | None = None
    ref: Ref | None = None
    sessions: tuple[str, ...] = ()
    """The session that was named, and then its subagents."""

    @classmethod
    def of(cls, store: Store, text: str | None, ref: str | None, session: str | None) -> "Target":
        if [text, ref, session].count(None) != 2:
            raise EverlogError("Erase takes one thing at a time. Give a text, a ref or a session.")
        if text is not None:
            return cls(phrase=Phrase(text))
        if ref is not None:
            return cls(ref=_checked(parse_ref(ref)))
        named = check_name(session or "", "session")
        return cls(sessions=(named, *subagents_of(store, named)))

    @property
    def file(self) -> FileRef | None:
        return self.ref if isinstance(self.ref, FileRef) else None

    def names(self, session: str) -> bool:
        """Whether it is this session, or a record of it."""
        return (
            self.ref.session == session
            if isinstance(self.ref, MessageRef | ObservationRef)
            else session in self.sessions
        )

    def is_in(self, text: str | bytes) -> bool:
        return self.phrase is not None and self.phrase.is_in(text)

    def removed(self, text: str) -> str:
        return self.phrase.removed(text) if self.phrase else text

    def message(self, session: str, event: Message) -> Event:
        """What is left of a message: `event` itself if it is not affected."""
        if self.phrase is None:
            ref, number = self.ref, event.number
            is_named = isinstance(ref, MessageRef) and ref.first <= number <= (ref.last or ref.first)
            return tombstone(event) if self.names(session) and (is_named or self.sessions) else event
        left = redacted(event, self.phrase.removed) if self.phrase.is_in(dump(event.body)) else event
        # As `get` shows a message, a text can run from one block into the next, or from a key into its value.
        is_spread = self.phrase.has_gaps and self.phrase.is_in(formats.text_of(left.view))
        return tombstone(event) if is_spread else left

    def takes(self, session: str, event: Event) -> bool:
        """Whether an event that is no message has to go for its own sake."""
        is_named = session in self.sessions or self.ref == ObservationRef(session, event.head.seq)
        return is_named or (self.phrase is not None and self.phrase.is_in(formats.values(event.body)))

    def takes_note(self, note: Note, *, is_from_it: bool) -> bool:
        """A note goes with its source if an agent drew it from there. What a person wrote or pinned stays."""
        if self.phrase:
            return self.phrase.is_in(note.text) and not re.search(r"\w", self.removed(note.text).replace(ERASED, ""))
        is_derived = is_from_it or note.session in self.sessions
        return str(self.ref) == note.ref or (is_derived and note.author == "agent" and not note.pinned)


def _checked(ref: Ref) -> Ref:
    if isinstance(ref, MessageRef | FileRef) and ref.last and ref.last < (ref.first or 0):
        raise EverlogError(f"{ref} runs backwards. Put the lower number first.")
    if not isinstance(ref, FileRef):
        return ref
    path = check_path(ref.path)
    if locations.holds_notes(path):
        raise EverlogError(f"{path} holds notes, which have a history. Erase each by its own ref, or by its text.")
    if ref.heading or ref.first == 0 or (ref.first and not locations.is_markdown(path)):
        raise EverlogError(f"{ref} cannot be erased as it is. Name a whole file, or lines of Markdown from 1.")
    return FileRef(path.removeprefix(ARCHIVE), ref.first, ref.last)


# The records that an erase changes, and the test for whatever cites one of them.

_NOTE = re.compile(r"note:[a-z0-9]+")


@dataclass
class Affected:
    """Filled in as the store is read: sessions first, since the rest can be derived from them."""

    messages: dict[str, set[int]] = field(default_factory=dict)
    observations: dict[str, set[int]] = field(default_factory=dict)
    notes: set[str] = field(default_factory=set)
    """Those that change or go."""
    lost_notes: set[str] = field(default_factory=set)
    """Those that go."""
    entries: set[str] = field(default_factory=set)
    """Refs of journal entries."""
    files: set[str] = field(default_factory=set)
    """Paths as they were before any move to the archive."""

    def is_cited_in(self, text: str) -> bool:
        return (
            self.has_message_in(text)
            or not self.notes.isdisjoint(_NOTE.findall(text))
            # A path that is only listed comes with none of the file's text.
            or any(f"{path}{after}" in text for path in self.files for after in (":", "#", " ("))
        )

    def has_message_in(self, text: str) -> bool:
        """Whether `text` cites an affected message or observation. Ask only once the sessions have been read."""
        if "#" not in text or not (self.messages or self.observations):
            return False
        for session, letter, first, last in self._refs.findall(text):
            numbers = (self.observations if letter else self.messages).get(session, set())
            if int(first) in numbers or (last and any(int(first) <= number <= int(last) for number in numbers)):
                return True
        return False

    @cached_property
    def _refs(self) -> re.Pattern[str]:
        sessions = "|".join(map(re.escape, self.messages | self.observations))
        return re.compile(rf"(?<![\w-])({sessions})#(o?)(\d{{1,12}})(?:-#?(\d{{1,12}}))?", re.A)


# Where records were imported from. `erase` never changes files outside the store, so it names them.

IMPORT_RECORD = re.compile(r"imported/[^/]+\.json")
"""Beside a copied folder. Importing goes by it to leave an erased copy alone, so erasing must not change it."""
_CHUNK, _OVERLAP = 16 * 2**20, 2**20


def markdown_origins(store: Store) -> dict[str, str]:
    """The file that each imported document is a copy of."""
    found: dict[str, str] = {}
    for path in filter(IMPORT_RECORD.fullmatch, store.documents("imported")):
        with suppress(EverlogError, ValueError, KeyError, TypeError):  # Some other JSON: `import` says so, if it minds.
            record = json.loads(document.text) if (document := store.document(path)) else {}
            folder = path.removesuffix(".json")
            found |= {f"{folder}/{name}": os.path.join(record["from"], name) for name in record["copied"]}
    return found


def subagents_of(store: Store, session: str) -> list[str]:
    logs = latest_sessions(store)
    return sorted(log.session for log in logs if (settings := log.settings()) and settings.parent == session)


def may_hold(path: str, phrase: Phrase | None) -> bool:
    """Whether the file is still there, and has the phrase if there is one. One that cannot be read may."""
    if phrase is None or not os.path.isfile(path):
        return os.path.isfile(path)
    try:
        with open(path, "rb") as file:
            data = b""
            while chunk := file.read(_CHUNK):
                if phrase.is_in(data := data[-_OVERLAP:] + chunk):
                    return True
    except OSError:
        return True
    return False
