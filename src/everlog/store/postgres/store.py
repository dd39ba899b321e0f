"""One space of a PostgreSQL database. Each event is a row that holds the line which a folder's log would."""

import hashlib
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import NamedTuple

from everlog.core.errors import BusyError, ConflictError, EverlogError
from everlog.core.records import Document, Head, Record
from everlog.core.times import now
from everlog.store import lines
from everlog.store.base import (
    ARCHIVE,
    EPOCHS,
    SERVER_SPACE,
    SETTINGS_FILE,
    Changes,
    SeqFilter,
    check_path,
    check_size,
    report,
)
from everlog.store.postgres.connection import lock_timeout
from everlog.store.postgres.database import Rows, SqlRunner, Tenant
from everlog.store.postgres.migrations import TABLES

_LAST = 2**62
_FIRST_PAGE, _GROWTH, _LARGEST_PAGE = 2, 8, 1024
"""Events in a page. Most readers want one, and the rest soon get large pages."""
_PAGE_BYTES = 4 * 2**20

_OF_LOG = "space = %(space)s AND log = %(log)s"
# Each append marks its rows with a random `batch`. If a known row's has changed, a backup or a replica has taken over.
_BATCH = f"(SELECT batch FROM everlog_events WHERE {_OF_LOG} AND seq = {{}})"
_HEAD = f"""
SELECT seq, messages, settings, generation, {_BATCH.format("head.seq")}, {_BATCH.format("%(known)s::bigint")}
FROM everlog_logs AS head WHERE {_OF_LOG}
"""
# The count of a space's writes orders its logs. Its row is locked until the commit, so a reader of `changes` never
# sees a revision before an earlier one. Every writer takes this lock first, which rules out a deadlock.
_NEXT_REVISION = """
INSERT INTO everlog_spaces SELECT %(space)s, 1 FROM set_config('lock_timeout', %(wait)s, true)
ON CONFLICT (space) DO UPDATE SET revision = everlog_spaces.revision + 1 RETURNING revision
"""
# One statement that does nothing unless the log's head is unchanged, so sending it twice cannot add twice.
_APPEND = f"""
WITH counted AS ({_NEXT_REVISION}), begun AS (
    INSERT INTO everlog_logs
    SELECT %(space)s, %(log)s, %(seq)s, %(messages)s, %(settings)s, %(generation)s, revision FROM counted
    WHERE %(after)s = 0 ON CONFLICT DO NOTHING RETURNING 1
), grown AS (
    UPDATE everlog_logs SET seq = %(seq)s, messages = %(messages)s, settings = %(settings)s, revision = counted.revision
    FROM counted WHERE {_OF_LOG} AND seq = %(after)s AND generation = %(generation)s RETURNING 1
), moved AS (TABLE begun UNION ALL TABLE grown), added AS (
    INSERT INTO everlog_events SELECT %(space)s, %(log)s, %(after)s + place, nullif(message, 0), %(batch)s, line
    FROM moved, unnest(%(numbers)b::bigint[], %(lines)b::text[]) WITH ORDINALITY AS new (message, line, place)
)
SELECT 1 FROM moved
"""
_PAGE = f"""
SELECT seq, line, (SELECT seq FROM everlog_logs WHERE {_OF_LOG}) AS head FROM (
    SELECT seq, line, sum(octet_length(line)) OVER (ORDER BY seq {{order}}) - octet_length(line) AS bytes_before
    FROM everlog_events WHERE {_OF_LOG} AND seq BETWEEN {{first}} AND %(last)s ORDER BY seq {{order}} LIMIT %(count)s
) AS page WHERE bytes_before < {_PAGE_BYTES} ORDER BY seq {{order}}
"""
_FORWARD, _BACKWARD = (_PAGE.format(first="%(first)s", order=order) for order in ("ASC", "DESC"))
_FROM_MESSAGE = _PAGE.format(
    first=f"(SELECT seq FROM everlog_events WHERE {_OF_LOG} AND message = %(first)s)", order="ASC"
)
_REPLACE_LINES = """
INSERT INTO everlog_events (space, log, batch, seq, line)
SELECT %(space)s, %(log)s, 0, * FROM unnest(%(seqs)b::bigint[], %(lines)b::text[])
ON CONFLICT (space, log, seq) DO UPDATE SET line = excluded.line
"""

_SPACES = " UNION ".join(f"SELECT space FROM everlog_{t} WHERE space <> %(space)s" for t in ("spaces", "documents"))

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


class _LastSeen(NamedTuple):
    """A log's last row, when its head was last read or written."""

    head: Head = Head()
    batch: int | None = None


