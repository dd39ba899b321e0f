"""Finds the passages that contain a question's identifiers, quotations and pasted lines as they were typed."""

import re
from collections import defaultdict

import numpy as np

from everlog.search.corpus import Corpus
from everlog.search.index.base import Ids
from everlog.search.index.interface import Transaction
from everlog.search.question import Question
from everlog.search.ranking.matches import Matches, best_of
from everlog.search.terms import fold, terms

_READ_FOR_A_LITERAL = 100
_READ_FOR_A_PASTE = 30
_PASTE_WORDS = 4
_OTHER_CASE = 0.6
_NOT_PROSE = re.compile(r"[:=\[\]{}<>|_\\]|\w\(|error|fail|exception|fatal", re.I)


def literal_shares(index: Transaction, question: Question, corpus: Corpus, matches: Matches) -> dict[int, float]:
    """From 0 to 1 for each passage that holds one of the question's literals.

    A literal counts by its share of the question's weight: fully if it is the query, and little if it is in passing.
    """
    total = sum(term.weight for term in matches.terms if len(term.ids))
    found: dict[int, float] = defaultdict(float)
    for literal in dict.fromkeys([*question.literals, *_pasted(index, question, corpus, matches)]):
        wanted = set(terms(literal))
        own = [term for term in matches.terms if term.text in wanted]
        ids = _common([term.ids for term in own])
        if not len(ids := ids[corpus.wanted[ids]]):
            continue
        typed, share = _plain(literal), (sum(term.weight for term in own) / total) ** 2
        for passage in index.passages(best_of(ids, matches.words[ids], _READ_FOR_A_LITERAL).tolist()):
            if typed.casefold() in (text := _plain(passage.entry.text)).casefold():
                found[passage.id] += share * (1 if typed in text else _OTHER_CASE)
    return {id: min(share, 1) for id, share in found.items()}


def _pasted(index: Transaction, question: Question, corpus: Corpus, matches: Matches) -> list[str]:
    """An error or a line of code is often pasted with no quotes. It is the longest run of words that a match holds."""
    words = _plain(question.text).split()
    if len(words) <= _PASTE_WORDS or not _NOT_PROSE.search(question.text):
        return []
    ids = np.flatnonzero((matches.words > 0) & corpus.wanted)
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
