"""A fixed-size record for each passage id: stored in blocks, and kept in memory as one array a field."""

import sqlite3
import threading
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from everlog.store.index import DamagedIndexError, Facts, Ids

_BLOCK = 256
_BLOCKS_AT_ONCE = 64


class Columns:
    def __init__(self, name: str) -> None:
        self._name = name
        self._lock = threading.Lock()
        self._known: tuple[object, int, Facts] = None, -1, {}

    def read(self, db: sqlite3.Connection, dtype: np.dtype[np.void], identity: str, revision: int) -> Facts:
        """The arrays at `revision`. Only blocks that changed are read, and arrays once given out never change."""
        with self._lock:
            known_as, since, columns = self._known
            if known_as != (identity, dtype) or since > revision:
                since, columns = -1, {name: np.zeros(1, dtype[name]) for name in dtype.names or ()}
            if since < revision:
                columns = self._updated(db, dtype, columns, since, revision)
                self._known = (identity, dtype), revision, columns
            return columns

    def write(self, db: sqlite3.Connection, ids: Ids, records: NDArray[np.void], revision: int) -> None:
        blocks = ids // _BLOCK
        for block in set(blocks.tolist()):
            row = db.execute(f"SELECT data, crc FROM {self._name} WHERE block = ?", [block]).fetchone()
            content = np.zeros(_BLOCK, records.dtype)
            if row:
                content = np.frombuffer(checked(*row), records.dtype).copy()
            content[ids[blocks == block] % _BLOCK] = records[blocks == block]
            data = content.tobytes()
            db.execute(f"REPLACE INTO {self._name} VALUES (?, ?, ?, ?)", [block, revision, zlib.crc32(data), data])

    def _updated(self, db: sqlite3.Connection, dtype: np.dtype[np.void], old: Facts, since: int, until: int) -> Facts:
        changed = f"FROM {self._name} INDEXED BY {self._name}_by_revision WHERE revision > ? AND revision <= ?"
        (last,) = db.execute(f"SELECT max(block) {changed}", [since, until]).fetchone()
        if last is None:
            return old
        new = {name: padded(column, (last + 1) * _BLOCK) for name, column in old.items()}
        rows = db.execute(f"SELECT block, data, crc {changed}", [since, until])
        while some := rows.fetchmany(_BLOCKS_AT_ONCE):
            records = np.frombuffer(b"".join(checked(data, crc) for _, data, crc in some), dtype).reshape(-1, _BLOCK)
            blocks = [block for block, _, _ in some]
            for name, column in new.items():
                column.reshape(-1, _BLOCK)[blocks] = records[name]
        return new


def padded(column: NDArray[Any], size: int) -> NDArray[Any]:
    """A copy of `column`, with zeros added if it is shorter than `size`."""
    longer = np.zeros(max(size, len(column)), column.dtype)
    longer[: len(column)] = column
    return longer


def checked(data: object, crc: object) -> bytes:
    """SQLite notices damage to its own structure, but not to what it stores."""
    if not isinstance(data, bytes) or zlib.crc32(data) != crc:
        raise DamagedIndexError("a checksum is wrong")
    return data
