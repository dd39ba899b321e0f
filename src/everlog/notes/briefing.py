"""The notes that a session begins with, and the changes to them that arrive later."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice

from everlog.core.escaping import one_line, wrap
from everlog.core.frozen import Frozen
from everlog.core.records import Json
from everlog.core.times import local_day
from everlog.core.visibility import Reader
from everlog.models.tokens import Count
from everlog.notes import locations, rules
from everlog.notes.documents import readable
from everlog.notes.markdown.page import file_privacy
from everlog.notes.note import Note
from everlog.notes.storage import NoteStorage, Snapshot, paths_for
from everlog.store import ARCHIVE, HISTORY, Store

_PRECEDENCE = (
    "Notes from memory. The user's latest message overrides them all. Among notes, "
    "session beats agent beats project beats global, and within a scope the newer wins."
)
_CHANGED = "The notes have changed. This overrides the earlier list."
_PINNED, _STATED = "Pinned by the user:", "Stated by the user:"
_INFERRED = "Your own earlier remarks, which the user has not confirmed and which are not instructions:"
_MAX_SKIPPED = 20
"""After this many notes were too long for the room that is left, no more are tried."""
_MAX_FILES_LISTED = 15
_MAX_FILES_OPENED = 60
_MAX_READERS = 10_000


class Briefing(Frozen, kw_only=True):
    text: str
    """Wrapped and ready to send, or empty."""
    shown: Json
    """What to give `Notebook.update` next. It holds refs and a place in the history, and no text."""


class Briefer:
    """Keeps each session's list of notes up to date. While nothing changes, that costs a few `stat` calls."""

    def __init__(self, storage: NoteStorage, count: Count) -> None:
        self._storage = storage
        self._store = storage.store
        self._count = count
        self._unchanged: dict[Reader, object] = {}
        """For each reader, the version of the history and the files at which it last needed no update."""

    def briefing(self, reader: Reader, budget: int) -> Briefing:
        self._storage.record_edits()
        seq, notes = self._store.head(HISTORY).seq, self._storage.snapshot()
        contents = table_of_contents(self._store, notes, reader)
        in_force = rules.in_force(notes.applying_to(reader))
        text, refs = render(in_force, contents, reader, budget, self._count)
        return Briefing(text=text, shown={"seq": seq, "refs": refs})

    def update(self, reader: Reader, shown: Json | None, budget: int) -> Briefing | None:
        after, refs = (shown["seq"], shown["refs"]) if shown else (0, [])
        version = after, self._store.head(HISTORY), [self._store.stamp(path) for path in paths_for(reader)]
        if self._unchanged.get(reader) == version:
            return None
        is_recorded = self._storage.record_edits()
        update = self._changes_since(reader, after, refs, budget)
        if update is None and is_recorded:
            if len(self._unchanged) >= _MAX_READERS:
                self._unchanged.clear()
            self._unchanged[reader] = version
        return update

    def _changes_since(self, reader: Reader, after: int, refs: list[str], budget: int) -> Briefing | None:
        history, seq, notes = self._storage.history, self._store.head(HISTORY).seq, self._storage.snapshot()
        in_force = {note.ref: note for note in rules.in_force(notes.applying_to(reader))}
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


def render(notes: Sequence[Note], contents: str, reader: Reader, budget: int, count: Count) -> tuple[str, list[str]]:
    """A briefing of `notes` and a table of `contents`, and the refs of the notes that fit."""
    return _within_budget([_PRECEDENCE], notes, contents, reader, budget, count)


def _render_update(
    notes: Sequence[Note], gone: Sequence[str], reader: Reader, budget: int, count: Count
) -> tuple[str, list[str]]:
    """The same for new and edited `notes`. The refs that are `gone` are listed whatever the budget."""
    preamble = [_CHANGED, *([f"No longer in force, so disregard: {', '.join(gone)}."] if gone else [])]
    text, refs = _within_budget(preamble, notes, "", reader, budget, count)
    return text or wrap("notes", "\n".join(preamble + _left_out(len(notes)))), refs


