"""`everlog import`"""

import os
import sys
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import cache, partial
from pathlib import Path

from rich.console import Console
from rich.filesize import decimal
from rich.progress import DownloadColumn, Progress

from everlog.admin import AdminMemory
from everlog.cli.common import AsJson, Flag, SpaceOption, StoreOption, StoreOptions, say, say_json
from everlog.cli.search import progress_bars
from everlog.core.errors import EverlogError, warn
from everlog.core.escaping import escape_controls
from everlog.integrations.hosts.finding import find_sessions
from everlog.integrations.importing.files import files_under, import_files
from everlog.integrations.importing.reading import NOT_TO_REMEMBER, WAS_CORRECTED, WAS_ERASED, FileReport
from everlog.store import Store, open_store

_INDEX_EVERY_BYTES = 8_000_000
"""After this much input, what is new is indexed, so that other cores embed it while the import goes on."""
_MOST_NAMED = 3
"""Of the files in a folder that hold no conversation."""


def import_(
    *paths: Path, yes: Flag = False, store: StoreOption = None, space: SpaceOption = None, json: AsJson = False
) -> int:
    """Bring in agents' sessions, chat exports, message lists or Markdown. Importing again adds only what is new.

    Args:
        paths: Files or folders, such as ~/.claude/projects, ChatGPT's ZIP, or an archive from `everlog export`. With
            none, it lists what this user has, and asks.
        yes: Import all that it finds, without asking.
    """
    with closing(open_store(store, space)) as opened, ExitStack() as stack:
        # Opened late, since an archive can bring the settings.
        memory = cache(lambda: stack.enter_context(StoreOptions(store=store, space=space).open()))
        named = [Path(os.path.abspath(path.expanduser())) for path in paths]
        if not (chosen := named or _chosen(opened, asks=not yes)):
            if json:
                say_json([])
            return 0
        reports = _imported(opened, chosen, memory)
        if json:
            say_json(reports)
        else:
            _show(reports)
        is_recognised = any(report.kind for report in reports)
        if is_recognised:
            _complete_index(memory)
    if errors := [report.error for report in reports if report.error]:
        raise EverlogError("\n".join(errors))
    if not is_recognised:
        remedy = "See what was skipped" if reports else "Check the path"
        raise EverlogError(f"Found no transcript, message list or Markdown there, outside the store. {remedy}.")
    if not json:
        browse = ", or list the sessions with `everlog sessions`" * any(report.sessions for report in reports)
        say(f'Next, ask with `everlog search "QUESTION"`{browse}.')
    return 0


def _chosen(store: Store, *, asks: bool) -> list[Path]:
    """Shows what this user has, and asks which of it to import. Standard output is left to the result."""
    found, tell = list(find_sessions(store)), partial(print, file=sys.stderr)
    if not found:
        raise EverlogError("Found no agent's sessions, and no chat export in ~/Downloads. Name a file or a folder.")
    for number, (host, paths, files) in enumerate(found, 1):
        size = decimal(sum(map(os.path.getsize, files)))
        place = escape_controls(
            os.path.commonpath(paths) if len({path.anchor for path in paths}) == 1 else str(paths[0])
        )
        tell(f"{number:>3}  {host:<12}{_counted(len(files), 'file'):>12}{size:>10}  {place}")
    by_number, answer = {str(number): each.paths for number, each in enumerate(found, 1)}, "y"
    if asks:
        tell(escape_controls(f"Import these into {store.location}? [y/N, or their numbers] "), end="", flush=True)
        answer = sys.stdin.readline()
    words = answer.lower().replace(",", " ").split()
    if words in (["y"], ["yes"]):
        words = list(by_number)
    elif answer and words in ([], ["n"], ["no"]):
        tell("Nothing was imported.")
        return []
    if not words or not by_number.keys() >= set(words):
        tell()
        raise EverlogError("Nothing was imported. Answer y or numbers from the list, pass --yes, or name the paths.")
    return [path for word in words for path in by_number[word]]


