"""Follows an erase in a long log by indexing only the events that it changed. Otherwise the whole log is read again."""

from collections.abc import Collection
from dataclasses import asdict, replace

import numpy as np

from everlog.log.events import Message
from everlog.log.session_log import SessionLog
from everlog.log.speakers import MessageParser
from everlog.search.index.interface import Transaction
from everlog.search.indexing.batch import Batch, Cursor
from everlog.search.indexing.logs import LogPosition, message_items

LEAST_EVENTS = 500
"""A shorter log is as quick to read again."""
_MOST_CHANGED = 2_000
"""More events would keep the index locked for too long."""


def patch(index: Transaction, log: SessionLog, generation: int, seqs: Collection[int]) -> None:
    """`seqs` are the messages and observations that changed when the log was rewritten from `generation`."""
    at = LogPosition.of(index, log)
    is_next = at.generation == generation == log.head().generation - 1
    if not is_next or at.is_rereading or at.relabel_from is not None or len(seqs) > _MOST_CHANGED:
        return
    changes = [(log.event(seq), index.passages_of(log.name, seq, seq)) for seq in sorted(seqs) if seq <= at.seq]
    if not all(old for _, old in changes):  # Nothing tells where the new passages would go.
        return
    previous = index.attributes()["previous"].copy()
    batch, moved = Batch(index, np.inf), dict[int, int]()  # From a message's old last passage to its new one.
    for event, old in changes:
        batch.replace(old)
        if isinstance(event, Message):
            first = old[0]
            cursor = Cursor(log.name, first.seq, at.group, moved.get(first.previous, first.previous), at.is_retired)
            for item in message_items(log, at, MessageParser(log).parse(event)):
                while not batch.put(cursor, replace(item, entry=replace(item.entry, state=first.entry.state))):
                    pass
            moved[old[-1].id] = cursor.previous
        batch.flush()
    changed = {passage.id for _, old in changes for passage in old}
    following = set(np.flatnonzero(np.isin(previous, list(moved))).tolist()) - changed
    batch.amend([replace(each, previous=moved[each.previous]) for each in index.passages(sorted(following))])
    for name, long in at.long_messages.items():
        long["previous"] = moved.get(long["previous"], long["previous"])
        batch.unfinished.add(name)
    batch.finish()
    at.generation, at.previous = generation + 1, moved.get(at.previous, at.previous)
    index.set_metadata(log.name, asdict(at), "")
