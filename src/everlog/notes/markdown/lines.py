"""A Markdown text as numbered lines: their endings, code fences, and what git leaves in a merge conflict."""

import re
from collections.abc import Sequence
from typing import NamedTuple

BULLET = re.compile(r"[ \t]*(?:[-*+]|\d{1,9}[.)])(?:[ \t\xa0]+|$)")
CONFLICT_MARKER = re.compile(r"([<|>])\1{6}(?:\s|$)|={7}\s*$")

_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_CODE_FENCE = re.compile(r" {0,3}(`{3,}|~{3,})")


class Conflict(NamedTuple):
    """The lines of a file, from 0, that an unresolved merge added and that neither side wrote."""

    markers: list[int]
    base: set[int]
    """In git's diff3 style, the old text that both sides changed."""


def split_lines(text: str) -> list[str]:
    """The lines as an editor numbers them, each with its own ending."""
    if "\r" in text:
        return _LINE.findall(text)
    *ended, last = text.split("\n")  # Much quicker than the pattern.
    return [line + "\n" for line in ended] + ([last] if last else [])


def line_ending(text: str) -> str:
    return "\r\n" if "\r\n" in text else "\n"


def outside_code(lines: Sequence[str], numbers: list[int]) -> list[int]:
    """Those of `numbers` whose lines are not between code fences. A fence that is never closed encloses nothing."""
    code: set[int] = set()
    opening, start = "", 0
    for number, line in enumerate(lines if numbers else ()):
        if (fence := _CODE_FENCE.match(line)) and not opening:
            opening, start = fence[1], number
        elif fence and fence[1].startswith(opening):
            code.update(range(start, number))
            opening = ""
    return [number for number in numbers if number not in code]


def find_conflict(lines: Sequence[str]) -> Conflict:
    """Also finds the markers that are left after some were deleted. `=======` may be a heading's underline instead."""
    conflict, previous = Conflict([], set()), -1
    found = outside_code(
        lines, [n for n, line in enumerate(lines) if line[0] in "<|=>" and CONFLICT_MARKER.match(line)]
    )
    for number, following in zip(found, [*(lines[n][0] for n in found[1:]), ""], strict=False):
        opened = lines[previous][0] if previous >= 0 else ""
        is_after_bullet = number > 0 and BULLET.match(lines[number - 1])
        if lines[number][0] != "=" or opened in ("<", "|") or following == ">" or is_after_bullet:
            if opened == "|" and lines[number][0] == "=":
                conflict.base.update(range(previous + 1, number))
            conflict.markers.append(previous := number)
    return conflict
