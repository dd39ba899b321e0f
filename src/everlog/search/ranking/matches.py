"""The first stage of ranking: scores every passage from the postings alone, and chooses the candidates."""

import math

import numpy as np
from numpy.typing import NDArray

from everlog.core.frozen import Frozen
from everlog.search.corpus import NOT_PROSE, Corpus
from everlog.search.index.base import Ids, Mask, Postings, Values
from everlog.search.passages import SPEAKER
from everlog.search.question import Question
from everlog.search.turns import Turns

KEYWORD_CANDIDATES = 160
"""How many passages become candidates by their words. It is fixed, so that `limit` never changes the order."""
_MINOR_WEIGHT = 0.1
"""For a part of a word, and for a speaker's name, which in a text is usually someone greeting them."""
_DAY = 86_400
_DAYS_BEFORE, _DAYS_AFTER = 2, 5
"""Closeness to a date falls by a factor of e in this many days. Events are mostly mentioned after they happen."""
_NOTHING = np.zeros(0, np.intp), np.zeros(0, np.float32)


class Term(Frozen):
    text: str
    weight: float
    ids: Ids
    counts: Values
    is_name: bool


class Matches(Frozen):
    terms: list[Term]
    words: Values
    """BM25, by passage id."""
    groups: Values
    """BM25 of each session or file as a whole."""
    by_named_speaker: Mask | None
    """Whether the passage is by a speaker whom the question names."""
    date_closeness: Values | None
    """From 0 to 1: how near the passage is to a date that the question names."""
    date_weight: float
    """The log of how rare it is for a passage to be near that date."""


def match(question: Question, corpus: Corpus, postings: Postings) -> Matches:
    """`postings` are those of the question's terms, and of the speakers that it may name."""
    by_speaker, terms = speakers(question, corpus, postings), []
    for text in question.terms:
        ids, counts = postings.get(text, _NOTHING)
        if not (kept := corpus.readable[ids]).all():
            ids, counts = ids[kept], counts[kept]
        weight = _idf(len(ids), corpus.count) * (_MINOR_WEIGHT if text in by_speaker or text in question.minor else 1)
        terms.append(Term(text, weight, ids, counts, text in by_speaker))
    words = np.zeros(len(corpus.readable), np.float32)
    for term in terms:
        words[term.ids] += term.weight * saturated(
            term.counts, corpus.attributes["terms"][term.ids] / corpus.mean_terms
        )
    date_closeness = _date_closeness(question, corpus)
    date_weight = 0 if date_closeness is None else math.log((corpus.count + 1) / (float(date_closeness.sum()) + 1))
    return Matches(
        terms,
        words,
        _group_scores(terms, corpus),
        _by_named_speaker(list(by_speaker.values()), corpus),
        date_closeness,
        date_weight,
    )


def speakers(question: Question, corpus: Corpus, postings: Postings) -> dict[str, Ids]:
    """The question's terms that name a speaker, each with the passages that the speaker said."""
    said = {term: postings[SPEAKER + term][0] for term in question.terms if SPEAKER + term in postings}
    return {term: readable for term, ids in said.items() if len(readable := ids[corpus.readable[ids]])}


def keyword_candidates(matches: Matches, corpus: Corpus) -> Ids:
    """The best passages by a rough score, and one of each fingerprint, so that duplicates crowd out nothing."""
    is_matched = matches.words > 0
    if matches.date_closeness is not None:
        is_matched |= matches.date_closeness > 0.5
    if matches.by_named_speaker is not None and all(term.is_name for term in matches.terms):
        is_matched |= matches.by_named_speaker
    ids = np.flatnonzero(is_matched & corpus.wanted)
    rough = 3 * scaled(matches.words[ids]) + scaled(matches.groups)[corpus.attributes["group"][ids]]
    rough += corpus.is_prose[ids]
    if matches.date_closeness is not None:
        rough += matches.date_closeness[ids] * matches.date_weight * 0.7
    if matches.by_named_speaker is not None:
        rough += matches.by_named_speaker[ids]
    for count in (4 * KEYWORD_CANDIDATES, len(ids)):
        best = best_of(ids, rough, count)
        best = best[first_occurrences(corpus.attributes["fingerprint"][best])]
        if len(best) >= KEYWORD_CANDIDATES:
            break
    return best[:KEYWORD_CANDIDATES]


