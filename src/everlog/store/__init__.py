"""Storage: logs, documents and locks, in a folder or in PostgreSQL."""

import os
import re
from pathlib import Path

from everlog.core.errors import EverlogError, needs_extra
from everlog.core.refs import check_name
from everlog.store.base import (
    ARCHIVE,
    ERASURES,
    HISTORY,
    SERVER_SPACE,
    SESSIONS,
    SETTINGS_FILE,
    Changes,
    ConnectionLostError,
    Store,
    is_empty,
    report,
)
from everlog.store.folder import FolderStore

__all__ = [
    "ARCHIVE",
    "ERASURES",
    "HISTORY",
    "SERVER_SPACE",
    "SESSIONS",
    "SETTINGS_FILE",
    "Changes",
    "ConnectionLostError",
    "Location",
    "Store",
    "is_empty",
    "open_server_records",
    "open_store",
    "report",
]

_URL = re.compile(r"([A-Za-z][\w+.-]+)://")
_NEARLY_URL = re.compile(r"postgres(?:ql)?:[/\\]|(?:^|\s)(?:host|dbname|password)=|\0", re.I)

Location = str | os.PathLike[str] | None


def open_store(location: Location = None, space: str | None = None, *, timeout: float = 30) -> Store:
    """Open a store without changing what it holds. `timeout` is the seconds that a writer waits for a lock."""
    return _open(location, None if space is None else check_name(space, "space"), timeout)


def open_server_records(location: Location = None, *, timeout: float = 30) -> Store:
    """Open the reserved space in which `everlog serve` keeps its tokens, where no tenant can read them."""
    return _open(location, SERVER_SPACE, timeout)


def _open(location: Location, space: str | None, timeout: float) -> Store:
    place = os.fspath(location or os.environ.get("EVERLOG_STORE") or "~/.everlog")
    if url := _URL.match(place):
        if url[1] not in ("postgresql", "postgres"):
            raise EverlogError(f"A store cannot be at a {url[0]} URL. Name a folder, or a postgresql:// URL.")
        with needs_extra("postgres"):
            from everlog.store.postgres import PostgresStore
        return PostgresStore(place, space, timeout=timeout)
    if _NEARLY_URL.search(place):  # The message leaves the location out, as it may hold a password.
        raise EverlogError("The store is neither a folder nor a URL. Write postgresql://... with nothing before it.")
    store = FolderStore(Path(place).expanduser().resolve(), timeout=timeout)
    return store if space is None else store.open_space(space)
