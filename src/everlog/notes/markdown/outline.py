"""The outline of a Markdown text, by line number, so that one part can change and the rest keep its bytes."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import pairwise
from typing import TYPE_CHECKING, Literal, NamedTuple

from everlog.notes.markdown.frontmatter import front_matter_end

if TYPE_CHECKING:
    from markdown_it import MarkdownIt


_HEADING = re.compile(r" {0,3}(#{1,6})(?:\s|$)")
_PLAIN_START = re.compile(r"- (?![-\s])|#{1,6} ")
_PLAIN_REST = re.compile(r"\s*$|  (?!\s*(?:```|~~~))")
_KINDS: dict[str, "BlockKind"] = {"heading_open": "heading", "list_item_open": "item"}

BlockKind = Literal["heading", "item", "other"]


class MarkdownBlock(NamedTuple):
    """A top-level block that starts at line `start`, from 0, and stops before `end`."""

    kind: BlockKind
    start: int
    end: int


def heading_of(lines: Sequence[str], block: MarkdownBlock) -> tuple[int, str]:
    """A heading's level and title."""
    line = lines[block.start]
    if found := _HEADING.match(line):
        title = line[found.end() :].strip()
        bare = title.rstrip("#")
        return len(found[1]), bare.strip() if bare.endswith(" ") else title
    return 1 if "=" in lines[block.end - 1] else 2, line.strip()


def blocks(lines: Sequence[str]) -> list[MarkdownBlock]:
    """The headings, list items and other blocks after the front matter.

    everlog appends only headings and bullets, so the run of those at the end of a file is read without the parser.
    That spares a hook the parser's import, and keeps an unclosed code fence from swallowing later notes.
    """
    start = front_matter_end(lines)
    plain = _plain_starts(lines, start)
    found = list(_parsed(lines, start, plain[0] if plain else len(lines)))
    found += [
        MarkdownBlock("item" if lines[a][0] == "-" else "heading", a, b) for a, b in pairwise([*plain, len(lines)])
    ]
    return [block if block.end - block.start == 1 else _trimmed(block, lines) for block in found]


def _plain_starts(lines: Sequence[str], start: int) -> list[int]:
    """The first line of each heading and bullet in the run of them that ends the file."""
    starts, is_continued = [], False
    for number in range(len(lines) - 1, start - 1, -1):
        line = lines[number]
        if "-->" in line and "<!--" not in line:
            break
        if _PLAIN_START.match(line) and not (is_continued and line[0] == "#"):
            starts.append(number)
            is_continued = False
        elif _PLAIN_REST.match(line):
            is_continued = is_continued or not line.isspace()
        else:
            break
    return starts[::-1]


def _parsed(lines: Sequence[str], start: int, end: int) -> Iterator[MarkdownBlock]:
    text = "".join(lines[start:end]).replace("\xa0", " ")  # A list pasted from a web page has these after its bullets.
    for token in _parser().parse(text) if text.strip() else ():
        is_top = token.level == (token.type == "list_item_open") and not token.type.endswith("_list_open")
        if token.map and is_top:
            yield MarkdownBlock(_KINDS.get(token.type, "other"), start + token.map[0], start + token.map[1])


def _trimmed(block: MarkdownBlock, lines: Sequence[str]) -> MarkdownBlock:
    end = block.end
    while end > block.start + 1 and lines[end - 1].isspace():
        end -= 1
    return block._replace(end=end)


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    return MarkdownIt("commonmark", {"maxNesting": 100}).disable(["inline", "reference"])
