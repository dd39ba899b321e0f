"""Durable memory: notes and the actions that change them, the journal, and what was retired."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from starlette.responses import RedirectResponse, Response

from everlog.core.errors import EverlogError, NotFoundError
from everlog.core.records import Entry
from everlog.core.refs import FileRef, NoteRef
from everlog.core.visibility import LEVELS, check_level
from everlog.notes.note import Note
from everlog.notes.similarity import overlap
from everlog.notes.writing import MAX_NOTE, note_ref
from everlog.server.ui.page_request import PageRequest
from everlog.server.ui.rendering import status_of, url

_ROWS = 100
_EDITABLE = ("text", "why", "privacy")
_REWORDED = 0.4
"""A note that overlaps a vanished one this much is offered as what it has become."""
_NEXT_ENTRY = re.compile(r"\n(?:\s*\n)+|\n(?=\W{0,3}\d\d?:\d\d\b)")
"""In a day that was typed as prose: an empty line, or a line that opens with a time."""


class LinkedNote(NamedTuple):
    """The other end of one of a note's links."""

    ref: str
    kind: str
    note: Note | None


def notes(request: PageRequest) -> Response:
    is_archive = "archived" in request.fields
    every = request.memory.notes(archived=True)
    current, archived = [n for n in every if n.state == "current"], [n for n in every if n.state != "current"]
    page = request.paged(archived if is_archive else current, _ROWS)
    counts = {"current": len(current), "archived": len(archived)}
    return request.render("notes", page=page, is_archive=is_archive, problems=_problems(request), **counts)


def note(request: PageRequest) -> Response:
    notebook, reader, ref = request.memory.notebook, request.reader, note_ref(request.text("ref"))
    known = {each.ref: each for each in request.memory.notes(archived=True)}
    if ref not in known:
        remedy = " ".join(_problems(request)) or "Search for its words, or look through the notes."
        raise NotFoundError(f"There is no note {ref}. {remedy}")
    if "edit" in request.fields and known[ref].state == "current":
        return _editor(request, known[ref], _fields_of(known[ref]))
    edges = notebook.links(NoteRef(ref.removeprefix("note:")), reader)
    incoming = [(edge.source, edge.kind) for edge in edges if edge.source != ref]
    outgoing = [(edge.target, edge.kind) for edge in edges if edge.source == ref]
    incoming += [(each.ref, "earlier note") for each in known.values() if each.replaced_by == ref]
    if (successor := known[ref].replaced_by) in known:
        outgoing.append((str(successor), "replaced by"))
    history = request.memory.history(ref)
    last = [change for change in history if change.ref == ref][-1]
    return request.render(
        "note",
        note=known[ref],
        history=history,
        incoming=[LinkedNote(other, kind, known.get(other)) for other, kind in incoming],
        outgoing=[LinkedNote(other, kind, known.get(other)) for other, kind in outgoing],
        conflicts=notebook.conflicts(ref, reader) if known[ref].state == "current" else [],
        displaced=notebook.displaced(ref, reader),
        # Back can bring a browser here long after the change, which is then no longer the last one.
        done=last.action if request.fields.get("done") == last.action and last.by == "user" else None,
    )


def journal(request: PageRequest) -> Response:
    notebook, wanted = request.memory.notebook, request.fields.get("day")
    days = notebook.journal_days(request.reader)[::-1]
    day = next((each for each in days if wanted in (None, str(each))), None)
    if wanted is not None and day is None:
        raise NotFoundError(f"The journal has no day {wanted[:40]!r}. Choose one from the journal's own list.")
    entries = [part for entry in (notebook.journal(day, request.reader) if day else []) for part in _parts(entry)]
    return request.render("journal", days=days, day=day, page=request.paged(entries, _ROWS))


def retired(request: PageRequest) -> Response:
    found, restored = request.memory.notebook.retired(request.reader), request.fields.get("restored")
    is_back = all(change.ref != restored for change in found)
    return request.render("retired", page=request.paged(found, _ROWS), restored=restored if is_back else None)


