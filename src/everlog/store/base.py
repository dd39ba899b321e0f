"""The interface that both back ends implement, and the rules that they share."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from datetime import datetime
from pathlib import Path
from typing import Protocol

from everlog.core.errors import BusyError, EverlogError, warn
from everlog.core.frozen import Frozen
from everlog.core.records import Document, Head, Record

FORMAT_VERSION = 1
HISTORY = "history"
"""The log of what happened to notes and files. A session's log is named `sessions/<id>`."""
SESSIONS = "sessions/"
ERASURES = "erasures"
"""The log of when each erase began and ended. It says nothing of what was erased."""
ARCHIVE = "records/archive/"
"""The one folder under records/ that holds documents."""
SETTINGS_FILE = "everlog.toml"
SERVER_SPACE = " server"
"""The space that holds the tokens. No tenant can take this name, because a name cannot begin with a blank."""
SUFFIXES = (".md", ".json")
MAX_DOCUMENT_BYTES = 16 * 2**20
_MAX_PATH_BYTES, _MAX_NAME_BYTES = 1_000, 255
_PROMPT = re.compile(r"prompts/[a-z_]+\.txt")
"""A file that overrides one of the package's prompts. It is not Markdown, so search does not index it."""
EPOCHS = itertools.count(1)
"""Values for `Head.epoch` that this process has not used yet."""

SeqFilter = Callable[[int], bool] | None
"""Picks by `seq` the events that a rewrite may change. The other lines are copied without being decoded."""


class ConnectionLostError(EverlogError):
    """The connection to the database broke during a call. Work that is harmless to repeat can be tried again."""


class Changes(Frozen):
    """The logs that may have changed, each with a stamp that differs whenever its content does."""

    cursor: str
    logs: dict[str, str]
    """In order of their last write, oldest first."""
    complete: bool
    """Every log is listed, so one that is absent no longer exists."""


class Store(Protocol):
    """Logs and documents of one space. A write is durable when it returns, or it raises."""

    location: str
    """For messages to people. It holds no password."""
    home: str
    """`location` without the space: the folder or database that holds them all."""
    space: str | None
    """None for the store's own."""
    problems: set[str]
    """A message, with the remedy, for each damaged or skipped thing that this object has come across."""

    def head(self, log: str) -> Head:
        """The log's current end. Cheap enough to ask before every model call.

        Whoever keeps what they have read must check it with `Head.extends`: a log can be rewritten or replaced.
        """

    def read(self, log: str, *, after: int = 0) -> Iterator[Record]:
        """The events whose `seq` is greater than `after`, oldest first."""

    def read_back(self, log: str, *, before: int | None = None) -> Iterator[Record]:
        """The events whose `seq` is less than `before`, newest first."""

    def read_from_message(self, log: str, number: int) -> Iterator[Record]:
        """The events from message `number` on, oldest first."""

    def append(
        self, log: str, events: Sequence[Record], *, expected: Head | None = None, opening: Sequence[Record] = ()
    ) -> list[Record]:
        """Add all of `events` or none. Raise `ConflictError` unless the log's head is `expected`.

        If the log is empty, `opening` is written before them in the same step. Only `events` are returned.
        """

    def scan(self, log: str, is_wanted: Callable[[bytes], object]) -> Iterator[bytes]:
        """The stored lines that are wanted, damaged or not.

        `is_wanted` may first be asked of many lines joined, and then has to hold if it does for any of them.
        """

    def rewrite(self, log: str, change: Callable[[Record], Record], *, only: SeqFilter = None) -> None:
        """Atomically pass the events through `change`, and raise the generation. Events keep their numbers."""

    def sweep(self, is_unwanted: Callable[[str, bytes], bool]) -> None:
        """Destroy each damaged line and unfinished write for which `is_unwanted(log or path, bytes)` is true."""

    def changes(self, cursor: str | None = None) -> Changes:
        """What changed since an earlier answer's cursor; with none, every log."""

    def has_only_grown(self, log: str, stamp: str) -> bool:
        """False if the log seems to have been edited since `changes` gave `stamp`.

        This is for a cache that outlives the process, and so cannot go by `Head.epoch`.
        """

    def has_torn_end(self, log: str) -> bool:
        """Whether the log ends in an unfinished write, which readers ignore and the next write removes."""

    def documents(self, folder: str = "") -> dict[str, str]:
        """Each Markdown, JSON or prompt file under `folder`, with a stamp that differs whenever its content does."""

    def modified_times(self) -> dict[str, datetime]:
        """When each document outside the archive was last changed."""

    def other_files(self) -> Iterator[Path]:
        """Every file in the store's folder that `changes` and `documents` do not list. A database has none.

        These are conflict copies, backups, temporary files, everlog.toml, other file types, and all that is in hidden
        folders such as .git. Other spaces, the index, and everlog's lock and marker files are left out. Paths are
        absolute. A path may also be a link (never followed), a pipe, or a folder that cannot be read.
        """

    def stamp(self, path: str) -> str | None:
        """One document's stamp, or None if there is no such document."""

    def resolve(self, path: str) -> str:
        """The path that `path` really names. Raise if that is not a place for a document of this store."""

    def document(self, path: str) -> Document | None: ...

    def write(self, path: str, data: bytes | None, *, expected: bytes | None, modified: datetime | None = None) -> None:
        """Replace a document if it still holds `expected`, else raise `ConflictError`. None means absent.

        `modified` lets a copy keep the time of its original.
        """

    def lock(self, name: str, *, timeout: float | None = None) -> AbstractContextManager[None]:
        """Exclude every other thread and process, or raise `BusyError`. Not re-entrant. It ends with the process."""

    def spaces(self) -> list[str]:
        """The names of all the tenants in the same folder or database, in order."""

    def open_space(self, name: str) -> "Store":
        """Another space of the same folder or database."""

    def contents(self, is_own: Callable[[str], bool]) -> tuple[set[str], list[str]]:
        """The names of all that `destroy` would remove, and the paths of the files that it would leave."""

    def destroy(self, is_own: Callable[[str], bool]) -> None:
        """Remove the space's logs, index and locks, and the documents that everlog wrote. It is then an empty space.

        In a folder people write documents too, and `is_own` tells everlog's by their path.
        """

    def close(self) -> None: ...


