"""Tells which host wrote a file."""

from collections.abc import Iterable
from pathlib import Path
from pkgutil import resolve_name

from everlog.integrations.importing.parser import TranscriptParser
from everlog.integrations.importing.reading import FileReport
from everlog.integrations.importing.source import Source

READERS = {
    "chatgpt": "chatgpt:ChatGPT",
    "claude-ai": "claude_ai:ClaudeAI",
    "opencode": "opencode:OpenCode",
    "gemini-cli": "gemini_cli:GeminiCLI",
    "openclaw": "openclaw:OpenClaw",
    "pi": "pi:Pi",
    "codex": "codex:Codex",
    "claude-code": "claude_code:ClaudeCode",
}
"""Each host's class in `readers/`, in the order of asking. As strings, they let a hook import only its own."""
HOSTS_WITH_HOOKS = ("codex", "claude-code", "gemini-cli", "opencode")


def parser_class_of(source: Source, hosts: Iterable[str] = READERS) -> type[TranscriptParser] | None:
    readers = (resolve_name(f"{__package__}.readers.{READERS[host]}") for host in hosts)
    return next((reader for reader in readers if reader.recognises(source)), None)


def recognise(
    path: Path, hosts: Iterable[str] = READERS, *, session: str = "", report: FileReport | None = None
) -> TranscriptParser | None:
    """A parser for a transcript, or None if it has no message yet. In a database, for `session` or else the latest."""
    source = Source(path, report or FileReport(""), session=session)
    if not (reader := parser_class_of(source, hosts)):
        return None
    source.session = session or reader.latest_in(source)
    return next(reader.conversations(source), None)
