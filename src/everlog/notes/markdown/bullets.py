"""A bullet with everlog's metadata in a comment: `- Use tabs. <!-- everlog {"id":"k3x9q2ab"} -->`."""

import json
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, get_args

from everlog.core.errors import EverlogError
from everlog.core.escaping import encodable
from everlog.core.masking import mask
from everlog.core.records import Json, Origin
from everlog.core.visibility import LEVELS
from everlog.notes.markdown.lines import BULLET
from everlog.notes.note import LINK_KINDS, Author, NoteKind, NoteState

MARK = "<!-- everlog"
DAMAGED: Json = {"privacy": "local", "damaged": True}
"""The fields of a comment that cannot be read. It may have marked its text as local, so it does now."""

_RESPACED = r"(?i:everlog)(?=\s*\{)"
_COMMENT = re.compile(rf" ?<!--(?:(?: everlog\b|[^\S\r\n]*{_RESPACED})([^<>\r\n]*)(>?)|(?=\s+{_RESPACED}))")
"""An everlog comment, however an editor has spaced it. Group 2, the `>`, is empty if it was wrapped or cut."""
_REMNANT = re.compile(
    r"""(?i:everlog)\s*\\?\{|(?:["'“”’;\]]|true)\\?\}\s*\\?[-–—]+(?:>|&gt;)|\S <!-{0,2} ?[everlog]{0,6}\s*$""", re.M
)
"""What is left of a comment whose opening was deleted, escaped, misspelt or cut short."""
_OUR_OPENER = re.compile(r"<(?=!--\s*everlog)", re.I)
_OPENER = re.compile(r"<(\\*!--)")
_ESCAPED_OPENER = re.compile(r"<\\(\\*!--)")
_ID = re.compile(r"[a-z0-9]{1,40}")
_ID_FIELD = re.compile(r'"id": ?"([a-z0-9]{1,40})"')
_TIMES = ("at", "repeated", "until")
_TEXTS = ("key", "why", "source", "quote", "session", "agent", "project", "replaced_by", "cause", "heading", "flush")
_ACCESS = ("privacy", "agent", "session", "project")
"""The fields that limit who is shown the text."""
_CHOICES: dict[str, tuple[Any, ...]] = {
    "privacy": LEVELS,
    "kind": get_args(NoteKind),
    "state": get_args(NoteState),
    "origin": get_args(Origin),
    "author": get_args(Author),
    "confidence": ("stated", "inferred"),
    "pinned": (True, False),
    "typed": (True, False),
}


def checked_text(text: str, what: str, limit: int) -> str:
    """`text` as it will be stored: trimmed, with plain line ends and no secrets. `what` names it in an error."""
    if not isinstance(text, str) or not text.strip():
        raise EverlogError(f"The {what} is empty or is not text. Say it in a few words.")
    if len(text) > limit:
        raise EverlogError(
            f"The {what} has {len(text):,} characters, and the limit is {limit:,}. "
            "Shorten it, or put the long text in a topic file and link to that."
        )
    lines = re.split(r"\r\n?|\n", mask(encodable(text)).strip())
    return "\n".join(line if line.strip() else "" for line in lines)


def write_bullet(text: str, fields: Json) -> str:
    """A bullet with `fields` in a comment at the end of its first line. A `<!--` in `text` is escaped."""
    first, *rest = _OPENER.sub(r"<\\\1", text).split("\n")
    data = json.dumps(
        {name: value for name, value in fields.items() if value},
        ensure_ascii=False,
        separators=(",", ":"),
        default=datetime.isoformat,
    )
    comment = data.replace("<", r"\u003c").replace(">", r"\u003e")
    return f"- {first} {MARK} {comment} -->\n" + "".join(f"  {line}\n" if line else "\n" for line in rest)


def bullet_text(lines: Sequence[str]) -> str:
    """What a list item says, without its marker, indentation or comment."""
    marker = BULLET.match(lines[0].rstrip("\r\n"))
    width = marker.end() if marker else 0
    rest = (line[1:] if line[0] == "\t" else line[:width].lstrip(" ") + line[width:] for line in lines[1:])
    return without_comments("\n".join(line.rstrip("\r\n") for line in (lines[0][width:], *rest))).strip()


def without_comments(text: str) -> str:
    if "<!--" in text:
        text = _COMMENT.sub("", text)
    return _ESCAPED_OPENER.sub(r"<\1", text) if "<\\" in text else text


def escape_comments(text: str) -> str:
    """The text of a whole file, with a backslash in whatever would be read as an everlog comment."""
    return _OUR_OPENER.sub(r"<\\", text)


def comments(text: str) -> list[Json]:
    """The fields of each comment in `text`."""
    found = _COMMENT.finditer(text) if "<!--" in text else ()
    return [_fields(comment[1]) if comment[2] else DAMAGED for comment in found]


def has_comment(text: str) -> bool:
    return "<!--" in text and _COMMENT.search(text) is not None


def ids_in(text: str) -> list[str]:
    """The ids in the comments of `text`, and perhaps a few more that only look like one."""
    return _ID_FIELD.findall(text)


def has_remnant(text: str) -> bool:
    return _REMNANT.search(text) is not None


def before_remnant(text: str) -> str:
    """A bullet's text up to where a damaged comment may begin."""
    return re.split(r"<!|&lt;|everlog\s*\{", text, maxsplit=1)[0]


@lru_cache(maxsize=1024)
def resembles(word: str, wanted: str) -> bool:
    """Whether `word` is `wanted`, but for case and a slip of the keyboard."""
    from difflib import get_close_matches  # Imported late: most files give a hook no need of it.

    return bool(get_close_matches(word.casefold(), [wanted], cutoff=0.8))


def with_times(fields: Json) -> Json:
    return fields | {name: datetime.fromisoformat(fields[name]).astimezone(UTC) for name in _TIMES if name in fields}


def _fields(source: str) -> Json:
    try:
        fields = _DECODER.decode(source.removesuffix("--"))
        lacks_privacy = "at" in fields and "privacy" not in fields  # everlog always writes both.
        is_valid = all(_is_valid(name, value) for name, value in fields.items()) and not lacks_privacy
        return with_times(fields or {"privacy": "private"}) if is_valid else DAMAGED
    except (ValueError, TypeError, AttributeError, OverflowError, OSError, RecursionError):
        return DAMAGED


def _without_duplicates(pairs: list[tuple[str, Any]]) -> Json:
    if len(fields := dict(pairs)) < len(pairs):
        raise ValueError("A field is given twice.")
    return fields


_DECODER = json.JSONDecoder(object_pairs_hook=_without_duplicates)


def _is_valid(name: str, value: Any) -> bool:
    """An unknown name passes, as a later version may have written it, unless it is a misspelt `_ACCESS` field."""
    if name in _CHOICES:
        return value in _CHOICES[name]
    if name == "id":
        return _ID.fullmatch(value) is not None
    if name == "tags":
        return isinstance(value, list) and all(isinstance(tag, str) for tag in value)
    if name == "links":
        return all(kind in LINK_KINDS and isinstance(ref, str) for kind, ref in value)
    if name in _TEXTS or name in _TIMES:
        return isinstance(value, str)
    return not any(resembles(name.strip(), each) for each in (*_ACCESS, "private"))
