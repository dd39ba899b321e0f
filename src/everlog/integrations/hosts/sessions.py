"""Which of a host's sessions is calling, and what it may read."""

import os
import time
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path

from everlog.errors import EverlogError
from everlog.formats.content import string
from everlog.integrations.importing.names import git_root, project_of, usable_name
from everlog.integrations.importing.transcripts import capture
from everlog.log import SessionLog, view_of
from everlog.privacy import LEVELS, Reader
from everlog.records import Privacy, SessionSettings
from everlog.store import SESSIONS, Store, report

_CAPTURE_SECONDS = 2
_WRITE_DELAY_SECONDS, _RETRY_SECONDS = 0.5, 0.05
"""Claude Code writes its transcript a moment late."""
_CANDIDATES, _LAST_EVENTS = 8, 60


def reader_of(session: str, settings: SessionSettings, audience: Privacy) -> Reader:
    """What a session reads ends up in its log, so it reads no more than the audience that it began with."""
    return Reader(max(audience, settings.audience, key=LEVELS.index), session, settings.project, settings.agent)


class Callers:
    """Tells who calls an MCP server that a host has started, from what the host puts in its way."""

    def __init__(self, store: Store, audience: Privacy) -> None:
        self._store, self._audience = store, audience
        self._session = os.environ.get("CLAUDE_CODE_SESSION_ID", "")

    def reader(self, meta: Mapping[str, object]) -> Reader:
        """The reader for a call with this `_meta`. Its session is captured up to now, if the hooks capture it."""
        session = string(meta.get("sessionId")) or self._session
        if call := string(meta.get("claudecode/toolUseId")):
            session = self._session = self._session_with(call) or session
        elif session:
            self._capture(SessionLog(self._store, usable_name(session)))
        session = usable_name(session) if session else ""
        if session and (settings := SessionLog(self._store, session).settings()):
            return reader_of(session, settings, self._audience)
        return Reader(self._audience, session or None, self._project(is_coding=bool(session)))

    def _project(self, *, is_coding: bool) -> str | None:
        """A chat app starts its servers in any folder, and that is no project."""
        folder = os.environ.get("CLAUDE_PROJECT_DIR") or os.getcwd()
        return project_of(folder) if is_coding or git_root(folder) else None

    def _session_with(self, call: str) -> str | None:
        """The server outlives `/clear` and `/resume`, so the session in its environment may be an old one."""
        deadline = time.monotonic() + _WRITE_DELAY_SECONDS
        while True:
            is_captured = False
            for log in self._candidates():
                is_captured |= self._capture(log)
                events = (event for event in islice(log.live_back(), _LAST_EVENTS) if event.kind == "message")
                if any(made.id == call for event in events for made in view_of(event).calls):
                    return log.session
            if not is_captured or time.monotonic() > deadline:
                return None
            time.sleep(_RETRY_SECONDS)

    def _candidates(self) -> Iterator[SessionLog]:
        if self._session:
            yield SessionLog(self._store, usable_name(self._session))
        names = (name for name in reversed(self._store.changes().logs) if name.startswith(SESSIONS))
        project = self._project(is_coding=True)
        for name in islice(names, _CANDIDATES):
            log = SessionLog(self._store, name.removeprefix(SESSIONS))
            if log.session != self._session and (settings := log.settings()) and settings.project == project:
                yield log

    def _capture(self, log: SessionLog) -> bool:
        """Whether the session has a transcript. A quotation may be from a prompt that no hook has stored yet."""
        settings = log.settings()
        if settings is None or settings.imported_from is None:
            return False
        try:
            capture(self._store, Path(settings.imported_from), deadline=time.monotonic() + _CAPTURE_SECONDS)
        except EverlogError as error:
            report(self._store, f"The latest messages of session {log.session} were not stored. {error}")
        return True
