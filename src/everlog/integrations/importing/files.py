"""Finds the files under a path, and hands each to the reader of its kind."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path

from everlog.core.errors import EverlogError, warn
from everlog.integrations.importing import markdown
from everlog.integrations.importing.capture import store_transcript
from everlog.integrations.importing.lists import read_lists
from everlog.integrations.importing.parser import TranscriptParser, TreeParser
from everlog.integrations.importing.readers.claude_code import SAVED_OUTPUT
from everlog.integrations.importing.reading import FileReport, Progress, Run, UnknownFileError
from everlog.integrations.importing.runs import store_run
from everlog.integrations.importing.source import Source
from everlog.integrations.importing.transcripts import parser_class_of
from everlog.integrations.importing.trees import TreeStorer
from everlog.log.events import Message
from everlog.store import Store
from everlog.upkeep.archive.format import MANIFEST, is_archive
from everlog.upkeep.archive.restoring import restore

_WANTED = re.compile(
    r"(?!\.|.*\.(?:checkpoint|trajectory|deleted)\.)"  # OpenClaw's second copies, and what its user has deleted.
    r"(?:.*\.(?:jsonl|ndjson|json|zst|zip|md|jsonl\.reset\..*)|opencode.*\.db|openclaw-agent\.sqlite)",
    re.I | re.S,
)
"""The names of the files in a folder that are read."""


def read_runs(path: str | os.PathLike[str]) -> Iterator[Run]:
    """The conversations in a transcript or a message list. Read each before the next; bad lines are warned of."""
    source = Source(Path(path), FileReport(str(path)))
    if reader := parser_class_of(source):
        parsers = reader.conversations(source)
        yield from (Run(parser.session, parser.FORMAT, messages_of(parser, source.report)) for parser in parsers)
    else:
        yield from read_lists(source)
    for problem in source.report.problems:
        warn(f"Skipped in {path}, {problem}")


def messages_of(parser: TranscriptParser, report: FileReport) -> Iterator[Message]:
    """With no store. Of a tree, they are those of the live branch."""
    if isinstance(parser, TreeParser):
        live = [] if parser.is_unwanted else parser.live_branch()
        return (message for id in live for message in parser.messages_in(id, report))
    records = Source(parser.path, report).lines()
    items = (item for where, record in records for item in parser.parse(record, where, report))
    return (item for item in items if isinstance(item, Message))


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
        found += [Path(folder, n) for n in sorted(names) if _WANTED.fullmatch(n)]
    # Reading a folder that could not be listed gives the message that names the cause.
    return found + [Path(error.filename) for error in unreadable]


def import_files(store: Store, found: Mapping[Path, Sequence[Path]], progress: Progress) -> Iterator[FileReport]:
    """Import the `files_under` each path that was named. One that fails does not stop the others."""
    with closing(markdown.MarkdownCopies(store)) as copies:
        for named, path in ((named, path) for named, files in found.items() for path in files):
            report = FileReport(str(path))
            try:
                if path.suffix.lower() == markdown.SUFFIX:
                    report = copies.copy(path, named if named.is_dir() else named.parent)
                elif path != named and is_archive(path):  # Restoring one by chance would also bring its settings.
                    raise UnknownFileError(f"{path} is an export of everlog, which is restored only if it is named.")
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


def _import_file(store: Store, path: Path, report: FileReport, progress: Progress) -> None:
    """Content decides the kind, not the name. Message lists come last, as they are the least distinct."""
    if path.name == MANIFEST:
        raise EverlogError(f"{path.parent} is an unpacked export. Pack the folder as a ZIP file, and import that.")
    if is_archive(path):
        report.kind = "archive"
        report.sessions, report.added, report.files = restore(store, path)
        return
    source = Source(path, report, progress)
    if reader := parser_class_of(source):
        report.kind, trees = reader.HOST, TreeStorer(store, report)
        for parser in reader.conversations(source):
            if isinstance(parser, TreeParser):
                trees.store(parser)
            else:
                store_transcript(store, parser, report, progress=progress)
        return
    for run in read_lists(source):
        report.kind = "messages"
        store_run(store, run, path, report)
