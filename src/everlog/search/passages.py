"""Cuts entries into passages, and computes each passage's terms and attributes."""

import math
import re
from collections.abc import Sequence
from functools import lru_cache
from hashlib import blake2b
from operator import itemgetter
from typing import get_args

import numpy as np
from numpy.typing import NDArray

from everlog.core.records import Entry, EntryKind, EntryState, MessagePart, Origin, Role
from everlog.core.visibility import LEVELS
from everlog.log.sentences import Purpose, purposes_in
from everlog.log.statements import lasting_cues
from everlog.search.index.base import ATTRIBUTES, Attributes, Mask, Passage
from everlog.search.terms import CAPITAL, capital_terms, terms

OVERLAP = 24
"""How many characters of the next passage each one carries."""
SPEAKER, CITATION = "@", "<"
"""Prefixes of terms: for a speaker's name, and for the ref of the message that an outdated note came from."""
DETAIL_TERM = "+"
"""The only term of a note's key, tag or reason. Such a passage is for exact search; its words go to the note."""

MAX_PASSAGE_BYTES = 800
"""Text up to this long is one passage."""
_TARGET_BYTES = 480
_BREAKS = [re.compile(pattern) for pattern in (r"\n+", r"(?<!\d)[.!?]+[\"')]?\s+|[。！？；]", r"\s+|[，、,;]")]
ASKS, TELLS_TIME, PINNED, DETAIL, CONTINUATION, DISMISSED = 1, 2, 4, 8, 16, 32
PURPOSES: dict[Purpose, int] = {purpose: 64 << at for at, purpose in enumerate(get_args(Purpose))}
"""The bits of a passage's `flags`."""
KINDS, ROLES, ORIGINS, STATES, PARTS, PRIVACY = (
    {name: code for code, name in enumerate(names, 1)}
    for names in (
        get_args(EntryKind),
        get_args(Role),
        get_args(Origin),
        get_args(EntryState),
        get_args(MessagePart),
        LEVELS,
    )
)
_UNJUDGED = 0.35
"""Just under what recall asks for, so that without a vector only a cue makes a statement lasting."""
_IN_PROJECT = 0.25
"""Most of what is said in a project is about the task at hand, so there it takes more to count as lasting."""
_PUNCTUATION = ".,;:!?'\"’()。，！？"
_CLOCK = re.compile(r"(?:\d{4}-\d\d-\d\d[t ])?\d\d:\d\d:\d\d(?:\.\d+)?")
_END_OF_CLOCK = re.compile(r":\d\d:\d\d")
"""It starts with a literal, so it is far quicker to look for."""
_TIME_WORDS = """
    yesterday today tonight tomorrow ago last next recently since weekend week weeks month months year years
    monday tuesday wednesday thursday friday saturday sunday
"""
_TIME = frozenset(_TIME_WORDS.split())


def passage_end(text: str, start: int) -> int:
    """Where the passage that begins at `start` ends, and the next one begins."""
    window = text[start : start + MAX_PASSAGE_BYTES + 1]
    size = len(window.encode("utf-8", "replace"))
    return start + (len(window) if size <= MAX_PASSAGE_BYTES else _cut(window, len(window) / size))


def _cut(window: str, characters_per_byte: float) -> int:
    target = _TARGET_BYTES * characters_per_byte
    for pattern in _BREAKS:
        if ends := [found.end() for found in pattern.finditer(window, int(target * 0.6), int(target * 1.4))]:
            return min(ends, key=lambda end: abs(end - target))
    return int(target)


def terms_of(entry: Entry, title: str) -> str:
    found = _words(f"{entry.text} {title}")
    if speaker := speaker_of(entry):
        found += (SPEAKER + term for term in _words(speaker))
    if entry.kind == "note" and entry.state != "current" and entry.source:
        found.append(citation_term(entry.source))
    return " ".join(found)


def _words(text: str) -> list[str]:
    return terms(text) + capital_terms(text)


def citation_term(ref: str) -> str:
    return f"{CITATION}{key(ref):x}"


def speaker_of(entry: Entry) -> str | None:
    """The speaker's name, unless that is only the name of a role."""
    return None if entry.speaker in get_args(Role) else entry.speaker


