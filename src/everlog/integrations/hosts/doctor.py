"""Checks each link between a host and its memory, and names the remedy for a broken one."""

import os
import re
import shlex
import subprocess
import sys
from collections.abc import Collection, Iterator
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import dropwhile, islice, takewhile
from pathlib import Path
from typing import Literal, NamedTuple, get_args

from everlog.admin import AdminMemory
from everlog.core.errors import EverlogError
from everlog.core.settings import read_settings
from everlog.core.times import now, to_minute
from everlog.formats.content import mapping
from everlog.integrations.hosts.hooks import failure_log
from everlog.integrations.hosts.setup.hosts import Host, HostName, host_named
from everlog.integrations.hosts.setup.registering import HostFiles, StoreChoice, options_in
from everlog.integrations.hosts.trust import why_skipped, why_skipped_in
from everlog.integrations.importing.files import files_under, messages_of
from everlog.integrations.importing.reading import FileReport, modified
from everlog.integrations.importing.transcripts import recognise
from everlog.log.events import Message
from everlog.log.session_log import SessionLog
from everlog.models import embedder, llm
from everlog.store import SETTINGS_FILE, Store, open_store
from everlog.upkeep.overview import known_problems

Level = Literal["ok", "warning", "failed"]
Finding = tuple[str, Level, str]
"""A `Check` without its subject."""
Place = tuple[str | None, str | None]
"""A store and a space. None is the default."""

_GRACE = timedelta(minutes=10)
"""A turn may go on for about this long with no hook."""
_START_SECONDS = 60
_LATEST = 20
"""How many of a host's files are tried for a conversation, and how many stored messages for the last one's time."""


@dataclass(frozen=True, slots=True)
class Check:
    subject: str
    """A host, or a store."""
    name: str
    level: Level
    message: str
    """What was found and, unless that is `ok`, the remedy."""


class _Conversation(NamedTuple):
    path: Path
    session: str
    folder: str
    at: datetime
    """The time of its last message."""


def checks(store: str | None, space: str | None) -> Iterator[Check]:
    """Of each host that is set up, and then of each store that one uses. A store that is named is checked as well."""
    places: dict[str, Place] = {}
    for name in get_args(HostName):
        try:
            if (doctor := _HostDoctor(host_named(name))).commands:
                places[name] = doctor.place
                yield from (Check(name, *finding) for finding in doctor.findings())
        except EverlogError as error:
            yield Check(name, "setup", "failed", str(error))
    if not places:
        yield Check("hosts", "setup", "warning", "No coding agent is set up. `everlog setup HOST` connects one.")
    seen = set()
    for place in dict.fromkeys([*places.values()] + [(store, space)] * bool(store or space or not places)):
        try:
            with AdminMemory(*place, audience="local") as memory:
                if (location := memory.store.location) not in seen:
                    seen.add(location)
                    yield from (Check(location, *finding) for finding in _store_findings(memory, places))
        except EverlogError as error:
            yield Check("store", "store", "failed", str(error))


class _HostDoctor:
    def __init__(self, host: Host) -> None:
        self._host, self._files = host, HostFiles(host)
        self._setup = f"Run `everlog setup {host.name}`."
        plugin = self._files.plugin
        found = {"the MCP server": self._files.server_command, "the plugin": plugin.command if plugin else []}
        found |= {event: _words(command) for event, command in self._files.hook_commands().items()}
        self.commands = {part: words for part, words in found.items() if words}
        self.place = _place_in(next(iter(self.commands.values()), []))

    def findings(self) -> Iterator[Finding]:
        yield self._registration()
        for program in dict.fromkeys(map(_program_in, self.commands.values())):
            fault = _fault_of(program)
            message = f"`{shlex.join(program)}` " + (f"does not start: {fault}. {self._setup}" if fault else "starts.")
            yield "command", "failed" if fault else "ok", message
        if not self._host.transcripts and not self._host.hooks:
            return
        with closing(open_store(*self.place)) as store:
            try:
                latest = _latest_conversation(self._host, store)
            except EverlogError as error:
                latest = None
                yield "capture", "failed", str(error)
            is_overdue = False
            if file := self._host.hooks_file or self._host.plugin_file:
                set_up = modified(file) if file.exists() else now()
                is_overdue = bool(latest and set_up < latest.at < now() - _GRACE)
                yield self._trust(latest)
                yield from self._runs(store, set_up, latest)
            if latest:
                yield self._capture(store, latest, is_overdue=is_overdue)

    def _registration(self) -> Finding:
        wanted = ["the MCP server", *self._host.hooks, *["the plugin"] * bool(self._host.plugin_file)]
        if missing := [part for part in wanted if part not in self.commands]:
            return "setup", "failed", f"It lacks {', '.join(missing)}. {self._setup}"
        if other := [part for part, words in self.commands.items() if _place_in(words) != self.place]:
            return (
                "setup",
                "failed",
                f"The MCP server uses another store or space than {', '.join(other)}. {self._setup}",
            )
        server = mapping(self._files.servers.get(self._host.server_key))
        if server.get("enabled") is False or server.get("disabled") is True:
            return "setup", "failed", f"The MCP server is disabled. Enable it in {self._host.servers_file}."
        hooks = (
            f" and {len(self._host.hooks)} hooks" if self._host.hooks else " and the plugin" * ("the plugin" in wanted)
        )
        return "setup", "ok", f"It has the MCP server{hooks}."

    def _trust(self, latest: _Conversation | None) -> Finding:
        if cause := why_skipped(self._files):
            return "trust", "failed", cause
        if cause := latest and why_skipped_in(self._files, latest.folder):
            return "trust", "warning", cause
        return "trust", "ok", "No setting of the user's turns the hooks off."

    def _runs(self, store: Store, set_up: datetime, latest: _Conversation | None) -> Iterator[Finding]:
        """The host's latest conversation shows whether its hooks should have run."""
        runs, remedy = failure_log.last_runs(self._host.name), self._host.next_step.partition(". ")[0].rstrip(".")
        last_run = max(runs.values(), default=None)
        since = f"No hook has run since {to_minute(last_run)}" if last_run else "No hook has run"
        if latest and latest.at > max(set_up, last_run or set_up) + _GRACE:
            yield "hooks", "failed", f"{since}, though the host was used later. {remedy}."
        elif last_run:
            yield "hooks", "ok", f"The last one ran at {to_minute(last_run)}."
        else:
            yield "hooks", "warning", f"{since} yet. {remedy}."
        for failure in failure_log.failures(store):
            if failure.host == self._host.name:
                yield _failure_finding(failure, runs.get(failure.event))

    def _capture(self, store: Store, latest: _Conversation, *, is_overdue: bool) -> Finding:
        """`is_overdue` if a hook should have stored the last message by now."""
        stored = (each for each in SessionLog(store, latest.session).read_back() if isinstance(each, Message))
        when = to_minute(latest.at)
        if any(message.at >= latest.at for message in islice(stored, _LATEST)):
            return "capture", "ok", f"The latest session is stored up to its last message, at {when}."
        remedy = shlex.join(
            ["everlog", "import", str(latest.path), *StoreChoice(*self.place, had_password=False).options]
        )
        level: Level = "failed" if is_overdue else "warning"
        return "capture", level, f"The last message, of {when}, is not stored. Run `{remedy}`."


