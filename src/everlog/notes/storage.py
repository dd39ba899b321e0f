"""The notes of a store as a whole: a `Snapshot` to read them, and `NoteStorage` to change them and record that."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import TypeVar

from everlog.core.errors import BusyError, EverlogError, NotFoundError
from everlog.core.records import Document
from everlog.core.times import now
from everlog.core.visibility import Reader
from everlog.log.space_logs import history_log
from everlog.notes import locations
from everlog.notes.cache import FileCache
from everlog.notes.copies import Copies, is_conflict_copy
from everlog.notes.documents import report_problems, retrying
from everlog.notes.history import History, Revision, editor_revisions, is_recorded
from everlog.notes.markdown.bullets import before_remnant
from everlog.notes.markdown.notefile import NoteFile
from everlog.notes.markdown.page import Page, conflict_copy_problem
from everlog.notes.note import Note
from everlog.notes.similarity import normalised
from everlog.store import HISTORY, Store, report

T = TypeVar("T")

_READER_TIMEOUT = 0.5
"""Seconds that a read waits to record an editor's change. The next call tries again."""


class NoteStorage:
    def __init__(self, store: Store, *, leave_no_trace: bool = False) -> None:
        self.store = store
        self.leave_no_trace = leave_no_trace
        """If set, reading records neither a note's use nor an editor's change."""
        self.history = History(store)
        self._cache = FileCache(store, self.history)
        self._recorded: dict[str, Note] = {}
        """The notes that the history had at `_version`. While one is the same object, it need not be compared."""
        self._version = 0, 0

    def snapshot(self) -> "Snapshot":
        return Snapshot(self._cache)

    def change(self, plan: Callable[["Snapshot"], tuple[Sequence[Revision], T]]) -> T:
        """Under the lock, store the revisions that `plan` makes from the current notes, and return its other result."""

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
        """Whether a file changed after the last recorded event. For a hook, which has no time to read the history."""
        last, notes = next(history_log(self.store).read_back(), None), self.snapshot()
        files = filter(None, map(notes.file, paths_for(reader)))
        return last is not None and any(file.page.document.modified > last.written for file in files)

    def record_edits(self) -> bool:
        """Record in the history what was changed in an editor. Return whether the history is now up to date."""
        if self.leave_no_trace:
            return False
        if not self.unrecorded():
            return True
        if not self.store.head(HISTORY).seq and not self.store.changes().logs:
            return False  # Reading must not create a store.
        try:
            with self.store.lock("notes", timeout=_READER_TIMEOUT):
                self.history.record(self.unrecorded())
        except BusyError:
            return False
        except EverlogError as error:
            report(self.store, f"An edit to the notes is in effect, but is not in their history yet. {error}")
            return False
        return True

    def unrecorded(self) -> list[Revision]:
        """What was changed in an editor, and is not in the history yet."""
        return self._unrecorded(self.snapshot())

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
        # A note that is in the archive was moved by a writer that stopped before it could record that.
        moved = [snapshot.retired[note.ref] for note in gone if note.ref in snapshot.retired]
        deleted = [note for note in gone if note.ref not in snapshot.retired]
        edits = editor_revisions(changed, deleted, known.notes)
        return [Revision(note.state, note, "everlog") for note in moved] + edits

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

    def __init__(self, cache: FileCache) -> None:
        self._cache = cache
        self._files: dict[str, NoteFile | None] = {}
        self._errors: dict[str, EverlogError] = {}

    @cached_property
    def current(self) -> dict[str, Note]:
        return self._notes(self._copies.paths)

    @cached_property
    def retired(self) -> dict[str, Note]:
        """A crash can leave a note in both places. It is then still current."""
        return {ref: note for ref, note in self._notes(self._retired_paths).items() if ref not in self.current}

    def visible_to(self, reader: Reader) -> list[Note]:
        """The current notes that `reader` may see."""
        return [note for note in self.current.values() if note.is_visible(reader)]

    def current_files(self) -> list[NoteFile]:
        return list(filter(None, map(self.file, self._copies.paths)))

    def applying_to(self, reader: Reader) -> list[Note]:
        """If a file cannot be read, its notes still apply, and are taken from the history."""
        notes = list(self._notes(paths_for(reader)).values())
        if self._errors:
            known = self._cache.history.known().notes.values()
            notes += [note for note in known if note.state == "current" and not self.can_read(note.project)]
        return [note for note in notes if note.applies_to(reader)]

    def get(self, ref: str, reader: Reader) -> Note | None:
        note = self.current.get(ref) or self.retired.get(ref) or self._cache.history.known().notes.get(ref)
        exists = note is not None and (note.state != "current" or ref in self.current)
        return note if note and exists and note.is_visible(reader) else None

    def find(self, ref: str, reader: Reader) -> Note:
        if note := self.get(ref, reader):
            return note
        raise NotFoundError(f"There is no note {ref}. Search for its words to find the right ref.")

    def file(self, path: str) -> NoteFile | None:
        """None if there is no such file, or it cannot be read, which is reported."""
        if path not in self._files:
            try:
                file = None if is_conflict_copy(self._cache, path) else self._cache.file(path)
                self._files[path] = (
                    self.note_file(file.page.document, file) if file and self._copies.reworded[path] else file
                )
            except EverlogError as error:
                self._files[path], self._errors[path] = None, error
                report(self._cache.store, str(error))
        return self._files[path]

    def page(self, document: Document) -> Page:
        """Any Markdown document of the store, parsed with what the history and the other files say of its privacy."""
        page = Page(
            document, None, self._cache.history.hidden_lookup(), is_copy=is_conflict_copy(self._cache, document.path)
        )
        report_problems(self._cache.store, page)
        return page

    def note_file(self, document: Document, earlier: NoteFile | None = None) -> NoteFile | None:
        """Like `page`, for a file of notes. None for any other file, and for a conflict copy."""
        if not locations.holds_notes(document.path) or is_conflict_copy(self._cache, document.path):
            return None
        file = NoteFile(document, earlier, self._cache.history.hidden_lookup(), self._copies.reworded[document.path])
        report_problems(self._cache.store, file.page)
        return file

    def copied_notes(self) -> list[Note]:
        """The notes whose bullets still have the id of the note that they were copied from."""
        files = filter(None, (self.file(path) for path in self._copies.paths if self._copies.reworded[path]))
        return [
            file.notes[ref]
            for file in files
            for ref, section in file.sections.items()
            if f"note:{section.fields.get('id')}" in self._copies.reworded[file.path]
        ]

    def damaged_versions(self, notes: Sequence[Note]) -> list[Note]:
        """The bullets that have the words of one of `notes`, but another ref since their comment is damaged or lost."""
        texts = {normalised(before_remnant(note.text)) for note in notes}
        files = filter(None, map(self.file, [*self._copies.paths, *self._retired_paths] if texts else []))
        damaged = (file.notes[ref] for file in files for ref, each in file.sections.items() if "damaged" in each.fields)
        return [note for note in damaged if normalised(before_remnant(note.text)) in texts]

    def problems(self, document: Document) -> Iterator[str]:
        """What is wrong with a document of the store, each with its remedy."""
        if locations.is_markdown(document.path):
            yield from self.page(document).problems()
            yield from filter(None, [self._copies.problems.get(document.path)])
        elif locations.is_conflict_copy(document.path):
            yield conflict_copy_problem(document.path)

    def current_problems(self) -> list[str]:
        """What is wrong with the files of current notes, including those that cannot be read."""
        found = [problem for file in self.current_files() for problem in file.page.problems()]
        return [*map(str, self._errors.values()), *found]

    def can_read(self, project: str | None) -> bool:
        return locations.note_path(project) not in self._errors

    def holders(self, note: Note) -> set[str]:
        """The files that have a version of `note`."""
        is_new = note.state == "current" and note.ref not in self._cache.history.known().notes
        paths = self._copies.paths + ([] if is_new else self._retired_paths)
        return {path for path in paths if (file := self.file(path)) and note.ref in file.notes}

    def write(self, path: str, put: Sequence[Note], drop: Sequence[str]) -> None:
        old = self.file(path)
        if path in self._errors:
            raise self._errors[path]
        base = old or NoteFile(Document(path, b"", now()), None, self._cache.history.hidden_lookup())
        new = base.changed(put, drop)
        self._cache.store.write(path, new.page.document.data, expected=old.page.document.data if old else None)
        self._files[path] = new
        if not self._copies.reworded[path]:
            self._cache.keep(new)

    @cached_property
    def _copies(self) -> Copies:
        return Copies(self._cache)

    @cached_property
    def _retired_paths(self) -> list[str]:
        return sorted(filter(locations.is_markdown, self._cache.store.documents(locations.RETIRED_NOTES)))

    def _notes(self, paths: Iterable[str]) -> dict[str, Note]:
        notes: dict[str, Note] = {}
        for file in filter(None, map(self.file, paths)):
            originals = {ref: notes[ref] for ref in self._copies.identical[file.path] if ref in notes}
            notes |= file.notes
            notes |= originals
        return notes


def paths_for(reader: Reader) -> list[str]:
    """The files whose notes can apply to `reader`."""
    return [locations.GLOBAL_NOTES, *([locations.note_path(reader.project)] if reader.project else [])]
