"""Registers everlog's MCP server and hooks with a host, or takes them out again."""

import os
import re
import shlex
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from everlog.formats.content import mapping, string
from everlog.integrations.hosts.config_file import ConfigFile
from everlog.integrations.hosts.json_edit import KeyPath
from everlog.privacy import LEVELS
from everlog.records import Json, Privacy
from everlog.refs import check_name

HostName = Literal["claude-code", "codex", "cursor", "gemini-cli", "claude-desktop", "openclaw"]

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
_AUDIENCE = re.compile(r"""--audience[=\s]+["']?([\w-]+)""")


@dataclass(frozen=True, slots=True)
class Host:
    name: HostName
    servers_file: Path
    next_step: str
    servers_key: tuple[str, ...] = ("mcpServers",)
    server_options: Json = field(default_factory=dict)
    hooks_file: Path | None = None
    transcripts: Path | None = None


def host_named(name: HostName) -> Host:
    home = Path.home()
    match name:
        case "claude-code":
            custom = _folder_in("CLAUDE_CONFIG_DIR")
            return Host(
                name,
                (custom or home) / ".claude.json",
                "Restart Claude Code, and allow the memory tools when it asks.",
                server_options={"type": "stdio", "alwaysLoad": True},  # Or the first request misses the tools.
                hooks_file=(custom or home / ".claude") / "settings.json",
                transcripts=(custom or home / ".claude") / "projects",
            )
        case "codex":
            folder = _folder_in("CODEX_HOME") or home / ".codex"
            return Host(
                name,
                folder / "config.toml",
                "Restart Codex, type /hooks and trust the everlog hooks. Until then it skips them silently.",
                servers_key=("mcp_servers",),
                server_options={"required": True},  # Or the first request misses the tools.
                hooks_file=folder / "hooks.json",
                transcripts=folder / "sessions",
            )
        case "cursor":
            return Host(name, home / ".cursor/mcp.json", "Restart Cursor, and enable everlog in its MCP settings.")
        case "gemini-cli":
            return Host(name, home / ".gemini/settings.json", "Restart Gemini CLI; /mcp then lists everlog.")
        case "claude-desktop":
            path = _application_data() / "Claude/claude_desktop_config.json"
            return Host(name, path, "Quit Claude Desktop fully, and start it again.")
        case "openclaw":
            return Host(name, home / ".openclaw/openclaw.json", "Restart OpenClaw's gateway.", ("mcp", "servers"))


def edited_files(
    host: Host, store: str | None, space: str | None, audience: Privacy | None, *, remove: bool
) -> list[ConfigFile]:
    """The host's files with the change made in memory. Every one is read and checked before any can be saved."""
    servers, key = ConfigFile(host.servers_file), (*host.servers_key, "everlog")
    hooks = ConfigFile(host.hooks_file) if host.hooks_file else None
    commands = _present_commands(servers, key, hooks)

    def options(part: str) -> list[str]:
        level = audience or _kept_audience(commands, part)
        return _store_options(store, space) + (["--audience", level] if level else [])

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


def next_steps(host: Host, store: str | None, space: str | None) -> list[str]:
    """What only the user can do."""
    if not host.transcripts or not host.transcripts.is_dir():
        return [host.next_step]
    command = _shell(["everlog", "import", str(host.transcripts), *_store_options(store, space)])
    return [host.next_step, f"To bring in past sessions: {command}"]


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


def _store_options(store: str | None, space: str | None) -> list[str]:
    """A host starts everlog in another folder, and often without the user's environment."""
    store = store or os.environ.get("EVERLOG_STORE")
    if store and "://" not in store:
        store = os.path.abspath(os.path.expanduser(store))
    return (["--store", store] if store else []) + (["--space", check_name(space, "space")] if space else [])


def _shell(words: list[str], *, in_bash: bool = False) -> str:
    """Claude Code runs hooks in bash on Windows too."""
    return subprocess.list2cmdline(words) if sys.platform == "win32" and not in_bash else shlex.join(words)


def _folder_in(variable: str) -> Path | None:
    return Path(value).expanduser() if (value := os.environ.get(variable)) else None


def _application_data() -> Path:
    if sys.platform == "win32":
        return _folder_in("APPDATA") or Path.home() / "AppData/Roaming"
    if sys.platform == "darwin":
        return Path.home() / "Library/Application Support"
    return _folder_in("XDG_CONFIG_HOME") or Path.home() / ".config"
