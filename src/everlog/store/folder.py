"""A store in a folder: logs under records/, and documents where a person can edit them."""

import errno
import os
import re
import time
import zlib
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from everlog.core.errors import ConflictError, EverlogError
from everlog.core.records import Document, Head, Record
from everlog.core.refs import check_name, decode_name, encode_name
from everlog.store import lines
from everlog.store.base import (
    ARCHIVE,
    FORMAT_VERSION,
    MAX_DOCUMENT_BYTES,
    SERVER_SPACE,
    SESSIONS,
    SUFFIXES,
    Changes,
    SeqFilter,
    check_path,
    check_size,
    check_version,
    report,
)
from everlog.store.disk import explained, locked, make_folder, remove, replacing, stamp_of, sync_folder
from everlog.store.feed import announce, follow
from everlog.store.logfile import LogFile

_LOCK_STRIPES = 64
"""Logs share this many lock files, so that 20,000 sessions do not leave 20,000 more files."""
_WATCHED_LOGS = 8
"""Other programs do not write to the change feed, so `changes` also looks at this many logs that were used last."""
_SETTLED_SECONDS = 2
"""File times can be this coarse, so a younger file may change again and keep its time."""
_OWN_FOLDERS = ("records", "records/sessions", "records/locks", "records/spaces", ".index")
"""These may be links, which keeps them out of a synced folder."""
_OWN_FILES = (
    r"records/(format|\.gitignore|locks/[a-z0-9%_-]+\.lock)"
    r"|\.index/(lock|changes|\.gitignore|search-[0-9a-f]{16}\.sqlite(-journal)?)"
)
_PLAIN_LOG = re.compile(r"([a-z0-9_-]{5,200})\.jsonl")
"""A log whose name needs no escapes. Most are, and a listing of thousands is quicker for not decoding them."""
_NOT_A_LOG = (
    "is not a log that everlog wrote, so it is not read. If it is a conflict copy with messages that you need, "
    "rename it to make a new session of it, such as recovered.jsonl. Otherwise delete it."
)
_DRAFT = r"\.(.+)\.tmp"
_SPACES = "records/spaces/"
_SPACE = rf"{_SPACES}[a-z0-9%_-]+"


