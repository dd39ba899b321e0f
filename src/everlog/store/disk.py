"""Crash-safe file operations, file locks, and error messages for the file system's failures."""

import errno
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import locket

from everlog.core.errors import EverlogError
from everlog.store.base import busy

LOCK_RETRY_SECONDS = 0.001
_WINDOWS_RETRY_SECONDS = 5
_SHARING_VIOLATION = 32
_FREE_SPACE = "Free some disk space and try again"
_GET_ACCESS = "Make it readable and writable by this user, or choose another store"
_REMEDIES = {
    errno.ENOSPC: _FREE_SPACE,
    errno.EDQUOT: _FREE_SPACE,
    errno.EFBIG: "Raise the limit on file size and try again",
    errno.EACCES: _GET_ACCESS,
    errno.EPERM: _GET_ACCESS,
    errno.EROFS: _GET_ACCESS,
}


@contextmanager
def explained(action: str, path: Path) -> Iterator[None]:
    """Turn an `OSError` in the block into an `EverlogError` that gives the cause and a remedy."""
    try:
        yield
    except OSError as error:
        remedy = _REMEDIES.get(error.errno or 0, "Check the path and the disk, then try again")
        if getattr(error, "winerror", None) == _SHARING_VIOLATION:
            remedy = "Close the program that has it open, and try again"
        raise EverlogError(f"Cannot {action} {path}: {error.strerror or error}. {remedy}.") from error


def private(path: str, flags: int) -> int:
    """An opener that creates files for their owner alone."""
    return os.open(path, flags, 0o600)


def make_folder(folder: Path) -> None:
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(0o700, exist_ok=True)
        sync_folder(folder.parent)


def sync_folder(folder: Path) -> None:
    """Make a new or renamed entry survive a power cut. Windows cannot open a folder, and journals entries itself."""
    if sys.platform != "win32":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def draft_of(path: Path) -> Path:
    """The temporary file that will replace `path`. Its name is fixed, so the next writer removes a killed writer's."""
    return path.with_name(f".{path.name}.tmp")


@contextmanager
def replacing(path: Path, *, last_check: Callable[[], None] = lambda: None) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` if the block ends well. The caller holds the lock for `path`."""
    draft = draft_of(path)
    draft.unlink(missing_ok=True)
    try:
        with open(draft, "xb", opener=private) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if path.exists() and sys.platform != "win32":  # On Windows, chmod can only make a file read-only.
            draft.chmod(path.stat().st_mode)
        last_check()
        _retry_on_windows(lambda: draft.replace(path))
    finally:
        draft.unlink(missing_ok=True)
    sync_folder(path.parent)


def remove(path: Path) -> None:
    _retry_on_windows(lambda: path.unlink(missing_ok=True))


def _retry_on_windows(change: Callable[[], object]) -> None:
    """Windows cannot rename or delete a file while a reader or a virus scanner has it open."""
    deadline = time.monotonic() + (_WINDOWS_RETRY_SECONDS if sys.platform == "win32" else 0)
    while time.monotonic() < deadline:
        with suppress(PermissionError):
            change()
            return
        time.sleep(0.01)
    change()


@contextmanager
def locked(path: str, timeout: float, what: Path) -> Iterator[None]:
    """Hold the lock file at `path`, which guards `what`. The lock ends with the process."""
    lock = locket.lock_file(path, timeout=timeout, retry_period=LOCK_RETRY_SECONDS)
    try:
        with explained("write to", what):
            lock.acquire()
    except locket.LockError:
        raise busy(what, timeout) from None
    try:
        yield
    finally:
        lock.release()


def stamp_of(status: os.stat_result) -> str:
    """A value that changes whenever the file does."""
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"
