"""`everlog search`, `get` and `reindex`"""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from textwrap import indent
from typing import Any

import rich.progress
from rich.console import Console

from everlog.cli.common import DEFAULT_STORE, AsJson, Flag, SpaceOption, StoreOption, StoreOptions, say, say_json
from everlog.core.errors import EverlogError, warn
from everlog.core.escaping import escape_controls, one_line, quoted
from everlog.core.masking import mask
from everlog.core.records import EntryKind, Excerpt, Role
from everlog.core.times import to_minute
from everlog.notes.note import Change
from everlog.search.indexing.catch_up import Progress
from everlog.search.query import Hit
from everlog.search.ranking.confidence import WEAK
from everlog.search.render import MOST_HITS, Shorten, fill, render_context
from everlog.store import is_empty


def search(
    *query: str,
    limit: int | None = None,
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
    where: StoreOptions = DEFAULT_STORE,
) -> None:
    """Find stored words, with their source.

    Args:
        query: Keywords, an identifier or a question. Put -- before one that starts with a dash.
        limit: The most hits to show. Without it, hits fill the budget.
        budget: The most tokens of text to show.
        exact: Find the query as typed, case included, and nothing else.
        session: Only this session. The start of its id is enough.
        project: Only this project, with global notes and files.
        agent: Only this agent, with global notes and files.
        role: Only words said in this role.
        kind: Only this kind of record.
        since: Only from this time on, such as 2026-03-01 or 2026-03-01T09:30.
        until: Only up to this time. A date alone means the end of that day.
        as_of: Search the memory as it stood at this time, or at the end of this date.
        archived: Also search what was superseded, forgotten or retired.
        recency: The weight of recency. The default only decides between near-equal hits.
        diversity: From 0 to 1: how far to prefer hits that differ from those above them.
        explain: Show what each signal added to each score.
    """
    if not query:
        raise EverlogError('There is nothing to search for. Try: everlog search "why did the deploy fail"')
    text = " ".join(query)
    with where.open() as memory:
        options: dict[str, Any] = {"exact": exact, "archived": archived, "as_of": as_of, "since": since, "until": until}
        options |= {"project": project, "agent": agent, "role": role, "kind": kind}
        options |= {"session": None if session is None else memory.session_id(session)}
        with progress_bars() as progress:
            most = MOST_HITS if limit is None else limit
            hits = memory.search_with_progress(
                text, progress, limit=most, budget=budget, recency=recency, diversity=diversity, **options
            )
        if _heading(hits) and (retired := memory.count_retired(text, **options)):
            warn(f"Superseded, forgotten or retired records match ({retired}). Add --archived to see them.")
        if not exact and (status := memory.searcher.status()).pending and not status.problem:
            warn(f"{status.pending:,} passages are found only by their words so far. Each search embeds more.")
        if not hits and is_empty(memory.store):
            warn(f"There is nothing in {memory.store.location}. If there should be, check --store and --space.")
        render = partial(_shown, shorten=memory.ref_shortener(project, agent), explain=explain)
        rows = fill(hits, budget, memory.count_tokens, render) if limit is None and not explain else map(render, hits)
        shown = "" if json else "\n\n".join([*_heading(hits), *rows])
    if mask(text) != text:
        warn("Search does not find recognised secrets. `everlog erase --dry-run` shows where one is stored.")
    if json:
        say_json(hits)
    else:
        say(shown)


def _heading(hits: list[Hit]) -> list[str]:
    if not hits:
        return ["No match."]
    return ["Nothing matches well. The closest:"] if max(hit.confidence for hit in hits) < WEAK else []


def _shown(hit: Hit, shorten: Shorten, explain: bool) -> str:
    who = f"{hit.speaker} ({hit.role})" if hit.speaker and hit.speaker != hit.role else hit.role or hit.kind
    place = [f"{hit.path}:{hit.line}"] if hit.kind == "note" else []
    labels = [shorten(hit.ref), to_minute(hit.at), who, *place, *hit.remarks, f"score {hit.score:.2f}"]
    lines = ["  ".join(one_line(label, 1000) for label in labels), quoted(hit.text), *render_context(hit, shorten)]
    if explain:
        shares = sorted(hit.signals.items(), key=lambda signal: -abs(signal[1]))
        lines.append(f"confidence {hit.confidence:.2f}; " + ", ".join(f"{name} {v:+.2f}" for name, v in shares))
    return "\n".join(lines)


def get(
    ref: str,
    /,
    *,
    offset: int = 0,
    budget: int | None = None,
    around: int = 0,
    history: Flag = False,
    json: AsJson = False,
    where: StoreOptions = DEFAULT_STORE,
) -> None:
    """Show what a ref stands for. The text goes to standard output, and its label to standard error.

    Args:
        ref: A message (billing#12, billing#12-15), a note (note:ID) or a file (topics/plan.md:10-20).
        offset: Start at this character.
        budget: Stop after about this many tokens.
        around: Also show this many messages on each side.
        history: Show a note's earlier texts, and what happened to it.
    """
    with where.open() as memory:
        if history:
            return _show_history(memory.history(ref), json)
        excerpt = memory.get(ref, offset=offset, budget=budget, around=around)
    if json:
        return say_json(excerpt)
    for each in sorted([excerpt, *excerpt.neighbours], key=_number) if excerpt.neighbours else [excerpt]:
        when = to_minute(each.at) if each.at else None
        _say_to_stderr("  ".join(filter(None, (each.ref, when, each.role, each.speaker))))
        say(each.text)
        for remark in each.remarks:
            _say_to_stderr(remark)
    if excerpt.next_offset is not None:
        _say_to_stderr(f"There is more: add --offset {excerpt.next_offset}")
    return None


def _show_history(changes: list[Change], json: bool) -> None:
    if json:
        return say_json(changes)
    for change in changes:
        source = f", from {change.source}" if change.source else ""
        what = f": {', '.join(change.changed)}" if change.changed else ""
        say(f"{to_minute(change.at)}  {change.ref} {change.action} by {change.by}{source}{what}")
        for text in filter(None, (change.text, change.why and f"Why: {change.why}")):
            say(indent(text, "    "))
    return None


def _number(excerpt: Excerpt) -> int:
    return int(excerpt.ref.rpartition("#")[2].partition("-")[0])


def _say_to_stderr(text: str) -> None:
    sys.stdout.flush()
    print(escape_controls(text), file=sys.stderr)


def reindex(
    *, resume: Flag = False, json: AsJson = False, store: StoreOption = None, space: SpaceOption = None
) -> None:
    """Rebuild the search index from the logs and Markdown.

    Args:
        resume: Keep what is indexed and embedded, and only add the rest.
    """
    with StoreOptions(store=store, space=space).open() as memory:
        searcher = memory.searcher
        with progress_bars() as progress:
            searcher.reindex(progress, resume=resume)
        status = searcher.status()
    if json:
        say_json(status)
    else:
        waiting = f" {status.pending:,} have no vector yet." if status.pending else ""
        say(f"The index holds {status.passages:,} passages in {status.bytes / 1e6:.1f} MB.{waiting}")


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """Shows each step that is not done at once as a bar on standard error."""
    bars = rich.progress.Progress(console=Console(stderr=True), transient=True)
    tasks: dict[str, rich.progress.TaskID] = {}
    with ExitStack() as running:

        def show(step: str, done: int, total: int) -> None:
            if step not in tasks and done < total and bars.console.is_terminal:
                running.enter_context(bars)
                tasks[step] = bars.add_task(step)
            if step in tasks:
                bars.update(tasks[step], completed=done, total=total)

        yield show
