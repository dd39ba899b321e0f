"""The store at a glance, and the list of its sessions."""

from starlette.responses import Response

from everlog.integrations.hosts.hooks.failure_log import failures
from everlog.search.query import Query
from everlog.server.ui.page_request import PageRequest

_SESSIONS = 50


def overview(request: PageRequest) -> Response:
    memory, reader = request.memory, request.reader
    return request.render(
        "overview",
        found=memory.overview(),
        reader=reader,
        failures=failures(memory.store) if reader.is_person else None,
        spend=memory.spend(),
    )


def sessions(request: PageRequest) -> Response:
    filters = request.given("name", "project", "file", "since", "until")
    query = Query.of("", **request.given("project", "since", "until"))
    with request.memory.browsing() as known:
        page = request.paged(list(known.matching(query, filters.get("file"), filters.get("name"))), _SESSIONS)
        found = [known.summary(id) for id in page.items]
    return request.render("sessions", page=page, filters=filters, projects=known.projects, sessions=found)
