"""Tells which host wrote a transcript, and reads its lines with that host's parser."""

from itertools import islice
from pathlib import Path

from everlog.core.errors import EverlogError
from everlog.formats.content import mapping
from everlog.integrations.importing.claude_code import ClaudeCode
from everlog.integrations.importing.codex import Codex
from everlog.integrations.importing.parser import TranscriptParser, Undo
from everlog.integrations.importing.reading import FileReport, JsonLine, json_lines
from everlog.log.events import Message

_PARSERS: tuple[type[TranscriptParser], ...] = (ClaudeCode, Codex)
_OPENING_LINES = 10_000


def recognise(path: Path) -> TranscriptParser | None:
    """A parser for the file, or None if it is not a transcript, or has no message yet."""
    for line in islice(json_lines(path, FileReport(str(path))), _OPENING_LINES):
        fields = mapping(line.value)
        is_bookkeeping = fields.keys() >= {"type", "sessionId"}  # Claude Code's may come first, and have an `input`.
        if (fields.keys() & {"role", "messages", "input"} and not is_bookkeeping) or isinstance(line.value, list):
            break
        for host in _PARSERS:
            if parser := host.opened_by(fields, path):
                return parser
    return None


def parse_line(parser: TranscriptParser, line: JsonLine, report: FileReport) -> list[Message | Undo]:
    """What the line holds. If that is nothing, `report` is told why."""
    try:
        read = [] if line.value is None else parser.read(mapping(line.value))
    except EverlogError as error:
        report.unreadable(f"line {line.number}", str(error))
        return []
    if isinstance(read, str):
        report.skip(read)
        return []
    return read