def edit(request: PageRequest) -> Response:
    """Only the fields that differ from `seen`, the note as the editor showed it, are changed."""
    ref, seen = note_ref(request.text("ref")), _seen(request)
    typed = {name: request.fields[name] for name in _EDITABLE if name in request.fields}
    changes: dict[str, Any] = {name: value for name, value in typed.items() if value != seen.get(name)}
    expected = {name: seen[name] or None for name in changes if name in seen}
    if "pin" in request.fields:
        changes["pin"] = bool(request.number("pin"))
    try:
        edited = request.memory.notebook.edit(ref, request.reader, expected=expected, **changes)
    except EverlogError as error:
        if not seen:
            raise
        current = {each.ref: each for each in request.memory.notes()}
        alike = (each for each in current.values() if overlap(each.text, seen["text"]) >= _REWORDED)
        now = current.get(ref) or max(alike, key=lambda each: overlap(each.text, seen["text"]), default=None)
        kept = {name: changes[name] for name in typed if name in changes}
        return _editor(request, now, (_fields_of(now) if now else seen) | kept, error)
    if not changes:
        return RedirectResponse(url("/note", ref=ref), 303)
    return _back_to(request, edited, "edited")


def remember(request: PageRequest) -> Response:
    """Keeps what was typed as a new note, when the note that it was typed for is gone."""
    seen, typed = _seen(request), {name: request.text(name) for name in _EDITABLE}
    place: dict[str, Any] = {name: seen.get(name) or None for name in ("project", "agent")}
    try:
        privacy = "local" if seen.get("session") else check_level(typed["privacy"])
        note = request.memory.remember(typed["text"], why=typed["why"].strip() or None, privacy=privacy, **place)
    except EverlogError as error:
        return _editor(request, None, seen | typed, error)
    return _back_to(request, note, "added")


def forget(request: PageRequest) -> Response:
    return _back_to(request, request.memory.forget(request.text("ref")), "forgotten")


def restore(request: PageRequest) -> Response:
    """`displaces` names the notes that the person was told would give way. If they differ, the note's page asks."""
    ref = request.text("ref")
    displaced = request.memory.notebook.displaced(ref, request.reader)
    if {note.ref for note in displaced} - set(request.fields.get("displaces", "").split()):
        return RedirectResponse(url("/note", ref=ref), 303)
    try:
        restored = request.memory.restore(ref)
    except NotFoundError:
        request.memory.get(ref)  # If that works, it is back already: this was a second click.
        return RedirectResponse(url("/retired", restored=ref), 303)
    if isinstance(restored, Note):
        return _back_to(request, restored, "restored")
    return RedirectResponse(url("/retired", restored=restored.ref), 303)


def _editor(request: PageRequest, note: Note | None, typed: dict[str, str], error: Exception | None = None) -> Response:
    """The form with what was `typed`, for `note` as it is now. After an `error`, nothing has to be typed again."""
    seen, now = _seen(request), _fields_of(note) if note else None
    is_conflict = bool(seen) and (now != seen or note is None or note.ref != request.fields.get("ref"))
    return request.render(
        "editor",
        200 if error is None else 409 if is_conflict else status_of(error),
        note=note,
        typed=typed,
        seen=seen,
        basis=json.dumps(now or seen),
        error=error,
        is_conflict=is_conflict and request.fields.get("ref") is not None,
        problems=_problems(request),
        levels=LEVELS,
        most_characters=MAX_NOTE,
    )


def _fields_of(note: Note) -> dict[str, str]:
    return {name: getattr(note, name) or "" for name in (*_EDITABLE, "project", "agent", "session")}


def _seen(request: PageRequest) -> dict[str, str]:
    """It travels as JSON, since a browser alters the line ends and control characters in a field."""
    try:
        seen = {name: str(value) for name, value in json.loads(request.fields.get("seen", "{}")).items()}
    except (ValueError, AttributeError) as error:
        raise EverlogError("The form is damaged. Copy what you typed, and open the note again.") from error
    return seen and dict.fromkeys(_EDITABLE, "") | seen


def _problems(request: PageRequest) -> list[str]:
    problems = request.memory.notebook.problems()
    return (
        problems
        if request.reader.is_person
        else ["A file of notes has a fault. Run `everlog status --check`."][: len(problems)]
    )


def _parts(entry: Entry) -> Iterator[Entry]:
    """Prose that a person typed, as an entry for each paragraph or timed line. Any other entry is whole."""
    start = 0
    for text in _NEXT_ENTRY.split(entry.text) if entry.speaker == "editor" else [entry.text]:
        start = entry.text.index(text, start)
        line = (entry.line or 1) + entry.text.count("\n", 0, start)
        ref = FileRef(entry.path or "", line, line + text.count("\n") if "\n" in text else None)
        yield entry if text == entry.text else replace(entry, text=text, ref=str(ref), line=line)
        start += len(text)


def _back_to(request: PageRequest, note: Note, done: str) -> Response:
    return RedirectResponse(url("/note", ref=note.ref, done=done) if note.is_visible(request.reader) else "/notes", 303)
