"""How stored words are labelled for a model: the source on one line, and the words behind a bar."""

from typing import TYPE_CHECKING

from everlog.quoting import one_line, quoted
from everlog.times import to_minute

if TYPE_CHECKING:
    from everlog.search import Hit

_VOICES = {"system": "system text", "user": "user", "agent": "agent", "tool": "tool output", "everlog": "summary"}
_FAR_IN = 1_500
"""Characters into a message from which a hit says where it is, since the first page may not hold it."""


def cited(hit: "Hit") -> str:
    voice = _VOICES[hit.origin] + (f" {one_line(hit.speaker, 40)}" if hit.speaker and hit.speaker != hit.role else "")
    facts = [
        to_minute(hit.at),
        voice if hit.kind == "message" else hit.kind if hit.kind == "file" else f"{hit.kind} by {voice}",
        *([f"offset {hit.offset}"] if hit.kind == "message" and hit.offset > _FAR_IN else []),
        *(one_line(remark, 200) for remark in hit.remarks),
    ]
    return f"{hit.ref} ({', '.join(facts)})\n{quoted(hit.text)}"
