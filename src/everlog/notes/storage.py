"""All the note files of a store: read once for each version, changed under one lock, and kept in step with history."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import TypeVar

from everlog.core.errors import BusyError, EverlogError, NotFoundError
from everlog.core.records import Document, Privacy
from everlog.core.times import now
from everlog.core.visibility import Reader
from everlog.log.space_logs import history_log
from everlog.notes import copies, locations
from everlog.notes.documents import readable, report_problems, retrying
from everlog.notes.history import History, Revision, editor_revisions, is_recorded
from everlog.notes.markdown.bullets import ids_in
from everlog.notes.markdown.notefile import NoteFile
from everlog.notes.markdown.page import Page, conflict_copy_problem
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
        self._refs: dict[str, tuple[str | None, frozenset[str]]] = {}
        self._recorded: dict[str, Note] = {}
        """Notes that history is known to hold, so that an unchanged one is told by identity."""
        self._version = 0, 0

    def file(self, path: str) -> NoteFile | None:
        """A file of notes, read without regard to the others."""
        stamp = self.store.stamp(path)
        known_stamp, file = self._files.get(path, (None, None))
        if stamp is None or stamp == known_stamp:
            return file if stamp else None
        document = self.store.document(path)
        if document is None:
            return None
        if file is None or file.page.document.data != document.data:
            file = NoteFile(document, file, self.recorded_privacy)
            report_problems(self.store, file.page)
        self._files[path] = stamp, file
        return file

    def refs_in(self, path: str, stamp: str | None) -> frozenset[str]:
        """The refs that a file's comments give. It is much quicker than parsing, and finds the files that share one."""
        known_stamp, refs = self._refs.get(path, (None, frozenset()))
        if stamp != known_stamp:
            document = readable(self.store, path)
            refs = frozenset(f"note:{id}" for id in ids_in(document.text if document else ""))
            self._refs[path] = stamp, refs
        return refs

    def recorded_privacy(self) -> dict[str, Privacy]:
        return self.history.known().privacy_by_text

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
            # A copied bullet gets an id of its own now, or it would take over the ref when its original goes.
            notes = {note.ref: note for note in snapshot.copied_notes()} | {r.note.ref: r.note for r in revisions}
            self._save(snapshot, list(notes.values()))
            self.history.record(revisions)
            return answer

        with self.store.lock("notes"):
            return retrying(attempt)

    def separate_copies(self) -> None:
        """Give each bullet that was copied to another file and reworded an id of its own. Any `change` does this."""
        if self.snapshot().copied_notes():
            self.change(lambda _: ([], None))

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
            if home not in holders:
                home = next((p for p in holders if p.startswith(locations.RETIRED_NOTES) != is_current), home)
            puts.setdefault(home, []).append(note)
            for path in holders - {home}:
                drops.setdefault(path, []).append(note.ref)
        paths = sorted(puts | drops, key=lambda path: (path not in puts, path in drops))
        is_swap = sum(path in puts and path in drops for path in paths) > 1
        for path in paths:
            snapshot.write(path, puts.get(path, []), [] if is_swap else drops.get(path, []))
        for path in drops if is_swap else ():
            snapshot.write(path, [], drops[path])


