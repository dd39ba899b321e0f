"""The one ranker: a weighted sum of named signals, and a confidence. It reads no clock, disk or setting."""

import numpy as np

from everlog.core.frozen import Frozen
from everlog.search.corpus import Corpus
from everlog.search.index.base import Attributes, Ids, Mask, Values
from everlog.search.passages import ASKS, KINDS, ORIGINS, PARTS, PINNED, PURPOSES, STATES, TELLS_TIME, prose_among
from everlog.search.question import Question
from everlog.search.ranking.confidence import NO_MATCH, confidences
from everlog.search.ranking.matches import Matches, first_occurrences, saturated, scaled, turn_scores

WEIGHTS = {
    "literal": 12.0,  # It holds the query's identifiers, quotations or pasted line as typed.
    "words": 1.5,  # BM25. This and the next four are divided by the query's best value.
    "nearby words": 3.0,  # Each term's best weight here or up to two passages away.
    "turn words": 1.0,  # BM25 of the whole turn.
    "session words": 1.5,  # BM25 of the whole session or file.
    "meaning": 3.0,  # Cosine, blended with the neighbours'.
    "speaker": 2.75,  # The query names who said it.
    "date": 1.4,  # Nearness to a named date, times the log of its rarity.
    "tells when": 1.3,  # It has an English word of time, and the query asks when.
    "turn size": 3.0,  # How much was done in the turn, if the query is only about a date.
    "not prose": -3.5,  # A tool's call or output, reasoning or a host's notice.
    "narration": -1.0,  # An agent with tools says what it will do next.
    "conclusion": 0.4,  # Such an agent concludes, or takes something back.
    "advice": -2.0,  # A long answer from an agent that has used no tool.
    "length": -0.5,  # Its log, so that more hits fit.
    "note": 2.0,  # It is a note.
    "last word": 3.0,  # A note that is pinned, or the newest of those that match the same words.
    "aside": -2.0,  # An observation, an archived day or an abandoned turn.
}
"""A score is the weighted sum of these signals. `benchmarks/search_ablation.py` measures what each is worth."""

_WORDS_AROUND = np.array([1, 0.8, 0.6, 0.6, 0.4], np.float32)[:, None]
_MEANING_AROUND = np.array([1, 0.25, 0.15, 0.15, 0.1], np.float32)[:, None]
"""How much a passage takes from itself, the two before it, and the two after it."""
_SIMILAR = 0.25
"""From this cosine up, a passage can be a hit without sharing a word with the query."""
_SHORT_BYTES = 45
"""About the size of a hit's label, so a passage gains little by being shorter than this."""
_LONG_ANSWER = 360
"""In characters."""
_ERROR_SHARE = 0.4
"""A failed call's result is nearer to prose than other output is: it is short, and people ask about it."""
_ATTRIBUTES_USED = "at fingerprint group turn terms bytes entry_length kind origin state part flags".split()


class Candidates(Frozen):
    """The passages to rank, with all that is known of them whatever the question is."""

    ids: Ids
    """In ascending order. Every other array has a value for each of these."""
    attributes: Attributes
    neighbours: Ids
    """Five rows of positions in `ids`: the candidate itself, the two before it and the two after it. -1 is none."""
    priors: dict[str, Values]

    def of_neighbours(self, values: Values) -> Values:
        """`values`, whose last axis is by candidate, for each row of `neighbours`. No neighbour gives 0."""
        padded = np.zeros((*values.shape[:-1], len(self.ids) + 1), np.float32)
        padded[..., :-1] = values
        return padded.take(self.neighbours, axis=-1)


class Decay(Frozen):
    weight: float
    half_life_days: float


class Ranking(Frozen):
    """Best first, with one of each fingerprint. It is empty if nothing is relevant to the question."""

    ids: Ids
    scores: Values
    confidences: Values
    signals: tuple[str, ...]
    shares: Values
    """What each signal added to each score, with a row for a passage."""


def candidates_of(ids: Ids, corpus: Corpus) -> Candidates:
    attributes = {name: corpus.attributes[name][ids] for name in _ATTRIBUTES_USED}
    previous = corpus.attributes["previous"]
    before, after = previous[ids], corpus.following[ids]
    neighbour_ids = np.stack([ids, before, previous[before], after, corpus.following[after]])
    places = np.minimum(ids.searchsorted(neighbour_ids), len(ids) - 1)
    return Candidates(ids, attributes, np.where(ids[places] == neighbour_ids, places, -1), _priors(attributes, corpus))


