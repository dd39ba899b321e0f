"""The change feed: a file that lists the logs written to lately, so that a reader need not stat thousands of them.

The feed is only a hint, and is kept with the index. A reader that cannot follow it starts a new one, and looks at
every log once.
"""

import os
from contextlib import suppress
from pathlib import Path

from everlog.store.disk import private

_MAX_BYTES = 4 * 2**20


def announce(feed: Path, name: str) -> None:
    """Add a log's name to the feed, if a reader has started one."""
    try:
        with open(os.open(feed, os.O_WRONLY | os.O_APPEND | getattr(os, "O_BINARY", 0)), "ab", buffering=0) as file:
            file.write(f"\n{name}\n".encode())
            is_usable = file.tell() < _MAX_BYTES
    except FileNotFoundError:
        return
    except OSError:
        is_usable = False  # The event is already durable, so its write must not be reported as failed.
    if not is_usable:
        with suppress(OSError):  # On Windows a reader may have it open. Search looks at every log once a minute.
            feed.unlink()


def follow(feed: Path, cursor: str | None) -> tuple[str, set[str] | None]:
    """A new cursor, and the names announced since `cursor`: None if they are not known."""
    try:
        return _follow(feed, cursor)
    except OSError:  # On a full disk no feed can be started. Half of one must not pass for a feed later.
        with suppress(OSError):
            feed.unlink()
        return "", None


def _follow(feed: Path, cursor: str | None) -> tuple[str, set[str] | None]:
    with open(feed, "a+b", opener=private) as file:
        if not file.tell():
            file.write(os.urandom(8).hex().encode() + b"\n")
        file.seek(0)
        identity = file.read(16).hex()
        known, _, offset = (cursor or "").partition(":")
        size = file.seek(0, os.SEEK_END)
        if known != identity or int(offset) > size:
            return f"{identity}:{size}", None
        file.seek(int(offset))
        news = file.read()
    news = news[: news.rfind(b"\n") + 1]
    return f"{identity}:{int(offset) + len(news)}", set(news.decode("ascii", "replace").split())
