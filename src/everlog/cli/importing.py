"""`everlog import`"""

import os
from collections import Counter
from contextlib import closing
from pathlib import Path

from rich.console import Console
from rich.progress import DownloadColumn, Progress

from everlog.cli.common import AsJson, say, say_json
from everlog.errors import EverlogError
from everlog.integrations.importing import WAS_ERASED, Outcome, files_under, import_files
from everlog.store import Store, open_store


def import_(*paths: Path, store: str | None = None, space: str | None = None, json: AsJson = False) -> int:
    """Bring in transcripts, message lists or Markdown. Importing again adds only what is new.

    Parameters
    ----------
    paths
        Files or folders, such as ~/.claude/projects or ~/.codex/sessions, or an archive from `everlog export`.
    store
        A folder or a postgresql:// URL. The default is $EVERLOG_STORE, then ~/.everlog.
    space
        A tenant inside the store.
    """
    if not paths:
        raise EverlogError("There is nothing to import. Name a file or a folder, such as ~/.claude/projects.")
    with closing(open_store(store, space)) as opened:
        outcomes = _imported(opened, [Path(os.path.abspath(path.expanduser())) for path in paths])
    if json:
        say_json(outcomes)
    else:
        _report(outcomes)
    if errors := [outcome.error for outcome in outcomes if outcome.error]:
        raise EverlogError("\n".join(errors))
    if not any(outcome.kind for outcome in outcomes):
        raise EverlogError("Found no transcript, message list or Markdown there, outside the store. Check the path.")
    return 0


def _imported(store: Store, paths: list[Path]) -> list[Outcome]:
    found = {path: files_under(path, store) for path in paths}
    sizes = {str(file): os.path.getsize(file) for files in found.values() for file in files if os.path.isfile(file)}
    console, outcomes, done = Console(stderr=True), [], 0
    columns = *Progress.get_default_columns(), DownloadColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Importing", total=sum(sizes.values()))

        def show(read: int) -> None:
            bar.update(task, completed=done + read)

        for outcome in import_files(store, found, show):
            outcomes.append(outcome)
            done += sizes.get(outcome.path, 0)
            show(0)
    return outcomes


def _report(outcomes: list[Outcome]) -> None:
    routine: Counter[str] = Counter()
    for outcome in outcomes:
        if outcome.kind == "markdown":
            for reason in outcome.skipped:
                say(f"Skipped {outcome.path}: {reason}.")
            continue
        if outcome.added:
            routine.update({reason: count for reason, count in outcome.skipped.items() if reason != WAS_ERASED})
            into = outcome.sessions[0] if len(outcome.sessions) == 1 else _counted(len(outcome.sessions), "session")
            say(f"{outcome.path}: {_counted(outcome.added, 'message')} ({outcome.kind}) into {into}")
        _report_skipped(outcome)
    if routine:
        say("Lines left out:")
        for reason, count in routine.most_common():
            say(f"{count:>8,}  {reason}")
    copied = sum(outcome.added for outcome in outcomes if outcome.kind == "markdown")
    messages = sum(outcome.added for outcome in outcomes if outcome.kind != "markdown")
    unchanged = sum(1 for outcome in outcomes if outcome.kind and not (outcome.added or outcome.files or outcome.error))
    summary = f"Added {_counted(messages, 'message')}" + (f" and {_counted(copied, 'Markdown file')}" if copied else "")
    if restored := sum(outcome.files for outcome in outcomes):
        summary += f", and restored {_counted(restored, 'file')}"
    say(summary + (f"; nothing new in {_counted(unchanged, 'file')}." if unchanged else "."))


def _report_skipped(outcome: Outcome) -> None:
    """What is told for each file, even one that added nothing."""
    for problem in outcome.problems:
        say(f"Skipped in {outcome.path}, {problem}" if outcome.kind else f"Skipped: {problem.partition('. ')[0]}.")
    if "unfinished last line" in outcome.skipped:
        say(f"Skipped in {outcome.path}: its last line is unfinished.")
    if erased := outcome.skipped.get(WAS_ERASED):
        say(
            f"Skipped in {outcome.path}: {_counted(erased, 'message')} {WAS_ERASED}. "
            "If this is another conversation, rename the file and import it again."
        )


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
