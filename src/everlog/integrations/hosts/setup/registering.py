"""Registers everlog's MCP server and hooks with a host, or takes them out again."""

import os
import re
import shlex
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from urllib.parse import unquote

from everlog.core.records import Json, Privacy
from everlog.core.refs import check_name
from everlog.core.visibility import LEVELS
from everlog.formats.content import mapping
from everlog.integrations.hosts.setup.config_file import ConfigFile
from everlog.integrations.hosts.setup.hosts import Host
from everlog.integrations.hosts.setup.json_edit import KeyPath
from everlog.integrations.hosts.setup.plugin_file import PluginFile
from everlog.store import open_store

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
        present = options_in(HostFiles(host).server_command)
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


def options_in(command: Iterable[str]) -> dict[str, str]:
    """Each option's value, whether it follows a space or `=`."""
    return dict(
        pairwise(part for word in command for part in (word.split("=", 1) if word.startswith("--") else [word]))
    )


class HostFiles:
    """A host's configuration, and what everlog has in it."""

    def __init__(self, host: Host) -> None:
        self.host, self.servers = host, ConfigFile(host.servers_file)
        hooks_file = host.hooks_file or host.servers_file
        self.hooks = self.servers if hooks_file == host.servers_file else ConfigFile(hooks_file)
        self.plugin = PluginFile(host.plugin_file) if host.plugin_file else None

    @property
    def server_command(self) -> list[str]:
        return _words_of(self.servers.get(self.host.server_key))

    def hook_commands(self) -> dict[str, str]:
        """By event, for those that have an everlog hook."""
        found = {event: our_hooks(self.hooks, event) for event in self.host.hooks}
        return {event: _command_of(self.hooks.get(ours[0])) for event, ours in found.items() if ours}


def edited_files(
    host: Host, choice: StoreChoice, audience: Privacy | None, *, remove: bool
) -> list[ConfigFile | PluginFile]:
    """The host's files with the change made in memory. Every one is read and checked before any can be saved."""
    files = HostFiles(host)
    present = {"mcp": " ".join(files.server_command), "plugin": " ".join(files.plugin.command if files.plugin else ())}
    present = {part: command for part, command in present.items() if command} | files.hook_commands()

    def command(part: str, *words: str) -> list[str]:
        """The interpreter's full path needs no PATH, and -P keeps a project's own files from being imported."""
        level = audience or _kept_audience(present, part)
        return [
            sys.executable,
            "-P",
            "-m",
            "everlog",
            *words,
            *choice.options,
            *(["--audience", level] if level else []),
        ]

    if remove:
        files.servers.delete(host.server_key)
    else:
        _put_server(files.servers, host, command("mcp", "mcp"))
    for event, timeout in host.hooks.items():
        handler = None if remove else _handler(host, command(event, "hook", event, "--host", host.name))
        _set_hook(files.hooks, event, handler, timeout)
    if files.plugin and remove:
        files.plugin.delete()
    elif files.plugin:
        files.plugin.put(command("plugin", "hook", "--host", host.name), host.transcripts[0])
    return list(dict.fromkeys(file for file in (files.servers, files.hooks, files.plugin) if file))


def _put_server(file: ConfigFile, host: Host, words: list[str]) -> None:
    entry: Json = {"command": words[0], "args": words[1:]} if host.has_args else {"command": words}
    if file.get(host.server_key, dict) is None:
        file.put(host.server_key, entry | host.server_options)
    for name, value in (entry | host.server_options).items():  # One by one, so that what the user added stays.
        _put_option(file, (*host.server_key, name), value, adds=name in host.server_options)


def _handler(host: Host, words: list[str]) -> Json:
    """On Windows, Gemini CLI's shell is PowerShell. Claude Code's may be that or bash, and with `args` it uses none."""
    if sys.platform == "win32" and host.name == "claude-code":
        return {"command": words[0], "args": words[1:]}
    if sys.platform == "win32" and host.name == "gemini-cli":
        return {"command": "& " + shlex.join(words).replace("'\"'\"'", "''")}
    return {"command": _shell(words)}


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
    if any(path.exists() for path in host.transcripts):
        steps.append(f"To bring in past sessions: {_shell(['everlog', 'import', *choice.options])}")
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


def _kept_audience(commands: dict[str, str], part: str) -> str | None:
    """The server or a hook keeps its audience, and a new one gets the narrowest of the others. None is the default."""
    levels = {name: (_AUDIENCE.findall(command) or [None])[-1] for name, command in commands.items()}
    known = (level for level in levels.values() if level is None or level in LEVELS)
    return levels.get(part, max(known, key=lambda level: LEVELS.index(level or "private"), default=None))


def our_hooks(file: ConfigFile, event: str) -> list[KeyPath]:
    return [
        ("hooks", event, group, "hooks", place)
        for group in range(len(file.get(("hooks", event), list) or []))
        for place, handler in enumerate(file.get(("hooks", event, group, "hooks"), list) or [])
        if _OUR_HOOK.search(_command_of(handler))
    ]


def _words_of(entry: object) -> list[str]:
    """The `command` of a server or a hook, with its `args`."""
    parts = (mapping(entry).get(key) for key in ("command", "args"))
    return [str(word) for part in parts if part for word in (part if isinstance(part, list) else [part])]


def _command_of(handler: object) -> str:
    words = _words_of(handler)
    return words[0] if len(words) == 1 else shlex.join(words)


def _set_hook(file: ConfigFile, event: str, command: Json | None, timeout: int) -> None:
    """Leave the event with one everlog hook, in the place of any earlier one, or with none."""
    groups, ours = file.get(("hooks", event), list) or [], our_hooks(file, event)
    for path in reversed(ours[1:] if command else ours):
        file.delete(path[:3] if len(file.get(path[:4])) == 1 else path)
    if command and ours:
        file.put((*ours[0], "command"), command["command"])
        if "args" in command:
            file.put((*ours[0], "args"), command["args"])
        else:
            file.delete((*ours[0], "args"))
    elif command:
        handler = {"type": "command", **command, "timeout": timeout}
        file.put(("hooks", event, len(groups)), {"hooks": [handler]})


def _shell(words: list[str]) -> str:
    return subprocess.list2cmdline(words) if sys.platform == "win32" else shlex.join(words)
