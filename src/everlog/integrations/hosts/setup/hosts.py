"""Where each host keeps its configuration, and what it needs there."""

import os
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from everlog.core.records import Json

HostName = Literal["claude-code", "codex", "cursor", "gemini-cli", "claude-desktop", "openclaw"]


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


def _folder_in(variable: str) -> Path | None:
    return Path(value).expanduser() if (value := os.environ.get(variable)) else None


def _application_data() -> Path:
    if sys.platform == "win32":
        return _folder_in("APPDATA") or Path.home() / "AppData/Roaming"
    if sys.platform == "darwin":
        return Path.home() / "Library/Application Support"
    return _folder_in("XDG_CONFIG_HOME") or Path.home() / ".config"