def is_empty(store: Store) -> bool:
    return not (store.changes().logs or store.documents())


def report(store: Store, problem: str) -> None:
    """Warn once of a problem that does not stop the call, and keep it for `status`."""
    if problem not in store.problems:
        store.problems.add(problem)
        warn(problem)


def busy(where: object, seconds: float) -> BusyError:
    return BusyError(f"{where} is busy: another writer held its lock for {seconds:g} s. Try again.")


def check_version(version: str, where: str) -> None:
    if not version.isdecimal():
        raise EverlogError(f"{where} should hold a format version, not {version[:20]!r}. Restore it from a backup.")
    if int(version) > FORMAT_VERSION:
        raise EverlogError(
            f"{where} says that the store has format {version}, which is newer than this everlog's "
            f"format {FORMAT_VERSION}. Upgrade everlog; the store is unchanged."
        )


def check_size(path: str, size: int) -> None:
    if size > MAX_DOCUMENT_BYTES:
        raise EverlogError(f"{path} is over the limit of {MAX_DOCUMENT_BYTES >> 20} MB for a file. Split it up.")


def check_path(path: str) -> str:
    """Return `path` with forward slashes, or raise if no document can be there. The same on every back end."""
    plain = path.replace("\\", "/").removeprefix("./")
    parts = plain.split("/")
    if re.search("[\x00-\x1f\ud800-\udfff]", plain):
        fault = "has a control character"
    elif len(plain.encode()) > _MAX_PATH_BYTES or any(len(part.encode()) > _MAX_NAME_BYTES for part in parts):
        fault = f"is over {_MAX_PATH_BYTES:,} bytes, or has a name of over {_MAX_NAME_BYTES}"
    elif re.match("[A-Za-z]:/", plain) or any(not part or part.startswith(".") for part in parts):
        fault = "leaves the store, or is hidden"
    elif parts[0].rstrip(". ").casefold() == "records" and not plain.startswith(ARCHIVE):
        fault = "is among everlog's own records"
    elif not plain.lower().endswith(SUFFIXES) and plain != SETTINGS_FILE and not _PROMPT.fullmatch(plain):
        fault = "is not Markdown or JSON"
    else:
        return plain
    raise EverlogError(f"The path {path[:200]!r} {fault}. Use a path inside the store, such as topics/plan.md.")
