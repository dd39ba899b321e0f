"""Notices that the user usually words an instruction with something more, as with "open a PR" and "as a draft"."""

from collections import defaultdict

import numpy as np

from everlog.search.index.base import Mask, Passage
from everlog.search.index.interface import Transaction
from everlog.search.passages import CONTINUATION, typed_by_user
from everlog.search.question import Question
from everlog.search.recall.subject import FILLER, ROUTINE

_LEAST_SESSIONS = 3
_MOST_TERMS = 10
"""A longer message describes one task."""
_MOST_READ = 50
_USUALLY = 0.5


def usual_wording(index: Transaction, question: Question, among: Mask) -> tuple[Passage, int] | None:
    """The shortest past message that has a word which the user usually adds, and in how many sessions they did."""
    wanted = {*question.required} - FILLER
    if not 2 <= len(wanted) <= _MOST_TERMS:
        return None
    attributes = index.attributes()
    is_brief = (attributes["terms"] <= _MOST_TERMS) & (attributes["flags"] & CONTINUATION == 0)
    is_typed = among & is_brief & typed_by_user(attributes)
    postings = [ids[is_typed[ids]] for ids, _ in index.postings(wanted).values()]
    ids, shared = np.unique(np.concatenate([np.zeros(0, np.intp), *postings]), return_counts=True)
    passages = index.passages(ids[shared >= max(2, len(wanted) / 2)][-_MOST_READ:].tolist())
    alike = {passage.entry.at: passage for passage in passages}.values()  # A fork's copy counts once.
    adding: dict[str, list[Passage]] = defaultdict(list)
    for passage in alike:
        for term in sorted({*passage.terms.split()} - {*question.terms} - ROUTINE - FILLER):
            adding[term] += [passage] if term.isalpha() else []
    best = max(adding.values(), key=len, default=[])
    sessions = len({passage.entry.session for passage in best})
    if sessions < _LEAST_SESSIONS or len(best) < _USUALLY * len(alike):
        return None
    return min(reversed(best), key=lambda passage: len(passage.entry.text)), sessions
