"""A posting is 32 bits: the passage's id, then its count of the term.

A term has a row for each block of ids, so adding a passage appends to a few short rows, and nothing is ever merged.
A row's `total`, the sum of its postings, is a checksum that an append can keep up.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from everlog.store.index import MAX_COUNT, DamagedIndexError, Ids, Passage

BLOCK_BITS = 14
_COUNT_BITS = MAX_COUNT.bit_length()
_POSTING = np.dtype("<u4")

Row = tuple[int, str, bytes, int]
"""Block, term, data and total."""
Blocks = dict[int, dict[str, list[int]]]
"""Postings, by block and then by term."""


def postings_of(passages: Sequence[Passage]) -> Blocks:
    blocks: Blocks = defaultdict(lambda: defaultdict(list))
    for passage in passages:
        by_term, shifted = blocks[passage.id >> BLOCK_BITS], passage.id << _COUNT_BITS
        for term, count in Counter(passage.terms.split()).items():
            by_term[term].append(shifted | (count if count < MAX_COUNT else MAX_COUNT))
    return blocks


def rows_of(blocks: Blocks) -> Iterator[Row]:
    return (_row(block, *each) for block, by_term in blocks.items() for each in sorted(by_term.items()))


def rows_without(rows: Iterable[Row], blocks: Blocks) -> Iterator[Row]:
    """What is left of `rows` once the postings in `blocks` are gone."""
    for block, term, *stored in rows:
        gone = set(blocks[block][term])
        if kept := [posting for posting in _unpacked([stored]).tolist() if posting not in gone]:
            yield _row(block, term, kept)


def by_term(rows: Iterable[Row]) -> dict[str, tuple[Ids, NDArray[np.float32]]]:
    """For each term, the passages that hold it, in order of id, and how many times."""
    found = defaultdict(list)
    for _, term, *stored in sorted(rows):
        found[term].append(stored)
    return {
        term: ((packed >> _COUNT_BITS).astype(np.intp), (packed & MAX_COUNT).astype(np.float32))
        for term in found
        for packed in [_unpacked(found[term])]
    }


def _row(block: int, term: str, packed: list[int]) -> Row:
    return block, term, np.array(packed, _POSTING).tobytes(), sum(packed)


def _unpacked(rows: Sequence[Sequence[Any]]) -> NDArray[np.uint32]:
    try:
        packed = np.frombuffer(b"".join(data for data, _ in rows), _POSTING)
        if int(packed.sum(dtype=np.uint64)) == sum(total for _, total in rows):
            return packed
    except (TypeError, ValueError):
        raise DamagedIndexError("postings are malformed") from None
    raise DamagedIndexError("the checksum of some postings is wrong")
