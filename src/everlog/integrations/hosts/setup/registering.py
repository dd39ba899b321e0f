"""Registers everlog's MCP server and hooks with a host, or takes them out again."""

import os
import re
import shlex
import subprocess
import sys
from dataclasses import dataclass
from itertools import pairwise

from everlog.core.records import Privacy
from everlog.core.refs import check_name
from everlog.core.visibility import LEVELS
from everlog.formats.content import mapping, string
from everlog.integrations.hosts.setup.config_file import ConfigFile
from everlog.integrations.hosts.setup.hosts import Host
from everlog.integrations.hosts.setup.json_edit import KeyPath

_HOOK_SECONDS = {
    "SessionStart": 10,
    "UserPromptSubmit": 10,
    "PostToolUse": 10,
    "Stop": 10,
    "PreCompact": 60,
    "SessionEnd": 3,
}
"""When the host gives up on each hook. PreCompact may have much to save, and Codex allows SessionEnd only three."""
_OUR_HOOK = re.compile(r"""\beverlog(?:\.exe)?["']? hook \w""")
_URL_PASSWORD = re.compile(r"://[^/@]*:[^/@]*@|[?&]password=")
_AUDIENCE = re.compile(r"""--audience[=\s]+["']?([\w-]+)""")


@dataclass(frozen=True, slots=True)
class Place:
    """The store and the space that a host is to use. None is the default."""

    store: str | None
    space: str | None

    @classmethod
    def chosen(cls, host: Host, store: str | None, space: str | None) -> "Place":
        """What is not given stays as it is set up. A host has neither this folder nor, often, this environment."""
        arguments = ConfigFile(host.servers_file).get((*host.servers_key, "everlog", "args"))
        present = dict(pairwise(map(str, arguments))) if isinstance(arguments, list) else {}
        store = store or os.environ.get("EVERLOG_STORE")
        if store and "://" not in store:
            store = os.path.abspath(os.path.expanduser(store))
        return cls(store or present.get("--store"), check_name(space, "space") if space else present.get("--space"))

    @property
    def options(self) -> list[str]:
        return (["--store", self.store] if self.store else []) + (["--space", self.space] if self.space else [])


def edited_files(host: Host, place: Place, audience: Privacy | None, *, remove: bool) -> list[ConfigFile]:
    """The host's files with the change made in memory. Every one is read and checked before any can be saved."""
    servers, key = ConfigFile(host.servers_file), (*host.servers_key, "everlog")
    hooks = ConfigFile(host.hooks_file) if host.hooks_file else None
    commands = _present_commands(servers, key, hooks)

    def options(part: str) -> list[str]:
        level = audience or _kept_audience(commands, part)
        return place.options + (["--audience", level] if level else [])

    # The interpreter's full path needs no PATH, and -P keeps a project's own files from being imported.
    program = [sys.executable, "-P", "-m", "everlog"]
    entry = {"command": program[0], "args": [*program[1:], "mcp", *options("mcp")]} | host.server_options
    if remove:
        servers.delete(key)
    elif servers.get(key, dict) is None:
        servers.put(key, entry)
    else:
        for name, value in entry.items():  # One by one, so that what the user added to the entry stays.
            servers.put((*key, name), value)
    if hooks is None:
        return [servers]
    for event in _HOOK_SECONDS:
        words = [*program, "hook", event, "--host", host.name, *options(event)]
        _set_hook(hooks, event, None if remove else _shell(words, in_bash=host.name == "claude-code"))
    return [servers, hooks]


def next_steps(host: Host, place: Place) -> list[str]:
    """What only the user can do."""
    steps = [host.next_step]
    if _URL_PASSWORD.search(place.store or ""):
        steps.append(
            "The store's password is in the host's settings and commands. To keep it out, "
            "put it in ~/.pgpass and run setup again with a URL that has none."
        )
    if host.transcripts and host.transcripts.is_dir():
        steps.append(
            f"To bring in past sessions: {_shell(['everlog', 'import', str(host.transcripts), *place.options])}"
        )
    return steps


def _present_commands(servers: ConfigFile, key: KeyPath, hooks: ConfigFile | None) -> dict[str, str]:
    """What is set up already: the server's arguments under `mcp`, and each hook's command under its event."""
    arguments = servers.get((*key, "args"))
    commands = {"mcp": " ".join(map(str, arguments))} if isinstance(arguments, list) else {}
    for event in _HOOK_SECONDS:
        if hooks and (ours := _our_hooks(hooks, event)):
            commands[event] = hooks.get((*ours[0], "command"))
    return commands


def _kept_audience(commands: dict[str, str], part: str) -> str | None:
    """A part keeps the audience that it has, and a new one gets the narrowest of the others. None is the default."""
    levels = {name: (_AUDIENCE.findall(command) or [None])[-1] for name, command in commands.items()}
    known = (level for level in levels.values() if level is None or level in LEVELS)
    return levels.get(part, max(known, key=lambda level: LEVELS.index(level or "private"), default=None))


def _our_hooks(file: ConfigFile, event: str) -> list[KeyPath]:
    return [
        ("hooks", event, group, "hooks", place)
        for group in range(len(file.get(("hooks", event), list) or []))
        for place, handler in enumerate(file.get(("hooks", event, group, "hooks"), list) or [])
        if _OUR_HOOK.search(string(mapping(handler).get("command")))
    ]


def _set_hook(file: ConfigFile, event: str, command: str | None) -> None:
    """Leave the event with one everlog hook, in the place of any earlier one, or with none."""
    groups, ours = file.get(("hooks", event), list) or [], _our_hooks(file, event)
    for path in reversed(ours[1:] if command else ours):
        file.delete(path[:3] if len(file.get(path[:4])) == 1 else path)
    if command and ours:
        file.put((*ours[0], "command"), command)
    elif command:
        handler = {"type": "command", "command": command, "timeout": _HOOK_SECONDS[event]}
        file.put(("hooks", event, len(groups)), {"hooks": [handler]})


def _shell(words: list[str], *, in_bash: bool = False) -> str:
    """Claude Code runs hooks in bash on Windows too."""
    return subprocess.list2cmdline(words) if sys.platform == "win32" and not in_bash else shlex.join(words)