def _imported(store: Store, paths: list[Path], memory: Callable[[], AdminMemory]) -> list[FileReport]:
    found = {path: files_under(path, store) for path in paths}
    sizes = {str(file): os.path.getsize(file) for files in found.values() for file in files if os.path.isfile(file)}
    console, reports, done, unindexed = Console(stderr=True), [], 0, 0
    columns = *Progress.get_default_columns(), DownloadColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Importing", total=sum(sizes.values()))

        def show(read: int) -> None:
            bar.update(task, completed=done + read)

        for report in import_files(store, found, show):
            reports.append(report)
            done += sizes.get(report.path, 0)
            unindexed += sizes.get(report.path, 0) if report.added else 0
            show(0)
            if unindexed >= _INDEX_EVERY_BYTES:
                unindexed = 0
                with suppress(EverlogError):  # The import goes on, and `_complete_index` reports what still fails.
                    memory().searcher.keep_up()
    return reports


def _complete_index(memory: Callable[[], AdminMemory]) -> None:
    """All that was imported is stored by now, so a failure here is no failure of the import."""
    try:
        with progress_bars() as progress:
            memory().searcher.keep_up(progress)
            memory().complete_catalog()
            memory().record_suggestions()
            memory().searcher.sync(progress)
    except EverlogError as error:
        warn(f"The import is stored, but its index is not complete. A search goes on with that. {error}")


def _show(reports: list[FileReport]) -> None:
    _show_skipped(reports)
    if not any(report.kind for report in reports):
        return
    conversations = [report for report in reports if report.added and report.kind != "markdown"]
    left_out: Counter[str] = Counter()
    for report in conversations:
        for why, count in report.skipped.items():
            if why not in (WAS_ERASED, WAS_CORRECTED, NOT_TO_REMEMBER):
                is_bookkeeping = len(conversations) > 1 and why.endswith("(not a message)")
                left_out["the host's bookkeeping (not a message)" if is_bookkeeping else why] += count
    if left_out:
        say("Left out:")
        for reason, count in left_out.most_common():
            say(f"{count:>8,}  {reason}")
    messages = _counted(sum(report.added for report in conversations), "message")
    sessions = {session for report in conversations for session in report.sessions}
    if len(sessions) == 1:
        say(f"{conversations[0].path}: {messages} ({conversations[0].kind}) into {min(sessions)}")
    copied = sum(report.added for report in reports if report.kind == "markdown")
    unchanged = sum(1 for report in reports if report.kind and not (report.added or report.files or report.error))
    summary = f"Added {messages}" + (f" in {len(sessions):,} sessions" if len(sessions) > 1 else "")
    summary += f" and {_counted(copied, 'Markdown file')}" if copied else ""
    if restored := sum(report.files for report in reports):
        summary += f", and restored {_counted(restored, 'file')}"
    say(summary + (f"; nothing new in {_counted(unchanged, 'file')}." if unchanged else "."))


def _show_skipped(reports: list[FileReport]) -> None:
    """What was lost or changed in a conversation or a Markdown file is named, even if the file added nothing."""
    unknown = [problem for report in reports if not report.kind for problem in report.problems]
    for problem in unknown[:_MOST_NAMED]:
        say(f"Skipped: {problem.partition('. ')[0]}.")
    if more := unknown[_MOST_NAMED:]:
        say(f"Skipped {len(more):,} more like these. --json names them all.")
    for report in reports:
        if report.kind == "markdown":
            for reason in report.skipped:
                say(f"Skipped {report.path}: {reason}.")
        elif report.kind:
            _show_skipped_in(report)


def _show_skipped_in(report: FileReport) -> None:
    for problem in report.problems:
        say(f"Skipped in {report.path}, {problem}")
    if "unfinished last line" in report.skipped:
        say(f"Skipped in {report.path}: its last line is unfinished.")
    if unwanted := report.skipped.get(NOT_TO_REMEMBER):
        say(f"Skipped in {report.path}: {_counted(unwanted, 'chat')} {NOT_TO_REMEMBER}.")
    if WAS_CORRECTED in report.skipped:
        say(f"{report.path} has changed. Its earlier messages from the first change on are now marked abandoned.")
    if erased := report.skipped.get(WAS_ERASED):
        say(
            f"Skipped in {report.path}: {_counted(erased, 'message')} {WAS_ERASED}. "
            "If this is another conversation, rename the file and import it again."
        )


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
