"""Which passages a search may draw on. It is settled before any candidate is chosen or any term is counted."""

from datetime import datetime
from itertools import product

import numpy as np
from numpy.typing import NDArray

from everlog.core.frozen import Frozen
from everlog.core.masking import mask
from everlog.core.records import Entry
from everlog.core.visibility import Reader
from everlog.search.index.base import Attributes, Mask
from everlog.search.index.interface import Transaction
from everlog.search.passages import DETAIL, DISMISSED, KINDS, PARTS, PRIVACY, ROLES, STATES, key, prose_among
from everlog.search.query import Filters
from everlog.search.question import Question
from everlog.store import SESSIONS

NOT_PROSE = 0.15
"""How much a word of tool traffic or reasoning says about its turn's subject, against one of prose."""
_PROMPT_EVENTS = 3
"""How many events back the message that recall is for can be."""
_SHORT_MESSAGE = 1_000
"""Characters up to which the user's latest message is taken to be in view. A longer one may have been clipped."""


class Corpus(Frozen):
    attributes: Attributes
    readable: Mask
    """Only these enter the statistics or count as neighbours, so that a hidden record cannot move a score."""
    wanted: Mask
    """The readable passages that pass the filters, and so can be hits."""
    is_prose: Mask
    following: NDArray[np.uint32]
    """The id of each passage's next passage: the inverse of the attribute `previous`."""
    count: int
    mean_terms: float
    group_terms: NDArray[np.float64]
    """How many terms each session or file has."""
    turn_terms: NDArray[np.float64]
    """The same for each turn, where a term that is not in prose counts as `NOT_PROSE`."""
    mean_turn_terms: float
    uses_tools: Mask
    """For each session, whether its agent has called a tool."""


def search_corpus(attributes: Attributes, filters: Filters, reader: Reader, without: list[int]) -> Corpus:
    readable = (
        visible(attributes, reader)
        & _current_then(attributes, filters)
        & ((attributes["flags"] & DETAIL == 0) | filters.exact)
        & (attributes["part"] != PARTS["statement"])
    )
    readable[without] = False
    return corpus_of(attributes, readable, readable & _filtered(attributes, filters))


def current_for(attributes: Attributes, reader: Reader) -> Mask:
    """What the reader may see, and has been neither rewound, replaced nor retired."""
    is_current = (attributes["state"] == STATES["current"]) & (attributes["flags"] & DETAIL == 0)
    return np.asarray(visible(attributes, reader) & is_current)


def recallable(attributes: Attributes, reader: Reader) -> Mask:
    """Of those, what may be brought up unasked: it is not dismissed, and what was said in a project stays there."""
    is_here = (attributes["project"] == 0) | (attributes["project"] == key(reader.project))
    return np.asarray(is_here & (attributes["flags"] & DISMISSED == 0))


def corpus_of(attributes: Attributes, readable: Mask, wanted: Mask) -> Corpus:
    ids, is_prose = np.flatnonzero(readable), prose_among(attributes)
    following = np.zeros(len(readable), np.uint32)
    following[attributes["previous"][ids]] = ids
    following[0] = 0
    groups, terms = attributes["group"][ids], attributes["terms"][ids]
    group_terms = np.bincount(groups, terms, minlength=1).astype(np.float64)
    turn_terms = np.bincount(attributes["turn"][ids], terms * np.where(is_prose[ids], 1, NOT_PROSE), minlength=1)
    uses_tools = np.zeros(len(group_terms), bool)
    uses_tools[groups[attributes["part"][ids] == PARTS["call"]]] = True
    return Corpus(
        attributes=attributes,
        readable=readable,
        wanted=wanted,
        is_prose=is_prose,
        following=following,
        count=len(ids),
        mean_terms=group_terms.sum() / max(len(ids), 1),
        group_terms=group_terms,
        turn_terms=np.asarray(turn_terms, np.float64),
        mean_turn_terms=max(float(turn_terms[1:].sum() / max(np.count_nonzero(turn_terms[1:]), 1)), 1),
        uses_tools=uses_tools,
    )