class Snapshot:
    """The notes at one moment. Each file is read when it is first needed, and writes are checked against that."""

    def __init__(self, storage: NoteStorage) -> None:
        self._storage = storage
        self._files: dict[str, NoteFile | None] = {}
        self._errors: dict[str, EverlogError] = {}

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
                file = None if self._is_conflict_copy(path) else self._storage.file(path)
                self._files[path] = self.note_file(file.page.document, file) if file and self._copied(path) else file
            except EverlogError as error:
                self._files[path], self._errors[path] = None, error
                report(self._storage.store, str(error))
        return self._files[path]

    def page(self, document: Document) -> Page:
        """Any Markdown document of the store, parsed with what the history and the other files say of its privacy."""
        page = Page(document, None, self._storage.recorded_privacy, is_copy=self._is_conflict_copy(document.path))
        report_problems(self._storage.store, page)
        return page

    def note_file(self, document: Document, earlier: NoteFile | None = None) -> NoteFile | None:
        """The same for a file of notes. None for any other file, and for a conflict copy."""
        if not locations.holds_notes(document.path) or self._is_conflict_copy(document.path):
            return None
        file = NoteFile(document, earlier, self._storage.recorded_privacy, self._copied(document.path))
        report_problems(self._storage.store, file.page)
        return file

    def copied_notes(self) -> list[Note]:
        """The notes whose bullets still have the id of the note that they were copied from."""
        files = filter(None, (self.file(path) for path in self._current_paths if self._copied(path)))
        return [
            file.notes[ref]
            for file in files
            for ref, section in file.sections.items()
            if f"note:{section.fields.get('id')}" in self._copied(file.path)
        ]

    def problems(self, document: Document) -> Iterator[str]:
        """What is wrong with a document of the store, each with its remedy."""
        if locations.is_markdown(document.path):
            yield from self.page(document).problems()
            yield from (problem for path, problem in self._sharing.problems.items() if path == document.path)
        elif locations.is_conflict_copy(document.path):
            yield conflict_copy_problem(document.path)

    def can_read(self, project: str | None) -> bool:
        return locations.note_path(project) not in self._errors

    def holders(self, note: Note) -> set[str]:
        """The files that have a version of `note`."""
        is_new = note.state == "current" and note.ref not in self._storage.history.known().notes
        paths = self._current_paths + ([] if is_new else self._retired_paths)
        return {path for path in paths if (file := self.file(path)) and note.ref in file.notes}

    def write(self, path: str, put: Sequence[Note], drop: Sequence[str]) -> None:
        old = self.file(path)
        if path in self._errors:
            raise self._errors[path]
        new = (old or NoteFile(Document(path, b"", now()), None, self._storage.recorded_privacy)).changed(put, drop)
        self._storage.store.write(path, new.page.document.data, expected=old.page.document.data if old else None)
        self._files[path] = new
        if not self._copied(path):
            self._storage.keep(new)

    @cached_property
    def _stamps(self) -> dict[str, str | None]:
        """Of the global file and each project's."""
        store = self._storage.store
        projects = sorted(store.documents(locations.PROJECTS).items())
        stamps = {locations.GLOBAL_NOTES: store.stamp(locations.GLOBAL_NOTES)}
        return stamps | {path: stamp for path, stamp in projects if locations.holds_notes(path)}

    @cached_property
    def _current_paths(self) -> list[str]:
        return [path for path in self._stamps if not self._is_conflict_copy(path)]

    def _refs_in(self, path: str) -> frozenset[str]:
        return self._storage.refs_in(path, self._stamps.get(path) or self._storage.store.stamp(path))

    def _is_conflict_copy(self, path: str) -> bool:
        original = locations.possible_original(path)
        is_copy = locations.is_conflict_copy(path) or bool(original and self._refs_in(path) & self._refs_in(original))
        if is_copy:
            report(self._storage.store, conflict_copy_problem(path))
        return is_copy

    def _copied(self, path: str) -> set[str]:
        return self._sharing.reworded.get(path, set())

    @cached_property
    def _sharing(self) -> copies.Sharing:
        refs = {path: self._refs_in(path) for path in self._current_paths} if len(self._current_paths) > 1 else {}
        sharing = copies.find(refs, self._storage.file, lambda: self._storage.history.known().notes)
        for problem in sharing.problems.values():
            report(self._storage.store, problem)
        return sharing

    @cached_property
    def _retired_paths(self) -> list[str]:
        return sorted(filter(locations.is_markdown, self._storage.store.documents(locations.RETIRED_NOTES)))

    def _notes(self, paths: Iterable[str]) -> dict[str, Note]:
        notes: dict[str, Note] = {}
        for file in filter(None, map(self.file, paths)):
            is_elsewhere = notes.keys() & self._sharing.identical.get(file.path, ())
            notes |= file.notes | {ref: notes[ref] for ref in is_elsewhere} if is_elsewhere else file.notes
        return notes


def paths_for(reader: Reader) -> list[str]:
    """The files whose notes can apply to `reader`."""
    return [locations.GLOBAL_NOTES, *([locations.note_path(reader.project)] if reader.project else [])]
