"""One space of a PostgreSQL database."""

import hashlib
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from datetime import UTC, datetime

from everlog.core.errors import ConflictError, EverlogError
from everlog.core.records import Document, Head, Record
from everlog.core.times import now
from everlog.store.base import SETTINGS_FILE, Changes, check_path, check_size, report
from everlog.store.postgres.database import Statements, Tenant
from everlog.store.postgres.logs import Logs

_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
_OF_PATH = "space = %(space)s AND path = %(path)s"
_STAMP = f"SELECT stamp FROM everlog_documents WHERE {_OF_PATH}"
_LIST = "SELECT path, stamp FROM everlog_documents WHERE space = %(space)s AND path BETWEEN %(start)s AND %(end)s"
_IF_EXPECTED = f"WHERE {_OF_PATH} AND stamp = %(expected)s RETURNING 1"
_CREATE = """
INSERT INTO everlog_documents VALUES (%(space)s, %(path)s, %(stamp)s, %(modified)s, %(data)s)
ON CONFLICT DO NOTHING RETURNING 1
"""
_REPLACE = f"UPDATE everlog_documents SET stamp = %(stamp)s, modified = %(modified)s, data = %(data)s {_IF_EXPECTED}"
_DELETE = f"DELETE FROM everlog_documents {_IF_EXPECTED}"
_CHECK_ABSENT = f"SELECT 1 WHERE NOT EXISTS ({_STAMP})"


class PostgresStore:
    def __init__(self, url: str, space: str | None, *, timeout: float = 30) -> None:
        self.tenant = Tenant(url, space or "", timeout)
        self.location = self.tenant.location + (f" (space {space})" if space else "")
        self.problems: set[str] = set()
        self._logs = Logs(self.tenant, lambda problem: report(self, problem))

    def head(self, log: str) -> Head:
        return self._logs.head(log)

    def read(self, log: str, *, after: int = 0) -> Iterator[Record]:
        return self._logs.read(log, after)

    def read_back(self, log: str, *, before: int | None = None) -> Iterator[Record]:
        return self._logs.read_back(log, before)

    def read_from_message(self, log: str, number: int) -> Iterator[Record]:
        return self._logs.read_from_message(log, number)

    def append(self, log: str, events: Sequence[Record], *, expected: Head | None = None) -> list[Record]:
        return self._logs.append(log, events, expected)

    def rewrite(self, log: str, change: Callable[[Record], Record]) -> None:
        self._logs.rewrite(log, change)

    def sweep(self, is_unwanted: Callable[[str, bytes], bool]) -> None:
        self._logs.sweep(is_unwanted)

    def changes(self, cursor: str | None = None) -> Changes:
        return self._logs.changes(cursor)

    def documents(self, folder: str = "") -> dict[str, str]:
        start = folder and folder.rstrip("/") + "/"
        rows = self.tenant.read(_LIST, start=start, end=start + "\U0010ffff")
        return {path: stamp for path, stamp in rows if path != SETTINGS_FILE}

    def stamp(self, path: str) -> str | None:
        rows = [] if _UNSTORABLE.search(path) else self.tenant.read(_STAMP, path=path)
        return rows[0][0] if rows else None

    def resolve(self, path: str) -> str:
        return check_path(path)

    def document(self, path: str) -> Document | None:
        path = check_path(path)
        rows = self.tenant.read(f"SELECT data, modified FROM everlog_documents WHERE {_OF_PATH}", path=path)
        return Document(path, rows[0][0], rows[0][1].astimezone(UTC)) if rows else None

    def write(self, path: str, data: bytes | None, *, expected: bytes | None, modified: datetime | None = None) -> None:
        path, stamp = check_path(path), _stamp_of(data)
        check_size(path, len(data or b""))
        if data is None:
            query = _CHECK_ABSENT if expected is None else _DELETE
        else:
            query = _CREATE if expected is None else _REPLACE

        def attempt(sql: Statements, is_repeat: bool) -> None:
            if sql(query, path=path, data=data, stamp=stamp, expected=_stamp_of(expected), modified=modified or now()):
                return
            if not is_repeat:
                raise ConflictError(f"{path} changed while it was being edited. Read it again.")
            if sql(_STAMP, path=path) != ([(stamp,)] if stamp else []):
                # Not a conflict, to which a caller answers by making its edit again.
                raise EverlogError(
                    f"The connection to {self.location} was lost while {path} was being written, and another writer "
                    "has changed it. Read it to see whether this edit is there."
                )

        self.tenant.write(attempt)

    def lock(self, name: str, *, timeout: float | None = None) -> AbstractContextManager[None]:
        return self.tenant.lock(name, self.tenant.timeout if timeout is None else timeout)

    def close(self) -> None:
        """The connections belong to the process, and serve its other spaces."""


def _stamp_of(data: bytes | None) -> str | None:
    return None if data is None else hashlib.sha256(data).hexdigest()
