"""Reads a whole space to find what an erase has to change. It writes nothing, so it also verifies."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import NamedTuple

from everlog.core.errors import EverlogError
from everlog.core.records import Document
from everlog.core.visibility import Reader
from everlog.log.events import Event, Message, Observation
from everlog.log.session_log import Log, SessionLog
from everlog.log.space_logs import (
    NotesUsed,
    history_log,
)
from everlog.notes import locations
from everlog.notes.history import History, revision_in
from everlog.notes.lookup import visible_part
from everlog.notes.markdown.notefile import NoteFile
from everlog.notes.markdown.page import Page
from everlog.notes.note import Note
from everlog.store import ARCHIVE, ERASURES, HISTORY, SESSIONS, SETTINGS_FILE, Store
from everlog.upkeep.erasing.cleaning import (
    Clean,
    changed_entries,
    cleaned_document,
    cleaned_revision,
    without_copies,
    without_target,
)
from everlog.upkeep.erasing.target import IMPORT_RECORD, Affected, Target, markdown_origins


class Mention(NamedTuple):
    """Something to tell in a receipt, and whether its reader may be told."""

    text: str
    is_visible: bool


class Survey:
    """What was found. `Survey.of` makes one."""

    def __init__(self, store: Store, target: Target, reader: Reader, affected: Affected) -> None:
        self._store, self._target, self._reader = store, target, reader
        self.affected = affected
        self.copying_logs: list[str] = []
        self.documents: list[str] = []
        """Weekly digests come first, since the journal tells which of their lines have to go."""
        self.changes_history = False
        self.holding_logs: list[str] = []
        self.has_fragments = False
        self.erased: list[Mention] = []
        self.derived: set[tuple[str, int]] = set()
        """The events that change besides those in `erased`, as far as the reader may see."""
        self.subagents: list[Mention] = []
        self.kept: list[Mention] = []
        self.origins: list[Mention] = []
        self.obstacles: list[Mention] = []
        """What cannot be read, or holds the text and cannot be changed."""

    @classmethod
    def of(cls, store: Store, target: Target, reader: Reader, earlier: Affected | None = None) -> "Survey":
        """With what an `earlier` survey found, it also finds copies of records that are clean by now."""
        survey = cls(store, target, reader, Affected(**asdict(earlier)) if earlier else Affected())
        logs = [log for log in store.changes().logs if log not in (HISTORY, ERASURES)]
        # Sources come before what is derived from them: each step adds to `affected`, and later steps go by that.
        for log in logs:
            survey._read_log(log)
        survey._read_notes()  # Drawn from messages.
        survey._read_documents()  # They hold the notes, and the journal copies messages.
        survey._read_history()  # Of notes and files.
        survey._read_copies(logs)  # Of any of these.
        store.sweep(survey._note_fragment)
        return survey

    @property
    def is_clean(self) -> bool:
        return not (
            self.copying_logs or self.documents or self.changes_history or self.holding_logs or self.has_fragments
        )

    def is_unwanted(self, name: str, fragment: bytes) -> bool:
        """Nothing tells what a fragment was, so any that stands with the target goes with it."""
        file = self._target.file
        is_near = (file and name == file.path) or (
            name.startswith(SESSIONS) and self._target.names(name.removeprefix(SESSIONS))
        )
        return bool(is_near) or self._target.is_in(fragment)

    def _read_log(self, log: str) -> None:
        target, session = self._target, log.removeprefix(SESSIONS)
        if not target.phrase and not target.names(session):
            return
        changed = list(_changed(Log(self._store, log), without_target(target, session)))
        for event in changed:
            is_visible = self._reader.may_see(event.privacy)
            if isinstance(event, Message):
                self.affected.messages.setdefault(session, set()).add(event.number)
                self.erased.append(Mention(f"{session}#{event.number}", is_visible))
            elif isinstance(event, Observation):
                self.affected.observations.setdefault(session, set()).add(event.head.seq)
        self.derived |= {
            (log, e.head.seq) for e in changed if not isinstance(e, Message) and self._reader.may_see(e.privacy)
        }
        self.holding_logs += [log] if changed else []
        if log.startswith(SESSIONS) and (settings := SessionLog(self._store, session).settings()):
            is_visible = self._reader.may_see(settings.privacy)
            if changed and session in target.sessions[1:]:
                self.subagents.append(Mention(session, is_visible))
            if settings.imported_from and (changed or target.phrase):
                self.origins.append(Mention(settings.imported_from, is_visible))
            if any(
                target.is_in(name or "") for name in (session, settings.project, settings.agent, settings.imported_from)
            ):
                text = f"It is in the id, project, agent or file name of session {session}, which stay."
                self.obstacles.append(Mention(text, is_visible))

    def _read_notes(self) -> None:
        notes = dict(History(self._store).known().notes)
        for path in self._store.documents():
            if locations.is_markdown(path) and locations.holds_notes(path) and (document := self._document(path)):
                notes |= NoteFile(document).notes
        for note in notes.values():
            self._read_note(note)

    def _read_note(self, note: Note) -> None:
        is_from_it, is_visible = self.affected.has_message_in(note.source or ""), note.is_visible(self._reader)
        is_lost = self._target.takes_note(note, is_from_it=is_from_it)
        words = (note.text, note.why, note.quote, note.key, note.heading, *note.tags)
        if is_lost or any(self._target.is_in(each or "") for each in words) or (is_from_it and note.quote):
            self.affected.notes.add(note.ref)
            self.erased.append(Mention(note.ref, is_visible))
        if is_lost:
            self.affected.lost_notes.add(note.ref)
        if is_from_it and not is_lost:
            self.kept.append(Mention(note.ref, is_visible))
        elif note.source and str(self._target.ref) == note.ref:
            self.kept.append(Mention(note.source, is_visible))

    def _read_documents(self) -> None:
        target, origins = self._target, markdown_origins(self._store)
        for path in sorted(
            [*self._store.documents(), SETTINGS_FILE], key=lambda p: (p.startswith(locations.DIGESTS), p)
        ):
            if not (document := self._document(path)):
                continue
            if path == SETTINGS_FILE or IMPORT_RECORD.fullmatch(path):
                if target.is_in(document.data):
                    self.obstacles.append(Mention(f"It is in {path}. Edit that file yourself.", self._reader.is_person))
                continue
            if locations.day_of(path.removeprefix(ARCHIVE)):
                self.affected.entries |= changed_entries(target, self.affected, Page(document))
            self._read_document(document, origins.get(path))
        self.documents.reverse()

    def _read_document(self, document: Document, origin: str | None) -> None:
        path, target = document.path, self._target
        cleaned = cleaned_document(target, self.affected, document)
        if cleaned == document and not (origin and target.phrase) and not target.is_in(path):
            return
        seen = visible_part(document, self._reader)
        if cleaned != document:
            self.documents.append(path)
            self.affected.files.add(path.removeprefix(ARCHIVE))
            self.erased.append(
                Mention(path, seen is not None and seen != (cleaned and visible_part(cleaned, self._reader)))
            )
        if origin and (cleaned != document or target.phrase):
            self.origins.append(Mention(origin, seen is not None))
        if target.is_in(path):
            self.obstacles.append(Mention(f"It is in the name of {path}. Rename that file.", seen is not None))

    def _read_history(self) -> None:
        for event in _changed(
            history_log(self._store), lambda event: cleaned_revision(self._target, self.affected, event)
        ):
            self.changes_history = True
            if revision := revision_in(event):
                self.affected.notes.add(revision.note.ref)
            is_visible = revision.note.is_visible(self._reader) if revision else self._reader.may_see(event.privacy)
            self.derived |= {(HISTORY, event.head.seq)} if is_visible and not isinstance(event, NotesUsed) else set()

    def _read_copies(self, logs: list[str]) -> None:
        if self.affected != Affected():
            self.copying_logs = [log for log in logs if self._count(log, without_copies(self.affected))]

    def _document(self, path: str) -> Document | None:
        try:
            document = self._store.document(path)
            return document if document and isinstance(document.text, str) else None
        except EverlogError as error:
            is_named = self._target.file is not None and self._target.file.path == path.removeprefix(ARCHIVE)
            if self._target.phrase or is_named or locations.holds_notes(path) or locations.is_journal(path):
                self.obstacles.append(Mention(f"A file could not be checked. {error}", self._reader.is_person))
            return None

    def _count(self, log: str, clean: Clean) -> int:
        changed = {(log, event.head.seq): event.privacy for event in _changed(Log(self._store, log), clean)}
        self.derived |= {place for place, privacy in changed.items() if self._reader.may_see(privacy)}
        return len(changed)

    def _note_fragment(self, name: str, fragment: bytes) -> bool:
        if self.is_unwanted(name, fragment):
            self.has_fragments = True
            self.erased.append(Mention(f"a damaged line or an unfinished write in {name}", self._reader.is_person))
        return False


def _changed(log: Log, clean: Clean) -> Iterator[Event]:
    return (event for event in log.read() if clean(event) is not event)
