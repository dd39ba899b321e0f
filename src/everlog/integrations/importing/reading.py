"""Reads a file one JSON line at a time, in bounded memory, and holds the report of a file's import."""

import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from everlog.core.errors import EverlogError
from everlog.core.frozen import Frozen
from everlog.core.records import FormatName
from everlog.core.times import utc
from everlog.log.events import Message

Progress = Callable[[int], None]
"""Told how many bytes of the file have been read."""

WAS_ERASED, WAS_CORRECTED = "erased in the store", "abandoned after a correction"
NOT_TO_REMEMBER = "marked as not to be remembered"
"""Keys of `FileReport.skipped`."""
MAX_JSON_BYTES = 256 * 2**20
"""For one line, or one file that is not JSON lines: either has to be held whole."""
_MAX_PROBLEMS = 20
_BLOCK_BYTES = 2**16
_SPACE = re.compile(r"\s*")
_ZSTD = b"\x28\xb5\x2f\xfd"


class UnknownFileError(EverlogError):
    """The file is of no kind that `import` reads. For a file found in a folder, that is no failure."""


class Run(Frozen):
    """One conversation in a file."""

    name: str
    format: FormatName
    events: Iterable[Message]


@dataclass(slots=True)
class FileReport:
    """What became of one file. It is filled in as the work goes on."""

    path: str
    kind: str | None = None
    """The host's name, or messages, markdown or archive; None until the file is recognised."""
    sessions: list[str] = field(default_factory=list)
    added: int = 0
    """Messages, or 1 for a Markdown file."""
    files: int = 0
    """Documents restored from an archive."""
    skipped: dict[str, int] = field(default_factory=dict)
    """How many lines were left out, for each reason."""
    problems: list[str] = field(default_factory=list)
    """The first few of the lines that could not be read, each with its cause."""
    error: str | None = None
    """Why the file, or the rest of it, was not imported."""
    finished: bool = True
    """False if a deadline came first."""

    def skip(self, reason: str, count: int = 1) -> None:
        self.skipped[reason] = self.skipped.get(reason, 0) + count

    def include(self, part: "FileReport") -> None:
        for reason, count in part.skipped.items():
            self.skip(reason, count)
        self.problems = (self.problems + part.problems)[:_MAX_PROBLEMS]

    def unreadable(self, where: str, cause: str) -> None:
        self.skip("unreadable")
        self.problem(where, cause)

    def problem(self, where: str, cause: str) -> None:
        if len(self.problems) < _MAX_PROBLEMS and (problem := f"{where}: {cause}") not in self.problems:
            self.problems.append(problem)


class JsonLine(NamedTuple):
    offset: int
    number: int
    value: Any
    """None if the line could not be read."""


@contextmanager
def opened(path: Path) -> Iterator[BinaryIO]:
    """The file's bytes, unpacked if it is compressed with Zstandard."""
    try:
        if path.exists() and not path.is_file() and not path.is_dir():
            raise EverlogError(f"{path} is not a regular file. Name a file, or save the stream as one.")
        with path.open("rb") as file:
            if file.peek().startswith(_ZSTD):
                with unpacked(file, str(path)) as inner:
                    yield inner
            else:
                yield file
    except OSError as error:
        raise EverlogError(f"Cannot read {path}: {error.strerror}. Check the path and its permissions.") from error


@contextmanager
def unpacked(file: BinaryIO, name: str) -> Iterator[Any]:
    """Decompresses Zstandard."""
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    try:
        with zstd.open(file) as inner:
            yield inner
    except (zstd.ZstdError, EOFError) as error:
        raise EverlogError(f"{name} cannot be unpacked ({error}). Check that it was copied whole.") from None


def json_lines(path: Path, report: FileReport, offset: int = 0, number: int = 1) -> Iterator[JsonLine]:
    """The lines from byte `offset` on, which is the start of line `number`. `report` is told of bad ones."""
    with opened(path) as file:
        file.seek(offset)
        while data := file.readline(MAX_JSON_BYTES + 1):
            _check_json_size(len(data), f"Line {number} of {path}")
            if not data.isspace():
                yield JsonLine(offset, number, _parsed(data, number, report))
            if not data.endswith(b"\n"):
                return  # Whatever a writer adds now is the rest of this line.
            offset, number = offset + len(data), number + 1


def json_lines_back(path: Path, end: int, limit: int) -> Iterator[Any]:
    """The values of the lines in about `limit` bytes before byte `end`, last first. A bad line gives None."""
    size, stop = _BLOCK_BYTES, max(end - limit, 0)
    while end > stop and size <= limit:
        with opened(path) as file:  # Opened for each block, as the caller may never ask for the next.
            start = file.seek(max(end - size, 0))
            data = file.read(end - start)
        cut = data.find(b"\n") + 1 if start else 0
        yield from (_parsed(line, 0, FileReport("")) for line in reversed(data[cut:].splitlines()))
        end, size = (start + cut, _BLOCK_BYTES) if cut < len(data) else (end, size * 2)


def json_lines_with(path: Path, wanted: bytes) -> list[Any]:
    """The values of the lines that contain `wanted`. A bad line gives None."""
    with opened(path) as file:
        return [_parsed(line, 0, FileReport("")) for line in file if wanted in line]


def documents(path: Path) -> Iterator[tuple[str, Any]]:
    """The values of a file that spreads them over many lines, one after another."""
    _check_json_size(path.stat().st_size, str(path))
    try:
        with opened(path) as file:
            data = file.read(MAX_JSON_BYTES + 1)
        _check_json_size(len(data), str(path))  # It may have been compressed.
        text = data.decode("utf-8-sig").rstrip()
        end, line = 0, 1
        while end < len(text):
            start = space.end() if (space := _SPACE.match(text, end)) else end
            line += text.count("\n", end, start)
            value, end = json.JSONDecoder().raw_decode(text, start)
            yield f"line {line}", value
            line += text.count("\n", start, end)
    except UnicodeError:
        raise EverlogError(f"{path} is not UTF-8. Save it again with the UTF-8 encoding.") from None
    except (ValueError, RecursionError) as error:
        raise EverlogError(f"{path} is not valid JSON ({error}). Correct it and import it again.") from None


def _parsed(data: bytes, number: int, report: FileReport) -> Any:
    try:
        return json.loads(data.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        if not data.endswith(b"\n"):
            report.skip("unfinished last line")
        else:
            report.unreadable(f"line {number}", "not UTF-8" if isinstance(error, UnicodeError) else "not valid JSON")
        return None


def _check_json_size(size: int, what: str) -> None:
    if size > MAX_JSON_BYTES:
        raise EverlogError(f"{what} is over the limit of {MAX_JSON_BYTES >> 20} MB. Save it as one message a line.")


def time_of(value: object) -> datetime | None:
    """ISO text, or seconds or milliseconds since 1970."""
    try:
        if isinstance(value, str):
            return utc(value)
        if isinstance(value, int | float) and value > 1e8:
            return utc(datetime.fromtimestamp(value / 1000 if value > 1e11 else value, UTC))
    except (EverlogError, ValueError, OverflowError, OSError):
        pass  # The caller has a time that is nearly as good: the line before, or the file's.
    return None


def modified(path: Path) -> datetime:
    return datetime.fromtimestamp(path.stat().st_mtime, UTC)
