"""Which passages a search may draw on. It is settled before any candidate is chosen or any term is counted."""

from dataclasses import dataclass
from datetime import datetime
from itertools import product

import numpy as np
from numpy.typing import NDArray

from everlog.core.masking import mask
from everlog.core.records import Entry
from everlog.core.visibility import Reader
from everlog.search.index.base import Facts, Mask, Transaction
from everlog.search.passages import DETAIL, KINDS, PRIVACY, ROLES, STATES, key
from everlog.search.query import Filters
from everlog.search.question import Question
from everlog.store import SESSIONS


@dataclass(frozen=True, slots=True)
class Pool:
    facts: Facts
    readable: Mask
    """These give the statistics and the context, so that what a reader may not see cannot even move a score."""
    wanted: Mask
    """Those of them that pass the filters, and so can be hits."""
    following: NDArray[np.uint32]
    """The inverse of the fact `previous`."""
    count: int
    mean_terms: float
    thread_terms: NDArray[np.float64]


def search_pool(facts: Facts, query: Filters, reader: Reader, without: list[int]) -> Pool:
    readable = _visible(facts, reader) & _in_force(facts, query) & ((facts["traits"] & DETAIL == 0) | query.exact)
    readable[without] = False
    return pool_of(facts, readable, readable & _filtered(facts, query))


def recall_pool(facts: Facts, reader: Reader, without: list[int]) -> Pool:
    """Current records, without another project's notes. A reader in a project gets nothing at all of another."""
    readable = _visible(facts, reader) & (facts["state"] == STATES["current"]) & (facts["traits"] & DETAIL == 0)
    readable[without] = False
    is_elsewhere = (facts["project"] != 0) & (facts["project"] != key(reader.project))
    is_foreign = is_elsewhere & ((facts["kind"] == KINDS["note"]) | bool(reader.project))
    return pool_of(facts, readable, readable & ~is_foreign)


def pool_of(facts: Facts, readable: Mask, wanted: Mask) -> Pool:
    ids = np.flatnonzero(readable)
    following = np.zeros(len(readable), np.uint32)
    following[facts["previous"][ids]] = ids
    following[0] = 0
    thread_terms = np.bincount(facts["thread"][ids], facts["terms"][ids], minlength=1).astype(np.float64)
    return Pool(facts, readable, wanted, following, len(ids), thread_terms.sum() / max(len(ids), 1), thread_terms)


def may_see(reader: Reader, entry: Entry) -> bool:
    return reader.may_see(entry.privacy, kind=entry.kind, session=entry.session, agent=entry.agent)


def _visible(facts: Facts, reader: Reader) -> Mask:
    """`Reader.may_see` for every passage at once.

    To a reader, a passage's session is none, its own or another's, and so is its agent. That makes few cases, so the
    rule is asked once for each case, and the passages look their answers up.
    """
    sessions, agents = ((None, own, f"not {own}") for own in (reader.session, reader.agent))
    answers = np.zeros((len(PRIVACY) + 1, len(KINDS) + 1, 3, 3), bool)
    for level, kind, s, a in product(PRIVACY, KINDS, range(3), range(3)):
        answers[PRIVACY[level], KINDS[kind], s, a] = reader.may_see(
            level, kind=kind, session=sessions[s], agent=agents[a]
        )
    case = facts["privacy"] * np.uint8(len(KINDS) + 1) + facts["kind"]
    for column, own in ((facts["session"], reader.session), (facts["agent"], reader.agent)):
        case = case * np.uint8(3) + (column != 0) + ((column != 0) & (column != key(own)))
    return np.asarray(answers.take(case))


def _in_force(facts: Facts, query: Filters) -> Mask:
    kept = (facts["state"] != STATES["archived"]) | query.archived
    if query.as_of is None:
        return np.asarray(kept & (facts["state"] != STATES["superseded"]))
    moment = query.as_of.timestamp()
    kept |= np.isfinite(facts["until"])  # A note that was forgotten or retired knows until when it held.
    return np.asarray(kept & (facts["at"] <= moment) & (moment < facts["until"]))


def _filtered(facts: Facts, query: Filters) -> Mask:
    is_in_file = (facts["kind"] != KINDS["message"]) & (facts["kind"] != KINDS["observation"])
    kept: Mask = (is_in_file == (query.corpus == "memory")) | (query.corpus == "all")
    for field, name in (("project", query.project), ("agent", query.agent)):
        if name is not None:
            kept &= (facts[field] == key(name)) | (is_in_file & (facts[field] == 0))
    for field, code in (
        ("session", key(query.session)),
        ("role", ROLES.get(query.role)),
        ("kind", KINDS.get(query.kind)),
    ):
        if code:
            kept &= facts[field] == code
    if query.since:
        kept &= facts["at"] >= query.since.timestamp()
    if query.until:
        kept &= facts["at"] <= query.until.timestamp()
    return kept


# Passages that are left out of a pool for a reason that their facts do not show.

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
