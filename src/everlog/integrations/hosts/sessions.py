"""Finds which of a host's sessions is calling the MCP server, and what that session may read."""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

from everlog.core.errors import EverlogError
from everlog.core.records import Privacy, SessionSettings
from everlog.core.visibility import LEVELS, Reader
from everlog.formats.content import string
from everlog.integrations.importing.capture import capture, warning_for
from everlog.integrations.importing.parser import usable_name
from everlog.integrations.importing.projects import Project, git_root
from everlog.log.session_log import SessionLog, latest_sessions
from everlog.store import Store, report
from everlog.store.disk import explained

_CAPTURE_SECONDS = 2
_WRITE_DELAY_SECONDS, _RETRY_SECONDS = 0.5, 0.05
"""Claude Code writes its transcript a moment late."""
_CANDIDATES, _LAST_MESSAGES = 20, 60
_PROMPT_SECONDS = 86_400
"""How long the record of a prompt counts, as the id of a process that has ended is given to another."""


def reader_of(session: str, settings: SessionSettings, audience: Privacy) -> Reader:
    """What a session reads ends up in its log, so it reads no more than the audience that it began with."""
    return replace(Reader.of(session, settings), audience=max(audience, settings.audience, key=LEVELS.index))


def record_prompt(session: str) -> None:
    """For a host that does not tell its MCP server who calls. One process starts both the server and this hook."""
    file = _prompt_file()
    with explained("write", file):
        file.parent.mkdir(0o700, parents=True, exist_ok=True)
        for old in file.parent.iterdir():
            with suppress(FileNotFoundError):  # Another hook is clearing the same ones.
                if _is_stale(old):
                    old.unlink()
        file.write_text(session, "utf-8")


class Callers:
    """Tells who calls an MCP server that a host has started: by the call's `_meta`, a hook or the environment."""

    def __init__(self, audience: Privacy) -> None:
        self._audience = audience
        self._session = os.environ.get("CLAUDE_CODE_SESSION_ID", "")

    def reader(self, store: Store, meta: Mapping[str, object]) -> Reader:
        """The reader for one call. Its session is captured up to now, if it is one that hooks capture."""
        session = string(meta.get("sessionId")) or _prompted_session(store) or self._session
        if call := string(meta.get("claudecode/toolUseId")):
            session = self._session = _session_of_call(store, call, session) or session
        elif session:
            _capture(SessionLog(store, usable_name(session)))
        if not session:  # A chat app starts its servers in any folder, and that is no project.
            return Reader(self._audience, project=_project(store) if git_root(_folder()) else None)
        log = SessionLog(store, usable_name(session))
        settings = log.settings() or SessionSettings(audience=self._audience, project=_project(store))
        return reader_of(log.session, settings, self._audience)


def _prompt_file() -> Path:
    return Path.home() / f".cache/everlog/prompts/{os.getppid()}"


def _is_stale(file: Path) -> bool:
    return time.time() - file.stat().st_mtime > _PROMPT_SECONDS


def _prompted_session(store: Store) -> str | None:
    """The session that got the last prompt in this server's host, if it is one of this store and project."""
    file = _prompt_file()
    with explained("read", file), suppress(FileNotFoundError):
        session = "" if _is_stale(file) else file.read_text("utf-8", "replace")
        settings = SessionLog(store, usable_name(session)).settings() if session else None
        if settings and settings.project == Project(store, _folder()).name:
            return session
    return None


def _folder() -> str:
    return os.environ.get("CLAUDE_PROJECT_DIR") or os.getcwd()


def _project(store: Store) -> str | None:
    """The name is claimed, since the call may store a note under it."""
    project = Project(store, _folder())
    try:
        return project.claim()
    except EverlogError as error:  # A store that cannot be written to can still be searched.
        report(store, f"The project {project.name} was not recorded. {error}")
        return project.name


def _session_of_call(store: Store, call: str, likely: str) -> str | None:
    """The session that made the tool call. After `/clear` or `/resume`, that is not the one in the environment."""
    deadline = time.monotonic() + _WRITE_DELAY_SECONDS
    while True:
        has_transcripts = False
        for log in _candidates(store, usable_name(likely)):
            has_transcripts |= _capture(log)
            events = islice(log.messages_back(), _LAST_MESSAGES)
            if any(made.id == call for event in events for made in event.view.calls):
                return log.session
        if not has_transcripts or time.monotonic() > deadline:
            return None
        time.sleep(_RETRY_SECONDS)


def _candidates(store: Store, likely: str) -> Iterator[SessionLog]:
    """`likely`, then the project's sessions that were written to last."""
    yield SessionLog(store, likely)
    project = Project(store, _folder()).name
    for log in islice(latest_sessions(store), _CANDIDATES):
        if log.session != likely and (settings := log.settings()) and settings.project == project:
            yield log


def _capture(log: SessionLog) -> bool:
    """Store the session's latest messages, which a note may quote. Return whether it has a transcript."""
    settings = log.settings()
    if settings is None or settings.imported_from is None:
        return False
    try:
        path, deadline = Path(settings.imported_from), time.monotonic() + _CAPTURE_SECONDS
        if problem := warning_for(path, capture(log.store, path, session=log.session, deadline=deadline)):
            report(log.store, problem)
    except EverlogError as error:
        report(log.store, f"The latest messages of session {log.session} were not stored. {error}")
    return True
