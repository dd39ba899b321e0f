"""Outlines one session turn by turn."""

import shlex
from dataclasses import dataclass
from datetime import datetime
from itertools import takewhile

from everlog.browse.catalog import Catalog
from everlog.browse.listing import SessionSummary, VisibleSessions
from everlog.context.ledger.actions import Action, action_of, changed_files, masked, outcome_of
from everlog.core.visibility import Reader
from everlog.log.events import Message
from everlog.log.sentences import purposes_in
from everlog.log.session_log import LiveReader, SessionLog
from everlog.log.speakers import parse_all
from everlog.log.turns import Turn, turns
from everlog.space import Space

_RESUME_COMMANDS = {"claude-code": "claude --resume", "codex": "codex resume"}
_BOOKKEEPING = ("TaskCreate", "TaskUpdate", "EnterPlanMode", "ExitPlanMode", "AskUserQuestion", "close_agent")
"""The tools with which hosts run the session itself."""


@dataclass(frozen=True, slots=True, kw_only=True)
class TurnOutline:
    ref: str
    """Of its first message."""
    at: datetime
    prompt: str
    is_users: bool
    """False if an agent wrote the prompt, as it does a plan or a subagent's task."""
    changed: tuple[str, ...]
    ran: tuple[str, ...]
    """In brief, each other call that does more than read. One that failed or was refused says so."""
    answer: str | None
    answer_ref: str | None
    last_said: str | None
    """With no answer, as when the user interrupted, the agent's last words that were more than narration."""


@dataclass(frozen=True, slots=True, kw_only=True)
class SessionOutline:
    session: SessionSummary
    turns: tuple[TurnOutline, ...]
    resume: str | None
    """The host's shell command to go on with the session, or with the parent of a Claude Code subagent."""


def outline(space: Space, reader: Reader, typed: str, first: int = 1, last: int | None = None) -> SessionOutline:
    """`typed` is the session's id, or the start of it. The turns are those of messages `first` to `last`."""
    log = SessionLog(space.store, space.session_ids.resolve(typed, reader, whole=True))
    with Catalog(space) as catalog:
        summary = VisibleSessions(catalog, reader).summary(log.session)
        host, parent = catalog.contents(log.session).details.get("host"), catalog.entries[log.session].settings.parent
    events = takewhile(
        lambda each: last is None or each.head.messages <= last, LiveReader(log, log.head()).after(first - 1)
    )
    messages = (event for event in events if isinstance(event, Message) and not event.erased)
    outlines = (_turn(log, reader, turn) for turn in turns(parse_all(log, messages), at_commands=True))
    return SessionOutline(
        session=summary,
        turns=tuple(turn for turn in outlines if turn.prompt or turn.changed or turn.ran or turn.answer),
        resume=_resume_command(host, parent if parent and host == "claude-code" else log.session, summary.folder),
    )


def _turn(log: SessionLog, reader: Reader, turn: Turn) -> TurnOutline:
    first, answer = next((each for each in turn.messages if each.prompt), turn.messages[0]), turn.answer
    command = turn.messages[0].command
    said = () if answer else (each.agent_words for each in reversed(turn.messages) if each.agent_words)
    last_said = next((words for words in said if "narration" not in purposes_in(words, by_user=False)), None)
    return TurnOutline(
        ref=log.ref(first.number),
        at=first.event.at,
        prompt=reader.shown(first.prompt or command),
        is_users=bool(first.user_words or command),
        changed=tuple(dict.fromkeys(path for message in turn.messages for path in changed_files(message))),
        ran=_ran(turn),
        answer=reader.shown(answer.agent_words) if answer else None,
        answer_ref=log.ref(answer.number) if answer else None,
        last_said=last_said and reader.shown(last_said),
    )


def _ran(turn: Turn) -> tuple[str, ...]:
    """A call that was repeated is listed once, with how it last ended."""
    results = {result.call_id: result for message in turn.messages for result in message.view.results}
    has_failed: dict[str, bool] = {}
    for call in (call for message in turn.messages for call in message.view.calls):
        if brief := _in_brief(action := action_of(masked(call))):
            has_failed.pop(brief, None)
            has_failed[brief] = call.id in results and outcome_of(results[call.id], action).verdict == "failed"
    return tuple(brief + " (failed or refused)" * failed for brief, failed in has_failed.items())


def _in_brief(action: Action) -> str | None:
    """None for a call that only reads or plans, and for one that names a file."""
    if action.kind not in ("change", "command") or action.paths or action.tool in _BOOKKEEPING:
        return None
    return f"git commit {action.targets[0]}" if action.tool == "git commit" else action.title


def _resume_command(host: str | None, session: str, folder: str | None) -> str | None:
    """Claude Code finds a session only from its folder. A name that could pass for an option is left out."""
    if host not in _RESUME_COMMANDS or session.startswith("-"):
        return None
    change_folder = f"cd {shlex.quote(folder)} && " if folder and folder.isprintable() and folder[0] != "-" else ""
    return f"{change_folder}{_RESUME_COMMANDS[host]} {shlex.quote(session)}"
