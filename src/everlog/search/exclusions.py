"""Passages that are left out of a pool for a reason that their facts do not show."""

from datetime import datetime

import numpy as np

from everlog.masking import mask
from everlog.privacy import Reader
from everlog.search.facts import KINDS, ROLES
from everlog.search.ranking.question import Question
from everlog.store import SESSIONS
from everlog.store.index import Transaction

_JUST_SAID = 3
"""How many events back the message that recall is for can be."""
_SHORT_MESSAGE = 1_000
"""Characters up to which the user's latest message is taken to be in view. A longer one may have been clipped."""


def being_answered(index: Transaction, reader: Reader) -> list[int]:
    """The passages of the user's latest message, which an agent that searches on its behalf can see already."""
    log, facts = SESSIONS + (reader.session or ""), index.facts()
    id = index.mark(log).get("previous", 0)
    while id and facts["role"][id] != ROLES["user"]:
        id = int(facts["previous"][id])
    if not id:
        return []
    seq = index.passages([id])[0].seq
    return [p.id for p in index.passages_of(log, seq, seq) if p.entry.role == "user" and p.whole <= _SHORT_MESSAGE]


def asking_for_recall(index: Transaction, question: Question, reader: Reader) -> list[int]:
    """The passages of the message that recall is for, which would otherwise be its own best match."""
    log = SESSIONS + (reader.session or "")
    if not (last := index.mark(log).get("seq")):
        return []
    said = [p for p in index.passages_of(log, last - _JUST_SAID) if p.entry.role == "user"]
    text = mask(question.text)
    events = {p.seq for p in said if p.entry.text.strip() in text}
    return [p.id for p in said if p.seq in events]


def restored_later(index: Transaction, moment: datetime) -> list[int]:
    """The passages of notes that are older than `moment`, but came back in the place of one that held then."""
    facts, then = index.facts(), moment.timestamp()
    is_note = (facts["kind"] == KINDS["note"]) & (facts["until"] > then)
    if not (is_note & (facts["at"] <= then) & np.isfinite(facts["until"])).any():
        return []
    passages = index.passages(np.flatnonzero(is_note).tolist())
    notes = {passage.entry.ref: passage.entry for passage in passages}
    heirs: set[str] = set()
    for note in [note for note in notes.values() if note.state == "superseded" and note.at <= moment]:
        while note.replaced_by in notes and note.replaced_by not in heirs:
            note = notes[note.replaced_by]
            heirs.add(note.ref)
    return [passage.id for passage in passages if passage.entry.ref in heirs]
