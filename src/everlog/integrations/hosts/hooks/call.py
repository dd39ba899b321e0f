"""One hook's context: the host's input, its session and transcript, and the reply that the host will get."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice, takewhile
from pathlib import Path
from typing import TYPE_CHECKING

from everlog.core.errors import ConflictError, EverlogError
from everlog.core.records import Head, Json, Privacy, SessionSettings
from everlog.core.visibility import Reader
from everlog.formats.content import string
from everlog.integrations.hosts.hooks import failure_log
from everlog.integrations.hosts.sessions import reader_of
from everlog.integrations.importing.capture import store_transcript, warning_for
from everlog.integrations.importing.parser import TranscriptParser, TreeParser, usable_name
from everlog.integrations.importing.projects import Project
from everlog.integrations.importing.reading import FileReport
from everlog.integrations.importing.transcripts import HOSTS_WITH_HOOKS, recognise
from everlog.log.events import Injection, SettingsChanged
from everlog.log.session_log import SessionLog
from everlog.store import Store

if TYPE_CHECKING:
    from everlog.space import Space

MAX_CONTEXT_BYTES = 9_800
"""Claude Code takes 10,000 characters from a hook, and Codex 10,000 bytes."""
_TRUNCATED = "\nCut short: call memory_resume for the rest."
_STARTS_SUBAGENT = ("Agent", "Task")
_LAST_STEP = 50
"""The most messages that one step's parallel calls and their results are taken to have."""
_WRITE_DELAY_SECONDS, _RETRY_SECONDS = 0.25, 0.05


@dataclass(slots=True)
class Reply:
    """Filled in as the work goes on, so that a hook that runs out of time still gives what it has."""

    context: str = ""
    problems: list[str] = field(default_factory=list)


