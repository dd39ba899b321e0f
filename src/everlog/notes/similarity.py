"""How much two short texts are about the same thing, with no model."""

import re
import unicodedata
from functools import lru_cache

from everlog.core.words import stem

_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_WORD = re.compile(rf"(?=([{_UNSPACED}]{{2}}))|([^\W{_UNSPACED}]+)")
_COMMON_WORDS = (
    "a about all also always am an and any are as at be been but by can did do does don for from had has have he her "
    "his i if in into is it its me must my never no not now of on or our please s she should so t than that the "
    "their them then there they this to us use used user uses using was we were when will with would you your"
)
_COMMON = frozenset(_COMMON_WORDS.split())


def plain(text: str) -> str:
    """What two statements of the same words have in common."""
    return " ".join(unicodedata.normalize("NFC", text).casefold().split()).rstrip(".!。") or text


@lru_cache(maxsize=50_000)
def subject(text: str) -> frozenset[str]:
    """The stems of the words that carry meaning. Scripts with no spaces give pairs of characters."""
    return frozenset(stem(word) for found in _WORD.findall(plain(text)) if (word := "".join(found)) not in _COMMON)


def overlap(one: str, other: str) -> float:
    """From 0, with no subject in common, to 1."""
    first, second = subject(one), subject(other)
    return 2 * len(first & second) / (len(first) + len(second) or 1)
