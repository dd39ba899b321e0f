"""Search, and the page that any ref opens."""

from typing import cast, get_args

from starlette.responses import RedirectResponse, Response

from everlog.core.records import EntryKind, Role
from everlog.core.refs import FileRef, MessageRef, NoteRef, parse_ref
from everlog.search.query import Query
from everlog.search.ranking.confidence import WEAK
from everlog.server.ui.page_request import PageRequest
from everlog.server.ui.rendering import render, url

_HITS, _MAX_HITS, _TOKENS_A_HIT = 20, 200, 400
_PAGE_TOKENS = 8_000


def search(request: PageRequest) -> Response:
    fields, limit = request.fields, min(request.number("limit") or _HITS, _MAX_HITS)
    query = Query(  # It checks the role and the kind.
        fields.get("q", ""),
        limit,
        limit * _TOKENS_A_HIT,
        exact="exact" in fields,
        archived="archived" in fields,
        session=fields.get("session") or None,
        role=cast("Role | None", fields.get("role") or None),
        kind=cast("EntryKind | None", fields.get("kind") or None),
    )
    hits = request.memory.searcher.search(query, request.reader) if query.text.strip() else None
    has_more = hits is not None and len(hits) == limit < _MAX_HITS
    return render(
        "search",
        query=query,
        hits=hits,
        is_weak=all(hit.confidence < WEAK for hit in hits or ()),
        more=url("/search", **{**fields, "limit": 2 * limit}) if has_more else None,
        choices={"kind": get_args(EntryKind), "role": get_args(Role)},
    )


def ref(request: PageRequest) -> Response:
    memory, parsed = request.memory, parse_ref(request.text("ref"))
    if isinstance(parsed, NoteRef):
        return RedirectResponse(url("/note", ref=parsed), 303)
    if isinstance(parsed, MessageRef) and parsed.last:
        return RedirectResponse(url("/session", id=parsed.session, at=parsed.first) + f"#m{parsed.first}", 303)
    is_message = isinstance(parsed, MessageRef)
    return render(
        "ref",
        parsed=parsed,
        kind="file" if isinstance(parsed, FileRef) else "message" if is_message else "summary",
        excerpt=memory.get(
            str(parsed), offset=request.number("offset") or 0, budget=_PAGE_TOKENS, around=int(is_message)
        ),
        length=len(memory.get(str(parsed)).text),
        history=memory.history(str(parsed)) if isinstance(parsed, FileRef) else [],
    )
