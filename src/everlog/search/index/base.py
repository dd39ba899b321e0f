"""The records that the index stores. All of them can be derived again from the logs and the Markdown."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from everlog.core.errors import EverlogError
from everlog.core.frozen import Frozen
from everlog.core.records import Entry

LOCK_TIMEOUT = 30.0
"""Seconds to wait for the index's lock, unless the caller has less time."""

Ids = NDArray[np.intp]
Values = NDArray[np.float32]
Mask = NDArray[np.bool_]
"""One truth value for each passage id."""
Postings = dict[str, tuple[Ids, Values]]
"""For each term, the ids of the passages that contain it, in order, and how many times each does."""
Attributes = dict[str, NDArray[Any]]
"""Each field of `ATTRIBUTES` as an array by passage id. For an id that no passage has, such as 0, all are 0."""

ATTRIBUTES = np.dtype(
    [
        *[(name, "<f8") for name in ("at", "until")],
        *[(name, "<u8") for name in ("session", "project", "agent", "fingerprint")],
        *[(name, "<u4") for name in ("group", "turn", "previous", "entry_length", "speaker")],
        *[(name, "<u2") for name in ("terms", "bytes", "flags")],
        *[(name, "u1") for name in ("kind", "role", "origin", "privacy", "state", "part", "lasting")],
    ]
)
"""What filtering and ranking need to know of a passage without reading it. search/passages.py computes them."""


class DamagedIndexError(EverlogError):
    """The index cannot be trusted. Discard it, and build it again."""


class UnwritableIndexError(EverlogError):
    """The index's disk is full, failing or read-only. An index in memory can stand in for it."""


class Passage(Frozen, kw_only=True):
    """A stretch of an entry. Ids start at 1, and an id is never reused for other text or terms."""

    id: int
    source: str
    """The name of the log, file or long message that the passage is from."""
    seq: int
    """In a log, the `seq` of its event. In a file or a long message, its own number there, from 1."""
    entry: Entry
    """Its `text` and `line` are those of this passage alone."""
    offset: int
    overlap: str
    """The first characters of the entry's next passage, so that a string is found across the cut."""
    terms: str
    """As they were indexed, with spaces between."""
    group: int
    """Numbers the session or file that the passage is part of, for BM25 of that as a whole. A note has 0."""
    turn: int
    """The id of the first passage of its turn, which is what the user said. It is 0 outside a conversation."""
    previous: int
    """The id of the passage before it, or 0. For prose that is the prose before, whatever tools did in between."""
    is_continuation: bool
    """It is not the first passage of its entry."""
    entry_length: int
    """The characters in all the passages of its entry."""
    is_retired: bool = False
    dismissed: str = ""
    """The checksums of its message's sentences that are never to be brought up unasked, with spaces between."""
    lasting: float | None = None
    """For a statement that has a vector: how lasting its meaning is, from about 0 to 1."""
