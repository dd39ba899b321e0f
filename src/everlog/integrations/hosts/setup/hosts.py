"""Where each host keeps its configuration, and what it needs there."""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from everlog.core.records import Json

HostName = Literal["claude-code", "codex", "cursor", "gemini-cli", "opencode", "claude-desktop", "openclaw"]


_SECRETS = ["EVERLOG_MODEL_KEY", "EVERLOG_EMBEDDER_KEY", "OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY"]
_SECRETS += ["PGPASSWORD"]
_SETTINGS = ["EVERLOG_STORE", "EVERLOG_EMBEDDER", "OPENAI_BASE_URL", "ANTHROPIC_BASE_URL", "HF_HOME", "PGPASSFILE"]
"""The variables that the server reads. Some hosts pass them on only if asked, which takes their names and no values."""
_HOOK_SECONDS = {
    "SessionStart": 10,
    "UserPromptSubmit": 10,
    "PostToolUse": 10,
    "Stop": 10,
    "SubagentStop": 10,
    "PreCompact": 60,
    "SessionEnd": 3,
}
"""PreCompact may have much to save, and Codex allows SessionEnd at most 3 seconds."""
_GEMINI_HOOK_MILLISECONDS = dict.fromkeys(("BeforeAgent", "AfterTool", "AfterAgent", "SessionEnd"), 30_000)
"""Not SessionStart: `gemini -p` puts its output before the prompt, and drops such a prompt when it resumes."""


@dataclass(frozen=True, slots=True)
class Host:
    name: HostName
    servers_file: Path
    next_step: str
    servers_key: tuple[str, ...] = ("mcpServers",)
    server_options: Json = field(default_factory=dict)
    """A list or a table here is added to what the user has put under its key."""
    has_args: bool = True
    """False if a server's `command` is a list that holds the arguments too."""
    hooks_file: Path | None = None
    hooks: Mapping[str, int] = field(default_factory=dict)
    """The timeout for each event, in the host's unit."""
    plugin_file: Path | None = None
    transcripts: Sequence[Path] = ()
    """The files and folders where it keeps its sessions. They may not exist."""

    @property
    def server_key(self) -> tuple[str, ...]:
        return *self.servers_key, "everlog"


def host_named(name: HostName) -> Host:
    home = Path.home()
    match name:
        case "claude-code":
            custom = _path_in("CLAUDE_CONFIG_DIR")
            return Host(
                name,
                (custom or home) / ".claude.json",
                "Restart Claude Code, and allow the memory tools when it asks.",
                server_options={"type": "stdio", "alwaysLoad": True},  # Or the first request misses the tools.
                hooks_file=(custom or home / ".claude") / "settings.json",
                hooks=_HOOK_SECONDS,
                transcripts=[(custom or home / ".claude") / "projects"],
            )
        case "codex":
            folder = _path_in("CODEX_HOME") or home / ".codex"
            return Host(
                name,
                folder / "config.toml",
                "Restart Codex, type /hooks and trust the everlog hooks. Until then it skips them silently. "
                "Codex now needs everlog to start, so run `everlog setup codex --remove` before uninstalling it.",
                servers_key=("mcp_servers",),
                # Unless the server is required, the first request misses the tools.
                server_options={"required": True, "env_vars": [*_SECRETS, *_SETTINGS]},
                hooks_file=folder / "hooks.json",
                hooks=_HOOK_SECONDS,
                transcripts=[folder / "sessions", folder / "archived_sessions"],
            )
        case "cursor":
            return Host(name, home / ".cursor/mcp.json", "Restart Cursor, and enable everlog in its MCP settings.")
        case "gemini-cli":
            folder = (_path_in("GEMINI_CLI_HOME") or home) / ".gemini"
            return Host(
                name,
                folder / "settings.json",
                "Restart Gemini CLI in a trusted folder, as it starts no server or hook in others.",
                server_options={"env": {variable: f"${variable}" for variable in _SECRETS}},
                hooks_file=folder / "settings.json",
                hooks=_GEMINI_HOOK_MILLISECONDS,
                transcripts=sorted(folder.glob("tmp/*/chats")),
            )
        case "opencode":
            folder = (_path_in("XDG_CONFIG_HOME") or home / ".config") / "opencode"
            data = (_path_in("XDG_DATA_HOME") or home / ".local/share") / "opencode"
            return Host(
                name,
                next(folder.glob("opencode.jsonc"), folder / "opencode.json"),
                "Restart OpenCode.",
                servers_key=("mcp",),
                server_options={"type": "local"},
                has_args=False,
                plugin_file=folder / "plugins/everlog.js",
                transcripts=[data / (_path_in("OPENCODE_DB") or "opencode.db")],
            )
        case "claude-desktop":
            path = _application_data() / "Claude/claude_desktop_config.json"
            return Host(name, path, "Quit Claude Desktop fully, and start it again.")
        case "openclaw":
            folder = _path_in("OPENCLAW_STATE_DIR") or (_path_in("OPENCLAW_HOME") or home) / ".openclaw"
            path = _path_in("OPENCLAW_CONFIG_PATH") or folder / "openclaw.json"
            found = [*folder.glob("agents/*/sessions"), *folder.glob("agents/*/agent/openclaw-agent.sqlite")]
            found += [*folder.glob("workspace*/MEMORY.md"), *folder.glob("workspace*/memory")]
            return Host(name, path, "Restart OpenClaw's gateway.", ("mcp", "servers"), transcripts=found)


def pi_sessions() -> Path:
    """pi has no MCP and no hooks, so it is only imported."""
    return (_path_in("PI_CODING_AGENT_DIR") or Path.home() / ".pi/agent") / "sessions"


def _path_in(variable: str) -> Path | None:
    return Path(value).expanduser() if (value := os.environ.get(variable)) else None


def _application_data() -> Path:
    if sys.platform == "win32":  # Installed as an MSIX package, Claude Desktop has application data of its own.
        packages = (_path_in("LOCALAPPDATA") or Path.home() / "AppData/Local") / "Packages"
        packaged = next(packages.glob("Claude_*"), None)
        return packaged / "LocalCache/Roaming" if packaged else _path_in("APPDATA") or Path.home() / "AppData/Roaming"
    if sys.platform == "darwin":
        return Path.home() / "Library/Application Support"
    return _path_in("XDG_CONFIG_HOME") or Path.home() / ".config"
