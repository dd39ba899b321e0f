"""The one ranker: a weighted sum of named signals, and a confidence. It reads no clock, disk or setting."""

from dataclasses import dataclass

import numpy as np

from everlog.search.index.base import Facts, Ids, Mask, Values
from everlog.search.passages import ASKS, KINDS, ORIGINS, PINNED, STATES, TELLS_TIME
from everlog.search.pool import Pool
from everlog.search.question import Question
from everlog.search.ranking.confidence import NO_MATCH, confidences
from everlog.search.ranking.matches import Matches, firsts, saturated, scaled

_SHORT_BYTES = 45
"""About what a hit's label costs, so that being shorter than this gains little."""
_BULKY_CHARACTERS = 360


@dataclass(frozen=True, slots=True)
class Neighbourhood:
    ids: Ids
    """In order."""
    facts: Facts
    """By candidate, as is all that follows."""
    around: Ids
    """Five rows of places: each candidate's own, the two before it and the two after it. -1 is none."""
    priors: dict[str, Values]

    def spread(self, values: Values) -> Values:
        """`values`, whose last axis is by candidate, for each row of `around`. No neighbour gives 0."""
        padded = np.zeros((*values.shape[:-1], len(self.ids) + 1), np.float32)
        padded[..., :-1] = values
        return padded.take(self.around, axis=-1)


def neighbourhood_of(ids: Ids, pool: Pool) -> Neighbourhood:
    facts = {name: pool.facts[name][ids] for name in ("at", "wording", "thread", "terms", "bytes", "kind", "traits")}
    previous = pool.facts["previous"]
    before, after = previous[ids], pool.following[ids]
    neighbours = np.stack([ids, before, previous[before], after, pool.following[after]])
    places = np.minimum(ids.searchsorted(neighbours), len(ids) - 1)
    is_message, is_note = facts["kind"] == KINDS["message"], facts["kind"] == KINDS["note"]
    is_aside = (facts["kind"] == KINDS["observation"]) | (pool.facts["state"][ids] == STATES["abandoned"])
    is_generated = is_message & (pool.facts["origin"][ids] != ORIGINS["user"])
    priors = {
        "first person": np.log1p(pool.facts["selves"][ids], dtype=np.float32),
        "opening": is_message & (neighbours[2] == 0),
        "length": np.log1p(facts["bytes"] / _SHORT_BYTES),
        "bulk": is_generated * np.log(pool.facts["whole"][ids] / _BULKY_CHARACTERS).clip(0, 1),
        "note": is_note,
        "aside": is_aside,
        "tells when": facts["traits"] & TELLS_TIME > 0,
        "asks": facts["traits"] & ASKS > 0,
        "lasts": is_note | (facts["traits"] & PINNED > 0),
    }
    around = np.where(ids[places] == neighbours, places, -1)
    return Neighbourhood(ids, facts, around, {name: values.astype(np.float32) for name, values in priors.items()})


# The one ranker: a weighted sum of named signals, and a confidence. It reads no clock, disk or setting.

WEIGHTS = {
    "literal": 12.0,
    "words": 1.5,
    "nearby words": 3.75,
    "reply": 0.6,
    "session words": 1.5,
    "meaning": 3.0,
    "speaker": 2.75,
    "date": 1.4,
    "tells when": 1.3,
    "first person": 0.3,
    "opening": 0.6,
    "length": -1.0,
    "bulk": -1.8,
    "note": 2.0,
    "last word": 2.0,
    "aside": -2.0,
}
"""docs/search.md says what each signal is, and what it is worth."""

_WORDS_AROUND = np.array([1, 0.8, 0.6, 0.6, 0.4], np.float32)[:, None]
_MEANING_AROUND = np.array([1, 0.35, 0.2, 0.2, 0.15], np.float32)[:, None]
"""How much a passage takes from itself, the two before it, and the two after it."""
_SIMILAR = 0.25
"""From this cosine up, a passage can be a hit without sharing a word with the query."""


@dataclass(frozen=True, slots=True)
class Decay:
    weight: float
    half_life_days: float


@dataclass(frozen=True, slots=True)
class Candidates:
    near: Neighbourhood
    literals: Values
    """The share of the question's literals that each holds."""
    cosines: Values | None
    """To the question's vector, or NaN where a passage has none."""


@dataclass(frozen=True, slots=True)
class Ranking:
    """Best first, with one of each wording. It is empty if nothing bears on the question."""

    ids: Ids
    scores: Values
    confidences: Values
    signals: tuple[str, ...]
    shares: Values
    """What each signal added to each score, with a row for a passage."""


def rank(question: Question, pool: Pool, matches: Matches, candidates: Candidates, decay: Decay) -> Ranking:
    near, cosines = candidates.near, candidates.cosines
    ids, facts = near.ids, near.facts
    held = _held(ids, matches)
    signals = _keyword_signals(near, pool, matches, held)
    signals |= _prior_signals(question, near, held, signals["nearby words"])
    signals["literal"] = candidates.literals
    if cosines is not None:
        signals["meaning"] = _meaning(near, cosines, signals["words"])
    signals["recency"] = _freshness(near, decay.half_life_days * 86_400)
    weights = {name: weight for name, weight in (WEIGHTS | {"recency": decay.weight}).items() if name in signals}
    shares = np.array([signals[name] for name in weights], np.float32) * np.array([[*weights.values()]], np.float32).T
    scores = shares.sum(axis=0)

    kept = np.flatnonzero(pool.wanted[ids] & (facts["bytes"] > 0) & _bears(question, matches, candidates, signals))
    order = kept[np.lexsort((kept, facts["at"][kept], scores[kept]))[::-1]]
    order = order[firsts(facts["wording"][order])]
    sure = confidences(question, pool.count, matches, _found(near, matches, held), candidates.literals, cosines)
    # Keywords are alternatives, so any one is a match. So is whatever a named speaker said, or a named day held.
    reasons = ("speaker", "date", "literal", *(() if question.is_sentence else ("words",)))
    if not ((sure[order] >= NO_MATCH).any() or any(signals[name][order].any() for name in reasons if name in signals)):
        order = order[:0]
    return Ranking(ids[order], scores[order], sure[order], tuple(weights), shares.T[order])