def overview_candidates(matches: Matches, corpus: Corpus) -> Ids:
    """For a question that only names a date: the request and the answer of its largest turns, and its Markdown."""
    ids = np.flatnonzero((matches.date_closeness == 1) & corpus.is_prose)
    turn_of = corpus.attributes["turn"][ids]
    requests = ids[turn_of == ids]
    requests = best_of(requests, corpus.turn_terms[requests].astype(np.float32), KEYWORD_CANDIDATES // 2)
    answers = np.array(list(map(Turns(corpus).answer, requests.tolist())), np.intp)
    found = np.unique(np.concatenate([requests, answers, ids[turn_of == 0][-KEYWORD_CANDIDATES:]]))
    return np.asarray(found[corpus.wanted[found]])


def turn_scores(matches: Matches, corpus: Corpus, turns: NDArray[np.uint32]) -> Values:
    """BM25 of each of `turns` as a whole."""
    known, places = np.unique(turns, return_inverse=True)
    ids = np.concatenate([term.ids for term in matches.terms] or [_NOTHING[0]])
    counts = np.concatenate([term.counts for term in matches.terms] or [_NOTHING[1]])
    rows = np.repeat(np.arange(len(matches.terms)), [len(term.ids) for term in matches.terms])
    own = corpus.attributes["turn"][ids]
    at = np.minimum(known.searchsorted(own), len(known) - 1)
    counts *= ((known[at] == own) & (own > 0)) * np.where(corpus.is_prose[ids], 1, NOT_PROSE)
    table = np.bincount(rows * len(known) + at, counts, len(matches.terms) * len(known)).reshape(-1, len(known))
    strengths = saturated(table.astype(np.float32), corpus.turn_terms[known] / corpus.mean_turn_terms)
    return np.asarray(np.einsum("t,tk->k", np.array([t.weight for t in matches.terms], np.float32), strengths)[places])


def first_occurrences(values: NDArray[np.uint64]) -> Ids:
    """The place of the first of each value, in order."""
    return np.sort(np.unique(values, return_index=True)[1])


def with_neighbours(ids: Ids, corpus: Corpus) -> Ids:
    """`ids` and the two passages on each side of each, in order of id."""
    before, after = corpus.attributes["previous"][ids], corpus.following[ids]
    found = np.sort(
        np.concatenate([ids, before, after, corpus.attributes["previous"][before], corpus.following[after]])
    )
    return np.asarray(found[corpus.readable[found] & (np.diff(found, prepend=0) > 0)])


def best_of(ids: Ids, scores: Values, count: int) -> Ids:
    """The `count` best of `ids`, in order. A tie goes to the one that was indexed later."""
    if len(ids) > count:
        kept = scores >= np.partition(scores, -count)[-count]
        ids, scores = ids[kept], scores[kept]
    return ids[np.argsort(scores, kind="stable")[::-1][:count]]


def saturated(counts: Values, lengths: NDArray[np.floating], k1: float = 1.2, b: float = 0.75) -> Values:
    """BM25's weight for a term that occurs `counts` times in texts of `lengths` times the mean length."""
    return np.asarray(counts * (k1 + 1) / (counts + k1 * (1 - b + b * lengths)), np.float32)


def scaled(values: Values) -> Values:
    """`values` as shares of the best one."""
    best = values.max(initial=0)
    return np.asarray(values / best if best > 0 else values, np.float32)


def _idf(frequency: int, count: int) -> float:
    return math.log(1 + (count - frequency + 0.5) / (frequency + 0.5))


def _group_scores(terms: list[Term], corpus: Corpus) -> Values:
    count = max(1, int(np.count_nonzero(corpus.group_terms[1:])))
    lengths = (corpus.group_terms * count / max(1, corpus.group_terms[1:].sum())).astype(np.float32)
    counts = np.zeros((len(terms), len(lengths)), np.float32)
    for row, term in zip(counts, terms, strict=True):
        row[1:] = np.bincount(corpus.attributes["group"][term.ids], term.counts, len(lengths))[1:]
    frequency = np.count_nonzero(counts, axis=1).tolist()
    weights = [
        _idf(n, count) * (_MINOR_WEIGHT if term.is_name else 1) for term, n in zip(terms, frequency, strict=True)
    ]
    return np.asarray(np.einsum("t,ts->s", np.array(weights, np.float32), saturated(counts, lengths)))


def _by_named_speaker(by_speaker: list[Ids], corpus: Corpus) -> Mask | None:
    if not by_speaker:
        return None
    by_named_speaker = np.zeros(len(corpus.readable), bool)
    by_named_speaker[np.concatenate(by_speaker)] = True
    return by_named_speaker


def _date_closeness(question: Question, corpus: Corpus) -> Values | None:
    if not question.dates:
        return None
    at = corpus.attributes["at"]
    earliest, latest = at.min(where=corpus.readable, initial=math.inf), at.max(where=corpus.readable, initial=-math.inf)
    date_closeness = np.zeros(len(at), np.float32)
    for first, end in question.dates:
        low, high = first - 4 * _DAYS_BEFORE * _DAY, end + 4 * _DAYS_AFTER * _DAY
        if low <= latest and high >= earliest:
            ids = np.flatnonzero((at >= low) & (at <= high) & corpus.readable)
            away = np.maximum((first - at[ids]) / _DAYS_BEFORE, (at[ids] - end) / _DAYS_AFTER).clip(0) / _DAY
            date_closeness[ids] = np.maximum(date_closeness[ids], np.exp(-away))
    return date_closeness
