"""Where each host keeps its configuration, and what it needs there."""

import os
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from everlog.core.records import Json

HostName = Literal["claude-code", "codex", "cursor", "gemini-cli", "claude-desktop", "openclaw"]


_SECRETS = ["EVERLOG_MODEL_KEY", "EVERLOG_EMBEDDER_KEY", "OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY"]
_SECRETS += ["PGPASSWORD"]
_SETTINGS = ["EVERLOG_STORE", "EVERLOG_EMBEDDER", "OPENAI_BASE_URL", "ANTHROPIC_BASE_URL", "HF_HOME", "PGPASSFILE"]
"""The variables that the server reads. Some hosts pass them on only if asked, which takes their names and no values."""


@dataclass(frozen=True, slots=True)
class Host:
    name: HostName
    servers_file: Path
    next_step: str
    servers_key: tuple[str, ...] = ("mcpServers",)
    server_options: Json = field(default_factory=dict)
    """A list or a table here is added to what the user has put under its key."""
    hooks_file: Path | None = None
    transcripts: Path | None = None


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
                transcripts=(custom or home / ".claude") / "projects",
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
                transcripts=folder / "sessions",
            )
        case "cursor":
            return Host(name, home / ".cursor/mcp.json", "Restart Cursor, and enable everlog in its MCP settings.")
        case "gemini-cli":
            return Host(
                name,
                (_path_in("GEMINI_CLI_HOME") or home) / ".gemini/settings.json",
                "Restart Gemini CLI in a trusted folder, as it starts no server in others. /mcp then lists everlog.",
                server_options={"env": {variable: f"${variable}" for variable in _SECRETS}},
            )
        case "claude-desktop":
            path = _application_data() / "Claude/claude_desktop_config.json"
            return Host(name, path, "Quit Claude Desktop fully, and start it again.")
        case "openclaw":
            folder = _path_in("OPENCLAW_STATE_DIR") or (_path_in("OPENCLAW_HOME") or home) / ".openclaw"
            path = _path_in("OPENCLAW_CONFIG_PATH") or folder / "openclaw.json"
            return Host(name, path, "Restart OpenClaw's gateway.", ("mcp", "servers"))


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
