"""How likely a passage is to be relevant to a question. Unlike a score, it does not depend on the other candidates."""

import math

import numpy as np

from everlog.search.index.base import Values
from everlog.search.question import Question
from everlog.search.ranking.matches import Matches, Term
from everlog.search.terms import is_unspaced

NO_MATCH = 0.08
"""A question whose best hit has less than this gets no hits."""
WEAK = 0.25
"""If the best hit has less than this, the hits are only the closest that there are."""
CONFIDENT = 0.6
"""Recall gives only hits with this much."""

_USUAL_SIZE = 500
"""Passages added to every store's count. In a small store a word's rarity or absence says little."""
_DATE_RARITY = 0.5
_RARE, _RARE_IF_ASKED = 1 / 2_000, 1 / 100
"""The share of passages up to which one word is enough for recall."""
_FEW_PASSAGES = 5


def is_specific(question: Question, frequency: int, count: int) -> bool:
    """Whether a message says enough for recall, when `frequency` of `count` passages have its rarest required term.

    A passage with the one word of "try again" has all of that message's words, and is still not relevant.
    """
    thirds = sum(1 if is_unspaced(term) else 3 for term in question.required)  # A CJK word gives three terms.
    if thirds >= 6 or question.has_identifier or (question.dates and question.asks):
        return True
    if question.asks and question.is_sentence:
        return frequency <= max(_FEW_PASSAGES, count * _RARE_IF_ASKED)
    return 0 < frequency <= count * _RARE


def confidences(
    question: Question, count: int, matches: Matches, found: Values, literals: Values, cosines: Values | None
) -> Values:
    """`found` has a row for each term, then one for the date if any: from 0 to 1, how far each candidate has it.

    The numbers are rounded from a logistic fit to questions asked of their own conversation and of others.
    """
    rarities = [0 if term.text in question.optional else _rarity(term, count) for term in matches.terms]
    rarities += [_DATE_RARITY] if matches.date_closeness is not None else []
    weights = np.array(rarities if any(rarities) else [1] * len(rarities), np.float32)
    required = [row for row, term in enumerate(matches.terms) if term.text not in question.optional]
    if required and matches.date_closeness is not None:  # A date counts only beside a required term.
        found = np.vstack([found[:-1], found[-1] * found[required].any(axis=0)])
    mass = np.einsum("t,tc->c", weights, found)
    share = mass / weights.sum()
    odds = 10 * share + 3 * np.log1p(mass) - 7.3
    if cosines is not None:
        # Words in common count for less when the meaning is far, and a very close meaning needs none.
        close = 0.42 + 0.03 * math.log(count)  # The more passages, the closer the best one comes by chance.
        both = np.maximum(10 * share + 7 * cosines - 6.7, 14 * (cosines - close))
        odds = np.where(np.isnan(cosines), odds, both)
    return np.asarray(1 / (1 + np.exp(-odds - 4 * literals)), np.float32)


def _rarity(term: Term, count: int) -> float:
    """About 1 for a word that occurs once, and near 0 for one that is everywhere."""
    rarity = 1 - math.log(len(term.ids) + 1) / math.log(count + _USUAL_SIZE)
    if is_unspaced(term.text):  # A word gives about three terms, and pairs across two words are rarely found.
        return rarity / (3 if len(term.ids) else 6)
    if term.is_name:
        return rarity / 2
    return rarity if len(term.ids) else min(1, max(0.5, math.log(count + 1, _USUAL_SIZE)))