class HookCall:
    """One event of one session. `extend` postpones the hook's deadline, and is called while work advances."""

    def __init__(
        self, store: Store, audience: Privacy, host: str, fields: Json, reply: Reply, extend: Callable[[], None]
    ):
        self.input, self.reply, self.extend = fields, reply, extend
        self._store, self._audience = store, audience
        self._path = _path_in(fields, "transcript_path")
        self._hosts = sorted(HOSTS_WITH_HOOKS, key=lambda each: each != host)
        self._parser = self._recognised(self._path)
        session = self._parser.session if self._parser else usable_name(fields["session_id"])
        self.log = SessionLog(store, session)

    @cached_property
    def settings(self) -> SessionSettings:
        return self.log.settings() or SessionSettings(
            format=self._parser.FORMAT if self._parser else "openai",
            project=self._project.name,
            audience=self._audience,
            imported_from=str(self._path) if self._path else None,
        )

    @cached_property
    def _project(self) -> Project:
        return Project(self._store, string(self.input.get("cwd")) or (self._parser.cwd if self._parser else ""))

    @property
    def reader(self) -> Reader:
        return reader_of(self.log.session, self.settings, self._audience)

    @cached_property
    def space(self) -> "Space":
        from everlog.models import tokens
        from everlog.space import Space

        return Space(self._store, embedder="none", count=tokens.estimate)

    def open_session(self, log: SessionLog) -> None:
        """Create the session's log, or a subagent's, with this session's project and audience."""
        if not log.head().seq:
            if not self.log.head().seq:
                self.settings = replace(self.settings, project=self._project.claim())
            with suppress(ConflictError):  # Another hook was quicker.
                log.append([SettingsChanged.to(self.settings)], expected=Head())

    def capture(self, deadline: float | None) -> None:
        """`deadline` is a `time.monotonic()` value. With none, it stores everything, however long that takes."""
        if self._parser:
            self._store_transcript(self._parser, deadline)

    def capture_subagents(self, deadline: float | None) -> None:
        for path in self._subagent_files():
            if (deadline is None or time.monotonic() < deadline) and (parser := self._recognised(path)):
                self._store_transcript(parser, deadline)

    def capture_answer(self, key: str, deadline: float) -> None:
        """Store the transcript that the input names under `key`, and wait briefly if it lacks the closing answer."""
        start, path = time.monotonic(), _path_in(self.input, key)
        parser = self._parser if self._parser and path == self._path else self._recognised(path)
        while parser:
            self._store_transcript(parser, deadline)
            is_due = self.input.get("last_assistant_message") and time.monotonic() < start + _WRITE_DELAY_SECONDS
            if not is_due or _has_answered(SessionLog(self._store, parser.session)):
                return
            time.sleep(_RETRY_SECONDS)

    def is_subagents_compaction(self) -> bool:
        """Claude Code reports a subagent's compaction with its parent's session and transcript.

        Some versions add no `agent_id`, and the transcript gets its mark of a compaction only after the hooks have run.
        But a session that is waiting for a subagent makes no request, and so cannot be compacting.
        """
        if self._parser and self._parser.parent:  # Codex names the subagent's own transcript.
            return False
        if self.input.get("agent_id"):
            return True
        views = (message.view for message in islice(self.log.messages_back(), _LAST_STEP))
        step = list(takewhile(lambda view: view.calls or view.results, views))
        answered = {result.call_id for view in step for result in view.results}
        waiting = sum(call.name in _STARTS_SUBAGENT and call.id not in answered for view in step for call in view.calls)
        # The host may compact before it writes a result, so the subagents themselves tell whether they have finished.
        latest = (
            [each for path in self._subagent_files()[:waiting] if (each := self._recognised(path))] if waiting else []
        )
        return sum(_has_answered(SessionLog(self._store, each.session)) for each in latest) < waiting

    @property
    def is_subagent(self) -> bool:
        return self._parser is not None and self._parser.is_subagent

    def awaits_restoring(self) -> bool:
        """Whether the transcript shows a compaction that no hook has answered."""
        if not (self._parser and (compacted := self._parser.compacted_at)):
            return False
        since = takewhile(lambda event: event.written >= compacted, self.log.read_back())
        return not any(isinstance(event, Injection) and event.compacted for event in since)

    def check_transcript(self, *, may_be_absent: bool) -> None:
        """Raise if there is no readable transcript, so that a change in a host's format does not go unnoticed."""
        if self._path and not self._parser and (not may_be_absent or self._path.exists()):
            raise EverlogError(
                f"{self._path} is missing or holds no message that everlog can read, so nothing was stored. "
                "Check that the host keeps transcripts, and update everlog."
            )

    def inject(
        self, text: str, refs: Sequence[str] = (), *, reasons: list[str] | None = None, compacted: bool = False
    ) -> None:
        """Give `text` to the host's model. It is logged too, so that a later hook knows what the model has seen."""
        text = _truncated(text)
        self.reply.context = "\n".join(filter(None, (self.reply.context, text)))
        if (text or compacted) and not self.reply.problems:  # After a failure, a second try would only wait again.
            self.open_session(self.log)
            event = Injection(what="recall", text=text, for_=self.log.head().messages, refs=list(refs))
            self.log.append([replace(event, reasons=reasons, compacted=compacted, privacy=self.settings.privacy)])

    @contextmanager
    def reporting_errors(self) -> Iterator[None]:
        """Put an error in the reply and go on, since a store that cannot be written to can still answer."""
        try:
            yield
        except EverlogError as error:
            self.reply.problems.append(str(error))

    def _recognised(self, path: Path | None) -> TranscriptParser | None:
        """None while the host has written no message."""
        if not (path and path.exists()):
            return None
        report = FileReport("")
        parser = recognise(path, self._hosts, session=self.input["session_id"], report=report)
        self._note_problems(path, report)
        return parser

    def _note_problems(self, path: Path, report: FileReport) -> None:
        """Each hook reads a tree anew, so a problem that was already told is passed over."""
        if (problem := warning_for(path, report)) and not failure_log.is_recorded(self._store, problem):
            self._store.problems.add(problem)

    def _subagent_files(self) -> list[Path]:
        """The one written last comes first."""
        found = self._parser.subagent_files() if self._parser else ()
        return sorted(filter(os.path.isfile, found), key=os.path.getmtime, reverse=True)

    def _store_transcript(self, parser: TranscriptParser, deadline: float | None) -> None:
        self.open_session(SessionLog(self._store, parser.session))
        path, report = parser.path, FileReport("")
        # A tree cannot be stored in parts, so a backlog that one hook gave up on would stop every later one too.
        progress = None if deadline and not isinstance(parser, TreeParser) else lambda _: self.extend()
        store_transcript(self._store, parser, report, deadline=deadline, progress=progress)
        self._note_problems(path, report)


def _path_in(fields: Json, key: str) -> Path | None:
    return Path(named).expanduser().absolute() if (named := string(fields.get(key))) else None


def _has_answered(log: SessionLog) -> bool:
    last = next(log.messages_back(), None)
    return last is not None and last.view.role == "assistant" and bool(last.view.text) and not last.view.calls


def _truncated(text: str) -> str:
    """Pinned notes can exceed any budget, and a host would cut the text anywhere, even inside its wrapper."""
    data = text.encode("utf-8", "replace")
    if len(data) <= MAX_CONTEXT_BYTES:
        return text
    kept = data[: MAX_CONTEXT_BYTES - 100].decode("utf-8", "ignore").rpartition("\n")[0]
    kind = kept.rpartition("<everlog-")[2].partition(">")[0]
    closing = f"\n</everlog-{kind}>"
    return kept + _TRUNCATED + ("" if kept.endswith(closing) else closing)
