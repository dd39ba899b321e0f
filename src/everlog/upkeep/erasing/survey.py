"""Reads a space to find what an erase has to change. It writes nothing, so it also verifies the erase."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import NamedTuple

from everlog.core.errors import EverlogError
from everlog.core.records import Document
from everlog.core.refs import NoteRef
from everlog.core.visibility import Reader
from everlog.log.events import Message, Observation
from everlog.log.lives import is_life
from everlog.log.session_log import Log, SessionLog
from everlog.log.space_logs import NoteChanged, NotesUsed, history_log
from everlog.notes import locations
from everlog.notes.history import History, revision_in
from everlog.notes.lookup import visible_part
from everlog.notes.markdown.bullets import comments, without_comments
from everlog.notes.markdown.notefile import NoteFile
from everlog.notes.markdown.page import Page
from everlog.notes.note import Note
from everlog.notes.storage import NoteStorage
from everlog.store import ARCHIVE, ERASURES, HISTORY, SESSIONS, SETTINGS_FILE, Store
from everlog.upkeep.erasing.cleaning import (
    changed_entries,
    cleaned_document,
    cleaned_revision,
    without_copies,
    without_target,
)
from everlog.upkeep.erasing.other_files import IMPORT_RECORD, has_local_record, markdown_origins
from everlog.upkeep.erasing.patterns import DISTINCTIVE_BYTES, utf8
from everlog.upkeep.erasing.phrase import Phrase
from everlog.upkeep.erasing.scanning import LogScan, last_piece, scan
from everlog.upkeep.erasing.target import Affected, Target
from everlog.upkeep.redaction import names_in


class Mention(NamedTuple):
    """A line for the receipt, and whether the receipt's reader may see it."""

    text: str
    is_visible: bool


