"""Sums each passage up in the few numbers that filter and rank it, so that few passages have to be read."""

import math
import re
from collections.abc import Sequence
from typing import get_args

import numpy as np
from numpy.typing import NDArray

from everlog.privacy import LEVELS
from everlog.records import EntryKind, EntryState, Origin, Role
from everlog.search.passages import DETAIL_TERM, key, speaker_of
from everlog.search.terms import CAPITAL
from everlog.store.index import FACTS, Passage

ASKS, TELLS_TIME, PINNED, DETAIL = 1, 2, 4, 8
"""The bits of a passage's traits."""
KINDS, ROLES, ORIGINS, STATES, PRIVACY = (
    {name: code for code, name in enumerate(names, 1)}
    for names in (get_args(EntryKind), get_args(Role), get_args(Origin), get_args(EntryState), LEVELS)
)
_WORD = re.compile(r"[^\s.,;:!?'\"’()。，！？]+")
_CLOCK = re.compile(r"(?:\d{4}-\d\d-\d\d[t ])?\d\d:\d\d:\d\d(?:\.\d+)?")
_SELF = frozenset(["i", "me", "my", "we", "our"])
_TIME_WORDS = """
    yesterday today tonight tomorrow ago last next recently since weekend week weeks month months year years
    monday tuesday wednesday thursday friday saturday sunday
"""
_TIME = frozenset(_TIME_WORDS.split())


def state_of(passage: Passage) -> EntryState:
    return "archived" if passage.is_retired else passage.entry.state


def facts_of(passages: Sequence[Passage]) -> NDArray[np.void]:
    return np.array([tuple(map(_facts(passage).__getitem__, FACTS.names or ())) for passage in passages], FACTS)


def _facts(passage: Passage) -> dict[str, float]:
    entry = passage.entry
    text = entry.text.casefold()
    words = _WORD.findall(_CLOCK.sub("", text) if ":" in text else text)
    asks = "?" in text or "？" in text
    traits = ASKS * asks | TELLS_TIME * (not _TIME.isdisjoint(words)) | PINNED * entry.pinned
    return {
        "at": entry.at.timestamp(),
        "until": entry.until.timestamp() if entry.until else math.inf,
        "session": key(entry.session),
        "project": key(entry.project),
        "agent": key(entry.agent),
        # The same for near-duplicates: those that differ only in case, spacing, punctuation and time stamps.
        "wording": key(f"{speaker_of(entry)}: {' '.join(words) or text}"),
        "thread": passage.thread,
        "previous": passage.previous,
        "whole": passage.whole,
        "terms": min(max(passage.terms.count(" ") + 1 - passage.terms.count(CAPITAL), 1), 2**16 - 1),
        "bytes": len(entry.text.strip().encode("utf-8", "replace")),
        "kind": KINDS[entry.kind],
        "role": ROLES.get(entry.role, 0),
        "origin": ORIGINS[entry.origin],
        "privacy": PRIVACY[entry.privacy],
        "state": STATES[state_of(passage)],
        "traits": traits | DETAIL * (passage.terms == DETAIL_TERM),
        "selves": min(sum(map(_SELF.__contains__, words)), 255),
    }