class PostgresStore:
    def __init__(self, url: str, space: str | None, *, timeout: float = 30) -> None:
        self.tenant = Tenant(url, space or "", timeout)
        self.home = self.tenant.location
        self.location = self.home + (f" (space {space})" if space else "")
        self._url, self.space = url, space
        self.problems: set[str] = set()
        self._seen: dict[str, _LastSeen] = {}

    def head(self, log: str) -> Head:
        seen = self._seen.get(log, _LastSeen())
        found = self.tenant.read(_HEAD, log=log, known=seen.head.seq)
        seq, messages, settings, generation, batch, known_batch = found[0] if found else (0, 0, 0, 0, None, None)
        epoch = seen.head.epoch
        if known_batch != seen.batch:
            epoch = next(EPOCHS)
            report(self, f"{log} in {self.location} has lost events that it had, as after a restore or an erase.")
        head = Head(seq, messages, settings, generation, epoch)
        if seq or seen.head.seq:
            self._seen[log] = _LastSeen(head, batch)
        return head if seq else Head()

    def read(self, log: str, *, after: int = 0) -> Iterator[Record]:
        return self._events(log, _forward(self.tenant.read, log, after + 1))

    def read_from_message(self, log: str, number: int) -> Iterator[Record]:
        return self._events(log, _forward(self.tenant.read, log, number, _FROM_MESSAGE if number > 0 else _FORWARD))

    def read_back(self, log: str, *, before: int | None = None) -> Iterator[Record]:
        return self._events(log, _backward(self.tenant.read, log, _LAST if before is None else before - 1))

    def append(
        self, log: str, events: Sequence[Record], *, expected: Head | None = None, opening: Sequence[Record] = ()
    ) -> list[Record]:
        deadline, seen = time.monotonic() + self.tenant.timeout, self._seen.get(log, _LastSeen())
        # The statement checks the head itself, so the first try saves a round trip by using the last one seen.
        start = seen.head if events and seen.head.seq and expected in (None, seen.head) else self.head(log)
        while True:
            if expected not in (None, start):
                raise ConflictError(f"{log} in {self.tenant.location} changed while it was being read. Read it again.")
            head = replace(start, epoch=self._epoch(log))
            if not events:
                return []
            records = events if start.seq else [*opening, *events]
            placed = [record.placed(head := head.after(record.kind)) for record in records]
            if self._try_append(log, placed):
                return placed[-len(events) :]
            if expected is None and time.monotonic() > deadline:
                raise BusyError(f"{log} in {self.tenant.location} is busy: other writers kept coming first. Try again.")
            start = self.head(log)

    def scan(self, log: str, is_wanted: Callable[[bytes], object]) -> Iterator[bytes]:
        pages = _forward(self.tenant.read, log, 1)
        return lines.wanted(([line.encode() for _, line, _ in page] for page in pages), is_wanted)

    def rewrite(
        self,
        log: str,
        change: Callable[[Record], Record],
        is_unwanted: Callable[[bytes], bool] = lambda _: False,
        *,
        only: SeqFilter = None,
    ) -> None:
        with self.tenant.transaction(self.tenant.timeout) as sql:
            ((revision,),) = sql(_NEXT_REVISION, wait=lock_timeout(self.tenant.timeout))
            raised = "UPDATE everlog_logs SET generation = generation + 1, revision = %(revision)s"
            for (generation,) in sql(f"{raised} WHERE {_OF_LOG} RETURNING generation", log=log, revision=revision):
                for page in _forward(sql, log, 1):
                    new = [
                        lines.rewritten(line.encode(), change, generation, is_unwanted, only).decode()
                        for _, line, _ in page
                    ]
                    sql(_REPLACE_LINES, log=log, seqs=[seq for seq, _, _ in page], lines=new)

    def sweep(self, is_unwanted: Callable[[str, bytes], bool]) -> None:
        """No write is ever left unfinished, but a row can be damaged by hand."""
        for log in self.changes().logs:
            found = (line.encode() for page in _forward(self.tenant.read, log, 1) for _, line, _ in page)
            if sum(is_unwanted(log, line) for line in found if line != lines.ERASED_LINE and not lines.decode(line)):
                self.rewrite(log, lambda event: event, partial(is_unwanted, log))

    def changes(self, cursor: str | None = None) -> Changes:
        since = int(cursor or 0)
        rows = self.tenant.read(
            "SELECT log, generation, seq, revision FROM everlog_logs"
            " WHERE space = %(space)s AND revision > %(since)s ORDER BY revision",
            since=since,
        )
        stamps = {log: f"{generation}:{seq}" for log, generation, seq, _ in rows}
        return Changes(str(rows[-1][-1] if rows else since), stamps, complete=not since)

    def has_only_grown(self, log: str, stamp: str) -> bool:
        return True  # Rows are not edited by hand, and a restore takes the index back too.

    def has_torn_end(self, log: str) -> bool:
        return False

    def documents(self, folder: str = "") -> dict[str, str]:
        start = folder and folder.rstrip("/") + "/"
        rows = self.tenant.read(_LIST, start=start, end=start + "\U0010ffff")
        return {path: stamp for path, stamp in rows if path != SETTINGS_FILE}

    def modified_times(self) -> dict[str, datetime]:
        rows = self.tenant.read("SELECT path, modified FROM everlog_documents WHERE space = %(space)s")
        return {path: at for path, at in rows if path != SETTINGS_FILE and not path.startswith(ARCHIVE)}

    def other_files(self) -> Iterator[Path]:
        return iter(())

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

        def attempt(sql: SqlRunner, is_repeat: bool) -> None:
            if sql(query, path=path, data=data, stamp=stamp, expected=_stamp_of(expected), modified=modified or now()):
                return
            if not is_repeat:
                raise ConflictError(f"{path} changed while it was being edited. Read it again.")
            if sql(_STAMP, path=path) != ([(stamp,)] if stamp else []):
                # Not a ConflictError: the caller would make its edit again, and it may already be there.
                raise EverlogError(
                    f"The connection to {self.location} was lost while {path} was being written, and another writer "
                    "has changed it. Read it to see whether this edit is there."
                )

        self.tenant.write(attempt)

    def lock(self, name: str, *, timeout: float | None = None) -> AbstractContextManager[None]:
        return self.tenant.lock(name, self.tenant.timeout if timeout is None else timeout)

    def spaces(self) -> list[str]:
        names = {name for (name,) in self.tenant.read(_SPACES)} - {"", SERVER_SPACE}
        return sorted(names | {self.space} if self.space and self.contents(bool)[0] else names)

    def open_space(self, name: str) -> "PostgresStore":
        return PostgresStore(self._url, name, timeout=self.tenant.timeout)

    def contents(self, is_own: Callable[[str], bool]) -> tuple[set[str], list[str]]:
        """Only everlog writes rows, so all of them are its own."""
        held = (f"(SELECT '{table}' FROM {table} WHERE space = %(space)s LIMIT 1)" for table in TABLES)
        return {table for (table,) in self.tenant.read(" UNION ALL ".join(held))} | self.documents().keys(), []

    def destroy(self, is_own: Callable[[str], bool]) -> None:
        with self.tenant.transaction(self.tenant.timeout) as sql:
            sql(_NEXT_REVISION, wait=lock_timeout(self.tenant.timeout))
            for table in TABLES:
                sql(f"DELETE FROM {table} WHERE space = %(space)s")
        self._seen = {log: _LastSeen(Head(epoch=next(EPOCHS))) for log in list(self._seen)}

    def close(self) -> None:
        """The connections belong to the process, and serve its other spaces."""

    def _try_append(self, log: str, placed: list[Record]) -> bool:
        """Whether the events are stored. If not, another writer came first."""
        after, batch = placed[0].head.seq - 1, int.from_bytes(os.urandom(8), signed=True)
        values = asdict(placed[-1].head) | {
            "numbers": [event.head.messages * (event.kind == "message") for event in placed],
            "lines": [lines.encode(event).decode() for event in placed],
            "wait": lock_timeout(self.tenant.timeout),
        }
        ours = f"SELECT 1 FROM everlog_events WHERE {_OF_LOG} AND seq = %(after)s + 1 AND batch = %(batch)s"

        def attempt(sql: SqlRunner, is_repeat: bool) -> bool:
            run = partial(sql, log=log, after=after, batch=batch)
            return bool(run(_APPEND, **values) or (is_repeat and run(ours)))

        if is_stored := self.tenant.write(attempt):
            self._seen[log] = _LastSeen(placed[-1].head, batch)
        return is_stored

    def _epoch(self, log: str) -> int:
        return self._seen.get(log, _LastSeen()).head.epoch

    def _events(self, log: str, pages: Iterator[Rows]) -> Iterator[Record]:
        epoch = self._epoch(log)
        for page in pages:
            for seq, line, _ in page:
                if decoded := lines.decode(line.encode(), epoch):
                    yield decoded[0]
                else:
                    report(
                        self,
                        f"Record {seq} of {log} in {self.tenant.location} is damaged, and is skipped. "
                        "Repair its row in everlog_events or restore it from a backup; the others are unaffected.",
                    )


def _forward(fetch: Callable[..., Rows], log: str, first: int, query: str = _FORWARD) -> Iterator[Rows]:
    """Pages up to where the log ended when the first was read. No connection is held between them."""
    last, count = _LAST, _FIRST_PAGE
    while first <= last and (page := fetch(query, log=log, first=first, last=last, count=count)):
        yield page
        seq, _, end = page[-1]
        query, first, last, count = _FORWARD, seq + 1, min(last, end or last), min(count * _GROWTH, _LARGEST_PAGE)


def _backward(fetch: Callable[..., Rows], log: str, last: int) -> Iterator[Rows]:
    count = _FIRST_PAGE
    while last > 0 and (page := fetch(_BACKWARD, log=log, first=1, last=last, count=count)):
        yield page
        last, count = page[-1][0] - 1, min(count * _GROWTH, _LARGEST_PAGE)


def _stamp_of(data: bytes | None) -> str | None:
    return None if data is None else hashlib.sha256(data).hexdigest()
