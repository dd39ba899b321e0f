"""Storage: logs and documents behind one seam."""

import os
from pathlib import Path

from everlog.refs import check_name, encode_name
from everlog.store.base import ARCHIVE, HISTORY, SESSIONS, Changes, Store, report
from everlog.store.folder import FolderStore

__all__ = ["ARCHIVE", "HISTORY", "SESSIONS", "Changes", "Store", "open_store", "report"]


def open_store(
    location: str | os.PathLike[str] | None = None, space: str | None = None, *, patience: float = 30
) -> Store:
    """Open a store without changing it. `patience` is the seconds that a writer waits for a lock."""
    root = Path(location or os.environ.get("EVERLOG_STORE") or "~/.everlog").expanduser().resolve()
    store = FolderStore(root, patience=patience)
    if space is None:
        return store
    return FolderStore(root / "records/spaces" / encode_name(check_name(space, "space")), store, patience=patience)
