"""How much two short texts are about the same thing, with no model."""

import re
import unicodedata
from functools import lru_cache

from everlog.core.words import STOP_WORDS, stem

_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_WORD = rf"(?=([{_UNSPACED}]{{2}}))|([^\W{_UNSPACED}]+)"
"""Left to `re` to compile at its first use, since these ranges take 5 ms."""
_FILLER = STOP_WORDS | set("always must never please s t use used user uses using".split())
"""Stop words, and the words that any rule uses whatever its subject."""


def normalised(text: str) -> str:
    """`text` normalised for comparison: without differences of case, spacing or final punctuation."""
    return " ".join(unicodedata.normalize("NFC", text).casefold().split()).rstrip(".!。") or text


@lru_cache(maxsize=50_000)
def subject(text: str) -> frozenset[str]:
    """The stems of the words that carry meaning. Scripts with no spaces give pairs of characters."""
    matches = re.findall(r"\w+" if text.isascii() else _WORD, normalised(text))
    return frozenset(stem(word) for found in matches if (word := "".join(found)) not in _FILLER)


def overlap(one: str, other: str) -> float:
    """From 0, with no subject in common, to 1."""
    first, second = subject(one), subject(other)
    return 2 * len(first & second) / (len(first) + len(second) or 1)
