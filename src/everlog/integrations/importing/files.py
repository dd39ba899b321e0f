"""Finds the files under a path, and hands each to the reader of its kind."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path

from everlog.core.errors import EverlogError, warn
from everlog.integrations.importing import markdown
from everlog.integrations.importing.capture import Progress, store_transcript
from everlog.integrations.importing.claude_code import SAVED_OUTPUT
from everlog.integrations.importing.lists import read_lists
from everlog.integrations.importing.reading import FileReport, Run, UnknownFileError, json_lines
from everlog.integrations.importing.runs import store_run
from everlog.integrations.importing.transcripts import parse_line, recognise
from everlog.log.events import Message
from everlog.store import Store
from everlog.upkeep.archive.format import MANIFEST, is_archive
from everlog.upkeep.archive.restoring import restore

_SUFFIXES = (".jsonl", ".ndjson", ".json", ".zst", ".zip", markdown.SUFFIX)


def read_runs(path: str | os.PathLike[str]) -> Iterator[Run]:
    """The conversations in a transcript or a message list. Read each before the next; bad lines are warned of."""
    file, report = Path(path), FileReport(str(path))
    _refuse_compressed(file)
    if parser := recognise(file):
        items = (item for line in json_lines(file, report) for item in parse_line(parser, line, report))
        yield Run(parser.session, parser.FORMAT, (item for item in items if isinstance(item, Message)))
    else:
        yield from read_lists(file, report)
    for problem in report.problems:
        warn(f"Skipped in {file}, {problem}")


def files_under(path: Path, store: Store) -> list[Path]:
    """The file itself, or the files in a folder that may be worth importing. Hidden ones and the store are not."""
    if not path.is_dir():
        return [path]
    found: list[Path] = []
    unreadable: list[OSError] = []
    for folder, folders, names in os.walk(path, onerror=unreadable.append):
        if Path(folder).resolve().is_relative_to(store.location):
            folders.clear()
            continue
        if MANIFEST in names:  # An unpacked export. Importing its manifest explains how to pack it.
            found.append(Path(folder, MANIFEST))
            folders.clear()
            continue
        # A session's saved tool output comes in with its transcript.
        unwanted = {"node_modules", SAVED_OUTPUT} if os.path.exists(f"{folder}.jsonl") else {"node_modules"}
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name not in unwanted)
        found += [Path(folder, n) for n in sorted(names) if n.lower().endswith(_SUFFIXES) and not n.startswith(".")]
    return found + [
        Path(error.filename) for error in unreadable
    ]  # Reading these gives the message that names the cause.


def import_files(store: Store, found: Mapping[Path, Sequence[Path]], progress: Progress) -> Iterator[FileReport]:
    """Import the `files_under` each path that was named. One that fails does not stop the others."""
    with closing(markdown.MarkdownCopies(store)) as copies:
        for named, path in ((named, path) for named, files in found.items() for path in files):
            report = FileReport(str(path))
            try:
                if path.suffix.lower() == markdown.SUFFIX:
                    report = copies.copy(path, named if named.is_dir() else named.parent)
                else:
                    _import_file(store, path, report, progress)
            except UnknownFileError as error:
                if path == named:
                    report.error = str(error)
                else:
                    report.problems.append(str(error))
            except EverlogError as error:
                report.error = str(error)
            yield report


def _refuse_compressed(path: Path) -> None:
    if path.suffix == ".zst":
        raise UnknownFileError(f"{path} is compressed. Unpack it with `zstd -d`, and import the result.")


def _import_file(store: Store, path: Path, report: FileReport, progress: Progress) -> None:
    """Content decides the kind, not the name. Message lists come last, as they are the least distinct."""
    _refuse_compressed(path)
    if path.name == MANIFEST:
        raise EverlogError(f"{path.parent} is an unpacked export. Pack the folder as a ZIP file, and import that.")
    if is_archive(path):
        report.kind = "archive"
        report.sessions, report.added, report.files = restore(store, path)
        return
    if path.suffix.lower() == ".zip" and os.access(path, os.R_OK):
        raise UnknownFileError(f"{path} is not an archive from `everlog export`. Unpack it, and import the result.")
    if parser := recognise(path):
        store_transcript(store, parser, report, progress=progress)
        return
    for run in read_lists(path, report):
        report.kind = "messages"
        store_run(store, run, path, report)
