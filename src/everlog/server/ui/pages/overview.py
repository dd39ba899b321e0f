"""The store at a glance, and the list of its sessions."""

from starlette.responses import Response

from everlog.integrations.hosts.hooks.failure_log import failures
from everlog.server.ui.page_request import PageRequest
from everlog.server.ui.rendering import render
from everlog.upkeep import overview as upkeep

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
    heads = upkeep.visible_sessions(request.memory.store, request.reader)
    page = request.paged([log for log in heads if wanted.casefold() in log.session.casefold()], _SESSIONS)
    return render(
        "sessions", page=page, wanted=wanted, sessions=[upkeep.summary(log, heads[log]) for log in page.items]
    )