def _held(ids: Ids, matches: Matches) -> Values:
    """How many times each candidate holds each term, with a row for a term."""
    counts = np.zeros((len(matches.terms), len(ids)), np.float32)
    for row, term in zip(counts, matches.terms, strict=True):
        if len(term.ids):
            places = term.ids.searchsorted(ids)
            np.multiply(term.counts.take(places, mode="clip"), term.ids.take(places, mode="clip") == ids, out=row)
    return counts


def _nearby(near: Neighbourhood, values: Values) -> Values:
    """For each term, the best of a candidate's own value and its neighbours' discounted ones."""
    return np.asarray((near.spread(values) * _WORDS_AROUND).max(axis=-2))


def _keyword_signals(near: Neighbourhood, pool: Pool, matches: Matches, held: Values) -> dict[str, Values]:
    ids, threads = near.ids, near.facts["thread"]
    words = scaled(matches.words[ids])
    weights = np.array([term.weight for term in matches.terms], np.float32)
    strengths = saturated(held, near.facts["terms"] / np.float32(pool.mean_terms), k1=0.9, b=0.4)
    signals = {
        "words": words,
        "nearby words": scaled(np.einsum("t,tc->c", weights, _nearby(near, strengths))),
        "reply": near.spread(words * near.priors["asks"])[1],
        "session words": np.where(threads > 0, scaled(matches.threads)[threads], words),
    }
    if matches.spoke is not None:
        signals["speaker"] = matches.spoke[ids].astype(np.float32)
    if matches.closeness is not None:
        signals["date"] = matches.closeness[ids] * matches.date_weight
    return signals


def _meaning(near: Neighbourhood, cosines: Values, words: Values) -> Values:
    # A passage that is not embedded yet is taken to be as near in meaning as it is in words.
    is_missing = np.isnan(cosines)
    own = np.where(is_missing, words, scaled(np.where(is_missing, 0, cosines)))
    weights = (near.around >= 0) * _MEANING_AROUND
    return scaled((near.spread(own) * weights).sum(axis=0) / weights.sum(axis=0))


def _prior_signals(question: Question, near: Neighbourhood, held: Values, relevance: Values) -> dict[str, Values]:
    priors = near.priors
    return priors | {
        "tells when": priors["tells when"] * np.float32(1 if question.asks_when else 1 / 3),
        "note": priors["note"] * relevance,
        "last word": _is_last_word(near, held) * relevance,
    }


def _is_last_word(near: Neighbourhood, held: Values) -> Mask:
    """Notes that match the same terms may contradict each other. Then the newest counts, and any that is pinned."""
    at, is_last = near.facts["at"], near.facts["traits"] & PINNED > 0
    notes = np.flatnonzero(near.facts["kind"] == KINDS["note"])
    newest: dict[bytes, float] = {}
    for place in sorted(notes.tolist(), key=lambda place: -at[place]):
        is_last[place] |= newest.setdefault((held[:, place] > 0).tobytes(), at[place]) == at[place]
    return is_last


def _freshness(near: Neighbourhood, half_life: float) -> Values:
    """Halves with each `half_life` before the newest candidate. Notes and pinned records do not age."""
    at, ages = near.facts["at"], near.priors["lasts"] == 0
    age = ages * (at.max(where=ages, initial=at.min()) - at)
    return np.asarray(np.exp2(-age / max(half_life, 1)), np.float32)


def _bears(question: Question, matches: Matches, candidates: Candidates, signals: dict[str, Values]) -> Mask:
    """Whether a candidate has a reason of its own to be a hit. For keywords, being near a match is not one."""
    bears = (signals["nearby words" if question.is_sentence else "words"] > 0) | (signals["reply"] > 0)
    if candidates.cosines is not None:
        bears |= candidates.cosines >= _SIMILAR
        if question.is_sentence:
            bears |= (signals["session words"] > 0) & (candidates.cosines > 0)
    if matches.closeness is not None:
        bears |= matches.closeness[candidates.near.ids] > 0.5
    if matches.spoke is not None and all(term.is_name for term in matches.terms):
        bears |= signals["speaker"] > 0
    return bears


def _found(near: Neighbourhood, matches: Matches, held: Values) -> Values:
    """How far each candidate has each term, and the date. What a neighbour has counts for less than half."""
    found = np.minimum(held, 1)
    if matches.spoke is not None:
        names = [term.is_name for term in matches.terms]
        found[names] = np.maximum(found[names], matches.spoke[near.ids])
    if matches.closeness is not None:
        found = np.vstack([found, matches.closeness[near.ids]])
    return np.asarray(0.4 * found + 0.6 * _nearby(near, found), np.float32)
