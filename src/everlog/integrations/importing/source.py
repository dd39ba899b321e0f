"""A file as the readers see it: JSON lines, the chats of an export, or a SQLite database."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from everlog.core.errors import EverlogError
from everlog.core.records import Json
from everlog.formats.content import mapping
from everlog.integrations.importing.reading import FileReport, Progress, documents, json_lines, opened

if TYPE_CHECKING:
    import sqlite3

_OPENING_BYTES = 2**16
_Item = TypeVar("_Item")


class Source:
    """A hook passes `session`, so that only that one is read from a database."""

    def __init__(self, path: Path, report: FileReport, progress: Progress = lambda _: None, session: str = "") -> None:
        self.path, self.report, self.progress, self.session = path, report, progress, session

    @cached_property
    def opening(self) -> bytes:
        """The first few pages, from the first character that is not a byte order mark or white space."""
        with opened(self.path) as file:
            return file.read(_OPENING_BYTES).removeprefix(b"\xef\xbb\xbf").lstrip(b" \t\r\n\0")

    @cached_property
    def may_be_lines(self) -> bool:
        """False for what is surely no transcript, and may be gigabytes with no line break."""
        is_binary = b"\0" in self.opening and not self.opening.startswith(b"{")
        return not (is_binary or self.may_be_export)

    @cached_property
    def may_be_export(self) -> bool:
        return re.match(rb'PK\x03\x04|\[|\{\s*"conversations"', self.opening) is not None

    @cached_property
    def header(self) -> Json:
        """The object on the first line, if there is one."""
        first = next(json_lines(self.path, FileReport("")), None) if self.may_be_lines else None
        return mapping(first and first.value)

    def lines(self) -> Iterator[tuple[str, Json]]:
        """The object on each line, with its place. Bad lines are reported."""
        for line in json_lines(self.path, self.report):
            if isinstance(line.value, dict):
                yield f"line {line.number}", line.value
            elif line.value is not None:
                self.report.unreadable(f"line {line.number}", "not a JSON object")

    def records(self) -> Iterator[tuple[str, Json]]:
        """As `lines`, or else the one object that the file spreads over many lines."""
        if self.header or not re.match(rb"\{\s*\n", self.opening):
            return self.lines()
        return ((where, mapping(value)) for where, value in documents(self.path))

    @cached_property
    def chat_keys(self) -> set[str]:
        """The keys of the first chats, if this is an export."""
        if not self.may_be_export:
            return set()
        from everlog.integrations.importing import exports  # Here and below: no hook reads an export.

        return exports.first_keys(self.path, is_zip=self.opening.startswith(b"PK"))

    def chats(self) -> Iterator[tuple[str, Json]]:
        """Each chat of an export, with its place. Bad ones are reported."""
        from everlog.integrations.importing import exports

        for where, chat in exports.chats(self.path, self.progress):
            if isinstance(chat, exports.Damaged):
                self.report.unreadable(where, chat.cause)
            else:
                yield where, mapping(chat)

    @cached_property
    def tables(self) -> set[str]:
        if not self.opening.startswith(b"SQLite format 3\0"):
            return set()
        with self.database() as database:
            return {name for (name,) in database.execute("SELECT name FROM sqlite_master")}

    @contextmanager
    def database(self) -> Iterator["sqlite3.Connection"]:
        """One read-only snapshot, as the host may be running."""
        import sqlite3

        # SQLite makes files beside a database to read it. Where it cannot, nothing is writing to it either.
        is_frozen = not os.access(self.path.parent, os.W_OK) and not os.path.exists(f"{self.path}-wal")
        try:
            database = sqlite3.connect(f"{self.path.absolute().as_uri()}?mode=ro&immutable={is_frozen:d}", uri=True)
            try:
                database.row_factory, database.text_factory = sqlite3.Row, lambda data: data.decode("utf-8", "replace")
                database.execute("BEGIN")
                yield database
            finally:
                database.close()
        except (sqlite3.Error, UnicodeError) as error:
            raise EverlogError(
                f"Cannot read the database {self.path} ({error}). Check that its host opens it, and update everlog."
            ) from None

    def first_value(self, query: str) -> str:
        """Empty if the query finds no row, or the file is no database."""
        if not self.tables:
            return ""
        with self.database() as database:
            return next((str(row[0]) for row in database.execute(query)), "")

    def counted(self, items: Sequence[_Item]) -> Iterator[_Item]:
        """The items, with each taken for an equal share of the progress."""
        size = self.path.stat().st_size
        for done, item in enumerate(items, 1):
            yield item
            self.progress(size * done // len(items))

    def decoded(self, where: str, data: Any) -> Json:
        """The JSON object in a database's column. A bad one is reported, and gives an empty object."""
        try:
            if isinstance(value := json.loads(data), dict):
                return value
        except (ValueError, TypeError, RecursionError):
            pass
        self.report.unreadable(where, "not a JSON object")
        return {}
