"""All the note files of a store: read once for each version, changed under one lock, and kept in step with history."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import TypeVar

from everlog.core.errors import BusyError, EverlogError, NotFoundError
from everlog.core.records import Document
from everlog.core.times import now
from everlog.core.visibility import Reader
from everlog.log.space_logs import history_log
from everlog.notes import locations
from everlog.notes.documents import retrying
from everlog.notes.history import History, Revision, editor_revisions, is_recorded
from everlog.notes.markdown.notefile import NoteFile
from everlog.notes.note import Note
from everlog.store import HISTORY, Store, report

T = TypeVar("T")

_READER_TIMEOUT = 0.5
"""Seconds that a read waits to record an editor's change. The next call tries again."""


class NoteStorage:
    def __init__(self, store: Store, *, leave_no_trace: bool = False) -> None:
        self.store = store
        self.leave_no_trace = leave_no_trace
        """Reading leaves no trace: it records neither a note's use nor an editor's change."""
        self.history = History(store)
        self._files: dict[str, tuple[str, NoteFile]] = {}
        self._recorded: dict[str, Note] = {}
        """Notes that history is known to hold, so that an unchanged one is told by identity."""
        self._version = 0, 0

    def file(self, path: str) -> NoteFile | None:
        stamp = self.store.stamp(path)
        known_stamp, file = self._files.get(path, (None, None))
        if stamp is None or stamp == known_stamp:
            return file if stamp else None
        document = self.store.document(path)
        if document is None:
            return None
        if file is None or file.page.document.data != document.data:
            file = NoteFile(document, file)
            self._report_damage(file)
        self._files[path] = stamp, file
        return file

    def keep(self, file: NoteFile) -> None:
        """Spare the next read from parsing what was just written, if the file still has those bytes."""
        self._files[file.path] = "", file

    def snapshot(self) -> "Snapshot":
        return Snapshot(self)

    def change(self, plan: Callable[["Snapshot"], tuple[Sequence[Revision], T]]) -> T:
        """Store the revisions that `plan` makes from the notes as they are, and return the rest of its answer."""

        def attempt() -> T:
            snapshot = self.snapshot()
            self.history.record(self._unrecorded(snapshot))
            revisions, answer = plan(snapshot)
            self._save(snapshot, [revision.note for revision in revisions])
            self.history.record(revisions)
            return answer

        with self.store.lock("notes"):
            return retrying(attempt)

    def may_have_edits(self, reader: Reader) -> bool:
        """A guess that reads one event, for a process too short-lived to read the whole history."""
        last, notes = next(history_log(self.store).read_back(), None), self.snapshot()
        files = filter(None, map(notes.file, paths_for(reader)))
        return last is not None and any(file.page.document.modified > last.written for file in files)

    def record_edits(self) -> bool:
        """Enter in the history what was changed in an editor. Say whether history is now up to date."""
        if self.leave_no_trace:
            return False
        if not self._unrecorded(self.snapshot()):
            return True
        if not self.store.head(HISTORY).seq and not self.store.changes().logs:
            return False  # Nothing was ever written here, and reading must not be the first to.
        try:
            with self.store.lock("notes", timeout=_READER_TIMEOUT):
                self.history.record(self._unrecorded(self.snapshot()))
        except BusyError:
            return False
        except EverlogError as error:
            report(self.store, f"An edit to the notes is in effect, but is not in their history yet. {error}")
            return False
        return True

    def _unrecorded(self, snapshot: "Snapshot") -> list[Revision]:
        known, current = self.history.known(), snapshot.current
        recorded = self._recorded if known.head.version == self._version else {}
        changed = [
            note
            for ref, note in current.items()
            if not (recorded.get(ref) is note and ref in known.notes and known.notes[ref].state == "current")
            and not is_recorded(note, known.notes.get(ref))
        ]
        gone = [
            note
            for ref, note in known.notes.items()
            if ref not in current and note.state == "current" and snapshot.can_read(note.project)
        ]
        if not changed:
            self._recorded, self._version = current, known.head.version
        # A writer that was stopped after it had moved a note to the archive left the history to us.
        moved = [snapshot.retired[note.ref] for note in gone if note.ref in snapshot.retired]
        deleted = [note for note in gone if note.ref not in snapshot.retired]
        return [Revision(note.state, note, "everlog") for note in moved] + editor_revisions(
            changed, deleted, known.notes
        )

    def _save(self, snapshot: "Snapshot", notes: Sequence[Note]) -> None:
        """A note reaches its new file before it leaves its old one, so a crash loses nothing."""
        puts: dict[str, list[Note]] = {}
        drops: dict[str, list[str]] = {}
        for note in notes:
            holders = snapshot.holders(note)
            is_current = note.state == "current"
            home = locations.note_path(note.project) if is_current else locations.retired_path(now())
            home = next((path for path in holders if path.startswith(locations.RETIRED_NOTES) != is_current), home)
            puts.setdefault(home, []).append(note)
            for path in holders - {home}:
                drops.setdefault(path, []).append(note.ref)
        paths = sorted(puts | drops, key=lambda path: (path not in puts, path in drops))
        is_swap = sum(path in puts and path in drops for path in paths) > 1
        for path in paths:
            snapshot.write(path, puts.get(path, []), [] if is_swap else drops.get(path, []))
        for path in drops if is_swap else ():
            snapshot.write(path, [], drops[path])

    def _report_damage(self, file: NoteFile) -> None:
        for section in file.sections.values():
            if "damaged" in section.fields:
                report(
                    self.store,
                    f"The comment at {section.ref(file.path)} cannot be read, so its note counts as local. "
                    "Correct the comment, or delete it to make this an ordinary typed note.",
                )


