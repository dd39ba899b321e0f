"""Registers everlog's MCP server and hooks with a host, or takes them out again."""

import os
import re
import shlex
import subprocess
import sys
from dataclasses import dataclass
from itertools import pairwise
from urllib.parse import unquote

from everlog.core.records import Json, Privacy
from everlog.core.refs import check_name
from everlog.core.visibility import LEVELS
from everlog.formats.content import mapping, string
from everlog.integrations.hosts.setup.config_file import ConfigFile
from everlog.integrations.hosts.setup.hosts import Host
from everlog.integrations.hosts.setup.json_edit import KeyPath
from everlog.store import open_store

_HOOK_SECONDS = {
    "SessionStart": 10,
    "UserPromptSubmit": 10,
    "PostToolUse": 10,
    "Stop": 10,
    "SubagentStop": 10,
    "PreCompact": 60,
    "SessionEnd": 3,
}
"""The host's timeout for each hook. PreCompact may have much to save, and Codex allows SessionEnd only three."""
_OUR_HOOK = re.compile(r"""\beverlog(?:\.exe)?["']? hook \w""")
_USER_PASSWORD = re.compile(r"^([\w+.-]+://[^:/?\[]*):(?!\d+(?:[/,][^@?]*)?\?[^@]*=).*@", re.S)
"""Up to the last `@`, as a password may not be percent-encoded. A port that is followed by a query is no password."""
_AUDIENCE = re.compile(r"""--audience[=\s]+["']?([\w-]+)""")


@dataclass(frozen=True, slots=True)
class StoreChoice:
    """The store and the space that a host is to use. None is the default."""

    store: str | None
    space: str | None
    had_password: bool
    """The store's URL came with one. It is left out, since hosts' settings get shared and commands show in `ps`."""

    @classmethod
    def chosen(cls, host: Host, store: str | None, space: str | None) -> "StoreChoice":
        """What is not given stays as it is set up. A path is made absolute, as the host runs in other folders."""
        arguments = ConfigFile(host.servers_file).get((*host.servers_key, "everlog", "args"))
        present = dict(pairwise(map(str, arguments))) if isinstance(arguments, list) else {}
        store = store or os.environ.get("EVERLOG_STORE")
        if store and "://" not in store:
            open_store(store).close()  # It refuses a connection string, which may hold a password too.
            store = os.path.abspath(os.path.expanduser(store))
        store = store or present.get("--store")
        public = _without_password(store) if store and "://" in store else store
        return cls(public, check_name(space, "space") if space else present.get("--space"), public != store)

    @property
    def options(self) -> list[str]:
        return (["--store", self.store] if self.store else []) + (["--space", self.space] if self.space else [])


def edited_files(host: Host, choice: StoreChoice, audience: Privacy | None, *, remove: bool) -> list[ConfigFile]:
    """The host's files with the change made in memory. Every one is read and checked before any can be saved."""
    servers, key = ConfigFile(host.servers_file), (*host.servers_key, "everlog")
    hooks = ConfigFile(host.hooks_file) if host.hooks_file else None
    commands = _present_commands(servers, key, hooks)

    def options(part: str) -> list[str]:
        level = audience or _kept_audience(commands, part)
        return choice.options + (["--audience", level] if level else [])

    # The interpreter's full path needs no PATH, and -P keeps a project's own files from being imported.
    program = [sys.executable, "-P", "-m", "everlog"]
    entry = {"command": program[0], "args": [*program[1:], "mcp", *options("mcp")]} | host.server_options
    if remove:
        servers.delete(key)
    elif servers.get(key, dict) is None:
        servers.put(key, entry)
    else:
        for name, value in entry.items():  # One by one, so that what the user added to the entry stays.
            _put_option(servers, (*key, name), value, adds=name in host.server_options)
    if hooks is None:
        return [servers]
    for event in _HOOK_SECONDS:
        words = [*program, "hook", event, "--host", host.name, *options(event)]
        # On Windows, Claude Code's shell may be bash or PowerShell, whose quoting differs. With `args` it uses neither.
        has_args = sys.platform == "win32" and host.name == "claude-code"
        command = {"command": words[0], "args": words[1:]} if has_args else {"command": _shell(words)}
        _set_hook(hooks, event, None if remove else command)
    return [servers, hooks]


