"""The interface of this package to the rest of everlog. Each method takes the reader that it acts for."""

from collections.abc import Callable, Iterable, Sequence
from datetime import date, datetime, timedelta
from typing import Any

from everlog.core.errors import EverlogError
from everlog.core.records import Entry, Excerpt, Json, Origin, Privacy
from everlog.core.refs import FileRef, NoteRef, Ref, parse_ref
from everlog.core.settings import NotesSettings
from everlog.core.times import now as current_time
from everlog.core.visibility import Reader
from everlog.models import tokens
from everlog.notes import journal, locations, lookup, rules, state, writing
from everlog.notes.briefing import Briefer, Briefing
from everlog.notes.contents import TableOfContents, checksum_of
from everlog.notes.forgetting import decay
from everlog.notes.forgetting.schedule import Schedule
from everlog.notes.journal import JournalLine
from everlog.notes.links import Edge, LinkGraph
from everlog.notes.note import Author, Change, Judge, Note, Report, Summarise
from everlog.notes.similarity import normalised
from everlog.notes.storage import NoteStorage, Snapshot
from everlog.notes.topics import Topics
from everlog.notes.writing import Draft, NoteEdit, note_ref
from everlog.store import ARCHIVE, Store


class Notebook:
    """Safe to share between threads. Reading never changes Markdown, and never creates a store."""

    def __init__(
        self, store: Store, settings: NotesSettings, *, count: tokens.Count = tokens.count, leave_no_trace: bool = False
    ) -> None:
        self._store = store
        self._settings = settings
        self._count = count
        self._storage = NoteStorage(store, leave_no_trace=leave_no_trace)
        self._history = self._storage.history
        self._briefer = Briefer(self._storage, count, self._due)
        self._graph = LinkGraph(store)
        self._schedule = Schedule(store, timedelta(hours=settings.consolidate_hours))

    # Notes

    def remember(self, text: str, reader: Reader, *, author: Author, **details: Any) -> Note:
        """`details` are the fields of a `Draft`."""
        return writing.remember(self._storage, text, Draft(**details), reader, author)

    def edit(self, ref: str, reader: Reader, **changes: Any) -> Note:
        """Change a note in place. `changes` are the fields of a `NoteEdit`. Only a person may do this, never a tool."""
        return writing.edit(self._storage, note_ref(ref), reader, NoteEdit(**changes))

    def forget(self, ref: str, reader: Reader, *, author: Author) -> Note:
        return writing.forget(self._storage, note_ref(ref), reader, author)

    def restore(self, ref: str, reader: Reader, *, author: Author) -> Note | Change:
        """Bring back a note, an archived file, or the retired session of a message."""
        from everlog.notes.forgetting.consolidation import restore_file, restore_session

        parsed = parse_ref(ref)
        if isinstance(parsed, NoteRef):
            if any(each.note.ref == str(parsed) for each in self._storage.unrecorded()):
                self._storage.change(lambda _: ([], None))  # That records its deletion in an editor.
            return writing.restore(self._storage, str(parsed), reader, author)
        if isinstance(parsed, FileRef):
            return restore_file(self._storage, parsed.path, reader, author)
        return restore_session(self._store, parsed.session, reader, author)

    def notes(self, reader: Reader, *, archived: bool = False) -> list[Note]:
        """The notes that the reader may see, in order of precedence, and of its project only if it has one."""
        self._storage.record_edits()
        snapshot = self._storage.snapshot()
        found = dict(snapshot.current)
        if archived:
            known = self._history.known().notes | {each.note.ref: each.note for each in self._storage.unrecorded()}
            found = {ref: note for ref, note in known.items() if note.state == "deleted"} | snapshot.retired | found
        seen = (
            n for n in found.values() if n.is_visible(reader) and reader.project in (None, n.project or reader.project)
        )
        return [note.shown_to(reader) for note in sorted(seen, key=rules.precedence)]

    def conflicts(self, ref: str, reader: Reader) -> list[Note]:
        """The current notes that this one may contradict."""
        note = self._storage.snapshot().find(note_ref(ref), reader)
        return rules.may_contradict(note, self.notes(reader))

    def displaced(self, ref: str, reader: Reader) -> list[Note]:
        """The current notes that restoring this one would supersede."""
        old = next((note for note in self.notes(reader, archived=True) if note.ref == ref), None)
        found = writing.displaced_by(old, self._storage.snapshot(), reader) if old else []
        return [note.shown_to(reader) for note in found]

    def problems(self) -> list[str]:
        """What is wrong with the files of current notes, each with its remedy."""
        return self._storage.snapshot().current_problems()

    def used(self, refs: Iterable[str], *, at: datetime | None = None) -> None:
        """Keep the notes among `refs` from decaying, and the files high in their list. At most one write a day each."""
        parsed = [parse_ref(ref) for ref in refs if ref.startswith("note:") or ".md" in ref]
        used = {str(ref) for ref in parsed if isinstance(ref, NoteRef)}
        used |= {
            checksum_of(ref.path) for ref in parsed if isinstance(ref, FileRef) and not locations.is_journal(ref.path)
        }
        if not self._storage.leave_no_trace:
            self._history.record_use(used, at or current_time())

    def overridden(self, reader: Reader) -> dict[str, str]:
        """For each note that a stronger one overrides here, and for the message that it came from, that one's ref."""
        notes = {note.ref: note for note in self._storage.snapshot().applying_to(reader)}
        losers = rules.overridden(list(notes.values()))
        sources = {source: by for ref, by in losers.items() if (source := notes[ref].source)}
        return losers | {source: by for source, by in sources.items() if notes[by].source != source}

    def is_withdrawn(self, reader: Reader) -> Callable[[str, str, datetime], bool]:
        """Given a record's ref, text and time, whether it says what a note said that is not in force here."""
        notes, overridden = self._storage.snapshot(), self.overridden(reader)
        refs = {*overridden, *self._due(applying := notes.applying_to(reader))}
        gone = [n for n in notes.retired.values() if n.state != "retired" and n.applies_to(reader)]
        until = {normalised(note.text): note.until for note in (*gone, *(n for n in applying if n.ref in overridden))}
        for note in (note for note in applying if until and note.ref not in refs):
            until.pop(normalised(note.text), None)
        return lambda ref, text, at: (
            ref in refs or (normalised(text) in until and at <= (until[normalised(text)] or at))
        )

    # Following refs

    def get(self, ref: NoteRef | FileRef, reader: Reader) -> Excerpt:
        self._storage.record_edits()
        notes = self._storage.snapshot()
        if isinstance(ref, NoteRef):
            note = notes.find(str(ref), reader)
            self.used([note.ref])
            return lookup.note_excerpt(note, self._graph.around(note.ref, notes, reader), notes, reader)
        document, lines = lookup.find_file(self._store, ref.path, notes, reader)
        self.used([str(ref)])
        edges = self._graph.around(document.path.removeprefix(ARCHIVE), notes, reader)
        return lookup.file_excerpt(ref, document, lines, edges, notes, reader)

    def folder(self, path: str, reader: Reader) -> Excerpt:
        """A list of what is in a folder."""
        folder = path.removeprefix(".").lstrip("/")
        return Excerpt(ref=folder or "/", text=self.contents(self._storage.snapshot(), reader).folder(folder))

    def links(self, ref: NoteRef | FileRef, reader: Reader) -> list[Edge]:
        return self._graph.around(ref.path if isinstance(ref, FileRef) else str(ref), self._storage.snapshot(), reader)

    def history(self, ref: Ref | str, reader: Reader) -> list[Change]:
        """What happened to a file, or to a note and those before and after it, oldest first."""
        parsed = parse_ref(ref) if isinstance(ref, str) else ref
        self._storage.record_edits()
        if isinstance(parsed, NoteRef):
            changes = self._history.of_note(str(parsed), reader, self._storage.unrecorded())
            if any(change.ref == str(parsed) for change in changes):
                return changes
            note = self._storage.snapshot().find(str(parsed), reader)
            return [Change(ref=note.ref, action="added", at=note.at, by="editor", text=reader.shown(note.text))]
        if not isinstance(parsed, FileRef):
            raise EverlogError(f"{parsed} is in a log, which never changes. Ask for the history of a note or a file.")
        document, _ = lookup.find_file(self._store, parsed.path, self._storage.snapshot(), reader)
        path = document.path.removeprefix(ARCHIVE)
        return [change for change in self._history.of_files(reader) if change.ref == path]

    # What a model is told

    def briefing(self, reader: Reader, *, budget: int | None = None) -> Briefing:
        """The notes that apply, within `budget` and the setting of that name. Pinned ones are all there regardless."""
        return self._briefer.briefing(reader, self._capped(budget))

    def update(
        self, reader: Reader, shown: Json | None, *, budget: int | None = None, lists_files: bool = False
    ) -> Briefing | None:
        """What changed since the briefing or update that gave `shown`, if anything did."""
        return self._briefer.update(reader, shown, self._capped(budget), lists_files=lists_files)

    def in_force(self, notes: Snapshot, reader: Reader) -> list[Note]:
        return self._briefer.in_force(notes, reader)

    def contents(self, notes: Snapshot, reader: Reader) -> TableOfContents:
        return self._briefer.contents(notes, reader)

    def snapshot(self, reader: Reader) -> Snapshot:
        """The notes as they stand, for a handoff. Unless a file has changed, the history is not read."""
        if self._storage.may_have_edits(reader):
            self._storage.record_edits()
        return self._storage.snapshot()

    # The journal, topic files and state

    def append(
        self,
        text: str,
        reader: Reader,
        *,
        origin: Origin = "agent",
        at: datetime | None = None,
        key: str | None = None,
        generation: int | None = None,
    ) -> str | None:
        """Add a journal entry, and return its ref: None if the reader's session has used `key` already."""
        return journal.append(self._store, text, reader, origin, at or current_time(), key, generation)

    def flush(
        self,
        lines: Sequence[JournalLine],
        reader: Reader,
        *,
        privacy: Privacy,
        key: str,
        at: datetime | None = None,
        generation: int | None = None,
    ) -> str | None:
        """Copy lines of the reader's session to the journal, once. `key` names the flush, and holds no text.

        Here and in `append`, nothing is written unless the session's log is still at `generation`.
        """
        return journal.flush(self._store, lines, reader, privacy, at or current_time(), key, generation)

    def journal(self, day: date, reader: Reader) -> list[Entry]:
        """A day's entries as they were written, archived or not."""
        return journal.entries_of(self._store, [day], reader)

    def journal_days(self, reader: Reader) -> list[date]:
        days = sorted(
            {day for path in self._store.documents() if (day := locations.day_of(path.removeprefix(ARCHIVE)))}
        )
        return days if reader.audience == "local" else [day for day in days if self.journal(day, reader)]

    def topics(self, reader: Reader) -> Topics:
        return Topics(self._store, reader, with_status=self._settings.agent_keeps_status)

    def write(self, path: str, text: str, reader: Reader, *, old: str | None = None, append: bool = False) -> str:
        """An agent's write to `journal`, topics/NAME.md or state/NAME.json. Return the ref of what it wrote.

        In a topic file, `text` takes the place of `old`, or is appended, or else is the whole file.
        """
        if not isinstance(path, str) or not isinstance(text, str) or not isinstance(old, str | None):
            raise EverlogError("The path and the texts of a write must be strings. Give state as JSON text.")
        target = locations.written_by_agent(path)
        if target == "journal":
            if old is not None:
                raise EverlogError("The journal only grows. Append a correction instead.")
            return self.append(text, reader) or ""
        if target == "state":
            if old is not None or append:
                raise EverlogError("State is set whole. Send the complete JSON value.")
            return state.write(self._store, state.name_in(path), text, reader)
        if target is None:
            raise EverlogError(
                f"An agent cannot write {path[:200]!r}. Write to journal, topics/NAME.md or state/NAME.json."
            )
        topics = self.topics(reader)
        if old is not None:
            return topics.replace(path, old, text)
        return topics.append(path, text) if append else topics.create(path, text)

    def state(self, name: str, reader: Reader) -> Any:
        return state.read(self._store, name, reader)

    def state_names(self, reader: Reader) -> list[str]:
        return state.names(self._store, reader)

    # Forgetting

    def consolidate(
        self,
        reader: Reader,
        *,
        now: datetime | None = None,
        dry_run: bool = False,
        judge: Judge | None = None,
        summarise: Summarise | None = None,
    ) -> Report:
        """Consolidate the whole store. `reader` only decides what the report shows."""
        from everlog.notes.forgetting.consolidation import Consolidation

        at = now or current_time()
        return Consolidation(self._storage, self._settings, reader, at, judge, summarise, dry_run=dry_run).run()

    def retired(self, reader: Reader) -> list[Change]:
        """What consolidation retired and nobody has restored, newest first."""
        return self._history.retired(reader)

    def is_due(self) -> bool:
        return self._schedule.is_due()

    def consolidate_if_due(self, *, judge: Judge | None = None, summarise: Summarise | None = None) -> None:
        """For a caller that has just written. It never waits for another run, and only reports a failure."""

        def run() -> None:
            from everlog.notes.forgetting.consolidation import Consolidation

            at = current_time()
            Consolidation(self._storage, self._settings, Reader(), at, judge, summarise, is_requested=False).run()

        self._schedule.run_if_due(run)

    def _due(self, notes: Sequence[Note]) -> set[str]:
        """Those that an overdue consolidation will retire as unused. A request does not wait for it."""
        half_life, at = timedelta(days=self._settings.half_life_days), current_time()
        if not (any(decay.unused(notes, {}, at, half_life)) and self._schedule.is_due()):
            return set()
        current = list(self._storage.snapshot().current.values())
        unused = decay.unused(current, self._history.known().used, at, half_life)
        kept = {note.ref for note in current} - {note.ref for note in unused}
        return {note.ref for note in notes} - kept

    def _capped(self, budget: int | None) -> int:
        return self._settings.budget if budget is None else min(budget, self._settings.budget)