class FolderStore:
    def __init__(self, root: Path, parent: "FolderStore | None" = None, *, timeout: float = 30) -> None:
        self.root = root
        self.location = str(root)
        self.home: str = parent.home if parent else self.location
        self.space = decode_name(root.name) if parent else None
        self.problems: set[str] = set()
        self._parent = parent
        self._timeout = timeout
        self._records = root / "records"
        self._locks = self._records / "locks"
        self._sessions = self._records / SESSIONS
        self._feed = root / ".index" / "changes"
        self._files: dict[str, LogFile] = {}
        """The logs that have existed. Each remembers its file, to notice when that is replaced."""
        self._in_use = deque[str](maxlen=_WATCHED_LOGS)
        self._is_created = False
        with explained("open the store at", root):
            self._has_existed = root.exists()
            if self._has_existed and not root.is_dir():
                raise EverlogError(f"{root} is a file. A store is a folder: name one, new or existing.")
            if (marker := self._records / "format").exists():
                check_version(marker.read_bytes().decode("utf-8-sig", "replace").strip(), str(marker))

    def head(self, log: str) -> Head:
        return self._file(log).head()

    def read(self, log: str, *, after: int = 0) -> Iterator[Record]:
        return self._file(log).read(lambda head: head.seq > after)

    def read_back(self, log: str, *, before: int | None = None) -> Iterator[Record]:
        return self._file(log).read_back(before)

    def read_from_message(self, log: str, number: int) -> Iterator[Record]:
        return self._file(log).read(lambda head: head.messages >= number)

    def append(
        self, log: str, events: Sequence[Record], *, expected: Head | None = None, opening: Sequence[Record] = ()
    ) -> list[Record]:
        with self._writing(log) as file:
            return file.append(events, expected, opening)

    def scan(self, log: str, is_wanted: Callable[[bytes], object]) -> Iterator[bytes]:
        return lines.wanted(self._file(log).batches(), is_wanted)

    def rewrite(self, log: str, change: Callable[[Record], Record], *, only: SeqFilter = None) -> None:
        with self._writing(log) as file:
            file.rewrite(change, only=only)

    def sweep(self, is_unwanted: Callable[[str, bytes], bool]) -> None:
        for log in dict(self._logs()):
            with explained("read", self._log_path(log)):
                unwanted = sum(is_unwanted(log, fragment) for fragment in self._file(log).fragments())
            if unwanted:
                with self._writing(log) as file:
                    file.rewrite(lambda event: event, partial(is_unwanted, log))
        for path, draft in self._drafts():
            with explained("remove", draft), suppress(FileNotFoundError):
                if is_unwanted(path, draft.read_bytes()):
                    with self.lock("documents"):
                        remove(draft)

    def changes(self, cursor: str | None = None) -> Changes:
        names = None
        with explained("read", self._records):
            if self._feed.parent.is_dir() and os.access(self._feed.parent, os.W_OK):
                cursor, names = follow(self._feed, cursor)
            if names is None:
                found = dict(self._logs())
            else:
                paths = {log: self._log_path(log) for log in [*map(decode_name, names), *self._in_use]}
                found = {log: path.stat() for log, path in paths.items() if path.exists()}
        stamps = {log: stamp_of(found[log]) for log in sorted(found, key=lambda log: found[log].st_mtime_ns)}
        return Changes(cursor or "", stamps, complete=names is None)

    def has_only_grown(self, log: str, stamp: str) -> bool:
        return self._file(log).has_only_grown(stamp)

    def has_torn_end(self, log: str) -> bool:
        return self._file(log).has_torn_end()

    def documents(self, folder: str = "") -> dict[str, str]:
        paths = self._listed([folder.rstrip("/") + "/"] if folder else ["", ARCHIVE])
        return {path: stamp for path in paths if (stamp := self.stamp(path))}

    def modified_times(self) -> dict[str, datetime]:
        found = {}
        for path in self._listed([""]):
            with suppress(OSError):  # It is gone, or is a broken link. `status` names a file that cannot be read.
                found[path] = datetime.fromtimestamp(os.stat(os.path.join(self.location, path)).st_mtime, UTC)
        return found

    def _listed(self, folders: list[str]) -> Iterator[str]:
        while folders:
            current = folders.pop()
            for entry in self._entries(current):
                path = current + entry.name
                if entry.name.startswith("."):
                    continue
                if entry.is_dir(follow_symlinks=False):
                    folders += [] if path.casefold() == "records" or entry.name == "node_modules" else [path + "/"]
                elif _is_listed(path):
                    yield path

    def other_files(self) -> Iterator[Path]:
        listed = {self.root / path for path in self.documents()} | {self._log_path(log) for log, _ in self._logs()}
        folders = [""]
        while folders:
            current = folders.pop()
            try:
                with os.scandir(self.root / current) as found:
                    entries = sorted(found, key=lambda entry: entry.name)
            except FileNotFoundError:
                continue
            except OSError:
                yield self.root / current
                continue
            for entry in entries:
                path = current + entry.name
                if entry.is_dir(follow_symlinks=path in _OWN_FOLDERS):
                    folders += [] if re.fullmatch(_SPACE, path) else [path + "/"]
                elif not re.fullmatch(_OWN_FILES, path) and self.root / path not in listed:
                    yield self.root / path

    def stamp(self, path: str) -> str | None:
        file = os.path.join(self.location, path)  # A Path would cost more than the stat.
        try:
            status = os.stat(file)
            if abs(time.time() - status.st_mtime) > _SETTLED_SECONDS or status.st_size > MAX_DOCUMENT_BYTES:
                return stamp_of(status)
            return f"{stamp_of(status)}:{zlib.crc32(Path(file).read_bytes()) if status.st_size else 0}"
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            # Reading an unreadable file gives the message that names the cause. A loop of links is no file.
            return None if error.errno == errno.ELOOP else f"unreadable:{error.errno}"

    def resolve(self, path: str) -> str:
        real = Path(os.path.realpath(self.root / check_path(path)))
        if not real.is_relative_to(self.root):
            raise EverlogError(f"{path} is a link that leads out of the store. Move the file itself into the store.")
        return check_path(real.relative_to(self.root).as_posix())

    def document(self, path: str) -> Document | None:
        file = self.root / self.resolve(path)
        with explained("read", file):
            if not file.is_file():
                self.exists()
                return None
            try:
                status = file.stat()
                check_size(path, status.st_size)
                return Document(check_path(path), file.read_bytes(), datetime.fromtimestamp(status.st_mtime, UTC))
            except FileNotFoundError:
                return None

    def write(self, path: str, data: bytes | None, *, expected: bytes | None, modified: datetime | None = None) -> None:
        def check_unchanged() -> None:
            current = self.document(path)
            if (current.data if current else None) != expected:
                raise ConflictError(f"{path} changed while it was being edited. Read it again.")

        file = self.root / self.resolve(path)
        check_size(path, len(data or b""))
        with explained("write", file), self.lock("documents"):
            check_unchanged()
            if data is not None:
                make_folder(file.parent)
                # An editor takes no lock, so look once more after the slow flush to disk.
                with replacing(file, last_check=check_unchanged) as draft:
                    draft.write(data)
                if modified:
                    os.utime(file, (time.time(), modified.timestamp()))
            elif expected is not None:
                remove(file)
                sync_folder(file.parent)

    def lock(self, name: str, *, timeout: float | None = None) -> AbstractContextManager[None]:
        self.create()
        return self._locked(encode_name(name), timeout)

    def spaces(self) -> list[str]:
        entries = (self._parent or self)._entries(_SPACES)
        names = (decode_name(e.name) for e in entries if e.is_dir() and encode_name(decode_name(e.name)) == e.name)
        return sorted(name for name in names if name != SERVER_SPACE)

    def open_space(self, name: str) -> "FolderStore":
        top = self._parent or self
        return FolderStore(top.root / _SPACES / encode_name(name), top, timeout=self._timeout)

    def contents(self, is_own: Callable[[str], bool]) -> tuple[set[str], list[str]]:
        own, others = set[str](), set[str]()
        with explained("read", self.root):
            for path in self._walk():
                folder, _, name = path.rpartition("/")
                original = f"{folder}/{draft[1]}".lstrip("/") if (draft := re.fullmatch(_DRAFT, name)) else path
                if path.startswith(("records/", ".index/")) or (is_own(original) and self._is_document(original)):
                    own.add(path)
                else:
                    others.add(path)
            if self._entries(_SPACES):
                own -= {"records/format", "records/.gitignore"}  # They serve the other spaces too.
            elif self._parent and not others and self.root.exists():
                own.add(".")
        return own, sorted(others)

    def destroy(self, is_own: Callable[[str], bool]) -> None:
        """The logs go last, so that whatever an interruption leaves can still be found."""
        own = self.contents(is_own)[0] - {"."}
        files = [self.root / path for path in own]
        with explained("erase", self.root):
            for file in sorted(files, key=lambda file: file.suffix == ".jsonl"):
                if file.is_symlink() and (file.suffix == ".jsonl" or not file.is_relative_to(self._records)):
                    remove(file.resolve())  # everlog wrote through the link.
                remove(file)
            emptied = {folder for path in own | {"records/sessions/x"} for folder in (self.root / path).parents}
            if self._parent:
                emptied |= {Path(folder) for folder, _, _ in os.walk(self.root)}
            for folder in sorted(emptied, reverse=True):
                if self.root in folder.parents or (self._parent and folder == self.root):
                    with suppress(OSError):  # It has another's files, or `contents` shows what came back.
                        folder.rmdir()
            sync_folder(next(folder for folder in (self._sessions, *self._sessions.parents) if folder.is_dir()))
        for log in list(self._files.values()):
            log.forget()

    def exists(self) -> bool:
        """Whether the folder is there. Raise if a store's has gone: a new one would split a store that was only moved.

        A space's folder goes when everything in it is erased, and the space is then empty.
        """
        if os.path.exists(self.location):
            self._has_existed = True
        elif self._parent:
            self._parent.exists()
            return False
        elif self._has_existed:
            raise EverlogError(
                f"The store at {self.root} was deleted or moved while it was open. Put it back, or open the store "
                "again (restart the program) at its new place, or at this one to begin an empty store."
            )
        return self._has_existed

    def create(self) -> None:
        """Make the folders of a store, at its first write or after they were removed, as `git clean` does."""
        if self._is_created and os.access(self._locks, os.F_OK) and os.access(self._sessions, os.F_OK):
            return
        self.exists()
        if self._parent:
            self._parent.create()
        with explained("create the store at", self.root):
            make_folder(self._locks)
            make_folder(self._sessions)
            with self._locked("create", None):
                for name, content in {".gitignore": "*\n", "format": f"{FORMAT_VERSION}\n"}.items():
                    if not (self._records / name).exists():
                        with replacing(self._records / name) as file:
                            file.write(content.encode())
        self._is_created = self._has_existed = True

    def close(self) -> None:
        """No file stays open between calls."""

    def _locked(self, name: str, timeout: float | None) -> AbstractContextManager[None]:
        return locked(f"{self._locks}{os.sep}{name}.lock", self._timeout if timeout is None else timeout, self.root)

    @contextmanager
    def _writing(self, log: str) -> Iterator[LogFile]:
        self.create()
        file, name = self._files.setdefault(log, self._file(log)), encode_name(log)
        with explained("write", file.path), self._locked(f"log-{zlib.crc32(name.encode()) % _LOCK_STRIPES}", None):
            yield file
            announce(self._feed, name)

    def _file(self, log: str) -> LogFile:
        if log not in self._in_use:
            self._in_use.append(log)
        if log in self._files:
            return self._files[log]
        file = LogFile(self._log_path(log), partial(report, self), self.exists)
        return self._files.setdefault(log, file) if os.path.exists(file.path) else file

    def _log_path(self, log: str) -> Path:
        name = SESSIONS + encode_name(log.removeprefix(SESSIONS)) if log.startswith(SESSIONS) else encode_name(log)
        return self._records / f"{name}.jsonl"

    def _logs(self) -> Iterator[tuple[str, os.stat_result]]:
        """Each log. A file that only resembles one, such as a sync tool's conflict copy, is reported."""
        for folder in ("", SESSIONS):
            for entry in self._entries(f"records/{folder}"):
                if (name := _log_name(entry.name)) and (
                    os.path.isfile(entry) if entry.is_symlink() else entry.is_file()
                ):
                    with suppress(FileNotFoundError):
                        yield folder + name, entry.stat()
                elif ".jsonl" in entry.name.lower() and not re.fullmatch(_DRAFT, entry.name):
                    report(self, f"{entry.path!r} {_NOT_A_LOG}")

    def _walk(self, folder: str = "") -> Iterator[str]:
        """Every file and link outside the other spaces. A hidden folder of another program's stands for its files."""
        with suppress(FileNotFoundError), os.scandir(self.root / folder) as entries:
            for entry in list(entries):
                path = folder + entry.name
                if not entry.is_dir(follow_symlinks=path in _OWN_FOLDERS):
                    yield path
                elif (entry.name.startswith(".") or entry.name == "node_modules") and not path.startswith(
                    ("records/", ".index")
                ):
                    yield path + "/"
                elif path + "/" != _SPACES:
                    yield from self._walk(path + "/")

    def _is_document(self, path: str) -> bool:
        with suppress(EverlogError):
            return bool(self.resolve(path))
        return False

    def _drafts(self) -> Iterator[tuple[str, Path]]:
        """The temporary files that killed writers left, each with the path of the document that it was to become."""
        for file in self.other_files():
            if found := re.fullmatch(_DRAFT, file.name):
                with suppress(EverlogError):
                    yield check_path((file.parent / found[1]).relative_to(self.root).as_posix()), file

    def _entries(self, folder: str) -> list[os.DirEntry[str]]:
        try:
            with os.scandir(self.root / folder) as entries:
                return list(entries)
        except (FileNotFoundError, NotADirectoryError):
            self.exists()
            return []
        except PermissionError:
            report(self, f"The folder {self.root / folder} cannot be read, and is skipped. Check its permissions.")
            return []


def _log_name(file_name: str) -> str | None:
    """The name of the log, without its folder, if everlog would write it under exactly this file name."""
    if plain := _PLAIN_LOG.fullmatch(file_name):
        return plain[1]
    with suppress(EverlogError):
        name = check_name(decode_name(file_name.removesuffix(".jsonl")), "log")
        if file_name == f"{encode_name(name)}.jsonl":
            return name
    return None


def _is_listed(path: str) -> bool:
    if path.startswith("prompts/"):
        with suppress(EverlogError):
            return bool(check_path(path))
    return path.lower().endswith(SUFFIXES)
