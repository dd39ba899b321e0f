"""`everlog sessions` and `show`"""

from collections.abc import Iterable

from everlog.admin import AdminMemory
from everlog.browse.listing import SessionSummary
from everlog.browse.outline import TurnOutline
from everlog.cli.common import DEFAULT_STORE, AsJson, StoreOptions, say, say_json
from everlog.core.errors import NotFoundError
from everlog.core.escaping import one_line, quoted
from everlog.core.times import to_minute

_FILES_IN_LIST, _FILES_IN_TURN, _CALLS_IN_TURN = 3, 12, 4
_MOST_CANDIDATES = 8
_MOST_LINES, _MOST_CHARACTERS = 30, 2_000
"""Of one prompt or answer."""


def sessions(
    *,
    project: str | None = None,
    agent: str | None = None,
    since: str | None = None,
    until: str | None = None,
    file: str | None = None,
    limit: int = 20,
    json: AsJson = False,
    where: StoreOptions = DEFAULT_STORE,
) -> None:
    """List past sessions, newest first.

    Args:
        project: Only this project.
        agent: Only this agent.
        since: Only those still going on at this time or later, such as 2026-03-01 or 2026-03-01T09:30.
        until: Only those begun by this time. A date alone means the end of that day.
        file: Only those that changed this file. Give its name, the end of its path, its whole path, or a folder.
        limit: The most sessions to show.
    """
    with where.open() as memory:
        found = memory.sessions(project, agent, since, until, file, limit)
        if json:
            say_json(found)
        elif found:
            say_sessions(memory, found)
            say("\n`everlog show ID` shows one." + " Raise --limit for older ones." * (len(found) == limit))
        elif any((project, agent, since, until, file)):
            say(memory.why_no_sessions(project))
        else:
            say(f"There are no sessions in {memory.store.location}. `everlog import` brings some in.")


def show(session: str, /, *, json: AsJson = False, where: StoreOptions = DEFAULT_STORE) -> None:
    """Show one session turn by turn: what was asked, what was changed and run, and the closing answer.

    Args:
        session: The session's id, the start of it, or the ref of one of its messages.
    """
    with where.open() as memory:
        try:
            outline = memory.outline(session)
        except NotFoundError:
            if not json:  # The error names the candidates by id alone, which tells a person little.
                with memory.browsing() as known:
                    candidates = [id for id in known.newest_first if id.startswith(session)]
                    say_sessions(memory, map(known.summary, candidates[:_MOST_CANDIDATES]))
            raise
        if json:
            return say_json(outline)
        summary = outline.session
        label, subagents = memory.session_label(summary.id), list(map(memory.session_label, summary.subagents))
    say("  ".join(filter(None, (summary.id, summary.title))))
    say(f"{to_minute(summary.started)} to {to_minute(summary.last_at)}, {_facts(summary)}")
    for turn in outline.turns:
        _say_turn(turn, summary, label)
    if subagents:
        say(f"\nSubagents: {', '.join(subagents)}")
    if outline.resume:
        say(f"\nTo resume it:\n{outline.resume}")
    return None


def say_sessions(memory: AdminMemory, summaries: Iterable[SessionSummary]) -> None:
    for each in summaries:
        say(f"{to_minute(each.last_at)}  {memory.session_label(each.id)}  {each.title or ''}".rstrip())
        say(f"    {_facts(each)}")
        if each.files:
            say(f"    changed {each.listed(each.files, _FILES_IN_LIST)}")


def _facts(session: SessionSummary) -> str:
    named = (("project", session.project), ("branch", session.branch), ("agent", session.agent))
    counts = (("message", session.messages), ("subagent", len(session.subagents)))
    facts = [f"{what} {one_line(name, 100)}" for what, name in named if name]
    return ", ".join(facts + [f"{count:,} {what}{'s' * (count > 1)}" for what, count in counts if count])


def _say_turn(turn: TurnOutline, session: SessionSummary, label: str) -> None:
    def said(ref: str, who: str, text: str) -> str:
        ref = label + ref.removeprefix(session.id)
        start = "\n".join(text[:_MOST_CHARACTERS].splitlines()[:_MOST_LINES])
        is_cut = len(text) > _MOST_CHARACTERS or len(text.splitlines()) > _MOST_LINES
        return f"{ref}  {who}\n{quoted(start)}" + f"…\n  The rest: everlog get {ref}" * is_cut

    who = "user" if turn.is_users else "plan or task" if turn.prompt else ""
    say("\n" + said(turn.ref, f"{to_minute(turn.at)}  {who}", turn.prompt).rstrip())
    if turn.changed:
        say(f"  changed {session.listed(turn.changed, _FILES_IN_TURN)}")
    commits = [call for call in turn.ran if call.startswith("git commit")]
    shown = [call for call in turn.ran if call in commits or call in turn.ran[-_CALLS_IN_TURN:]]
    for call in shown:
        say(f"  ran {call}")
    if hidden := len(turn.ran) - len(shown):
        say(f"  and {hidden:,} earlier call{'s' * (hidden > 1)}")
    if turn.last_said:
        say(f"  last said: {one_line(turn.last_said, 300)}")
    if turn.answer and turn.answer_ref:
        say(said(turn.answer_ref, "agent", turn.answer))
