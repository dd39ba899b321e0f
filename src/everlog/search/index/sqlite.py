"""The index file: making, locking and discarding it.

There is no write-ahead log, and a connection is used again only while the file is unchanged. So the file can be
deleted under a running process, and no side file keeps what was removed. Each new file has a new name: SQLite pairs
a file with its journal by name, and a reader of the old file would take the new one's journal for a crashed writer's.
"""

import os
import sqlite3
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from everlog.core.errors import EverlogError
from everlog.search.index.base import DamagedIndexError, UnwritableIndexError
from everlog.search.index.packing import ColumnCache
from everlog.search.index.sqlite_tables import SqliteTransaction, create_tables, transaction
from everlog.store.base import busy
from everlog.store.disk import explained, locked, private, remove, stamp_of
from everlog.store.folder import FolderStore

_CACHE_KB = 64_000
_PAGE_BYTES = 4096
_BUSY = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED)
_DISK_TROUBLE = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_PERM, sqlite3.SQLITE_CANTOPEN)

_Kept = tuple[object, sqlite3.Connection] | None


class SqliteIndex:
    def __init__(self, store: FolderStore, version: int) -> None:
        self._store = store
        self._version = version
        self._folder = store.root / ".index"
        self._last_seen: Path | None = None
        self._idle = _IdleConnection()
        self._caches = ColumnCache(), ColumnCache()

    def exists(self) -> bool:
        return self._store.exists()

    def may_hold_text(self) -> bool:
        return any(self._folder.glob("search*"))

    @contextmanager
    def reading(self, timeout: float) -> Iterator[SqliteTransaction]:
        path, state, db = self._open_for_reading(timeout)
        try:
            with self._translated(path, timeout):
                db.executescript(f"PRAGMA busy_timeout = {int(1000 * timeout)}; PRAGMA cache_size = -{_CACHE_KB}")
                with transaction(db, "BEGIN", self._version, self._caches) as tables:
                    yield tables
        except BaseException:
            db.close()
            raise
        self._idle.keep(state, db)

    @contextmanager
    def writing(self, timeout: float) -> Iterator[SqliteTransaction]:
        with self._locked(timeout), self._connected(self._found() or self._create(), timeout) as db:
            # Spilling would shut readers out for the rest of the transaction, and a temporary file would hold text.
            db.executescript("PRAGMA cache_spill = OFF; PRAGMA temp_store = MEMORY")
            db.executescript("PRAGMA secure_delete = ON; PRAGMA synchronous = NORMAL")
            with transaction(db, "BEGIN IMMEDIATE", self._version, self._caches) as tables:
                yield tables

    def discard(self, timeout: float) -> None:
        self._idle.close()
        with self._locked(timeout):
            self._create()

    def scrub(self, timeout: float) -> None:
        with self._locked(timeout), self._connected(self._found() or self._create(), timeout) as db:
            db.execute("VACUUM")

    def size(self) -> int:
        with explained("read", self._folder):
            return path.stat().st_size if (path := self._found()) else 0

    def close(self) -> None:
        self._idle.close()
        self._caches = ColumnCache(), ColumnCache()

    def _open_for_reading(self, timeout: float) -> tuple[Path, object, sqlite3.Connection]:
        while True:
            if (path := self._last_seen or self._found()) is None:
                with self._locked(timeout):
                    path = self._found() or self._create()
            try:
                with self._translated(path, timeout):
                    if (status := path.stat()).st_size % _PAGE_BYTES:  # SQLite would fill the page up with zeros.
                        raise DamagedIndexError("its file is cut short")
                    state = os.getpid(), path, stamp_of(status)
                    db = self._idle.take(state) or _connect(path, timeout)
            except (FileNotFoundError, DamagedIndexError):
                self._last_seen = None
                if os.path.lexists(path):
                    raise DamagedIndexError("its file cannot be opened") from None
            else:
                self._last_seen = path
                return path, state, db

    def _found(self) -> Path | None:
        return max(self._folder.glob("search*.sqlite"), default=None)

    def _create(self) -> Path:
        """Put an empty index in the place of any other, in one step, so that a reader never finds half of one."""
        draft, path = self._folder / "search.new", self._folder / f"search-{os.urandom(8).hex()}.sqlite"
        with _writable("write to", self._folder):
            (self._folder / ".gitignore").write_bytes(b"*\n")
            for old in sorted(self._folder.glob("search*")):
                remove(old)
            open(draft, "wb", opener=private).close()
            with self._connected(draft, 0) as db:
                db.executescript(f"PRAGMA page_size = {_PAGE_BYTES}; PRAGMA journal_mode = OFF")
                create_tables(db, self._version)
            return draft.replace(path)

    @contextmanager
    def _locked(self, timeout: float) -> Iterator[None]:
        if not os.access(self._folder if os.path.exists(self._folder) else self._store.root, os.W_OK):
            raise UnwritableIndexError(f"{self._store.root} is read-only. Make it writable to store its search index.")
        with ExitStack() as held:
            with _writable("create", self._folder):
                self._folder.mkdir(0o700, exist_ok=True)
                held.enter_context(locked(str(self._folder / "lock"), timeout, self._folder))
            yield

    @contextmanager
    def _connected(self, path: Path, timeout: float) -> Iterator[sqlite3.Connection]:
        with self._translated(path, timeout), closing(_connect(path, timeout)) as db:
            yield db

    @contextmanager
    def _translated(self, path: Path, timeout: float) -> Iterator[None]:
        try:
            yield
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code in _BUSY:
                raise busy(self._folder, timeout) from None
            if code in _DISK_TROUBLE and path.exists():
                remedy = "Free some disk space, or check the disk and the permissions"
                raise UnwritableIndexError(f"Cannot use {self._folder}: {error}. {remedy}.") from error
            raise DamagedIndexError(str(error)) from error


@contextmanager
def _writable(action: str, path: Path) -> Iterator[None]:
    """Turn a failure of the file system into an `UnwritableIndexError`."""
    try:
        with explained(action, path):
            yield
    except EverlogError as error:
        if isinstance(error.__cause__, OSError):
            raise UnwritableIndexError(str(error)) from error
        raise


def _connect(path: Path, timeout: float) -> sqlite3.Connection:
    address = f"{path.as_uri()}?mode=rw"
    return sqlite3.connect(address, timeout=timeout, isolation_level=None, check_same_thread=False, uri=True)


class _IdleConnection:
    """Keeps one connection open between reads, with its cached pages and compiled statements."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kept: _Kept = None

    def take(self, state: object) -> sqlite3.Connection | None:
        """The kept connection, if its file was last seen in `state`."""
        kept = self._swap(None)
        if kept and kept[0] == state:
            return kept[1]
        _close(kept)
        return None

    def keep(self, state: object, db: sqlite3.Connection) -> None:
        # On Windows, a file that is open cannot be deleted.
        _close((state, db) if sys.platform == "win32" else self._swap((state, db)))

    def close(self) -> None:
        _close(self._swap(None))

    __del__ = close

    def _swap(self, new: _Kept) -> _Kept:
        with self._lock:
            old, self._kept = self._kept, new
        return old


def _close(kept: _Kept) -> None:
    if kept:
        kept[1].close()