def _failure_finding(failure: failure_log.Failure, last_run: datetime | None) -> Finding:
    """It counts as a failure until that hook has run again."""
    what = f"{failure.event}, last at {to_minute(failure.at)}: {failure.message}"
    if failure.message.startswith(failure_log.TIMED_OUT):
        remedy = "If this is frequent, see whether the machine is busy, or the store is on a slow disk or server."
        return "time", "warning", f"{what} {remedy}"
    if last_run and last_run > failure.at:
        return "hooks", "warning", f"{what} It has run again since."
    return "hooks", "failed", what


def _latest_conversation(host: Host, store: Store) -> _Conversation | None:
    files = (file for path in host.transcripts for file in files_under(path, store) if file.is_file())
    for path in sorted((file for file in files if file.suffix != ".md"), key=modified, reverse=True)[:_LATEST]:
        parser = recognise(path, [host.name])
        if parser and (times := [message.at for message in messages_of(parser, FileReport(""))]):
            return _Conversation(path, parser.session, parser.cwd, times[-1])
    return None


def _store_findings(memory: AdminMemory, checked_hosts: Collection[str]) -> Iterator[Finding]:
    for failure in failure_log.failures(memory.store):
        if failure.host not in checked_hosts:  # Such as those of a hook in a project's own settings.
            yield _failure_finding(failure, failure_log.last_runs(failure.host).get(failure.event))
    settings, folder = read_settings(memory.store.document(SETTINGS_FILE)), Path(memory.store.location)
    if folder.is_dir() and not os.access(folder, os.W_OK):
        yield "store", "failed", "It is read-only, so nothing is captured. Correct the folder's permissions."
    index = memory.searcher.status(refresh=True)
    yield from (("store", "failed", problem) for problem in known_problems(memory.store))
    if index.behind or index.pending:
        behind = f"Sessions and files to index: {index.behind:,}. Passages without a vector: {index.pending:,}."
        yield "index", "warning", f"{behind} Searches catch up, and so does `everlog reindex --resume`."
    else:
        yield "index", "ok", f"It is complete, with {index.passages:,} passages."
    try:
        if index.embedder != "none":
            embedder.load(index.embedder, settings.search.embedder_url).embed(["A check."])
        yield (
            "embedder",
            "ok",
            "There is none, so search uses words alone." if index.embedder == "none" else f"{index.embedder} works.",
        )
    except EverlogError as error:
        yield "embedder", "failed", str(error)
    if settings.model.name in (None, "none"):
        yield "model", "ok", "There is none, and none is needed."
        return
    try:
        model, paused = llm.load(settings.model.name or "", settings.model), memory.spend().paused
        yield "model", "warning" if paused else "ok", paused or f"{model.name} has its SDK and any key that it needs."
    except EverlogError as error:
        yield "model", "failed", f"{error} If a variable is missing, set it in the shell that starts the host."


def _words(command: str) -> list[str]:
    """A hook's command, without the variables or the PowerShell operator before it."""
    try:
        words = [word.strip("\"'") for word in shlex.split(command, posix=sys.platform != "win32")]
    except ValueError:  # An open quote. Trying to start this names the command.
        words = [command]
    return list(dropwhile(lambda word: re.match(r"&$|\w+=", word), words))


def _program_in(words: list[str]) -> tuple[str, ...]:
    return tuple(takewhile(lambda word: word not in ("mcp", "hook"), words))


def _place_in(words: list[str]) -> Place:
    options = options_in(words)
    return options.get("--store"), options.get("--space")


def _fault_of(program: tuple[str, ...]) -> str | None:
    command = [*map(os.path.expanduser, program), "--version"]
    try:
        ran = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_START_SECONDS)
    except (OSError, ValueError, subprocess.TimeoutExpired) as error:
        return getattr(error, "strerror", None) or str(error)
    last_line = ran.stderr.decode("utf-8", "replace").strip().rpartition("\n")[2]
    return (last_line[:200] or f"exit code {ran.returncode}") if ran.returncode else None
