"""Search, and the page that any ref opens."""

from contextlib import suppress
from typing import Any, get_args

from starlette.responses import RedirectResponse, Response

from everlog.context.explain.transcript import transcript
from everlog.core.errors import EverlogError, NotFoundError
from everlog.core.records import EntryKind, Role
from everlog.core.refs import FileRef, MessageRef, NoteRef, parse_ref
from everlog.search.query import Hit
from everlog.search.ranking.confidence import WEAK
from everlog.server.ui.page_request import PageRequest
from everlog.server.ui.rendering import status_of, url

_HITS, _MAX_HITS, _TOKENS_A_HIT = 20, 200, 400
_PAGE_TOKENS = 8_000
_LEAD_IN = 3_000
"""The most characters that an opened hit has before it on its page."""
_SESSIONS_OFFERED = 100


def search(request: PageRequest) -> Response:
    memory, fields, limit = request.memory, request.fields, min(request.number("limit") or _HITS, _MAX_HITS)
    text, filters = fields.get("q", ""), request.given("session", "project", "role", "kind", "since", "until")
    flags = {name: name in fields for name in ("exact", "archived")}
    hits: list[Hit] | None = None
    refusal, retired = None, 0
    try:
        session = {"session": memory.session_id(filters["session"])} if "session" in filters else {}
        options = flags | filters | session
        if text.strip():
            hits = memory.search_with_progress(text, None, limit=limit, budget=limit * _TOKENS_A_HIT, **options)
            retired = 0 if any(hit.confidence >= WEAK for hit in hits) else memory.count_retired(text, **options)
    except EverlogError as error:  # It is shown under the form, so that nothing has to be typed again.
        refusal = error
    with memory.browsing() as known:
        offered = known.top_level[:_SESSIONS_OFFERED]
        titles = {id: known.title(id) for id in (*offered, *(hit.session for hit in hits or ())) if id}
    return request.render(
        "search",
        status_of(refusal) if refusal else 200,
        text=text,
        filters=filters,
        hits=hits,
        refusal=refusal,
        retired=retired,
        is_weak=all(hit.confidence < WEAK for hit in hits or ()),
        is_cut=len(hits or ()) == limit,
        more=url("/search", **{**dict[str, Any](fields), "limit": 2 * limit}) if limit < _MAX_HITS else None,
        choices={"project": known.projects, "kind": get_args(EntryKind), "role": get_args(Role)},
        offered=offered,
        titles=titles,
        **flags,
    )


def ref(request: PageRequest) -> Response:
    """`hit` and `length` are a stretch of the text to mark, in characters."""
    memory, parsed = request.memory, parse_ref(request.text("ref"))
    if isinstance(parsed, NoteRef):
        return RedirectResponse(url("/note", ref=parsed), 303)
    if isinstance(parsed, MessageRef) and parsed.last:
        address = url("/session", id=parsed.session, at=parsed.first, window=request.number("window"))
        return RedirectResponse(f"{address}#chosen", 303)
    hit, length = request.number("hit") or 0, request.number("length") or 0
    offset, is_message = request.number("offset") or max(0, hit - _LEAD_IN), isinstance(parsed, MessageRef)
    excerpt = memory.get(str(parsed), offset=offset, budget=_PAGE_TOKENS, around=int(is_message))
    row, step = None, None
    if isinstance(parsed, MessageRef):
        with suppress(NotFoundError):  # A reader may see a message of a session that it may not open.
            history = memory.inspect(excerpt.ref.rpartition("#")[0])
            row = next((each for each in transcript(history, parsed.first, parsed.first) if each.is_message), None)
            step = history.request_for(parsed.first)
    return request.render(
        "ref",
        parsed=parsed,
        kind="file" if isinstance(parsed, FileRef) else "message" if is_message else "summary",
        excerpt=excerpt,
        marked=(hit - offset, hit - offset + length) if length and hit >= offset else None,
        length=len(memory.get(str(parsed)).text),
        row=row,
        step=step,
        history=memory.history(str(parsed)) if isinstance(parsed, FileRef) else [],
    )