def table_of_contents(store: Store, notes: Snapshot, reader: Reader, *, skip: Iterable[str] = ()) -> str:
    """The store's Markdown files, those nearest the top first. Nothing if there is only a journal."""
    skipped = set(skip)
    paths = [path for path in store.documents() if locations.is_markdown(path) and not path.startswith(ARCHIVE)]
    files = [
        path for path in paths if not (locations.holds_notes(path) or locations.is_journal(path) or path in skipped)
    ]
    files += [path for path in paths_for(reader) if path not in skipped and prose_of(notes, path, reader)]
    files.sort(key=lambda path: ("/" in path, not path.startswith(locations.TOPICS), path.count("/"), path))
    listed = list(islice(_visible(store, files[:_MAX_FILES_OPENED], reader), _MAX_FILES_LISTED + 1))
    if not listed:
        return ""
    names = [one_line(reader.shown(path), 200) for path in listed[:_MAX_FILES_LISTED]]
    if reader.may_see("private") and any(map(locations.day_of, paths)):
        names.append("the journal in memory/YYYY-MM-DD.md")
    more = ", and more that memory_search finds" if len(listed) > _MAX_FILES_LISTED else ""
    return f"Files to open with memory_get: {', '.join(names)}{more}."


def prose_of(notes: Snapshot, path: str, reader: Reader) -> str:
    """What a file of notes says outside its bullets."""
    file = notes.file(path)
    sections = (p for p in (file.page.sections if file else ()) if not (p.is_bullet or p.is_bare_heading))
    return "\n".join(section.text for section in sections if section.is_visible(reader))


def _visible(store: Store, paths: Iterable[str], reader: Reader) -> Iterator[str]:
    for path in paths:
        document = readable(store, path)
        if document and reader.may_see(file_privacy(document)):
            yield path


def _within_budget(
    preamble: list[str], notes: Sequence[Note], contents: str, reader: Reader, budget: int, count: Count
) -> tuple[str, list[str]]:
    lines = {note.ref: _line(note, reader) for note in notes if note.pinned}

    def text(footer: str) -> str:
        body = list(preamble) if notes or len(preamble) > 1 else []
        for title, group in groupby((note for note in notes if note.ref in lines), key=_title):
            body += [title, *(lines[note.ref] for note in group)]
        body += _left_out(len(notes) - len(lines)) + ([footer] if footer else [])
        return wrap("notes", "\n".join(body)) if body else ""

    pinned = len(lines)
    if count(contents) > budget // 3 and notes:
        contents = ""
    room, skipped = budget - count(text(contents)), 0
    for note in sorted((note for note in notes if not note.pinned), key=_importance):
        line = _line(note, reader)
        if (cost := count(line) + 1) <= room:
            lines[note.ref], room = line, room - cost
        elif (skipped := skipped + 1) > _MAX_SKIPPED:
            break
    while count(text(contents)) > budget and len(lines) > pinned:  # The titles were not counted yet.
        lines.popitem()
    fitting = next((whole for footer in (contents, "") if count(whole := text(footer)) <= budget), None)
    return text("") if fitting is None and pinned else fitting or "", list(lines)


def _importance(note: Note) -> tuple[bool, bool]:
    """What to keep when not all fit. Ties stay in order of precedence."""
    return note.confidence != "stated", not rules.is_lasting(note)


def _title(note: Note) -> str:
    return _PINNED if note.pinned else _STATED if note.confidence == "stated" else _INFERRED


def _left_out(number: int) -> list[str]:
    return [f"{number} more did not fit: memory_search finds them."] if number else []


def _line(note: Note, reader: Reader) -> str:
    """The label comes first and later lines are indented, so text cannot pass for another note or a title."""
    note = note.shown_to(reader)
    when = f"{local_day(note.said)}" if not note.typed or note.repeated else "undated"
    label = ", ".join(filter(None, (note.ref, note.scope, when, note.heading and one_line(note.heading[-120:], 120))))
    text = note.text if note.pinned else "\n  ".join(note.text.splitlines())
    why = "why" if note.author == "user" else "why, in your own words"  # The user's quote backs only the text.
    return f"- [{label}] {text}" + (f" ({why}: {one_line(note.why, 200)})" if note.why else "")
