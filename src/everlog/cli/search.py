"""`everlog search`"""

from dataclasses import replace

from everlog.cli.common import HERE, AsJson, Flag, Where, say, say_json
from everlog.cli.reindex import progress_bars
from everlog.errors import EverlogError, warn
from everlog.masking import mask
from everlog.quoting import one_line, quoted
from everlog.records import EntryKind, Role
from everlog.search import WEAK, Hit
from everlog.store import is_empty
from everlog.times import to_minute


def search(
    *query: str,
    limit: int = 10,
    budget: int = 2000,
    exact: Flag = False,
    session: str | None = None,
    project: str | None = None,
    agent: str | None = None,
    role: Role | None = None,
    kind: EntryKind | None = None,
    since: str | None = None,
    until: str | None = None,
    as_of: str | None = None,
    archived: Flag = False,
    recency: float | None = None,
    diversity: float | None = None,
    explain: Flag = False,
    json: AsJson = False,
    where: Where = HERE,
) -> None:
    """Find stored words, with their source.

    Args:
        query: Keywords, an identifier or a question. Put -- before one that starts with a dash.
        limit: The most hits to show.
        budget: The most tokens of text to show.
        exact: Find the query as typed, case included, and nothing else.
        session: Only this session.
        project: Only this project, with global notes and files.
        agent: Only this agent, with global notes and files.
        role: Only words said in this role.
        kind: Only this kind of record.
        since: Only from this time on, such as 2026-03-01 or 2026-03-01T09:30.
        until: Only up to this time. A date alone means the end of that day.
        as_of: Search the memory as it stood at this time, or at the end of this date.
        archived: Also search what was retired.
        recency: The weight of recency. The default only decides between near-equal hits.
        diversity: From 0 to 1: how far to prefer hits that differ from those above them.
        explain: Show what each signal added to each score.
    """
    if not query:
        raise EverlogError('There is nothing to search for. Try: everlog search "why did the deploy fail"')
    text = " ".join(query)
    with where.opened() as (space, reader):
        with progress_bars() as progress:
            space.searcher.sync(progress, vectors=False)
        hits = space.search(
            text,
            replace(reader, project=project, agent=agent),
            limit=limit,
            budget=budget,
            exact=exact,
            as_of=as_of,
            session=session,
            project=project,
            agent=agent,
            role=role,
            kind=kind,
            since=since,
            until=until,
            archived=archived,
            recency=recency,
            diversity=diversity,
        )
        if not exact and (status := space.searcher.status()).pending and not status.problem:
            warn(f"{status.pending:,} passages have no vector yet. `everlog reindex --resume` embeds them.")
        if not hits and is_empty(space.store):
            warn(f"There is nothing in {space.store.location}. If there should be, check --store and --space.")
    if mask(text) != text:
        warn("Search does not find recognised secrets. `everlog erase --dry-run` shows where one is stored.")
    if json:
        say_json(hits)
    else:
        say("\n\n".join([*_verdict(hits), *(_shown(hit, explain) for hit in hits)]))


def _verdict(hits: list[Hit]) -> list[str]:
    if not hits:
        return ["No match."]
    return ["Nothing matches well. The closest:"] if max(hit.confidence for hit in hits) < WEAK else []


def _shown(hit: Hit, explain: bool) -> str:
    who = f"{hit.speaker} ({hit.role})" if hit.speaker and hit.speaker != hit.role else hit.role or hit.kind
    place = [f"{hit.path}:{hit.line}"] if hit.kind == "note" else []
    labels = [hit.ref, f"{to_minute(hit.at)}", who, *place, *hit.remarks, f"score {hit.score:.2f}"]
    lines = ["  ".join(one_line(label, 1000) for label in labels), quoted(hit.text)]
    if explain:
        shares = sorted(hit.signals.items(), key=lambda signal: -abs(signal[1]))
        lines.append(f"confidence {hit.confidence:.2f}; " + ", ".join(f"{name} {v:+.2f}" for name, v in shares))
    return "\n".join(lines)
