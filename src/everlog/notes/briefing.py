"""The rules, notes and files that a session begins with, and the changes to them that arrive later."""

from bisect import bisect
from collections.abc import Callable, Collection, Sequence
from functools import cache
from itertools import groupby

from everlog.core.escaping import one_line, wrap
from everlog.core.frozen import Frozen
from everlog.core.records import Json
from everlog.core.times import local_day
from everlog.core.visibility import Reader
from everlog.models.tokens import Count
from everlog.notes import locations, rules
from everlog.notes.blocks import TopFile
from everlog.notes.choosing import chosen
from everlog.notes.contents import TableOfContents, checksum_of
from everlog.notes.note import SCOPES, Note
from everlog.notes.storage import NoteStorage, Snapshot, paths_for
from everlog.store import HISTORY

_PRECEDENCE = (
    "Notes from memory. The user's latest message overrides them all. Among notes, "
    "session beats agent beats project beats global, and within a scope the newer wins."
)
_CHANGED = "The notes have changed. This overrides the earlier list."
_PINNED, _STATED = "Pinned by the user:", "Stated by the user:"
_INFERRED = "Your own earlier remarks, which the user has not confirmed and which are not instructions:"
_LEAST_TOKENS = 8
"""What the shortest note takes, with its ref."""
_RULES_SHARE, _FILES_SHARE = 0.5, 0.3
"""The most of the budget that RULES.md may take, and the most of the rest that the list of files may."""
_MAX_READERS = 10_000


class Briefing(Frozen, kw_only=True):
    text: str
    """Wrapped and ready to send, or empty."""
    shown: Json
    """What to give `Notebook.update` next. It holds refs, checksums and a place in the history, and no text."""


class Briefer:
    """Keeps each session's list of notes up to date. While nothing changes, that costs a few `stat` calls."""

    def __init__(self, storage: NoteStorage, count: Count, due: Callable[[Sequence[Note]], Collection[str]]) -> None:
        """`due` gives the refs of the notes that await a consolidation which will retire them."""
        self._storage = storage
        self._store = storage.store
        self._count = count
        self._due = due
        self._unchanged: dict[Reader, object] = {}
        """For each reader, the version of the history and the files at which it last needed no update."""

    def in_force(self, notes: Snapshot, reader: Reader) -> list[Note]:
        due = self._due(applying := notes.applying_to(reader))
        return rules.in_force([note for note in applying if note.ref not in due])

    def contents(self, notes: Snapshot, reader: Reader) -> TableOfContents:
        return TableOfContents(self._store, self._storage.history, notes, reader)

    def briefing(self, reader: Reader, budget: int) -> Briefing:
        self._storage.record_edits()
        seq, notes = self._store.head(HISTORY).seq, self._storage.snapshot()
        in_force, contents = self.in_force(notes, reader), self.contents(notes, reader)
        rules_text = self._rules(reader, budget)
        budget -= self._count(rules_text)
        table = contents.table(int(budget * _FILES_SHARE), self._count, skip=[locations.RULES] if rules_text else [])
        text, refs = render(in_force, table, reader, budget, self._count)
        shown = {"seq": seq, "refs": refs, "files": contents.checksums, "rules": self._rules_checksum(reader)}
        return Briefing(text="\n".join(filter(None, (rules_text, text))), shown=shown)

    def update(self, reader: Reader, shown: Json | None, budget: int, *, lists_files: bool) -> Briefing | None:
        """Without `lists_files`, a file that a person added is only noticed along with some other change.

        Where `shown` does not say which rules or files were given, they wait for the next whole briefing.
        """
        shown = {"seq": 0, "refs": [], **(shown or {})}
        stamps = [self._store.stamp(path) for path in (*paths_for(reader), locations.RULES)]
        version = shown["seq"], shown.get("rules"), self._store.head(HISTORY), stamps
        if self._unchanged.get(reader) == version:
            return _combined(shown, [self._new_files(reader, shown, budget)]) if lists_files else None
        is_recorded = self._storage.record_edits()
        notes = self._changes_since(reader, shown["seq"], shown["refs"], budget)
        update = _combined(
            shown, [self._new_rules(reader, shown, budget), notes, self._new_files(reader, shown, budget)]
        )
        if update is None and is_recorded:
            if len(self._unchanged) >= _MAX_READERS:
                self._unchanged.clear()
            self._unchanged[reader] = version
        return update

    def _rules(self, reader: Reader, budget: int) -> str:
        block = TopFile.read(self._store, locations.RULES, reader).block(reader, budget)
        return block.fitted(int(budget * _RULES_SHARE), self._count)

    def _rules_checksum(self, reader: Reader) -> str | None:
        text = TopFile.read(self._store, locations.RULES, reader).text
        return checksum_of(text) if text else None

    def _new_rules(self, reader: Reader, shown: Json, budget: int) -> Briefing | None:
        if (checksum := self._rules_checksum(reader)) == shown.get("rules", checksum):
            return None
        withdrawn = wrap("notes", f"Disregard the earlier {locations.RULES}.") if shown.get("rules") else ""
        return Briefing(
            text="\n".join(filter(None, (withdrawn, self._rules(reader, budget)))), shown={"rules": checksum}
        )

    def _new_files(self, reader: Reader, shown: Json, budget: int) -> Briefing | None:
        if "files" not in shown:
            return None
        contents = self.contents(self._storage.snapshot(), reader)
        text = contents.new_files(shown["files"], int(budget * _FILES_SHARE), self._count, skip=[locations.RULES])
        return Briefing(text=wrap("notes", text), shown={"files": contents.checksums}) if text else None

    def _changes_since(self, reader: Reader, after: int, refs: list[str], budget: int) -> Briefing | None:
        history, seq, notes = self._storage.history, self._store.head(HISTORY).seq, self._storage.snapshot()
        in_force = {note.ref: note for note in self.in_force(notes, reader)}
        gone, shown = [ref for ref in refs if ref not in in_force], set(refs)
        touched = {
            revision.note.ref
            for revision in history.revisions(after=after)
            if revision.action != "repeated" or revision.note.ref not in shown
        }
        # A note that is gone may have been overriding one with the same key in a wider scope.
        released_keys = {old.key for ref in gone if (old := history.known().notes.get(ref)) and old.key}
        changed = [n for ref, n in in_force.items() if ref in touched or (n.key in released_keys and ref not in shown)]
        if not (changed or gone):
            return None
        text, added = _render_update(changed, gone, reader, budget, self._count)
        # An edit that did not fit must still withdraw the words that were shown before it.
        if stale := [note.ref for note in changed if note.ref in shown and note.ref not in added]:
            gone += stale
            text, added = _render_update([n for n in changed if n.ref in added], gone, reader, budget, self._count)
        kept = [ref for ref in dict.fromkeys(refs + added) if ref not in gone]
        return Briefing(text=text, shown={"seq": seq, "refs": kept})


