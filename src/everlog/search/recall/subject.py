"""Whether a prompt has a subject of its own. "Fix the tests" has none: only its session knows what it is about."""

import re

import numpy as np

from everlog.search.corpus import Corpus
from everlog.search.index.base import Postings
from everlog.search.question import Question
from everlog.search.terms import terms

ROUTINE = frozenset(
    terms(
        "add address again back branch broken bug build change check code comment commit conflict create debug diff "
        "done error fail failure feedback file finish first fix format get give got issue keep last lint look "
        "main make merge mind need new never next one open pass pr problem pull push rebase retry review run see show "
        "start still stop take test thing think try undo update use want way work wrong"
    )
)
"""Words that come up in any piece of work."""
FILLER = frozenset(
    terms("please ok okay yes yeah yep let need want also well now maybe thanks think look see get got go like sure")
    + terms("use make continue ahead good great nice hmm oh actually told said")
)
"""Words that add nothing to an instruction."""
_WIDESPREAD, _FEW_SESSIONS = 0.3, 4
"""A word that is in more than this share of a store's sessions, and in more than a few, is routine there."""
_ABOUT_THE_USER = (
    r"(?i)\b(?:know|remember|learn(?:ed|t)|recall|have|stored?|saved) (?:\w+ ){0,2}(?:about|on|of) me\b|\bwho am i\b"
    r"|\b(?:tell me about|describe) (?:myself|me)\b|\bwhat are my preferences\W*$"
    r"|\bhave i told you(?: about myself)?\W*$"
)

_OWN_PAST = r"(?i)\b(?:did|have|had|was|were) (?:i|we|my|our)\b|\b(?:i|we)(?:['’]ve| have| had| was| were| \w+ed)\b"


def own_terms(question: Question) -> list[str]:
    return [term for term in question.required if term not in ROUTINE]


def distinctive_terms(question: Question, corpus: Corpus, postings: Postings) -> list[str]:
    """Those of its own terms that tell one of the store's sessions from the others."""
    most = max(_FEW_SESSIONS, _WIDESPREAD * np.count_nonzero(corpus.group_terms[1:]))

    def sessions_with(term: str) -> int:
        ids = postings[term][0]
        return len({*corpus.attributes["group"][ids[corpus.readable[ids]]].tolist()})

    return [term for term in own_terms(question) if term not in postings or sessions_with(term) <= most]


def asks_about_the_user(question: Question) -> bool:
    return re.search(_ABOUT_THE_USER, question.text[:200]) is not None


def asks_about_own_past(question: Question) -> bool:
    return re.search(_OWN_PAST, question.text[:400]) is not None