def may_see(reader: Reader, entry: Entry) -> bool:
    return reader.may_see(entry.privacy, kind=entry.kind, session=entry.session, agent=entry.agent)


def visible(attributes: Attributes, reader: Reader) -> Mask:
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
    case = attributes["privacy"] * np.uint8(len(KINDS) + 1) + attributes["kind"]
    for column, own in ((attributes["session"], reader.session), (attributes["agent"], reader.agent)):
        case = case * np.uint8(3) + (column != 0) + ((column != 0) & (column != key(own)))
    return np.asarray(answers.take(case))


def _current_then(attributes: Attributes, filters: Filters) -> Mask:
    """A day of the journal is archived for its age alone, and is as true as before."""
    kept = (attributes["state"] != STATES["archived"]) | (attributes["kind"] == KINDS["journal"]) | filters.archived
    if filters.as_of is None:
        return np.asarray((kept & (attributes["state"] != STATES["superseded"])) | filters.archived)
    moment = filters.as_of.timestamp()
    kept |= np.isfinite(attributes["until"])  # A forgotten or retired note records when it stopped being current.
    return np.asarray(kept & (attributes["at"] <= moment) & (moment < attributes["until"]))


def _filtered(attributes: Attributes, filters: Filters) -> Mask:
    is_in_file = (attributes["kind"] != KINDS["message"]) & (attributes["kind"] != KINDS["observation"])
    kept: Mask = (is_in_file == (filters.corpus == "memory")) | (filters.corpus == "all")
    for field, name in (("project", filters.project), ("agent", filters.agent)):
        if name is not None:
            kept &= (attributes[field] == key(name)) | (is_in_file & (attributes[field] == 0))
    for field, code in (
        ("session", key(filters.session)),
        ("role", ROLES.get(filters.role)),
        ("kind", KINDS.get(filters.kind)),
    ):
        if code:
            kept &= attributes[field] == code
    if filters.since:
        kept &= attributes["at"] >= filters.since.timestamp()
    if filters.until:
        kept &= attributes["at"] <= filters.until.timestamp()
    return kept


def latest_user_passages(index: Transaction, reader: Reader) -> list[int]:
    """The passages of the user's latest message, which an agent that searches on its behalf can see already."""
    log, attributes = SESSIONS + (reader.session or ""), index.attributes()
    id = index.metadata(log).get("previous", 0)
    while id and attributes["role"][id] != ROLES["user"]:
        id = int(attributes["previous"][id])
    if not id:
        return []
    seq = index.passages([id])[0].seq
    return [
        p.id for p in index.passages_of(log, seq, seq) if p.entry.role == "user" and p.entry_length <= _SHORT_MESSAGE
    ]


def prompt_passages(index: Transaction, question: Question, reader: Reader) -> list[int]:
    """The passages of the message that recall is for, which would otherwise be its own best match."""
    log = SESSIONS + (reader.session or "")
    if not (last := index.metadata(log).get("seq")):
        return []
    said = [p for p in index.passages_of(log, last - _PROMPT_EVENTS) if p.entry.role == "user"]
    text = mask(question.text)
    events = {p.seq for p in said if p.entry.text.strip() in text}
    return [p.id for p in said if p.seq in events]


def restored_later(index: Transaction, moment: datetime) -> list[int]:
    """The passages of notes that are older than `moment`, but only later replaced the note that was current then."""
    attributes, then = index.attributes(), moment.timestamp()
    is_note = (attributes["kind"] == KINDS["note"]) & (attributes["until"] > then)
    if not (is_note & (attributes["at"] <= then) & np.isfinite(attributes["until"])).any():
        return []
    passages = index.passages(np.flatnonzero(is_note).tolist())
    notes = {passage.entry.ref: passage.entry for passage in passages}
    successors: set[str] = set()
    for note in [note for note in notes.values() if note.state == "superseded" and note.at <= moment]:
        while note.replaced_by in notes and note.replaced_by not in successors:
            note = notes[note.replaced_by]
            successors.add(note.ref)
    return [passage.id for passage in passages if passage.entry.ref in successors]
