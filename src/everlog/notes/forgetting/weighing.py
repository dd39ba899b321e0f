"""Chooses what a weekly digest keeps of a day of the journal. Pure functions."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from everlog.core.escaping import one_line
from everlog.log.sentences import has_stakes, sentence_spans, worth
from everlog.notes.journal import MAX_ENTRY
from everlog.notes.similarity import overlap

_ENTRIES = 8
"""How many entries of a day are kept besides the essential ones."""
_CHARACTERS, _LONGEST_SENTENCE = 240, 480
_REPEAT = 0.75
"""The overlap from which an entry says what a weightier one said."""
_LABEL = re.compile(r"(?:([a-z ]{4,9}) \(.{1,200}?#[\d-]+\): )?")
"""What a flush puts before a line: its kind and its ref."""
_KIND_WEIGHTS = {"concluded": 0.5, "left open": 0.5, "changed": 0.5, "failed": -0.5}


class DigestLine(NamedTuple):
    text: str
    weight: float
    is_essential: bool
    """It is a proposal, or tells of a decision, money, the law or security, and so is always kept."""


def digest_line(entry: str, *, by_user: bool) -> DigestLine:
    """An entry's sentences that have stakes, and the weightiest others that fit, with … at each gap."""
    label = _LABEL.match(entry)
    opening, kind = (label[0], label[1]) if label else ("", None)
    body = entry[len(opening) : MAX_ENTRY]
    sentences = [one_line(body[start:end], _LONGEST_SENTENCE) for start, end in sentence_spans(body)]
    weights = [worth(each, by_user=by_user) for each in sentences]
    taken = {at for at, each in enumerate(sentences) if has_stakes(each)}
    is_essential = bool(taken) or kind in ("proposed", "decided")
    for at in sorted(range(len(sentences)), key=lambda at: (at > 0, -weights[at])):
        if not at or sum(len(sentences[each]) for each in {*taken, at}) <= _CHARACTERS:
            taken.add(at)
    text = " ".join(sentences[at] + " …" * (at + 1 not in {*taken, len(sentences)}) for at in sorted(taken))
    # An entry that someone took the trouble to write counts for more than a line that was copied from a log.
    return DigestLine(
        opening + text, max(weights, default=0) + (_KIND_WEIGHTS.get(kind, 0) if kind else 1), is_essential
    )


def kept_indices(lines: Sequence[DigestLine]) -> set[int]:
    """The indices of the essential lines, and of the weightiest others."""
    others: dict[int, str] = {}
    for at in sorted(range(len(lines)), key=lambda at: -lines[at].weight):
        if len(others) < _ENTRIES and not lines[at].is_essential:
            words = re.sub(r"\d+", "", _LABEL.sub("", lines[at].text, count=1))
            if all(overlap(words, other) < _REPEAT for other in others.values()):
                others[at] = words
    return {at for at, each in enumerate(lines) if each.is_essential or at in others}