def _priors(attributes: Attributes, corpus: Corpus) -> dict[str, Values]:
    kind, flags, is_prose = attributes["kind"], attributes["flags"], prose_among(attributes)
    is_note, has_worked = kind == KINDS["note"], corpus.uses_tools[attributes["group"]]
    is_agents = is_prose & (kind == KINDS["message"]) & (attributes["origin"] == ORIGINS["agent"])
    is_conclusion = flags & (PURPOSES["conclusion"] | PURPOSES["reversal"]) > 0
    priors = {
        "not prose": ~is_prose * np.where(attributes["part"] == PARTS["error"], _ERROR_SHARE, 1),
        "narration": has_worked & (flags & PURPOSES["narration"] > 0) & ~is_conclusion,
        "conclusion": has_worked & is_conclusion,
        # An agent that has used no tool has found nothing out, so its long answers are mostly general knowledge.
        "advice": (is_agents & ~has_worked) * np.log(attributes["entry_length"] / _LONG_ANSWER).clip(0, 1),
        "length": np.log1p(attributes["bytes"] / _SHORT_BYTES),
        "note": is_note,
        "aside": (kind == KINDS["observation"]) | (attributes["state"] != STATES["current"]) & ~is_note,
        "tells when": flags & TELLS_TIME > 0,
        "asks": flags & ASKS > 0,
        "ageless": is_note | (flags & PINNED > 0),
    }
    return {name: values.astype(np.float32) for name, values in priors.items()}


def rank(
    question: Question,
    corpus: Corpus,
    matches: Matches,
    candidates: Candidates,
    literals: Values,
    cosines: Values | None,
    decay: Decay,
) -> Ranking:
    """`literals` is each candidate's share of the question's literals. `cosines` is NaN where one has no vector."""
    ids, attributes = candidates.ids, candidates.attributes
    term_counts = _term_counts(ids, matches)
    signals = _keyword_signals(candidates, corpus, matches, term_counts)
    signals |= _prior_signals(question, candidates, term_counts, signals["nearby words"])
    signals["literal"] = literals
    if question.is_about_a_date:
        sizes = np.log1p(corpus.turn_terms[attributes["turn"]], dtype=np.float32)
        signals["turn size"] = np.where(attributes["turn"] > 0, scaled(sizes * (attributes["turn"] > 0)), 1)
        del signals["length"]
    if cosines is not None:
        signals["meaning"] = _meaning(candidates, cosines, signals["words"])
    signals["recency"] = _freshness(candidates, decay.half_life_days * 86_400)
    weights = {name: weight for name, weight in (WEIGHTS | {"recency": decay.weight}).items() if name in signals}
    shares = np.array([signals[name] for name in weights], np.float32) * np.array([[*weights.values()]], np.float32).T
    scores = shares.sum(axis=0)

    kept = np.flatnonzero(
        corpus.wanted[ids] & (attributes["bytes"] > 0) & _is_relevant(question, matches, ids, cosines, signals)
    )
    order = kept[np.lexsort((kept, attributes["at"][kept], scores[kept]))[::-1]]
    order = order[first_occurrences(attributes["fingerprint"][order])]
    confidence = confidences(
        question, corpus.count, matches, _coverage(candidates, matches, term_counts), literals, cosines
    )
    # Keywords are alternatives, so any one is a match. So is whatever a named speaker said, or a named day held.
    reasons = ("speaker", "date", "literal", *(() if question.is_sentence else ("words",)))
    if not (
        (confidence[order] >= NO_MATCH).any() or any(signals[name][order].any() for name in reasons if name in signals)
    ):
        order = order[:0]
    return Ranking(ids[order], scores[order], confidence[order], tuple(weights), shares.T[order])


def _term_counts(ids: Ids, matches: Matches) -> Values:
    """How many times each candidate holds each term, with a row for a term."""
    counts = np.zeros((len(matches.terms), len(ids)), np.float32)
    for row, term in zip(counts, matches.terms, strict=True):
        if len(term.ids):
            places = term.ids.searchsorted(ids)
            np.multiply(term.counts.take(places, mode="clip"), term.ids.take(places, mode="clip") == ids, out=row)
    return counts


def _nearby(candidates: Candidates, values: Values) -> Values:
    """For each term, the best of a candidate's own value and its neighbours' discounted ones."""
    return np.asarray((candidates.of_neighbours(values) * _WORDS_AROUND).max(axis=-2))


