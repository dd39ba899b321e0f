"""What reading a file gives, and what an import tells of it."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from everlog.errors import EverlogError
from everlog.records import Event, FormatName

WAS_ERASED = "erased in the store"
"""Why messages of a list are passed over."""
_MAX_PROBLEMS = 20


class UnknownFileError(EverlogError):
    """The file is nothing that `import` reads, which in a folder of many is no failure."""


@dataclass(frozen=True, slots=True)
class Run:
    """One conversation in a file."""

    name: str
    format: FormatName
    events: Iterable[Event]


@dataclass(slots=True)
class FileReport:
    """What became of one file. It is filled in as the work goes on."""

    path: str
    kind: str | None = None
    """claude-code, codex, messages, markdown or archive; None until the file is recognised."""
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

    def fault(self, where: str, cause: str) -> None:
        self.skip("unreadable")
        if len(self.problems) < _MAX_PROBLEMS and (problem := f"{where}: {cause}") not in self.problems:
            self.problems.append(problem)
