"""Durable memory: notes, the journal, what was retired, and the only actions that change the store."""

from typing import NamedTuple

from starlette.responses import RedirectResponse, Response

from everlog.core.errors import NotFoundError
from everlog.core.refs import NoteRef
from everlog.core.visibility import LEVELS, check_level
from everlog.notes.note import Note
from everlog.notes.writing import MAX_NOTE, note_ref
from everlog.server.ui.rendering import render, url
from everlog.server.ui.visit import Visit

_ROWS = 100


class Node(NamedTuple):
    """A neighbour in a note's graph."""

    ref: str
    kind: str
    note: Note | None


def notes(visit: Visit) -> Response:
    is_archive = "archived" in visit.fields
    every = visit.memory.notes(archived=True)
    current, archived = [n for n in every if n.state == "current"], [n for n in every if n.state != "current"]
    page = visit.paged(archived if is_archive else current, _ROWS)
    return render("notes", page=page, is_archive=is_archive, current=len(current), archived=len(archived))


def note(visit: Visit) -> Response:
    notebook, reader, ref = visit.memory.notebook, visit.reader, note_ref(visit.text("ref"))
    known = {each.ref: each for each in visit.memory.notes(archived=True)}
    if ref not in known:
        raise NotFoundError(f"There is no note {ref}. Search for its words, or look through the notes.")
    edges = notebook.links(NoteRef(ref.removeprefix("note:")), reader)
    incoming = [(edge.source, edge.kind) for edge in edges if edge.source != ref]
    outgoing = [(edge.target, edge.kind) for edge in edges if edge.source == ref]
    incoming += [(each.ref, "earlier note") for each in known.values() if each.replaced_by == ref]
    if (heir := known[ref].replaced_by) in known:
        outgoing.append((str(heir), "replaced by"))
    return render(
        "note",
        note=known[ref],
        history=visit.memory.history(ref),
        incoming=[Node(other, kind, known.get(other)) for other, kind in incoming],
        outgoing=[Node(other, kind, known.get(other)) for other, kind in outgoing],
        conflicts=notebook.conflicts(ref, reader) if known[ref].state == "current" else [],
        levels=LEVELS,
        most_characters=MAX_NOTE,
        done=visit.fields.get("done"),
    )


def journal(visit: Visit) -> Response:
    notebook, wanted = visit.memory.notebook, visit.fields.get("day")
    days = notebook.journal_days(visit.reader)[::-1]
    day = next((each for each in days if wanted in (None, str(each))), None)
    if wanted is not None and day is None:
        raise NotFoundError(f"The journal has no day {wanted[:40]!r}. Choose one from the journal's own list.")
    entries = notebook.journal(day, visit.reader) if day else []
    return render("journal", days=days, day=day, page=visit.paged(entries, _ROWS))


def retired(visit: Visit) -> Response:
    page = visit.paged(visit.memory.notebook.retired(visit.reader), _ROWS)
    return render("retired", page=page, restored=visit.fields.get("restored"))


def edit(visit: Visit) -> Response:
    fields = visit.fields
    edited = visit.memory.notebook.edit(
        visit.text("ref"),
        visit.reader,
        text=fields["text"].replace("\r\n", "\n") if "text" in fields else None,
        pin=bool(visit.number("pin")) if "pin" in fields else None,
        privacy=check_level(fields["privacy"]) if "privacy" in fields else None,
    )
    return _back_to(edited, "saved") if edited.is_visible(visit.reader) else RedirectResponse("/notes", 303)


def forget(visit: Visit) -> Response:
    return _back_to(visit.memory.forget(visit.text("ref")), "forgotten")


def restore(visit: Visit) -> Response:
    restored = visit.memory.restore(visit.text("ref"))
    if isinstance(restored, Note):
        return _back_to(restored, "restored")
    return RedirectResponse(url("/retired", restored=restored.ref), 303)


def _back_to(note: Note, done: str) -> Response:
    return RedirectResponse(url("/note", ref=note.ref, done=done), 303)
