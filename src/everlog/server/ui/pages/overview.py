"""The store at a glance, and the list of its sessions."""

from starlette.responses import Response

from everlog.integrations.hosts.hooks.failure_log import failures
from everlog.server.ui.page_request import PageRequest
from everlog.server.ui.rendering import render

_SESSIONS = 50


def overview(request: PageRequest) -> Response:
    memory, reader = request.memory, request.reader
    return render(
        "overview",
        found=memory.overview(),
        reader=reader,
        failures=failures(memory.store) if reader.is_person else None,
        spend=memory.spend(),
    )


def sessions(request: PageRequest) -> Response:
    wanted = request.fields.get("name", "")
    with request.memory.browsing() as found:
        ids = found.named(wanted) if wanted else found.top_level
        page = request.paged(ids, _SESSIONS)
        return render("sessions", page=page, wanted=wanted, sessions=[found.summary(id) for id in page.items])
