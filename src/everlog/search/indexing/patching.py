"""Follows an erase in a long log by indexing only the events that it changed. Otherwise the whole log is read again."""

from collections.abc import Collection
from dataclasses import asdict, replace

import numpy as np

from everlog.log.events import Message
from everlog.log.session_log import SessionLog
from everlog.log.speakers import MessageParser
from everlog.search.index.interface import Transaction
from everlog.search.indexing.batch import IndexBatch, PassageCursor
from everlog.search.indexing.logs import LogPosition, message_items
from everlog.search.passages import is_prose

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
    # Without old passages nothing tells where the new ones go, and only a later event tells what is dismissed.
    if any(not old or any(passage.dismissed for passage in old) for _, old in changes):
        return
    previous, turns = (index.attributes()[name].copy() for name in ("previous", "turn"))
    batch = IndexBatch(index, np.inf)
    # Passages point by id to the one before them and to the first of their turn. These map old ids to new ones.
    moved, new_turns = dict[int, int](), dict[int, int]()
    for event, old in changes:
        batch.replace(old)
        if isinstance(event, Message):
            first = old[0]
            before = next((each.previous for each in old if is_prose(each.entry)), 0)
            turn = int(turns[before]) if first.turn == first.id else first.turn
            cursor = PassageCursor(log.name, first.seq, at.group, moved.get(before, before), at.is_retired)
            cursor.turn = new_turns.get(turn, turn)
            for item in message_items(log, at, MessageParser(log).parse(event)):
                batch.put_whole(cursor, replace(item, entry=replace(item.entry, state=first.entry.state)))
            moved |= {each.id: cursor.previous for each in old}
            new_turns |= {each.id: cursor.turn for each in old if each.turn == each.id}
        batch.flush()
    changed = {passage.id for _, old in changes for passage in old}
    is_linked = np.isin(previous, list(moved)) | np.isin(turns, list(new_turns))
    following = index.passages(sorted(set(np.flatnonzero(is_linked).tolist()) - changed))
    for each in following:  # If a session's first turn has lost its opening, its next prose opens it.
        if new_turns.get(each.turn) == 0 and is_prose(each.entry):
            new_turns[each.turn] = each.id
    batch.amend(
        [replace(p, previous=moved.get(p.previous, p.previous), turn=new_turns.get(p.turn, p.turn)) for p in following]
    )
    for name, long in at.long_messages.items():
        long["previous"] = moved.get(long["previous"], long["previous"])
        long["turn"] = new_turns.get(long["turn"], long["turn"])
        batch.unfinished.add(name)
    batch.finish()
    at.generation = generation + 1
    at.previous, at.turn = moved.get(at.previous, at.previous), new_turns.get(at.turn, at.turn)
    index.set_metadata(log.name, asdict(at), "")
