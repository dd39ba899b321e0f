"""Changes one value in JSON or JSON5 text, and leaves every other character, comments included, as it was.

The text must be valid. A path is a sequence of keys and list positions.
"""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

KeyPath = Sequence[str | int]

_TOKEN = re.compile(
    r"""//[^\r\n]*|/\*.*?\*/|("(?:[^"\\]++|\\.)*+"|'(?:[^'\\]++|\\.)*+'|[{}\[\],:]|[^\s{}\[\],:/]+)""", re.S
)


@dataclass(frozen=True, slots=True)
class _Member:
    key: str | int
    start: int
    value: int
    end: int
    comma: int | None


def put(text: str, path: KeyPath, value: object) -> str:
    """Set the value at `path`, whose parent exists. A position past the end of a list appends."""
    opening = _locate(text, path[:-1])
    members, close = _members(text, opening)
    unit = found[1] if (found := re.search(r"\n([ \t]+)[\"'\w]", text)) else "  "
    outer = _indent_at(text, opening)
    indent = _indent_at(text, members[-1].start) if members and "\n" in text[opening:close] else outer + unit
    shown = json.dumps(value, indent=unit, ensure_ascii=False).replace("\n", "\n" + indent)
    if old := _named(members, path[-1]):
        return text[: old.value] + shown + text[old.end :]
    entry = f"\n{indent}" + (f"{json.dumps(path[-1])}: " if isinstance(path[-1], str) else "") + shown
    end = len(text[:close].rstrip())
    if not members:
        return f"{text[:end]}{entry}\n{outer}{text[close:]}"
    if members[-1].comma is not None:
        return f"{text[:end]}{entry},{text[end:]}"
    return f"{text[: members[-1].end]},{text[members[-1].end : end]}{entry}{text[end:]}"


def delete(text: str, path: KeyPath) -> str:
    opening = _locate(text, path[:-1])
    members, close = _members(text, opening)
    member = _named(members, path[-1])
    assert member is not None
    before = text[: member.start].rstrip()
    after = text[(member.end if member.comma is None else member.comma + 1) :]
    if len(before) == opening + 1 and len(after.lstrip()) == len(text) - close:
        return before + after.lstrip()
    if member.comma is None and len(members) > 1 and (comma := members[-2].comma):
        before = before[:comma] + before[comma + 1 :]
    # What follows must not land inside a comment that stood on the line above.
    *_, last = _TOKEN.finditer(text, opening, member.start)
    needs_break = last[0].startswith("//") and not after.startswith(("\n", "\r"))
    return before + ("\n" if needs_break else "") + after


def _tokens(text: str, start: int) -> Iterator[re.Match[str]]:
    return (found for found in _TOKEN.finditer(text, start) if found[1])


def _locate(text: str, path: KeyPath) -> int:
    position = next(_tokens(text, 0)).start()
    for key in path:
        member = _named(_members(text, position)[0], key)
        assert member is not None
        position = member.value
    return position


def _named(members: list[_Member], key: str | int) -> _Member | None:
    """Of two with the same key, the last one counts."""
    return next((member for member in reversed(members) if member.key == key), None)


def _members(text: str, opening: int) -> tuple[list[_Member], int]:
    """The members of the object or list that starts at `opening`, and where it closes."""
    members: list[_Member] = []
    own: list[re.Match[str]] = []
    depth = 0
    for token in _tokens(text, opening + 1):
        if depth or token[0] not in (",", "}", "]"):
            depth += (token[0] in ("{", "[")) - (token[0] in ("}", "]"))
            own[3:] = [token]  # The key, the colon, the value's first token and its last are all that matter.
            continue
        if own:
            key, value = (own[0][0].strip("\"'"), own[2]) if text[opening] == "{" else (len(members), own[0])
            comma = token.start() if token[0] == "," else None
            members.append(_Member(key, own[0].start(), value.start(), own[-1].end(), comma))
        if token[0] != ",":
            break
        own = []
    return members, token.start()


def _indent_at(text: str, position: int) -> str:
    line = text[text.rfind("\n", 0, position) + 1 : position]
    return line[: len(line) - len(line.lstrip())]
