"""Durable memory: notes, the journal, what was retired, and the only actions that change the store."""

from typing import NamedTuple

from starlette.responses import RedirectResponse, Response

from everlog.core.errors import NotFoundError
from everlog.core.refs import NoteRef
from everlog.core.visibility import LEVELS, check_level
from everlog.notes.note import Note
from everlog.notes.writing import MAX_NOTE, note_ref
from everlog.server.ui.page_request import PageRequest
from everlog.server.ui.rendering import render, url

_ROWS = 100


class Node(NamedTuple):
    """A neighbour in a note's graph."""

    ref: str
    kind: str
    note: Note | None


def notes(request: PageRequest) -> Response:
    is_archive = "archived" in request.fields
    every = request.memory.notes(archived=True)
    current, archived = [n for n in every if n.state == "current"], [n for n in every if n.state != "current"]
    page = request.paged(archived if is_archive else current, _ROWS)
    return render("notes", page=page, is_archive=is_archive, current=len(current), archived=len(archived))


def note(request: PageRequest) -> Response:
    notebook, reader, ref = request.memory.notebook, request.reader, note_ref(request.text("ref"))
    known = {each.ref: each for each in request.memory.notes(archived=True)}
    if ref not in known:
        raise NotFoundError(f"There is no note {ref}. Search for its words, or look through the notes.")
    edges = notebook.links(NoteRef(ref.removeprefix("note:")), reader)
    incoming = [(edge.source, edge.kind) for edge in edges if edge.source != ref]
    outgoing = [(edge.target, edge.kind) for edge in edges if edge.source == ref]
    incoming += [(each.ref, "earlier note") for each in known.values() if each.replaced_by == ref]
    if (successor := known[ref].replaced_by) in known:
        outgoing.append((str(successor), "replaced by"))
    return render(
        "note",
        note=known[ref],
        history=request.memory.history(ref),
        incoming=[Node(other, kind, known.get(other)) for other, kind in incoming],
        outgoing=[Node(other, kind, known.get(other)) for other, kind in outgoing],
        conflicts=notebook.conflicts(ref, reader) if known[ref].state == "current" else [],
        levels=LEVELS,
        most_characters=MAX_NOTE,
        done=request.fields.get("done"),
    )


def journal(request: PageRequest) -> Response:
    notebook, wanted = request.memory.notebook, request.fields.get("day")
    days = notebook.journal_days(request.reader)[::-1]
    day = next((each for each in days if wanted in (None, str(each))), None)
    if wanted is not None and day is None:
        raise NotFoundError(f"The journal has no day {wanted[:40]!r}. Choose one from the journal's own list.")
    entries = notebook.journal(day, request.reader) if day else []
    return render("journal", days=days, day=day, page=request.paged(entries, _ROWS))


def retired(request: PageRequest) -> Response:
    page = request.paged(request.memory.notebook.retired(request.reader), _ROWS)
    return render("retired", page=page, restored=request.fields.get("restored"))


def edit(request: PageRequest) -> Response:
    fields = request.fields
    edited = request.memory.notebook.edit(
        request.text("ref"),
        request.reader,
        text=fields["text"].replace("\r\n", "\n") if "text" in fields else None,
        pin=bool(request.number("pin")) if "pin" in fields else None,
        privacy=check_level(fields["privacy"]) if "privacy" in fields else None,
    )
    return _back_to(edited, "saved") if edited.is_visible(request.reader) else RedirectResponse("/notes", 303)


def forget(request: PageRequest) -> Response:
    return _back_to(request.memory.forget(request.text("ref")), "forgotten")


def restore(request: PageRequest) -> Response:
    restored = request.memory.restore(request.text("ref"))
    if isinstance(restored, Note):
        return _back_to(restored, "restored")
    return RedirectResponse(url("/retired", restored=restored.ref), 303)


def _back_to(note: Note, done: str) -> Response:
    return RedirectResponse(url("/note", ref=note.ref, done=done), 303)
