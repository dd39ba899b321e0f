"""One run of consolidation, which merges, retires and archives what is due, and the functions that undo it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import chain, islice

from everlog.core.errors import ConflictError, EverlogError, NotFoundError
from everlog.core.masking import mask
from everlog.core.settings import NotesSettings
from everlog.core.visibility import Reader
from everlog.log.events import Message, Retention
from everlog.log.session_log import SessionLog, latest_sessions
from everlog.log.space_logs import Consolidated, FileChanged, history_log
from everlog.notes import locations, lookup, rules
from everlog.notes.forgetting import decay, rollup
from everlog.notes.history import Revision, change_in, file_event
from everlog.notes.markdown.page import Page
from everlog.notes.note import Author, Change, Judge, Note, Report, Summarise
from everlog.notes.storage import NoteStorage, Snapshot
from everlog.store import ARCHIVE, Store, is_empty

_MAX_JUDGED = 50


@dataclass(frozen=True, slots=True)
class Consolidation:
    storage: NoteStorage
    settings: NotesSettings
    reader: Reader
    now: datetime
    judge: Judge | None
    summarise: Summarise | None
    dry_run: bool = False
    is_requested: bool = True
    """False for an automatic run, which skips any journal file with text that everlog did not write."""

    def run(self) -> Report:
        store = self.storage.store
        if is_empty(store):
            return Report(retired=(), dry_run=self.dry_run)
        contradictions = list(self._contradictions())  # A model is slow, so it is asked before the lock is taken.

        def plan(notes: Snapshot) -> tuple[list[Revision], tuple[list[Revision], list[str]]]:
            revisions, warnings = self._note_revisions(notes, contradictions)
            return revisions, (revisions, warnings)

        revisions, warnings = plan(self.storage.snapshot())[1] if self.dry_run else self.storage.change(plan)
        retired = [revision.shown_to(self.reader) for revision in revisions if revision.note.is_visible(self.reader)]
        for undated in chain(self._journals(warnings), self._sessions()):
            event = replace(undated, at=self.now)
            if not self.dry_run:
                history_log(store).append([event])
            retired += [change_in(event, self.reader)] if self.reader.may_see(event.privacy) else []
        if not self.dry_run:
            history_log(store).append([Consolidated(at=self.now)])
        warnings = warnings if self.reader.may_see("private") else []
        return Report(retired=tuple(retired), warnings=tuple(warnings), dry_run=self.dry_run)

    def _note_revisions(
        self, notes: Snapshot, contradictions: Sequence[tuple[Note, Note]]
    ) -> tuple[list[Revision], list[str]]:
        uses, cap = self.storage.history.known().used, self.settings.file_kilobytes * 1024
        gone = {
            old.ref: replace(
                rules.superseded(old, new, new.said), cause=f"A model found that {new.ref} contradicts it."
            )
            for old, new in contradictions
            if notes.current.get(old.ref) == old and notes.current.get(new.ref) == new
        }

        def remaining() -> list[Note]:
            return [note for ref, note in notes.current.items() if ref not in gone]

        gone |= {note.ref: note for note in decay.duplicates(remaining(), self.now)}
        half_life = timedelta(days=self.settings.half_life_days)
        gone |= {note.ref: note for note in decay.unused(remaining(), uses, self.now, half_life)}
        warnings = []
        for file in notes.current_files() if cap else ():
            staying = [note for ref, note in file.notes.items() if ref not in gone]
            retirable = {note.ref for note in staying if not decay.is_protected(note)}
            minimum = file.size_without(retirable.union(gone))
            # A person's own prose may fill the file, and must not push out every note.
            excess = file.size_without(gone) - max(cap, minimum + cap // 4)
            gone |= {note.ref: note for note in decay.overflow(staying, excess, file.path, uses, self.now)}
            if file.size_without(gone) > cap:
                warnings.append(
                    f"{file.path} is over its cap of {self.settings.file_kilobytes} KB, and most of it is "
                    "pinned, typed by hand or protected by a tag. Shorten it, or raise notes.file_kilobytes."
                )
        return [Revision(note.state, note, "everlog", self.now) for note in gone.values()], warnings

    def _contradictions(self) -> Iterator[tuple[Note, Note]]:
        """Pairs of an older and a newer note that contradict. Only notes added since the last run are asked about."""
        if self.judge is None:
            return
        notes = [note for note in self.storage.snapshot().current.values() if note.privacy != "local"]
        fresh = self.storage.history.added_since_consolidation()
        pairs = dict.fromkeys(
            (min(note, other, key=lambda each: each.said), max(other, note, key=lambda each: each.said))
            for note in [note for note in notes if note.ref in fresh][-_MAX_JUDGED:]
            for other in rules.may_contradict(note, notes)
            if other.place == note.place and other.said != note.said
        )
        allowed = (
            (old, new)
            for old, new in pairs
            if not decay.is_protected(old) and (new.confidence == "stated" or old.confidence == "inferred")
        )
        yield from (
            (old, new) for old, new in islice(allowed, _MAX_JUDGED) if self.judge(mask(old.text), mask(new.text))
        )

    def _journals(self, warnings: list[str]) -> Iterator[FileChanged]:
        store, days = self.storage.store, self.settings.journal_days
        restored = self.storage.history.known().used
        weeks = rollup.due_weeks(store, self.now, timedelta(days=days), restored, ours_only=not self.is_requested)
        for digest, pages in weeks:
            summary = rollup.summary(pages, self.summarise) if self.summarise and not self.dry_run else ""
            for page in pages:
                try:
                    path = (
                        page.path if self.dry_run else rollup.roll(store, page, digest, summary * (page is pages[-1]))
                    )
                except ConflictError:
                    warnings.append(f"{page.path} changed while it was being archived. The next run will take it.")
                    continue
                is_local = all(each.privacy == "local" for each in page.sections if not each.is_bare_heading)
                why = f"It is over {days} days old. {digest} has its digest."
                yield file_event("retired", path, "everlog", "local" if is_local else "private", why=why)

    def _sessions(self) -> Iterator[FileChanged]:
        store, days = self.storage.store, self.settings.session_days
        for log in latest_sessions(store) if days else ():
            last = next((e for e in log.read_back() if isinstance(e, Message | Retention)), None)
            is_retired = isinstance(last, Retention) and last.retired
            if last is None or is_retired or self.now - last.at <= timedelta(days=days):
                continue
            if not self.dry_run:
                log.append([Retention(retired=True, at=self.now, privacy=last.privacy)])
            why = (
                f"Session {log.session} was last used {(self.now - last.at).days} days ago, and leaves default search."
            )
            yield file_event("retired", log.ref(1), "everlog", last.privacy, why=why)


def restore_file(storage: NoteStorage, path: str, reader: Reader, author: Author) -> Change:
    store = storage.store
    document, _ = lookup.find_file(store, ARCHIVE + path.removeprefix(ARCHIVE), storage.snapshot(), reader)
    original = document.path.removeprefix(ARCHIVE)
    if not (locations.day_of(original) or original.startswith(locations.TOPICS)):
        raise EverlogError(f"{path} is not a journal or topic file. Restore a note by its own ref.")
    rollup.unarchive(store, document)
    return _recorded(store, file_event("restored", original, author, Page(document).privacy), reader)


def restore_session(store: Store, session: str, reader: Reader, author: Author) -> Change:
    log = SessionLog(store, session)
    last = next((event for event in log.read_back() if isinstance(event, Retention)), None)
    if last is None or not last.retired or not reader.may_see(last.privacy, session=session):
        raise NotFoundError(f"There is no retired session {session}. `everlog consolidate` names what it retires.")
    log.append([Retention(retired=False, privacy=last.privacy)])
    return _recorded(store, file_event("restored", log.ref(1), author, last.privacy), reader)


def _recorded(store: Store, event: FileChanged, reader: Reader) -> Change:
    history_log(store).append([event])
    return change_in(event, reader)
