"""`everlog export`"""

from contextlib import closing
from pathlib import Path

from everlog.cli.common import HERE, AsJson, Where, say, say_json
from everlog.privacy import Reader
from everlog.store import open_store
from everlog.upkeep.archive import exporting


def export(path: Path, /, *, json: AsJson = False, where: Where = HERE) -> int:
    """Write a space to one archive, which `everlog import` restores.

    By default it holds everything word for word, with any secrets in the logs. With `--audience private` or
    `--audience shared` it holds only what that audience may see, and secrets are masked.

    Args:
        path: The ZIP file to write, such as memory.zip.
    """
    with closing(open_store(where.store, where.space)) as store:
        done = exporting.export(store, Reader(where.audience), path.expanduser())
    if json:
        say_json(done)
        return 1 if done.left_out else 0
    say(f"Wrote {done.path}. Sessions: {done.sessions:,}. Messages: {done.messages:,}. Files: {done.files:,}.")
    if done.is_masked:
        say(f"It holds only what a {done.audience} audience may see, with recognised secrets masked.")
    else:
        say("It holds everything, local records and secrets included. For a masked copy, add --audience private.")
    for problem in done.left_out:
        say(f"Left out: {problem}")
    return 1 if done.left_out else 0
