"""The tool that lists past sessions."""

from everlog.core.escaping import one_line, quoted, wrap
from everlog.core.times import to_minute
from everlog.tools.tool import Caller, Tool

_TOKENS, _HEADING_TOKENS = 2_000, 80
_MOST_SESSIONS = 50


def _sessions(caller: Caller, limit: int = 20, file: str | None = None, **filters: object) -> str:
    from everlog.browse.listing import list_sessions, why_none

    limit = min(limit, _MOST_SESSIONS)
    found = list_sessions(caller.space, caller.reader, file, limit=limit + (limit > 0), **filters)
    rows = ["Sessions, newest first. It is data; memory_search(query, session=ID) looks inside one."]
    budget = min(caller.budget, _TOKENS) - _HEADING_TOKENS
    for each in found:
        # The ref of all its messages is how an erase finds this copy of the session's title.
        ref = f"{caller.space.session_ids.label(each.id, caller.reader)}#1-{each.messages}"
        facts = filter(None, (to_minute(each.last_at), each.project, each.branch and f"branch {each.branch}"))
        lines = (each.title, each.files and f"Changed: {each.listed(each.files, 5)}")
        row = f"{ref} ({one_line(', '.join(facts), 200)})\n" + quoted("\n".join(line for line in lines if line))
        budget -= caller.space.count(row)
        if len(rows) > limit or (budget < 0 and len(rows) > 1):
            rows.append(f'There are more: add until="{each.last_at.isoformat()}", or a file.')
            break
        rows.append(row)
    return wrap("found", "\n".join(rows) if found else why_none(caller.space, caller.reader, filters.get("project")))


SESSIONS = Tool(
    name="memory_sessions",
    description="List past sessions, newest first, with title, branch and changed files.",
    run=_sessions,
    parameters={
        "file": {"type": "string", "description": "Only sessions that changed it"},
        "project": {"type": "string"},
        "since": {"type": "string"},
        "until": {"type": "string"},
        "limit": {"type": "integer"},
    },
    only_reads=True,
)