class Survey:
    """What was found. After an `earlier` survey, it skips each log that was clean then and has not changed since."""

    def __init__(self, store: Store, target: Target, reader: Reader, earlier: "Survey | None" = None) -> None:
        self._store, self._target, self._reader = store, target, reader
        # Only the second survey looks for copies of what the first found: by the third, refs lead to cleaned records.
        self._is_first: bool = earlier is None
        self.affected: Affected = Affected(**asdict(earlier.affected)) if earlier and earlier._is_first else Affected()
        self.logs_with_target: dict[str, LogScan] = {}
        self.logs_with_copies: dict[str, LogScan] = {}
        self.lives: dict[str, LogScan] = {}
        self.documents: list[str] = []
        """Weekly digests come first, since the journal tells which of their lines have to go."""
        self.changes_history = self.has_fragments = self._may_have_fragments = False
        self.note_sources: set[str] = set()
        """Refs of the messages that the affected notes came from."""
        self._fingerprints = {f'"{target.ref.id}"'.encode()} if isinstance(target.ref, NoteRef) else set()
        """For a ref or a session: bytes by which a copy of a log or a document shows that it holds the target."""
        self.derived: set[tuple[str, int]] = set()
        """The events that change besides those in `erased`, as far as the reader may see."""
        self.erased: list[Mention] = []
        self.subagents: list[Mention] = []
        self.kept: list[Mention] = []
        self.origins: list[Mention] = []
        self.unsearched: list[Mention] = []
        self.obstacles: list[Mention] = []
        """What cannot be read, or holds the text and cannot be changed."""
        stamps = store.changes().logs
        self._clean_logs: dict[str, str] = dict(stamps)
        """The stamp of each log in which nothing was found."""
        unseen = [log for log in stamps if not earlier or earlier._clean_logs.get(log) != stamps[log]]
        # Sources come before what is derived from them: each step adds to `affected`, and later steps go by that.
        for log in unseen:
            self._read_log(log)
        self._read_lives(list(filter(is_life, stamps)))
        self._read_notes()
        self._read_documents()
        self._read_history()
        self._read_copies(unseen if earlier and earlier.affected == self.affected else list(stamps))
        if self._may_have_fragments or any(file.suffix == ".tmp" for file in store.other_files()):
            store.sweep(self._record_fragment)

    @property
    def is_clean(self) -> bool:
        logs = self.logs_with_target or self.logs_with_copies or self.lives
        return not (logs or self.documents or self.changes_history or self.has_fragments)

    def is_unwanted(self, name: str, fragment: bytes) -> bool:
        """Whether a damaged line or an unfinished write has to go. Any in a named log or file may be the target."""
        target = self._target
        is_named = name.startswith(SESSIONS) and target.names(name.removeprefix(SESSIONS))
        return is_named or bool(target.file and name == target.file.path) or self.is_in_file(fragment)

    def is_in_file(self, data: bytes) -> bool:
        """Whether bytes that cannot be read as a log or a document hold the target."""
        if self._target.phrase:
            return self._target.phrase.is_in_file(data)
        cites = b"everlog" in data and self.affected.has_message_in(data.decode("utf-8", "replace"))
        return cites or any(each in data for each in self._fingerprints)

    def _read_log(self, log: str) -> None:
        target, session = self._target, log.removeprefix(SESSIONS)
        if not target.phrase and not (log.startswith(SESSIONS) and target.names(session)):
            return
        if log in (HISTORY, ERASURES) or is_life(log):  # Only damaged lines count here. Later steps read the events.
            self._may_have_fragments |= any(not event for _, event in Log(self._store, log).scan(target.prefilter()))
            return
        found = scan(Log(self._store, log), target.prefilter(), lambda: without_target(target, session), target.phrase)
        self._record(log, found, self.logs_with_target)
        for event in found.changed.values():
            if isinstance(event, Message):
                self.affected.messages.setdefault(session, set()).add(event.number)
                self.erased.append(Mention(f"{session}#{event.number}", self._reader.may_see(event.privacy)))
                self.derived.discard((log, event.head.seq))
            elif isinstance(event, Observation):
                self.affected.observations.setdefault(session, set()).add(event.head.seq)
        if log.startswith(SESSIONS):
            self._read_session(SessionLog(self._store, session), found)

    def _read_session(self, log: SessionLog, found: LogScan) -> None:
        target, settings = self._target, log.settings()
        is_visible = self._reader.may_see(settings.privacy) if settings else self._reader.is_person
        if found.changed and log.session in target.sessions[1:]:
            self.subagents.append(Mention(log.session, is_visible))
        if settings and settings.imported_from and (found.changed or target.phrase):
            self.origins.append(Mention(settings.imported_from, is_visible))
        if target.phrase:
            if obstacles := [Mention(text, is_visible) for text in _obstacles_in(log, found, target.phrase)]:
                self.obstacles += obstacles
                self._clean_logs.pop(log.name, None)
            return
        numbers = target.numbers
        if first := next(log.between(numbers.start or 1), None):
            # A copy of the log has the same time of writing, to the microsecond, under whatever name.
            self._fingerprints.add(first.written.isoformat().encode())
        intact = sum(isinstance(event, Message) for event in log.between(numbers.start, numbers.stop - 1))
        self._may_have_fragments |= intact < len(numbers)

    def _read_lives(self, names: list[str]) -> None:
        """A summary goes with any message or summary that it was made from."""
        sources = Affected(self.affected.messages, dict(self.affected.observations))
        for name in names:
            log = Log(self._store, name)
            found = LogScan(log.head().seq)
            for event in log.read():
                if isinstance(event, Observation) and (
                    found.changed.keys() & event.folds
                    or sources.has_message_in(event.text)
                    or self._target.destroys(name, event)
                ):
                    found.changed[event.head.seq] = event
                    self.affected.observations.setdefault(name, set()).add(event.head.seq)
            self._record(name, found, self.lives)

    def _read_notes(self) -> None:
        notes = dict(History(self._store).known().notes)
        for path in self._store.documents():
            if locations.is_markdown(path) and locations.holds_notes(path) and (document := self._document(path)):
                notes |= NoteFile(document).notes
        for note in notes.values():
            self._read_note(note)
        destroyed = [note for ref, note in notes.items() if ref in self.affected.destroyed_notes]
        for note in NoteStorage(self._store).snapshot().damaged_versions([] if self._target.phrase else destroyed):
            self.affected.notes.add(note.ref)
            self.affected.destroyed_notes.add(note.ref)
            self.erased.append(Mention(note.ref, note.is_visible(self._reader)))

    def _read_note(self, note: Note) -> None:
        target, is_visible = self._target, note.is_visible(self._reader)
        is_lesson = note.kind == "lesson" and note.confidence == "inferred"  # Its reason cites its other sources.
        is_from_target = self.affected.has_message_in(f"{note.source} {note.why if is_lesson else ''}")
        is_destroyed = target.destroys_note(note, is_from_target=is_from_target)
        words = filter(None, (note.text, note.why, note.quote, note.key, note.heading, *note.tags))
        if is_destroyed or any(map(target.is_in, words)) or (is_from_target and note.quote):
            self.affected.notes.add(note.ref)
            if note.source and (target.phrase or not is_from_target):
                self.note_sources.add(note.source)
            self.erased.append(Mention(note.ref, is_visible))
        if is_destroyed:
            self.affected.destroyed_notes.add(note.ref)
            self._add_fingerprint(note.text)
        if is_from_target and not is_destroyed:
            self.kept.append(Mention(note.ref, is_visible))
        elif note.source and is_destroyed and not is_from_target:
            self.kept.append(Mention(note.source, is_visible))

    def _read_documents(self) -> None:
        target, origins = self._target, markdown_origins(self._store)
        paths = sorted([*self._store.documents(), SETTINGS_FILE], key=lambda p: (p.startswith(locations.DIGESTS), p))
        for document in filter(None, map(self._document, paths)):
            path = document.path
            if path == SETTINGS_FILE or IMPORT_RECORD.fullmatch(path):
                if target.is_in(document.data):
                    self.obstacles.append(Mention(f"It is in {path}. Edit that file yourself.", self._reader.is_person))
                continue
            if locations.day_of(path.removeprefix(ARCHIVE)):
                self.affected.entries |= changed_entries(target, self.affected, Page(document))
            self._read_document(document, origins.get(path))
        self.documents.reverse()

    def _read_document(self, document: Document, origin: str | None) -> None:
        path, target, reader = document.path, self._target, self._reader
        cleaned = cleaned_document(target, self.affected, document)
        obstacle = f"It is in the name of {path}. Rename that file." if target.is_in(path) else None
        if cleaned and self._still_holds(cleaned):
            obstacle = f"It is still in {path}, in pieces or in a comment. Edit that file yourself."
        if cleaned == document and not (origin and target.phrase) and not obstacle:
            return
        seen = visible_part(document, reader)
        if cleaned != document:
            self.documents.append(path)
            self.affected.files.add(path.removeprefix(ARCHIVE))
            self.erased.append(Mention(path, seen is not None and seen != (cleaned and visible_part(cleaned, reader))))
            left = set(cleaned.text.splitlines() if cleaned else ())
            self._add_fingerprint("\n".join(line for line in document.text.splitlines() if line not in left))
        if origin and (cleaned != document or target.phrase):
            self.origins.append(Mention(origin, seen is not None))
        if obstacle:
            self.obstacles.append(Mention(obstacle, seen is not None))

    def _still_holds(self, document: Document) -> bool:
        """Checks a cleaned document without trusting the cleaning. A single word may be one of a comment's own."""
        phrase = self._target.phrase
        if not (phrase and phrase.may_be_in(document.data)):
            return False
        names = (name for fields in comments(document.text) for name in names_in(fields))
        text = without_comments(document.text)
        is_across_comment = phrase.has_gaps and phrase.is_in(document.data)
        return is_across_comment or any(map(phrase.is_in, (text, *names))) or phrase.is_split_in(text)

    def _read_history(self) -> None:
        for event in history_log(self._store).read():
            cleaned = cleaned_revision(self._target, self.affected, event)
            has_name = isinstance(cleaned, NoteChanged) and any(map(self._target.is_in, names_in(cleaned.note)))
            if cleaned is event and not has_name:
                continue
            revision = revision_in(event)
            is_visible = revision.note.is_visible(self._reader) if revision else self._reader.may_see(event.privacy)
            if revision and has_name:
                text = f"It is in the project, agent or session of {revision.note.ref}. Erase that note by its ref."
                self.obstacles.append(Mention(text, is_visible))
            if cleaned is not event:
                self.changes_history = True
                if revision:
                    self.affected.notes.add(revision.note.ref)
                if is_visible and not isinstance(event, NotesUsed):
                    self.derived.add((HISTORY, event.head.seq))

    def _read_copies(self, logs: list[str]) -> None:
        if self.affected == Affected():
            return
        prefilter = self.affected.prefilter()
        for log in filter(lambda log: log.startswith(SESSIONS), logs):
            own = self.logs_with_target[log].changed if log in self.logs_with_target else {}
            gone = {seq for seq, event in own.items() if not isinstance(event, Message)}
            found = scan(Log(self._store, log), prefilter, lambda: without_copies(self.affected), None, gone)
            self._record(log, found, self.logs_with_copies)

    def _record(self, log: str, found: LogScan, to_rewrite: dict[str, LogScan]) -> None:
        self._may_have_fragments |= found.has_fragments
        self.derived |= {(log, seq) for seq, event in found.changed.items() if self._reader.may_see(event.privacy)}
        if found.changed:
            to_rewrite[log] = found
        if found.changed or found.has_fragments:
            self._clean_logs.pop(log, None)

    def _document(self, path: str) -> Document | None:
        document, phrase = None, self._target.phrase
        try:
            document = self._store.document(path)
            return document if document and isinstance(document.text, str) else None
        except EverlogError as error:
            is_local = document is None or has_local_record(document.data) or "/local/" in path
            is_visible = self._reader.may_see("local" if is_local else "private")
            if phrase and document and not (phrase.is_in_file(document.data) or phrase.is_in(path)):
                self.unsearched.append(Mention(path, is_visible))
            elif phrase or self._target.file_at(path) or locations.holds_notes(path) or locations.is_journal(path):
                self.obstacles.append(Mention(f"A file could not be cleared. {error}", is_visible))
            return None

    def _add_fingerprint(self, text: str) -> None:
        line = utf8(max(text.splitlines(), key=len, default="").strip())
        if len(line) >= DISTINCTIVE_BYTES:
            self._fingerprints.add(line)

    def _record_fragment(self, name: str, fragment: bytes) -> bool:
        """For `Store.sweep`. It always returns False, so that the sweep only reads."""
        if self.is_unwanted(name, fragment):
            self.has_fragments = True
            self.erased.append(Mention(f"a damaged line or an unfinished write in {name}", self._reader.is_person))
        return False


def _obstacles_in(log: SessionLog, found: LogScan, phrase: Phrase) -> Iterator[str]:
    if phrase.is_in(log.session) or not all(isinstance(event, Message) for event in found.labelled):
        yield f"It is in the id, project, agent or file name of session {log.session}, which stay."
    for event in found.labelled:
        if isinstance(event, Message):
            yield f"It is in the id of the message {log.ref(event.number)}, which stays."
    for first in found.beginnings:
        if last := last_piece(log, first, phrase):
            yield f"It is spread over the messages {log.ref(first.number)}-{last.number}. Erase those by that ref."
