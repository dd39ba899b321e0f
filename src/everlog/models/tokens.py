"""Token counts, exact for OpenAI's current models and close for others, with no network."""

import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path

Count = Callable[[str], int]

_CHUNK = 10_000
"""Characters encoded at a time: the encoder is worse than linear on one long run of letters."""
_SAMPLED_ABOVE = 4_000_000
"""Characters. Longer text fits no window, so its count is extrapolated from a sample of chunks."""

_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_LEAD, _CONTRACTION = r"[^\r\n\p{L}\p{N}]?", r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
_O200K_SPLIT = (
    f"{_LEAD}{_UPPER}*{_LOWER}+{_CONTRACTION}|{_LEAD}{_UPPER}+{_LOWER}*{_CONTRACTION}"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)

_loading = threading.Lock()


def count(text: str) -> int:
    """Tokens in the o200k vocabulary. The first call takes about half a second."""
    encode = _encoder()
    if len(text) <= _CHUNK:
        return len(encode(text))
    every = 1 + len(text) // _SAMPLED_ABOVE
    return every * sum(len(encode(text[at : at + _CHUNK])) for at in range(0, len(text), _CHUNK * every))


def estimate(text: str) -> int:
    """A count that needs no vocabulary and errs high, for hooks."""
    return -(-len(text.encode("utf-8", "replace")) // 3)


@cache
def _encoder() -> Callable[[str], list[int]]:
    with _loading:  # `cache` alone would let each of a server's first requests load a copy of its own.
        return _load_encoder()


@cache
def _load_encoder() -> Callable[[str], list[int]]:
    import gzip
    from binascii import a2b_base64

    import tiktoken

    words = gzip.decompress(Path(__file__).with_name("o200k_base.tiktoken.gz").read_bytes()).split()
    ranks = dict(zip(map(a2b_base64, words[::2]), map(int, words[1::2]), strict=True))
    return tiktoken.Encoding(
        "o200k_base", pat_str=_O200K_SPLIT, mergeable_ranks=ranks, special_tokens={}
    ).encode_ordinary