class Snapshot:
    """The notes at one moment. Each file is read when it is first needed, and writes are checked against that."""

    def __init__(self, storage: NoteStorage) -> None:
        self._storage = storage
        self._files: dict[str, NoteFile | None] = {}
        self._errors: dict[str, EverlogError] = {}
        self._clashes: dict[str, str] = {}
        """By ref, what is wrong with a note that two files word differently. A change to it would lose one wording."""

    @cached_property
    def current(self) -> dict[str, Note]:
        return self._notes(self._current_paths)

    @cached_property
    def retired(self) -> dict[str, Note]:
        """A crash can leave a note in both places. It is then still current."""
        return {ref: note for ref, note in self._notes(self._retired_paths).items() if ref not in self.current}

    def current_files(self) -> list[NoteFile]:
        return list(filter(None, map(self.file, self._current_paths)))

    def applying_to(self, reader: Reader) -> list[Note]:
        """The notes of a file that cannot be read for now have not been withdrawn, so history stands in for it."""
        notes = list(self._notes(paths_for(reader)).values())
        if self._errors:
            known = self._storage.history.known().notes.values()
            notes += [note for note in known if note.state == "current" and not self.can_read(note.project)]
        return [note for note in notes if note.applies_to(reader)]

    def get(self, ref: str, reader: Reader) -> Note | None:
        note = self.current.get(ref) or self.retired.get(ref) or self._storage.history.known().notes.get(ref)
        is_real = note is not None and (note.state != "current" or ref in self.current)
        return note if note and is_real and note.is_visible(reader) else None

    def find(self, ref: str, reader: Reader) -> Note:
        if note := self.get(ref, reader):
            return note
        raise NotFoundError(f"There is no note {ref}. Search for its words to find the right ref.")

    def file(self, path: str) -> NoteFile | None:
        """None if there is no such file, or it cannot be read, which is reported."""
        if path not in self._files:
            try:
                self._files[path] = self._storage.file(path)
            except EverlogError as error:
                self._files[path], self._errors[path] = None, error
                report(self._storage.store, str(error))
        return self._files[path]

    def can_read(self, project: str | None) -> bool:
        return locations.note_path(project) not in self._errors

    def holders(self, note: Note) -> set[str]:
        """The files that have a version of `note`."""
        if note.ref in self._clashes:
            raise EverlogError(self._clashes[note.ref])
        is_new = note.state == "current" and note.ref not in self._storage.history.known().notes
        paths = self._current_paths + ([] if is_new else self._retired_paths)
        return {path for path in paths if (file := self.file(path)) and note.ref in file.notes}

    def write(self, path: str, put: Sequence[Note], drop: Sequence[str]) -> None:
        old = self.file(path)
        if path in self._errors:
            raise self._errors[path]
        data = (old or NoteFile(Document(path, b"", now()))).changed(put, drop)
        new = NoteFile(Document(path, data, now()), old)
        refs = {note.ref for note in put}
        if not refs <= new.notes.keys() or len(new.notes) < len(refs.union(old.notes if old else ()).difference(drop)):
            raise EverlogError(
                f"This change would hide a note in {path}, behind a code fence or an HTML block that is not closed, "
                "or a deep indent. Correct that and try again."
            )
        self._storage.store.write(path, data, expected=old.page.document.data if old else None)
        self._files[path] = new
        self._storage.keep(new)

    @cached_property
    def _current_paths(self) -> list[str]:
        return [
            locations.GLOBAL_NOTES,
            *sorted(filter(locations.holds_notes, self._storage.store.documents(locations.PROJECTS))),
        ]

    @cached_property
    def _retired_paths(self) -> list[str]:
        return sorted(filter(locations.is_markdown, self._storage.store.documents(locations.RETIRED_NOTES)))

    def _notes(self, paths: Iterable[str]) -> dict[str, Note]:
        notes: dict[str, Note] = {}
        for path in paths:
            if file := self.file(path):
                for ref in notes.keys() & file.notes.keys():
                    if notes[ref].text != file.notes[ref].text:
                        self._clashes[ref] = (
                            f"The note at {file.sections[ref].ref(path)} has the id of a note in another file. "
                            "Delete the comment of the one that is a copy, which makes it a note of its own."
                        )
                        report(self._storage.store, self._clashes[ref])
                notes |= file.notes
        return notes


def paths_for(reader: Reader) -> list[str]:
    """The files whose notes can apply to `reader`."""
    return [locations.GLOBAL_NOTES, *([locations.note_path(reader.project)] if reader.project else [])]
