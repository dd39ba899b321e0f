"""The index file: making, locking and discarding it.

There is no write-ahead log, and a connection is used again only while the file is unchanged. So the file can be
deleted or replaced under a running process, and no side file keeps what was removed.
"""

import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import locket

from everlog.errors import BusyError, EverlogError
from everlog.store.base import report
from everlog.store.disk import explained, private, stamp_of
from everlog.store.folder import FolderStore
from everlog.store.index import DamagedIndexError
from everlog.store.sqlite.columns import Columns
from everlog.store.sqlite.idle import Idle
from everlog.store.sqlite.rows import LAYOUT
from everlog.store.sqlite.tables import SCHEMA, Tables

_PATH = ".index/search.sqlite"
_RETRY_SECONDS = 0.001
_LONG_SECONDS = 0.1
_CACHE_KB = 64_000
_BUSY = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED)
_DISK_TROUBLE = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_PERM, sqlite3.SQLITE_CANTOPEN)


class SqliteIndex:
    def __init__(self, store: FolderStore, version: int) -> None:
        self._store = store
        self._version = f"{version}.{LAYOUT}"
        self._path = store.root / _PATH
        self._idle = Idle()
        self._temporary: Callable[[], object] | None = None
        self._facts, self._signs = Columns("facts"), Columns("signs")

    def exists(self) -> bool:
        return self._store.root.is_dir()

    @contextmanager
    def reading(self, patience: float) -> Iterator[Tables]:
        try:
            state = self._state()
        except OSError:
            self._prepare(patience)
            state = None
        with self._translated(patience), self._idle.lend(state, lambda: _connect(self._path, patience)) as db:
            db.executescript(f"PRAGMA busy_timeout = {int(1000 * patience)}; PRAGMA cache_size = -{_CACHE_KB}; BEGIN")
            yield self._tables(db)
            db.execute("COMMIT")

    @contextmanager
    def writing(self, patience: float) -> Iterator[Tables]:
        self._prepare(patience)
        start = time.monotonic()
        with self._locked(patience), self._connected(patience) as db:
            # Spilling would shut readers out for the rest of the transaction.
            db.executescript("PRAGMA cache_spill = OFF; PRAGMA secure_delete = ON; PRAGMA synchronous = NORMAL")
            db.execute("BEGIN IMMEDIATE")
            yield self._tables(db)
            if db.total_changes:
                db.execute("UPDATE state SET revision = revision + 1")
            db.execute("COMMIT")
        if time.monotonic() - start > _LONG_SECONDS:
            time.sleep(3 * _RETRY_SECONDS)  # The lock has no queue, so a long job leaves gaps for those who wait.

    def discard(self, patience: float) -> None:
        self._idle.close()
        self._prepare(patience)
        with self._locked(patience):
            self._create(patience)

    def scrub(self, patience: float) -> None:
        self._prepare(patience)
        with self._locked(patience), self._connected(patience) as db:
            db.execute("VACUUM")

    def size(self) -> int:
        with explained("read", self._path):
            return self._path.stat().st_size

    def close(self) -> None:
        self._idle.close()
        self._facts, self._signs = Columns("facts"), Columns("signs")
        if self._temporary:
            self._temporary()
            self._path, self._temporary = self._store.root / _PATH, None

    def _state(self) -> object:
        status = self._path.stat()
        return os.getpid(), status.st_ino, stamp_of(status)

    def _tables(self, db: sqlite3.Connection) -> Tables:
        state = db.execute("SELECT identity, revision FROM state WHERE version = ?", [self._version]).fetchone()
        if state is None:
            raise DamagedIndexError("another version of everlog built it")
        identity, revision = state
        return Tables(db, identity, revision, self._facts, self._signs)

    def _prepare(self, patience: float) -> None:
        folder = self._path.parent
        if not os.access(folder if os.path.exists(folder) else self._store.root, os.W_OK):
            import shutil
            import tempfile
            import weakref

            folder = Path(tempfile.mkdtemp(prefix="everlog-"))
            self._path, self._temporary = folder / self._path.name, weakref.finalize(self, shutil.rmtree, folder)
            report(self._store, f"{self._store.root} is read-only, so it is indexed anew each time it is opened.")
        if not self._path.exists():
            with explained("create", folder):
                folder.mkdir(0o700, exist_ok=True)
                (folder / ".gitignore").write_bytes(b"*\n")
            with self._locked(patience):
                if not self._path.exists():
                    self._create(patience)

    def _create(self, patience: float) -> None:
        """Put an empty index in place in one step, so that a reader never finds half of one."""
        draft = self._path.with_suffix(".new")
        with explained("create", self._path):
            open(draft, "wb", opener=private).close()
            with self._connected(patience, draft) as db:
                db.executescript(f"PRAGMA journal_mode = OFF; BEGIN; {SCHEMA}")
                db.execute("INSERT INTO state VALUES (?, ?, 0)", [self._version, os.urandom(8).hex()])
                db.execute("COMMIT")
            Path(f"{self._path}-journal").unlink(missing_ok=True)
            draft.replace(self._path)

    @contextmanager
    def _locked(self, patience: float) -> Iterator[None]:
        lock = locket.lock_file(str(self._path.with_name("lock")), timeout=patience, retry_period=_RETRY_SECONDS)
        try:
            with explained("lock", self._path):
                lock.acquire()
        except locket.LockError:
            raise self._busy(patience) from None
        try:
            yield
        finally:
            lock.release()

    @contextmanager
    def _connected(self, patience: float, path: Path | None = None) -> Iterator[sqlite3.Connection]:
        with self._translated(patience), closing(_connect(path or self._path, patience)) as db:
            yield db

    @contextmanager
    def _translated(self, patience: float) -> Iterator[None]:
        try:
            yield
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code in _BUSY:
                raise self._busy(patience) from None
            if code in _DISK_TROUBLE and self._path.exists():
                raise EverlogError(
                    f"Cannot use {self._path}: {error}. Free some disk space, or delete the file: it is rebuilt."
                ) from error
            raise DamagedIndexError(str(error)) from error

    def _busy(self, patience: float) -> BusyError:
        return BusyError(f"The index {self._path} is busy: another writer held it for {patience:g} s. Try again.")


def _connect(path: Path, patience: float) -> sqlite3.Connection:
    address = f"{path.as_uri()}?mode=rw"
    return sqlite3.connect(address, patience, isolation_level=None, check_same_thread=False, uri=True)