def next_steps(host: Host, choice: StoreChoice) -> list[str]:
    """What only the user can do."""
    steps = [host.next_step]
    if choice.had_password:
        steps.insert(
            0,
            "The store's password was left out of the host's settings, so everlog cannot connect yet. Put the line "
            "HOST:PORT:DATABASE:USER:PASSWORD in ~/.pgpass and run `chmod 600 ~/.pgpass` "
            "(on Windows, in %APPDATA%\\postgresql\\pgpass.conf), or start the host with PGPASSWORD set.",
        )
    if host.transcripts and host.transcripts.is_dir():
        steps.append(
            f"To bring in past sessions: {_shell(['everlog', 'import', str(host.transcripts), *choice.options])}"
        )
    return steps


def _without_password(url: str) -> str:
    address, _, query = _USER_PASSWORD.sub(r"\1@", url).partition("?")
    kept = [pair for pair in query.split("&") if pair and "password" not in unquote(pair.partition("=")[0]).lower()]
    return address + ("?" + "&".join(kept) if kept else "")


def _put_option(file: ConfigFile, path: KeyPath, value: object, *, adds: bool) -> None:
    """With `adds`, a list or a table only gains what it lacks."""
    if adds and isinstance(value, dict):
        for name in [name for name in value if file.get((*path, name)) is None]:
            file.put((*path, name), value[name])
    elif adds and isinstance(value, list):
        present = file.get(path, list) or []
        file.put(path, present + [item for item in value if item not in present])
    else:
        file.put(path, value)


def _present_commands(servers: ConfigFile, key: KeyPath, hooks: ConfigFile | None) -> dict[str, str]:
    """What is set up already: the server's arguments under `mcp`, and each hook's command under its event."""
    arguments = servers.get((*key, "args"))
    commands = {"mcp": " ".join(map(str, arguments))} if isinstance(arguments, list) else {}
    for event in _HOOK_SECONDS:
        if hooks and (ours := _our_hooks(hooks, event)):
            commands[event] = _command_of(hooks.get(ours[0]))
    return commands


def _kept_audience(commands: dict[str, str], part: str) -> str | None:
    """The server or a hook keeps its audience, and a new one gets the narrowest of the others. None is the default."""
    levels = {name: (_AUDIENCE.findall(command) or [None])[-1] for name, command in commands.items()}
    known = (level for level in levels.values() if level is None or level in LEVELS)
    return levels.get(part, max(known, key=lambda level: LEVELS.index(level or "private"), default=None))


def _our_hooks(file: ConfigFile, event: str) -> list[KeyPath]:
    return [
        ("hooks", event, group, "hooks", place)
        for group in range(len(file.get(("hooks", event), list) or []))
        for place, handler in enumerate(file.get(("hooks", event, group, "hooks"), list) or [])
        if _OUR_HOOK.search(_command_of(handler))
    ]


def _command_of(handler: object) -> str:
    arguments = mapping(handler).get("args")
    words = [string(mapping(handler).get("command")), *(arguments if isinstance(arguments, list) else ())]
    return " ".join(map(str, words))


def _set_hook(file: ConfigFile, event: str, command: Json | None) -> None:
    """Leave the event with one everlog hook, in the place of any earlier one, or with none."""
    groups, ours = file.get(("hooks", event), list) or [], _our_hooks(file, event)
    for path in reversed(ours[1:] if command else ours):
        file.delete(path[:3] if len(file.get(path[:4])) == 1 else path)
    if command and ours:
        file.put((*ours[0], "command"), command["command"])
        if "args" in command:
            file.put((*ours[0], "args"), command["args"])
        else:
            file.delete((*ours[0], "args"))
    elif command:
        handler = {"type": "command", **command, "timeout": _HOOK_SECONDS[event]}
        file.put(("hooks", event, len(groups)), {"hooks": [handler]})


def _shell(words: list[str]) -> str:
    return subprocess.list2cmdline(words) if sys.platform == "win32" else shlex.join(words)
