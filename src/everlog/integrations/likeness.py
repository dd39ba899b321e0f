"""Tells whether a message from outside is one that is stored, when an erase may have changed the stored one."""

import re
from typing import Literal

from everlog import formats
from everlog.records import ERASED, Json
from everlog.store.lines import dump

Likeness = Literal["equal", "reworded", "unknown", "different"]
"""`reworded` is equal but for what was erased. `unknown` has nothing left to compare."""

_MARK = ERASED.strip("[]")
"""In an id or a tool's name, it stands without its brackets."""
_ESCAPE = re.compile(r"\\++(?:u([0-9a-fA-F]{4})|[nrt])?")
_LAYOUT = re.compile(r"\btext\b|[\W\U00010000-\U0010ffff]")
"""To keep JSON valid, an erase may change its escapes and quotes, or put it all under the key `text`."""


def likeness(kept: Json | None, given: Json) -> Likeness:
    """`kept` is None for a message that was erased whole."""
    if kept is None:
        return "unknown"
    if kept == given:
        return "equal"
    if isinstance(kept.get("content"), list) and isinstance(given.get("content"), list):
        # Signed thinking goes whole, and leaves no mark.
        given = given | {
            "content": [b for b in given["content"] if b.get("type") != "thinking" or b in kept["content"]]
        }
    if kept == given:
        return "reworded"
    if _MARK.encode() not in dump(kept) or kept.get("role") != given.get("role"):
        return "different"
    pieces = _letters(kept).split(_MARK)
    if not _fits(pieces, _letters(given)):
        return "different"
    return "reworded" if any(pieces) else "unknown"


def _letters(message: Json) -> str:
    text = formats.text_of(formats.read(message))
    return _LAYOUT.sub("", _ESCAPE.sub(lambda found: chr(int(found[1], 16)) if found[1] else " ", text))


def _fits(pieces: list[str], text: str) -> bool:
    """Whether `text` is `pieces` in their order, with anything between them."""
    if len(pieces) == 1:
        return text == pieces[0]
    position = len(pieces[0])
    for piece in pieces[1:-1]:
        if (found := text.find(piece, position)) < 0:
            return False
        position = found + len(piece)
    return text.startswith(pieces[0]) and text.endswith(pieces[-1], position)