def _combined(shown: Json, updates: Sequence[Briefing | None]) -> Briefing | None:
    if not (found := list(filter(None, updates))):
        return None
    changes = {name: value for update in found for name, value in update.shown.items()}
    return Briefing(text="\n".join(update.text for update in found if update.text), shown=shown | changes)


def render(notes: Sequence[Note], contents: str, reader: Reader, budget: int, count: Count) -> tuple[str, list[str]]:
    """A briefing of `notes` and a table of `contents`, and the refs of the notes that fit."""
    return _within_budget([_PRECEDENCE], notes, contents, reader, budget, count)


def _render_update(
    notes: Sequence[Note], gone: Sequence[str], reader: Reader, budget: int, count: Count
) -> tuple[str, list[str]]:
    """An update with the new and edited `notes`. The refs that are `gone` are listed whatever the budget."""
    preamble = [_CHANGED, *([f"No longer in force, so disregard: {', '.join(gone)}."] if gone else [])]
    text, refs = _within_budget(preamble, notes, "", reader, budget, count)
    return text or wrap("notes", "\n".join(preamble + _left_out(len(notes)))), refs


def _within_budget(
    preamble: list[str], notes: Sequence[Note], contents: str, reader: Reader, budget: int, count: Count
) -> tuple[str, list[str]]:
    line = cache(lambda note: _line(note.shown_to(reader)))
    pinned, others = [note for note in notes if note.pinned], [note for note in notes if not note.pinned]

    def text(kept: Sequence[Note], footer: str) -> str:
        body = list(preamble) if notes or len(preamble) > 1 else []
        for title, group in groupby([*pinned, *sorted(kept, key=_list_order)], key=lambda n: _title(n, reader)):
            body += [title, *map(line, group)]
        body += _left_out(len(others) - len(kept)) + ([footer] if footer else [])
        return wrap("notes", "\n".join(body)) if body else ""

    if count(contents) > budget // 3 and notes:
        contents = ""
    kept, room = others, budget - count(text([], contents))
    if len(kept) > room // _LEAST_TOKENS or count(text(kept, contents)) > budget:
        kept = chosen(others, room, lambda note: count(line(note)) + 1)
        # The titles were not counted yet.
        kept = kept[: bisect(range(len(kept)), budget, key=lambda last: count(text(kept[: last + 1], contents)))]
    fitting = next((whole for footer in (contents, "") if count(whole := text(kept, footer)) <= budget), None)
    return text(kept, "") if fitting is None and pinned else fitting or "", [note.ref for note in (*pinned, *kept)]


def _list_order(note: Note) -> tuple[object, ...]:
    """The order of precedence, except that a scope's typed notes follow its others, and stay in their file's order."""
    when = note.said.timestamp()
    return note.confidence != "stated", SCOPES.index(note.scope), _is_bare(note), when if _is_bare(note) else -when


def _is_bare(note: Note) -> bool:
    """Whether it is listed with only its ref: a typed note, whose scope and heading are in the title above it."""
    return not (note.is_dated or note.pinned) and note.confidence == "stated"


def _title(note: Note, reader: Reader) -> str:
    if _is_bare(note):
        under = f", under {_heading(reader.shown(note.heading))}" if note.heading else ""
        return f"Typed by the user, {note.scope}{under}:"
    return _PINNED if note.pinned else _STATED if note.confidence == "stated" else _INFERRED


def _heading(heading: str) -> str:
    return one_line(heading[-120:], 120).rstrip(":")


def _left_out(number: int) -> list[str]:
    return [f"{number} more did not fit: memory_search finds them."] if number else []


def _line(note: Note) -> str:
    """The label comes first and later lines are indented, so text cannot pass for another note or a title."""
    when = f"{local_day(note.said)}" if note.is_dated else "undated"
    details = () if _is_bare(note) else (note.scope, when, note.heading and _heading(note.heading))
    text = note.text if note.pinned else "\n  ".join(note.text.splitlines())
    why = "why" if note.author == "user" else "why, in your own words"  # The user's quote backs only the text.
    label = ", ".join(filter(None, (note.ref, *details)))
    return f"- [{label}] {text}" + (f" ({why}: {one_line(note.why, 200)})" if note.why else "")
