"""Appends what a reader found to its session, with the session's settings, project, title and other details."""

from collections.abc import Sequence
from dataclasses import replace

from everlog.core.errors import EverlogError
from everlog.core.records import Head, SessionSettings
from everlog.integrations.importing.parser import TranscriptParser
from everlog.integrations.importing.projects import Project
from everlog.log.events import Detail, Event, Rewind, SettingsChanged
from everlog.log.session_log import SessionLog


def append_imported(log: SessionLog, head: Head, settings: SessionSettings, events: Sequence[Event]) -> Head:
    """Append `events` at `head` with the session's privacy, after its `settings` if those have changed."""
    changed = [] if settings == log.settings(head) else [SettingsChanged.to(settings)]
    events = [each if each.privacy == settings.privacy else replace(each, privacy=settings.privacy) for each in events]
    return log.append([*changed, *events], expected=head)[-1]


class SessionWriter:
    """It raises `ConflictError` if someone else has written to the log since it was made."""

    def __init__(self, log: SessionLog, parser: TranscriptParser) -> None:
        self._log, self._parser = log, parser
        self.head = log.head()
        self.saved_details: dict[str, str] = {}
        """Those of the parser's details that need not be stored again."""

    def append(self, events: Sequence[Event]) -> None:
        """Store `events`, and after them any details that have changed. Details alone start no session."""
        details = self._new_details() if events or self.head.messages else []
        if not events and not details:
            return
        stored = self._log.settings(self.head)
        settings = self._settings(stored) if events or not stored else stored
        if any(isinstance(event, Rewind) for event in events):
            settings = replace(settings, rewound=True)
        self.head = append_imported(self._log, self.head, settings, [*events, *details])

    def _new_details(self) -> list[Detail]:
        """Empty once an erase has rewritten the log, since the transcript's title or branch may be what was erased."""
        read = self._parser.details
        new = {name: value for name, value in read.items() if value.strip() and value != self.saved_details.get(name)}
        if not new or self.head.generation:
            return []
        stored = {each.name: each.value for each in self._log.details()} if self.head.seq else {}
        self.saved_details = dict(read)
        return [Detail(name=name, value=new[name], at=self._parser.at) for name in new if new[name] != stored.get(name)]

    def _settings(self, stored: SessionSettings | None) -> SessionSettings:
        store, parser = self._log.store, self._parser
        if stored and self.head.messages and stored.format != parser.FORMAT:
            raise EverlogError(
                f"The session {parser.session} exists already, in the {stored.format} format. "
                f"Import {parser.path} into another space."
            )
        inherited = SessionLog(store, parser.parent).settings() if parser.parent else None
        settings = stored or inherited or SessionSettings()
        return replace(
            settings,
            format=parser.FORMAT,
            project=settings.project or Project(store, parser.cwd, parser.remote).claim(),
            parent=parser.parent,
            imported_from=str(parser.path.absolute()),
        )
