"""`everlog reindex`"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import rich.progress
from rich.console import Console

from everlog.cli.common import AsJson, Flag, SpaceOption, StoreOption, Where, say, say_json
from everlog.search import Progress


def reindex(
    *, resume: Flag = False, json: AsJson = False, store: StoreOption = None, space: SpaceOption = None
) -> None:
    """Rebuild the search index from the logs and Markdown.

    Args:
        resume: Keep what is indexed and embedded, and only add the rest.
    """
    with Where(store=store, space=space).opened() as (opened, _):
        searcher = opened.searcher
        with progress_bars() as progress:
            (searcher.sync if resume else searcher.reindex)(progress)
        status = searcher.status()
    if json:
        say_json(status)
    else:
        waiting = f" {status.pending:,} have no vector yet." if status.pending else ""
        say(f"The index holds {status.passages:,} passages in {status.bytes / 1e6:.1f} MB.{waiting}")


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """Shows each step that is not done at once as a bar on standard error."""
    bars = rich.progress.Progress(console=Console(stderr=True), transient=True)
    tasks: dict[str, rich.progress.TaskID] = {}
    with ExitStack() as running:

        def show(step: str, done: int, total: int) -> None:
            if step not in tasks and done < total and bars.console.is_terminal:
                running.enter_context(bars)
                tasks[step] = bars.add_task(step)
            if step in tasks:
                bars.update(tasks[step], completed=done, total=total)

        yield show
