"""A first look at every passage, from the postings alone, which chooses the candidates to rank."""

import math
import re
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from everlog.search.index.base import Ids, Mask, Transaction, Values
from everlog.search.passages import SPEAKER
from everlog.search.pool import Pool
from everlog.search.question import Question
from everlog.search.terms import fold, terms

Postings = dict[str, tuple[Ids, Values]]

SEEDS = 160
"""How many passages become candidates for their own words. It is fixed, so that `limit` never changes the order."""
_NAME_WEIGHT = 0.1
"""A speaker's name mostly says who spoke. As a word in the text it is usually someone greeting them."""
_DAY = 86_400
_DAYS_BEFORE, _DAYS_AFTER = 2, 5
"""How far a date's pull reaches. Things are told after they happen more often than before."""


@dataclass(frozen=True, slots=True)
class Term:
    text: str
    weight: float
    ids: Ids
    counts: Values
    is_name: bool


@dataclass(frozen=True, slots=True)
class Matches:
    terms: list[Term]
    words: Values
    """BM25, by passage id."""
    threads: Values
    """BM25 of each session or file as a whole."""
    spoke: Mask | None
    """Whether the passage is by a speaker whom the question names."""
    closeness: Values | None
    """From 0 to 1: how near the passage is to a date that the question names."""
    date_weight: float
    """How much it says to be at that date."""


def match(question: Question, pool: Pool, postings: Postings) -> Matches:
    """`postings` are those of the question's terms, and of the speakers that it may name."""
    spoken, terms = speakers(question, pool, postings), []
    for text in question.terms:
        ids, counts = postings.get(text, _NOTHING)
        if not (kept := pool.readable[ids]).all():
            ids, counts = ids[kept], counts[kept]
        weight = _idf(len(ids), pool.count) * (_NAME_WEIGHT if text in spoken else 1)
        terms.append(Term(text, weight, ids, counts, text in spoken))
    words = np.zeros(len(pool.readable), np.float32)
    for term in terms:
        words[term.ids] += term.weight * saturated(term.counts, pool.facts["terms"][term.ids] / pool.mean_terms)
    closeness = _closeness(question, pool)
    date_weight = 0 if closeness is None else math.log((pool.count + 1) / (float(closeness.sum()) + 1))
    return Matches(terms, words, _threads(terms, pool), _spoke(list(spoken.values()), pool), closeness, date_weight)


def speakers(question: Question, pool: Pool, postings: Postings) -> dict[str, Ids]:
    """The question's terms that name a speaker, each with the passages that the speaker said."""
    said = {term: postings[SPEAKER + term][0] for term in question.terms if SPEAKER + term in postings}
    return {term: readable for term, ids in said.items() if len(readable := ids[pool.readable[ids]])}


def seeds(matches: Matches, pool: Pool) -> Ids:
    """The best passages by a rough score, and only one of each wording, so that repeats crowd out nothing."""
    is_matched = matches.words > 0
    if matches.closeness is not None:
        is_matched |= matches.closeness > 0.5
    if matches.spoke is not None and all(term.is_name for term in matches.terms):
        is_matched |= matches.spoke
    ids = np.flatnonzero(is_matched & pool.wanted)
    rough = 3 * scaled(matches.words[ids]) + scaled(matches.threads)[pool.facts["thread"][ids]]
    if matches.closeness is not None:
        rough += matches.closeness[ids] * matches.date_weight * 0.7
    if matches.spoke is not None:
        rough += matches.spoke[ids]
    for count in (4 * SEEDS, len(ids)):
        best = best_of(ids, rough, count)
        best = best[firsts(pool.facts["wording"][best])]
        if len(best) >= SEEDS:
            break
    return best[:SEEDS]


def firsts(values: NDArray[np.uint64]) -> Ids:
    """The place of the first of each value, in order."""
    return np.sort(np.unique(values, return_index=True)[1])


def with_neighbours(ids: Ids, pool: Pool) -> Ids:
    """`ids` and the two passages on each side of each, in order of id."""
    before, after = pool.facts["previous"][ids], pool.following[ids]
    found = np.sort(np.concatenate([ids, before, after, pool.facts["previous"][before], pool.following[after]]))
    return np.asarray(found[pool.readable[found] & (np.diff(found, prepend=0) > 0)])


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


_NOTHING = np.zeros(0, np.intp), np.zeros(0, np.float32)


def _idf(holders: int, count: int) -> float:
    return math.log(1 + (count - holders + 0.5) / (holders + 0.5))


