"""Keeps a session's view of the notes up to date, at next to no cost while nothing changes."""

from everlog.models.tokens import Count
from everlog.notes import rules
from everlog.notes.storage import NoteStorage, paths_for
from everlog.notes.telling import briefing
from everlog.notes.telling.briefing import Briefing
from everlog.privacy import Reader
from everlog.records import Json
from everlog.store import HISTORY

_MAX_READERS = 10_000


class Injector:
    def __init__(self, storage: NoteStorage, count: Count) -> None:
        self._storage = storage
        self._store = storage.store
        self._count = count
        self._quiet: dict[Reader, object] = {}
        """How things stood when each reader last had nothing to be told."""

    def briefing(self, reader: Reader, budget: int) -> Briefing:
        self._storage.record_edits()
        seq, notes = self._store.head(HISTORY).seq, self._storage.snapshot()
        contents = briefing.table_of_contents(self._store, notes, reader)
        in_force = rules.in_force(notes.applying_to(reader))
        text, refs = briefing.opening(in_force, contents, reader, budget, self._count)
        return Briefing(text=text, shown={"seq": seq, "refs": refs})

    def update(self, reader: Reader, shown: Json | None, budget: int) -> Briefing | None:
        after, refs = (shown["seq"], shown["refs"]) if shown else (0, [])
        standing = after, self._store.head(HISTORY), [self._store.stamp(path) for path in paths_for(reader)]
        if self._quiet.get(reader) == standing:
            return None
        is_settled = self._storage.record_edits()
        news = self._news(reader, after, refs, budget)
        if news is None and is_settled:
            if len(self._quiet) >= _MAX_READERS:
                self._quiet.clear()
            self._quiet[reader] = standing
        return news

    def _news(self, reader: Reader, after: int, refs: list[str], budget: int) -> Briefing | None:
        history, seq, notes = self._storage.history, self._store.head(HISTORY).seq, self._storage.snapshot()
        in_force = {note.ref: note for note in rules.in_force(notes.applying_to(reader))}
        gone, shown = [ref for ref in refs if ref not in in_force], set(refs)
        touched = {
            revision.note.ref
            for revision in history.revisions(after=after)
            if revision.action != "repeated" or revision.note.ref not in shown
        }
        # A note that went may have been overriding a wider one with its key.
        freed = {old.key for ref in gone if (old := history.known().notes.get(ref)) and old.key}
        changed = [n for ref, n in in_force.items() if ref in touched or (n.key in freed and ref not in shown)]
        if not (changed or gone):
            return None
        text, added = briefing.changes(changed, gone, reader, budget, self._count)
        # An edit that did not fit must still withdraw the words that were shown before it.
        if stale := [note.ref for note in changed if note.ref in shown and note.ref not in added]:
            gone += stale
            text, added = briefing.changes([n for n in changed if n.ref in added], gone, reader, budget, self._count)
        kept = [ref for ref in dict.fromkeys(refs + added) if ref not in gone]
        return Briefing(text=text, shown={"seq": seq, "refs": kept})
