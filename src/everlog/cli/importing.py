"""`everlog import`"""

import os
from collections import Counter
from contextlib import closing
from pathlib import Path

from rich.console import Console
from rich.progress import DownloadColumn, Progress

from everlog.cli.common import AsJson, SpaceOption, StoreOption, Where, say, say_json
from everlog.core.errors import EverlogError
from everlog.integrations.importing.files import files_under, import_files
from everlog.integrations.importing.reading import WAS_CORRECTED, WAS_ERASED, FileReport
from everlog.store import Store, open_store


def import_(*paths: Path, store: StoreOption = None, space: SpaceOption = None, json: AsJson = False) -> int:
    """Bring in transcripts, message lists or Markdown. Importing again adds only what is new.

    Args:
        paths: Files or folders, such as ~/.claude/projects or ~/.codex/sessions, or an archive from `everlog export`.
    """
    if not paths:
        raise EverlogError("There is nothing to import. Name a file or a folder, such as ~/.claude/projects.")
    with closing(open_store(store, space)) as opened:
        reports = _imported(opened, [Path(os.path.abspath(path.expanduser())) for path in paths])
    if json:
        say_json(reports)
    else:
        _show(reports)
    if errors := [report.error for report in reports if report.error]:
        raise EverlogError("\n".join(errors))
    if not any(report.kind for report in reports):
        remedy = "See what was skipped" if reports else "Check the path"
        raise EverlogError(f"Found no transcript, message list or Markdown there, outside the store. {remedy}.")
    with Where(store=store, space=space).open() as memory:
        memory.complete_catalog()
    return 0


def _imported(store: Store, paths: list[Path]) -> list[FileReport]:
    found = {path: files_under(path, store) for path in paths}
    sizes = {str(file): os.path.getsize(file) for files in found.values() for file in files if os.path.isfile(file)}
    console, reports, done = Console(stderr=True), [], 0
    columns = *Progress.get_default_columns(), DownloadColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Importing", total=sum(sizes.values()))

        def show(read: int) -> None:
            bar.update(task, completed=done + read)

        for report in import_files(store, found, show):
            reports.append(report)
            done += sizes.get(report.path, 0)
            show(0)
    return reports


def _show(reports: list[FileReport]) -> None:
    left_out: Counter[str] = Counter()
    for report in reports:
        if report.kind == "markdown":
            for reason in report.skipped:
                say(f"Skipped {report.path}: {reason}.")
            continue
        if report.added:
            left_out.update({why: n for why, n in report.skipped.items() if why not in (WAS_ERASED, WAS_CORRECTED)})
            into = report.sessions[0] if len(report.sessions) == 1 else _counted(len(report.sessions), "session")
            say(f"{report.path}: {_counted(report.added, 'message')} ({report.kind}) into {into}")
        _show_skipped(report)
    if left_out:
        say("Lines left out:")
        for reason, count in left_out.most_common():
            say(f"{count:>8,}  {reason}")
    copied = sum(report.added for report in reports if report.kind == "markdown")
    messages = sum(report.added for report in reports if report.kind != "markdown")
    unchanged = sum(1 for report in reports if report.kind and not (report.added or report.files or report.error))
    summary = f"Added {_counted(messages, 'message')}" + (f" and {_counted(copied, 'Markdown file')}" if copied else "")
    if restored := sum(report.files for report in reports):
        summary += f", and restored {_counted(restored, 'file')}"
    say(summary + (f"; nothing new in {_counted(unchanged, 'file')}." if unchanged else "."))


def _show_skipped(report: FileReport) -> None:
    """These are shown for each file, even one that added nothing."""
    for problem in report.problems:
        say(f"Skipped in {report.path}, {problem}" if report.kind else f"Skipped: {problem.partition('. ')[0]}.")
    if "unfinished last line" in report.skipped:
        say(f"Skipped in {report.path}: its last line is unfinished.")
    if WAS_CORRECTED in report.skipped:
        say(f"{report.path} has changed. Its earlier messages from the first change on are now marked abandoned.")
    if erased := report.skipped.get(WAS_ERASED):
        say(
            f"Skipped in {report.path}: {_counted(erased, 'message')} {WAS_ERASED}. "
            "If this is another conversation, rename the file and import it again."
        )


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