def speaker_key(name: str | None) -> int:
    return 0 if name in get_args(Role) else key(name and name.casefold()) >> 32


def lasting_of(statement: Passage) -> float:
    """From 0 to 1, by its wording and, once it has a vector, by its meaning."""
    by_meaning = _UNJUDGED if statement.lasting is None else statement.lasting
    cues = lasting_cues(statement.entry.text)
    return min(max(by_meaning + cues - _IN_PROJECT * bool(statement.entry.project and cues <= 0), 0), 1)


def checksum(text: str) -> str:
    """Tells apart the sentences of one message. It is too short to give an erased one away."""
    return f"{key(text.strip()) >> 48:04x}"


@lru_cache(maxsize=256)
def key(name: str | None) -> int:
    """A 64-bit hash that stands for a name in the attributes. None gives 0."""
    return int.from_bytes(blake2b(name.encode("utf-8", "replace"), digest_size=8).digest()) if name else 0


def is_prose(entry: Entry) -> bool:
    """Whether a person or an agent wrote it to be read. A host's notices, reasoning and tool traffic are not prose."""
    return entry.part == "speech" and entry.origin != "system"


def prose_among(attributes: Attributes) -> Mask:
    """`is_prose` for many passages."""
    return np.asarray((attributes["part"] == PARTS["speech"]) & (attributes["origin"] != ORIGINS["system"]))


def typed_by_user(attributes: Attributes) -> Mask:
    return np.asarray((attributes["part"] == PARTS["speech"]) & (attributes["origin"] == ORIGINS["user"]))


def state_of(passage: Passage) -> EntryState:
    return "archived" if passage.is_retired else passage.entry.state


def attributes_of(passages: Sequence[Passage]) -> NDArray[np.void]:
    return np.array(list(map(itemgetter(*ATTRIBUTES.names or ()), map(_attributes, passages))), ATTRIBUTES)


def _attributes(passage: Passage) -> dict[str, float]:
    entry = passage.entry
    text = entry.text.casefold()
    words = _plain_words(text)
    flags = PINNED * entry.pinned | DETAIL * (passage.terms == DETAIL_TERM) | CONTINUATION * passage.is_continuation
    if passage.dismissed and (entry.part != "statement" or checksum(entry.text) in passage.dismissed):
        flags |= DISMISSED
    if is_prose(entry):
        flags |= ASKS * ("?" in text or "？" in text) | TELLS_TIME * (not _TIME.isdisjoint(words))
        if entry.kind == "message":
            flags |= sum(PURPOSES[each] for each in purposes_in(entry.text, by_user=entry.origin == "user"))
    return {
        "at": entry.at.timestamp(),
        "until": entry.until.timestamp() if entry.until else math.inf,
        "session": key(entry.session),
        "project": key(entry.project),
        "agent": key(entry.agent),
        # The same for near-duplicates: those that differ only in case, spacing, punctuation and time stamps.
        "fingerprint": key(f"{speaker_of(entry)}: {' '.join(words) or text}"),
        "group": passage.group,
        "previous": passage.previous,
        "entry_length": passage.entry_length,
        "terms": min(max(passage.terms.count(" ") + 1 - passage.terms.count(CAPITAL), 1), 2**16 - 1),
        "bytes": len(entry.text.strip().encode("utf-8", "replace")),
        "kind": KINDS[entry.kind],
        "role": ROLES.get(entry.role, 0),
        "origin": ORIGINS[entry.origin],
        "privacy": PRIVACY[entry.privacy],
        "state": STATES[state_of(passage)],
        "flags": flags,
        "part": PARTS[entry.part],
        "turn": passage.turn,
        "speaker": speaker_key(speaker_of(entry)),
        "lasting": round(100 * lasting_of(passage)) if entry.part == "statement" else 0,
    }


def _plain_words(text: str) -> list[str]:
    """Without punctuation and time stamps."""
    text = _CLOCK.sub("", text) if _END_OF_CLOCK.search(text) else text
    for mark in _PUNCTUATION:
        text = text.replace(mark, " ")
    return text.split()
