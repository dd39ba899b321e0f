"""Finds a string as it was typed, wherever it is stored."""

from collections.abc import Iterator

import numpy as np

from everlog.privacy import Reader
from everlog.search.facts import DETAIL, ORIGINS
from everlog.search.hits import hit_of, outdated
from everlog.search.passages import AHEAD, DETAIL_TERM
from everlog.search.pool import Pool, may_see
from everlog.search.query import Hit, Query
from everlog.store.index import Passage, Transaction

_PAGE = 100


def exact_hits(index: Transaction, pool: Pool, query: Query, reader: Reader) -> Iterator[Hit]:
    """Entries that are the string and no more come first, then the user's words, then the rest: each newest first."""
    wanted, facts = query.text, pool.facts
    ids = index.containing(wanted[:AHEAD])
    ids = ids[pool.wanted[ids]]
    is_whole, is_users = facts["whole"][ids] == len(wanted), facts["origin"][ids] == ORIGINS["user"]
    ids = ids[np.lexsort((ids, -facts["at"][ids], ~is_users, ~is_whole, facts["traits"][ids] & DETAIL))]
    refs: set[str] = set()
    seen: dict[tuple[str, object], str | None] = {}
    for first in range(0, len(ids), _PAGE):
        passages = index.passages(ids[first : first + _PAGE].tolist())
        remarks = outdated(index, passages, query, reader)
        for passage in passages:
            if (text := _through(index, pool, passage, wanted)) and may_see(reader, entry := passage.entry):
                if seen.setdefault((text, entry.at), entry.session) != entry.session:
                    continue  # A forked session holds a copy of what was said before the fork.
                if passage.terms == DETAIL_TERM and entry.ref in refs:
                    continue
                refs.add(entry.ref)
                yield hit_of(passage, text, 0, remarks, 1.0, 1.0, {"exact": 1.0})


def _through(index: Transaction, pool: Pool, passage: Passage, wanted: str) -> str | None:
    """The passage's text, continued to the end of `wanted` if need be. None unless `wanted` starts in it."""
    text = own = passage.entry.text
    start = (text + passage.ahead).find(wanted[:AHEAD])
    while 0 <= start < len(own):
        while passage.ahead and len(text) < start + len(wanted) and wanted.startswith(text[start:]):
            (passage,) = index.passages([int(pool.following[passage.id])])
            text += passage.entry.text
        if text.startswith(wanted, start):
            return text[: max(len(own), start + len(wanted))]
        start = (text + passage.ahead).find(wanted[:AHEAD], start + 1)
    return None
