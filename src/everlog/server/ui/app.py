"""The inspector's routes. Ids and refs may hold any character, so they travel as fields and never in a path."""

import mimetypes
from collections.abc import Callable
from pathlib import Path
from urllib.parse import parse_qsl

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from everlog.admin import AdminMemory
from everlog.core.errors import EverlogError
from everlog.server.ui.access import AccessControl
from everlog.server.ui.page_request import PageRequest
from everlog.server.ui.pages import knowledge, notes, overview, search, session
from everlog.server.ui.rendering import problem, status_of

Page = Callable[[PageRequest], Response]

PAGES: dict[str, Page] = {
    "/": overview.overview,
    "/sessions": overview.sessions,
    "/session": session.transcript,
    "/session/turns": session.turns,
    "/session/step": session.step,
    "/session/request": session.request_json,
    "/session/version": session.version,
    "/session/progress": session.progress,
    "/search": search.search,
    "/ref": search.ref,
    "/about": knowledge.about,
    "/suggestions": knowledge.suggestions,
    "/notes": notes.notes,
    "/note": notes.note,
    "/journal": notes.journal,
    "/retired": notes.retired,
}
ACTIONS: dict[str, Page] = {
    "/edit": notes.edit,
    "/remember": notes.remember,
    "/forget": notes.forget,
    "/restore": notes.restore,
    "/accept": knowledge.accept,
    "/dismiss": knowledge.dismiss,
}
_MAX_FORM_BYTES = 2**18
_REMEDIES = {
    404: "There is no such page. Start again from the overview.",
    405: "This address is not used in that way. Go back, and use the page's own links and buttons.",
}


def inspector(memory: AdminMemory, token: str, options: str = "") -> ASGIApp:
    """The pages of `memory`, for the one browser that first opens `/?token=TOKEN`.

    `options`, such as ` --store PATH`, are added to each command that a page suggests.
    """
    replays: dict[str, float] = {}

    def route(path: str, page: Page, method: str) -> Route:
        async def endpoint(request: Request) -> Response:
            fields = await _form(request) if method == "POST" else dict(request.query_params)
            return await run_in_threadpool(page, PageRequest(memory, fields, options, replays))

        return Route(path, endpoint, methods=[method])

    mimetypes.add_type("text/javascript", ".js")  # Windows may call it plain text, which a browser would not run.
    routes = [
        *(route(path, page, "GET") for path, page in PAGES.items()),
        *(route(path, action, "POST") for path, action in ACTIONS.items()),
        Mount("/static", StaticFiles(directory=Path(__file__).with_name("static"))),
    ]
    return AccessControl(
        Starlette(routes=routes, exception_handlers={EverlogError: _refused, HTTPException: _refused}), token
    )


async def _form(request: Request) -> dict[str, str]:
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > _MAX_FORM_BYTES:
            raise HTTPException(413, f"The form is over {_MAX_FORM_BYTES >> 10} KB. Go back, and shorten the text.")
    fields = parse_qsl(body.decode(errors="replace"), keep_blank_values=True)
    return {name: value.replace("\r\n", "\n") for name, value in fields}


def _refused(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return problem(error.status_code, _REMEDIES.get(error.status_code, error.detail))
    return problem(status_of(error), str(error))
