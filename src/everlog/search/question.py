"""What a query's text asks for: terms, exact strings and dates."""

import re
from datetime import datetime

from everlog.core.frozen import Frozen
from everlog.core.words import STOP_WORDS
from everlog.search.dates import named_dates
from everlog.search.terms import CAPITAL, capital_terms, is_unspaced, terms

_MAX_CHARACTERS = 4_000
_MAX_TERMS = 160
_MAX_LITERALS = 8

_QUOTED = re.compile(r"\"([^\"\n]{3,200})\"|`([^`\n]{2,200})`|“([^”\n]{2,200})”")
_CODE_WORD = re.compile(r"\w[\w./\\:@-]*\w", re.A)
_CODE_MARK = re.compile(
    r"_|[\\@]|::|/.*[./]|\w\w\.[a-z]|\d\.\d+\.\d|[A-Za-z]-?\d{3}|\d[a-f]+\d|^[a-z]{2,}[A-Z][a-z]|(?:[a-z]+[A-Z]){2}"
)
_TWO_CAPITALS = re.compile(r"(?<![\w./-])[A-Z][a-z]+[A-Z][A-Za-z]+(?![\w/-])")
"""Such a word is more often a product, such as GitHub, than an identifier. It counts as one word, as in lower case."""
_SMALL_TALK = frozenset(
    terms(
        "ok okay yes yeah sure thanks thank please hi hello hey great good fine sounds looks go ahead continue let "
        "remind remember recall tell told say said know earlier anything something happen"
    )
)
_ANY_ACTIVITY = frozenset(
    terms(
        "work worked done accomplish achieve discuss talk chat get got went made change busy "
        "progress summary summarise summarize recap session day week thing stuff"
    )
)
"""Beside a date, these words only ask what there was then."""
_INSIDE_A_SENTENCE = re.compile(r"(?<=[\w,] )[\w'’]+")
_ASKS = re.compile(r"[?？]|\A(?:what|where|when|which|who|why|how|tell me|remind me)\b", re.I)
_ASKS_WHEN = re.compile(r"\b(?:when|how long|(?:what|which) (?:year|month|day|date))\b", re.I)


class Question(Frozen):
    text: str
    terms: tuple[str, ...]
    optional: frozenset[str]
    """Those of `terms` that spell a date, are small talk or are only a guess at a name, and so need not be found."""
    minor: frozenset[str]
    """Those that are only a part of a name such as GitHub, and so count for little."""
    dates: tuple[tuple[float, float], ...]
    literals: tuple[str, ...]
    """Strings that are meant as typed: identifiers, paths, quotations, and the whole query."""
    is_sentence: bool
    """It is more than keywords, so its answer may share no word with it."""
    has_identifier: bool
    asks: bool
    asks_when: bool

    @property
    def is_about_a_date(self) -> bool:
        """Whether it only asks what there was at some date, as "what did we do on Monday?" does."""
        return bool(self.dates) and not self.terms

    @property
    def required(self) -> list[str]:
        return [term for term in self.terms if term not in self.optional]


def read_question(text: str, now: datetime) -> Question:
    text = text.strip()[:_MAX_CHARACTERS]
    dates, undated = named_dates(text, now)
    names = _names(text)
    found = list(dict.fromkeys(terms(text) + names))[:_MAX_TERMS]
    optional = set(found).difference(terms(undated), names) | _SMALL_TALK.intersection(found)
    minor = set(found).difference(terms(_TWO_CAPITALS.sub(lambda name: name[0].lower(), text)), names)
    words = text.casefold().split()
    if dates and not STOP_WORDS.isdisjoint(words) and (optional | _ANY_ACTIVITY).issuperset(found):
        found = []  # Or a listing that prints the date would match better than what was done on it.
    literals = ["".join(groups) for groups in _QUOTED.findall(text)]
    literals += (word for word in _CODE_WORD.findall(text) if _CODE_MARK.search(word[:200]))
    has_identifier = bool(literals)
    literals += [text] if (len(words) > 1 and found) or len(found) > 1 + len(minor) else []
    if not dates and optional.issuperset(found):  # As in "who is will", the last stop word may be the subject.
        found += [CAPITAL + word for word in re.findall(r"\w+", text.casefold()) if word in STOP_WORDS][-1:]
        optional.update(found)
    has_grammar = len(words) > 2 and (text.endswith("?") or not STOP_WORDS.isdisjoint(words))
    return Question(
        text=text,
        terms=tuple(found),
        optional=frozenset(optional | minor),
        minor=frozenset(minor),
        dates=tuple(dates),
        literals=tuple(dict.fromkeys(literals))[:_MAX_LITERALS],
        is_sentence=len(found) > 12 if is_unspaced(text) else has_grammar,
        has_identifier=has_identifier,
        asks=bool(_ASKS.search(text)),
        asks_when=bool(_ASKS_WHEN.search(text)),
    )


def _names(text: str) -> list[str]:
    """The terms of stop words with a capital that neither a sentence's start nor capitals throughout explain."""
    has_lower_case = any(word.islower() for word in text.split())
    return capital_terms(" ".join(_INSIDE_A_SENTENCE.findall(text))) if has_lower_case else []


def without_names(text: str, names: set[str]) -> str:
    """`text` without the words whose terms are all among `names`, unless that leaves no term."""
    words = text.split()
    rest = " ".join(word for word in words if not (found := terms(word)) or not names.issuperset(found))
    return rest if terms(rest) else text