def _threads(terms: list[Term], pool: Pool) -> Values:
    count = max(1, int(np.count_nonzero(pool.thread_terms[1:])))
    lengths = (pool.thread_terms * count / max(1, pool.thread_terms[1:].sum())).astype(np.float32)
    counts = np.zeros((len(terms), len(lengths)), np.float32)
    for row, term in zip(counts, terms, strict=True):
        row[1:] = np.bincount(pool.facts["thread"][term.ids], term.counts, len(lengths))[1:]
    holders = np.count_nonzero(counts, axis=1).tolist()
    weights = [_idf(n, count) * (_NAME_WEIGHT if term.is_name else 1) for term, n in zip(terms, holders, strict=True)]
    return np.asarray(np.einsum("t,ts->s", np.array(weights, np.float32), saturated(counts, lengths)))


def _spoke(spoken: list[Ids], pool: Pool) -> Mask | None:
    if not spoken:
        return None
    spoke = np.zeros(len(pool.readable), bool)
    spoke[np.concatenate(spoken)] = True
    return spoke


def _closeness(question: Question, pool: Pool) -> Values | None:
    if not question.dates:
        return None
    at = pool.facts["at"]
    earliest, latest = at.min(where=pool.readable, initial=math.inf), at.max(where=pool.readable, initial=-math.inf)
    closeness = np.zeros(len(at), np.float32)
    for first, end in question.dates:
        low, high = first - 4 * _DAYS_BEFORE * _DAY, end + 4 * _DAYS_AFTER * _DAY
        if low <= latest and high >= earliest:
            ids = np.flatnonzero((at >= low) & (at <= high) & pool.readable)
            away = np.maximum((first - at[ids]) / _DAYS_BEFORE, (at[ids] - end) / _DAYS_AFTER).clip(0) / _DAY
            closeness[ids] = np.maximum(closeness[ids], np.exp(-away))
    return closeness


# Which passages hold a question's identifiers, quotations and pasted lines as they were typed.

_READ_FOR_A_LITERAL = 100
_READ_FOR_A_PASTE = 30
_PASTE_WORDS = 4
_OTHER_CASE = 0.6
_NOT_PROSE = re.compile(r"[:=\[\]{}<>|_\\]|\w\(|error|fail|exception|fatal", re.I)


def literal_shares(index: Transaction, question: Question, pool: Pool, matches: Matches) -> dict[int, float]:
    """For each passage that holds one of the question's literals, its share of those that are found anywhere."""
    holders = {term.text: term.ids for term in matches.terms}
    found: list[dict[int, float]] = []
    for literal in dict.fromkeys([*question.literals, *_pasted(index, question, pool, matches)]):
        ids = _common([holders[term] for term in terms(literal) if term in holders])
        if not len(ids := ids[pool.wanted[ids]]):
            continue
        typed = _plain(literal)
        shares = {}
        for passage in index.passages(best_of(ids, matches.words[ids], _READ_FOR_A_LITERAL).tolist()):
            if typed.casefold() in (text := _plain(passage.entry.text)).casefold():
                shares[passage.id] = 1 if typed in text else _OTHER_CASE
        found += [shares] if shares else []
    return {id: sum(shares.get(id, 0) for shares in found) / len(found) for each in found for id in each}


def _pasted(index: Transaction, question: Question, pool: Pool, matches: Matches) -> list[str]:
    """An error or a line of code is often pasted with no quotes. It is the longest run of words that a match holds."""
    words = _plain(question.text).split()
    if len(words) <= _PASTE_WORDS or not _NOT_PROSE.search(question.text):
        return []
    ids = np.flatnonzero((matches.words > 0) & pool.wanted)
    longest: list[str] = []
    for passage in index.passages(best_of(ids, matches.words[ids], _READ_FOR_A_PASTE).tolist()):
        text, start = _plain(passage.entry.text), 0
        while start + len(longest) < len(words):
            if " ".join(longer := words[start : start + len(longest) + 1]) in text:
                longest = longer
            else:
                start += 1
    run = " ".join(longest)
    # A run that leaves out an identifier is only the way that the question was put.
    is_paste = all(_plain(literal) in run for literal in question.literals if literal != question.text)
    return [run] if is_paste and len(longest) >= _PASTE_WORDS else []


def _common(lists: list[Ids]) -> Ids:
    common, *others = sorted(lists, key=len) or [np.zeros(0, np.intp)]
    for ids in others:
        common = common[ids.take(ids.searchsorted(common), mode="clip") == common]
    return common


def _plain(text: str) -> str:
    return " ".join(fold(text).split())
