"""Which passages a search may draw on. It is settled before any candidate is chosen or any term is counted."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from everlog.privacy import Reader
from everlog.records import Entry
from everlog.search.facts import DETAIL, KINDS, PRIVACY, ROLES, STATES
from everlog.search.passages import key
from everlog.search.query import Filters
from everlog.store.index import Facts, Mask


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
    """The last word on each hit. `_visible` is the same rule over the facts."""
    is_note = entry.kind == "note"
    if is_note and entry.session not in (None, reader.session) and not reader.is_person:
        return False
    return reader.may_see(entry.privacy, session=entry.session, only_agent=entry.agent if is_note else None)


def _visible(facts: Facts, reader: Reader) -> Mask:
    is_own = (facts["session"] == key(reader.session)) & (reader.session is not None)
    visible = is_own.copy()
    for level in reader.levels:
        visible |= facts["privacy"] == PRIVACY[level]
    if not reader.is_person:
        notes = np.flatnonzero(facts["kind"] == KINDS["note"])
        agents = facts["agent"][notes]
        visible[notes] &= (is_own[notes] | (facts["session"][notes] == 0)) & (
            (agents == 0) | (agents == key(reader.agent))
        )
    return np.asarray(visible)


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
