"""Cuts a long text down to its start, its end and its errors, and says where the rest is."""

import re
from itertools import islice

from everlog.context.ledger.outcome import ERROR_LINE

_HEAD, _ERRORS = 0.55, 0.2
_SEARCHED = 200_000
_MEDIA_LABEL = re.compile(r"^\[(?:image|audio|document)\b", re.M)


def clip(text: str, characters: int, ref: str, *, drops_media: bool = False) -> str:
    pointer = f'memory_get("{ref}")'
    if len(text) <= characters + len(pointer) + 40:
        is_poorer = drops_media and _MEDIA_LABEL.search(text)
        return f"{text}\n[attachment left out; it is stored in {ref}]" if is_poorer else text
    head = _whole_lines(text[: int(characters * _HEAD)], at_end=True)
    middle = text[len(head) : len(head) + _SEARCHED]
    errors = "\n".join(found[0].strip()[:160] for found in islice(ERROR_LINE.finditer(middle), 3))
    errors = errors[: int(characters * _ERRORS)] if characters >= 400 else ""
    tail = _whole_lines(text[len(text) - (characters - len(head) - len(errors)) :], at_end=False)
    gap = f"[… {len(text) - len(head) - len(tail):,} characters left out; {pointer} has them …]"
    return "\n".join(filter(None, (head, gap, f"{errors}\n[…]" if errors and errors not in tail else "", tail)))


def _whole_lines(piece: str, *, at_end: bool) -> str:
    """Drop the line that was cut, unless that is much of the piece."""
    kept = piece.rpartition("\n")[0] if at_end else piece.partition("\n")[2]
    return kept if len(kept) > len(piece) * 0.6 else piece
