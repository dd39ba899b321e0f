"""Outlines one session turn by turn."""

import shlex
from dataclasses import dataclass
from datetime import datetime

from everlog.browse.catalog import Catalog
from everlog.browse.listing import Sessions, SessionSummary
from everlog.context.ledger.actions import Action, action_of, changed_files, masked
from everlog.core.visibility import Reader
from everlog.log.events import Message
from everlog.log.session_log import LiveReader, SessionLog
from everlog.log.speakers import parse_all
from everlog.log.turns import Turn, turns
from everlog.space import Space

_RESUME_COMMANDS = {"claude-code": "claude --resume", "codex": "codex resume"}
_BOOKKEEPING = ("TaskCreate", "TaskUpdate")
"""Claude Code's tools for its own to-do list."""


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
    """In brief, each other call that does more than read."""
    answer: str | None
    answer_ref: str | None


@dataclass(frozen=True, slots=True, kw_only=True)
class SessionOutline:
    session: SessionSummary
    turns: tuple[TurnOutline, ...]
    resume: str | None
    """The host's shell command to go on with the session, or with the parent of a Claude Code subagent."""


def outline(space: Space, reader: Reader, typed: str) -> SessionOutline:
    """`typed` is the session's id, or the start of it."""
    log = SessionLog(space.store, space.session_ids.resolve(typed, reader, whole=True))
    with Catalog(space) as catalog:
        summary = Sessions(catalog, reader).summary(log.session)
        host, parent = catalog.contents(log.session).details.get("host"), catalog.entries[log.session].settings.parent
    events = LiveReader(log, log.head()).after(0)
    messages = (event for event in events if isinstance(event, Message) and not event.erased)
    outlines = (_turn(log, reader, turn) for turn in turns(parse_all(log, messages)))
    return SessionOutline(
        session=summary,
        turns=tuple(turn for turn in outlines if turn.prompt or turn.changed or turn.ran or turn.answer),
        resume=_resume_command(host, parent if parent and host == "claude-code" else log.session, summary.folder),
    )


def _turn(log: SessionLog, reader: Reader, turn: Turn) -> TurnOutline:
    first, answer = next((each for each in turn.messages if each.prompt), turn.messages[0]), turn.answer
    actions = (action_of(masked(call)) for message in turn.messages for call in message.view.calls)
    return TurnOutline(
        ref=log.ref(first.number),
        at=first.event.at,
        prompt=reader.shown(first.prompt),
        is_users=bool(first.user_words),
        changed=tuple(dict.fromkeys(path for message in turn.messages for path in changed_files(message))),
        ran=tuple(dict.fromkeys(filter(None, map(_in_brief, actions)))),
        answer=reader.shown(answer.agent_words) if answer else None,
        answer_ref=log.ref(answer.number) if answer else None,
    )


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
