"""Chooses what a weekly digest keeps of a day of the journal. Pure functions."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from everlog.core.escaping import one_line
from everlog.log.sentences import has_stakes, sentence_spans, worth
from everlog.notes.journal import MAX_ENTRY
from everlog.notes.similarity import overlap

_ENTRIES = 8
"""How many are kept of those that have no stakes."""
_CHARACTERS, _LONGEST_SENTENCE = 240, 480
_REPEAT = 0.75
"""The overlap from which an entry says what a weightier one said."""
_LABEL = re.compile(r"(?:([a-z ]{4,9}) \(.{1,200}?#[\d-]+\): )?")
"""What a flush puts before a line: its kind and its ref."""
_KIND_WEIGHTS = {"concluded": 0.5, "left open": 0.5, "changed": 0.5, "failed": -0.5}


class Gist(NamedTuple):
    text: str
    weight: float
    has_stakes: bool


def gist(entry: str, *, by_user: bool) -> Gist:
    """An entry's sentences that have stakes, and the weightiest others that fit, with … at each gap."""
    label = _LABEL.match(entry)
    opening, kind = (label[0], label[1]) if label else ("", None)
    body = entry[len(opening) : MAX_ENTRY]
    sentences = [one_line(body[start:end], _LONGEST_SENTENCE) for start, end in sentence_spans(body)]
    weights = [worth(each, by_user=by_user) for each in sentences]
    taken = {at for at, each in enumerate(sentences) if has_stakes(each)}
    is_kept = bool(taken) or kind in ("proposed", "decided")
    for at in sorted(range(len(sentences)), key=lambda at: (at > 0, -weights[at])):
        if not at or sum(len(sentences[each]) for each in {*taken, at}) <= _CHARACTERS:
            taken.add(at)
    text = " ".join(sentences[at] + " …" * (at + 1 not in {*taken, len(sentences)}) for at in sorted(taken))
    # An entry that someone took the trouble to write counts for more than a line that was copied from a log.
    return Gist(opening + text, max(weights, default=0) + (_KIND_WEIGHTS.get(kind, 0) if kind else 1), is_kept)


def kept_places(gists: Sequence[Gist]) -> set[int]:
    """The places of all that have stakes, and of the weightiest others."""
    others: dict[int, str] = {}
    for at in sorted(range(len(gists)), key=lambda at: -gists[at].weight):
        if len(others) < _ENTRIES and not gists[at].has_stakes:
            words = re.sub(r"\d+", "", _LABEL.sub("", gists[at].text, count=1))
            if all(overlap(words, other) < _REPEAT for other in others.values()):
                others[at] = words
    return {at for at, each in enumerate(gists) if each.has_stakes or at in others}
