"""The store at a glance, and the list of its sessions."""

from starlette.responses import Response

from everlog.integrations.hosts.hooks.failure_log import failures
from everlog.server.ui.rendering import render
from everlog.server.ui.visit import Visit
from everlog.upkeep import overview as upkeep

_SESSIONS = 50


def overview(visit: Visit) -> Response:
    memory, reader = visit.memory, visit.reader
    return render(
        "overview",
        found=memory.overview(),
        reader=reader,
        failures=failures(memory.store) if reader.is_person else None,
        spend=memory.spend(),
    )


def sessions(visit: Visit) -> Response:
    wanted = visit.fields.get("name", "")
    heads = upkeep.visible_sessions(visit.memory.store, visit.reader)
    page = visit.paged([log for log in heads if wanted.casefold() in log.session.casefold()], _SESSIONS)
    return render(
        "sessions", page=page, wanted=wanted, sessions=[upkeep.summary(log, heads[log]) for log in page.items]
    )