def _keyword_signals(
    candidates: Candidates, corpus: Corpus, matches: Matches, term_counts: Values
) -> dict[str, Values]:
    ids, groups, turns = candidates.ids, candidates.attributes["group"], candidates.attributes["turn"]
    words = scaled(matches.words[ids])
    weights = np.array([term.weight for term in matches.terms], np.float32)
    strengths = saturated(term_counts, candidates.attributes["terms"] / np.float32(corpus.mean_terms), k1=0.9, b=0.4)
    signals = {
        "words": words,
        "nearby words": scaled(np.einsum("t,tc->c", weights, _nearby(candidates, strengths))),
        "reply": candidates.of_neighbours(words * candidates.priors["asks"])[1],
        "turn words": np.where(turns > 0, scaled(turn_scores(matches, corpus, turns)), words),
        "session words": np.where(groups > 0, scaled(matches.groups)[groups], words),
    }
    if matches.by_named_speaker is not None:
        signals["speaker"] = matches.by_named_speaker[ids].astype(np.float32)
    if matches.date_closeness is not None:
        signals["date"] = matches.date_closeness[ids] * matches.date_weight
    return signals


def _meaning(candidates: Candidates, cosines: Values, words: Values) -> Values:
    # A passage that has no vector is taken to be as near in meaning as it is in words.
    is_missing = np.isnan(cosines)
    own = np.where(is_missing, words, scaled(np.where(is_missing, 0, cosines)))
    weights = (candidates.neighbours >= 0) * _MEANING_AROUND
    return scaled((candidates.of_neighbours(own) * weights).sum(axis=0) / weights.sum(axis=0))


def _prior_signals(
    question: Question, candidates: Candidates, term_counts: Values, relevance: Values
) -> dict[str, Values]:
    priors = candidates.priors
    return priors | {
        "tells when": priors["tells when"] * np.float32(question.asks_when),
        "note": priors["note"] * relevance,
        "last word": _is_deciding_note(candidates, term_counts) * relevance,
    }


def _is_deciding_note(candidates: Candidates, term_counts: Values) -> Mask:
    """Notes that match the same terms may contradict each other. Then the newest counts, and any that is pinned."""
    at, is_deciding = candidates.attributes["at"], candidates.attributes["flags"] & PINNED > 0
    notes = np.flatnonzero(candidates.attributes["kind"] == KINDS["note"])
    newest: dict[bytes, float] = {}
    for place in sorted(notes.tolist(), key=lambda place: -at[place]):
        is_deciding[place] |= newest.setdefault((term_counts[:, place] > 0).tobytes(), at[place]) == at[place]
    return is_deciding


def _freshness(candidates: Candidates, half_life: float) -> Values:
    """Halves with each `half_life` before the newest candidate. Notes and pinned records do not age."""
    at, ages = candidates.attributes["at"], candidates.priors["ageless"] == 0
    age = ages * (at.max(where=ages, initial=at.min()) - at)
    return np.asarray(np.exp2(-age / max(half_life, 1)), np.float32)


def _is_relevant(
    question: Question, matches: Matches, ids: Ids, cosines: Values | None, signals: dict[str, Values]
) -> Mask:
    """Whether a candidate has a reason of its own to be a hit. For keywords, being near a match is not one."""
    is_relevant = (signals["nearby words" if question.is_sentence else "words"] > 0) | (signals["reply"] > 0)
    if cosines is not None:
        is_relevant |= cosines >= _SIMILAR
        if question.is_sentence:
            is_relevant |= (signals["session words"] > 0) & (cosines > 0)
    if matches.date_closeness is not None:
        is_relevant |= matches.date_closeness[ids] > 0.5
    if matches.by_named_speaker is not None and all(term.is_name for term in matches.terms):
        is_relevant |= signals["speaker"] > 0
    return is_relevant


def _coverage(candidates: Candidates, matches: Matches, term_counts: Values) -> Values:
    """How far each candidate has each term, and the date. What a neighbour has counts for less than half."""
    found = np.minimum(term_counts, 1)
    if matches.by_named_speaker is not None:
        names = [term.is_name for term in matches.terms]
        found[names] = np.maximum(found[names], matches.by_named_speaker[candidates.ids])
    if matches.date_closeness is not None:
        found = np.vstack([found, matches.date_closeness[candidates.ids]])
    return np.asarray(0.4 * found + 0.6 * _nearby(candidates, found), np.float32)
