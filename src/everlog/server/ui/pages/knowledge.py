"""What everlog has found by itself: the user's lasting statements, and suggestions for notes."""

from starlette.responses import RedirectResponse, Response

from everlog.core.errors import EverlogError, NotFoundError
from everlog.notes.writing import MAX_NOTE
from everlog.server.ui.page_request import PageRequest
from everlog.server.ui.rendering import status_of, url

_ROWS, _MOST_STATEMENTS = 50, 1_000


def about(request: PageRequest) -> Response:
    found = request.memory.about(limit=_MOST_STATEMENTS)[::-1]
    projects, filters = sorted({each.project for each in found if each.project}), request.given("project")
    shown = request.memory.about(filters["project"], _MOST_STATEMENTS)[::-1] if filters else found
    return request.render(
        "about",
        page=request.paged(shown, _ROWS),
        projects=projects,
        filters=filters,
        is_cut=len(shown) == _MOST_STATEMENTS,
        done=request.fields.get("done"),
    )


def suggestions(request: PageRequest, error: EverlogError | None = None) -> Response:
    found, ref = request.memory.suggestions(), request.fields.get("accepted")
    accepted = next((note for note in request.memory.notes() if note.ref == ref), None) if ref else None
    return request.render(
        "suggestions",
        status_of(error) if error else 200,
        page=request.paged(found, _ROWS),
        error=error,
        typed={request.text("id"): request.fields.get("text", "")} if error else {},
        accepted=accepted,
        done=request.fields.get("done"),
        most_characters=MAX_NOTE,
    )


def accept(request: PageRequest) -> Response:
    try:
        note = request.memory.accept(request.text("id"), request.text("text"))
    except EverlogError as error:  # It is shown with what was typed, so that nothing has to be typed again.
        return suggestions(request, error)
    return RedirectResponse(url("/suggestions", accepted=note.ref), 303)


def dismiss(request: PageRequest) -> Response:
    """Leads back to the same place in the list. Only a statement's id has a message's ref in it."""
    id, done = request.text("id"), "dismissed"
    try:
        request.memory.dismiss(id)
    except NotFoundError:
        done = "gone"
    is_last_of_page = request.number("rows") == 1
    page = max(1, (request.number("page") or 1) - is_last_of_page)
    path = "/about" if "#" in id else "/suggestions"
    return RedirectResponse(url(path, done=done, page=page, project=request.fields.get("project")), 303)
