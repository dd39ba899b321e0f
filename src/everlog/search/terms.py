"""Turns text in any script, and code, into the terms that are indexed and looked up."""

import re
import unicodedata
from functools import lru_cache
from itertools import chain, pairwise

from everlog.core.words import STOP_WORDS, stem

CAPITAL = "^"
"""Starts the term of a stop word that has a capital, and so may be a name: Will, Don, IT, US."""

_MAX_TERM = 48
_MAX_CACHED_CHAIN = 200
_SHORT_HASH = 7

# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul: scripts in which a space does not mark each word.
_UNSPACED = (
    "\u0e01-\u0eff\u1000-\u109f\u1780-\u17d3\u3005\u3041-\u30fa\u30fc\u3400-\u9fff\uac00-\ud7a3\U00020000-\U000323af"
)
_LETTER = r"\w\u0900-\u0963\u0970-\u0dff"  # Indic vowel signs belong to their word, but are not in \w.
_CHAIN = re.compile(rf"[{_LETTER}]+(?:(?:[./\\:@-]{{1,3}})[{_LETTER}]+)*")
_JOINT = re.compile(r"[./\\:@-]+")
_PART = re.compile(r"_+|(?<=[a-z])(?=[A-Z])|(?<=[A-Z0-9])(?=[A-Z][a-z]{2})")
_ACCENT = re.compile("[\u0300-\u036f\u0591-\u05bd\u064b-\u0652\u00ad\u200c\u200d]")
_CLITIC = re.compile(r"(?<=\w)['’](?:s|t|d|m|re|ve|ll)\b", re.I)
_CAPITALISED = re.compile(r"[A-Z](?<!\w.)[A-Za-z]+\b(?!['’]t)")  # A leading \b would make the scan slow.
_SIGN_AFTER = r"(?<![\w+#])[A-Za-z]{1,10}(?:\+\+|#)(?![A-Za-z_+#])"
_SIGN_BEFORE = re.compile(r"(?<![\w.$@/-])(--?|[.$@])([A-Za-z][\w-]{0,40})")
"""Signs that make a name another name: C++ and C# are not C, and `.env`, `--force` and `$PATH` are more than words."""
_HASH = re.compile(r"(?=[a-f]*\d)(?=\d*[a-f])[0-9a-f]{8,64}")
_UNDECOMPOSED = str.maketrans("øØłŁđĐı", "oOlLdDi")


def terms(text: str) -> list[str]:
    """Every term of `text`, with repeats. A term holds no white space, and never starts with punctuation."""
    return list(chain(*[(_of_short_word if len(word) < _MAX_TERM else _of_word)(word) for word in text.split()]))


def capital_terms(text: str) -> list[str]:
    return [CAPITAL + word for word in map(str.lower, _CAPITALISED.findall(text)) if word in STOP_WORDS]


def fold(text: str) -> str:
    """`text` without accents, and with one form for wide, narrow and composed letters."""
    if text.isascii():
        return text
    bare = _ACCENT.sub("", unicodedata.normalize("NFKD", text))
    return unicodedata.normalize("NFC", bare).translate(_UNDECOMPOSED)


def is_unspaced(text: str) -> bool:
    """Whether `text` is mostly in a script such as Chinese."""
    return not text.isascii() and 4 * sum(map(len, _unspaced_run().findall(text))) > len(text)


@lru_cache(maxsize=1)
def _unspaced_run() -> re.Pattern[str]:
    return re.compile(f"([{_UNSPACED}]+)")  # Compiled late: these ranges take milliseconds, which hooks lack.


def _of_word(word: str) -> tuple[str, ...]:
    word = fold(word)
    found: list[str] = []
    if not word.isalnum():
        word = _CLITIC.sub("", word)
        found += [name.casefold() + sign for sign, name in _SIGN_BEFORE.findall(word)]
        if "++" in word or "#" in word:
            found += map(str.casefold, re.findall(_SIGN_AFTER, word))
            word = re.sub(_SIGN_AFTER, " ", word)
    for place, piece in enumerate([word] if word.isascii() else _unspaced_run().split(word)):
        if place % 2:
            found += [*piece, *map("".join, pairwise(piece))]
        else:
            for each in _CHAIN.findall(piece):
                found += _of_short_chain(each) if len(each) <= _MAX_CACHED_CHAIN else _of_chain(each)
    return tuple(found)


def _of_chain(text: str) -> list[str]:
    """A plain word gives its stem. `src/getUser.py` gives its parts, and each two parts that touch."""
    names = [[part.casefold() for part in _PART.split(name) if part] for name in _JOINT.split(text)]
    parts = list(chain.from_iterable(names))
    words = [part for part in parts if part not in STOP_WORDS]
    words += map("".join, pairwise(parts))
    words += ("".join(name) for name in names if len(name) > 2)
    short_hashes = [part[:_SHORT_HASH] for part in parts if _HASH.fullmatch(part)]
    return [stem(word[:_MAX_TERM]) for word in words + short_hashes]


_of_short_word, _of_short_chain = lru_cache(maxsize=30_000)(_of_word), lru_cache(maxsize=30_000)(_of_chain)
