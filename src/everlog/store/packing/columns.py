"""A fixed-size record for each passage id: stored in blocks, and kept in memory as one array a field."""

import threading
import zlib
from collections.abc import Iterable, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from everlog.store.index import DamagedIndexError, Facts, Ids

_BLOCK = 256
_BLOCKS_AT_ONCE = 64


class Blocks(Protocol):
    """A table of numbered blocks, seen through one transaction."""

    def changed(self, since: int, until: int) -> list[int]:
        """The numbers of those that were last written after revision `since`, and up to `until`."""

    def read(self, numbers: Sequence[int]) -> Iterable[tuple[int, bytes, int]]:
        """The number, data and checksum of each that exists."""

    def write(self, number: int, data: bytes, crc: int, revision: int) -> None: ...


class Columns:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._known: tuple[object, int, Facts] = None, -1, {}

    def read(self, table: Blocks, dtype: np.dtype[np.void], identity: str, revision: int) -> Facts:
        """The arrays at `revision`. Only blocks that changed are read, and arrays once given out never change."""
        with self._lock:
            known_as, since, columns = self._known
            if known_as != (identity, dtype) or since > revision:
                since, columns = -1, {name: np.zeros(1, dtype[name]) for name in dtype.names or ()}
            if since < revision:
                columns = _updated(table, dtype, columns, table.changed(since, revision))
                self._known = (identity, dtype), revision, columns
            return columns


def write_records(table: Blocks, ids: Ids, records: NDArray[np.void], revision: int) -> None:
    blocks = ids // _BLOCK
    for block in set(blocks.tolist()):
        content = np.zeros(_BLOCK, records.dtype)
        for _, *stored in table.read([block]):
            content = np.frombuffer(checked(*stored), records.dtype).copy()
        content[ids[blocks == block] % _BLOCK] = records[blocks == block]
        data = content.tobytes()
        table.write(block, data, zlib.crc32(data), revision)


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


def _updated(table: Blocks, dtype: np.dtype[np.void], old: Facts, changed: list[int]) -> Facts:
    if not changed:
        return old
    new = {name: padded(column, (max(changed) + 1) * _BLOCK) for name, column in old.items()}
    for start in range(0, len(changed), _BLOCKS_AT_ONCE):
        some = list(table.read(changed[start : start + _BLOCKS_AT_ONCE]))
        records = np.frombuffer(b"".join(checked(data, crc) for _, data, crc in some), dtype).reshape(-1, _BLOCK)
        blocks = [block for block, _, _ in some]
        for name, column in new.items():
            column.reshape(-1, _BLOCK)[blocks] = records[name]
    return new
