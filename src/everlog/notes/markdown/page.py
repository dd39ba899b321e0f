"""A Markdown document as sections, each with its own privacy."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from everlog.core.records import Document, Json, Privacy
from everlog.core.visibility import Reader, strictest
from everlog.notes import locations
from everlog.notes.markdown.bullets import bullet_text, comments, has_comment, without_comments
from everlog.notes.markdown.outline import BULLET, Block, blocks, declared_privacy, heading_of, split_lines

_CLOCK = re.compile(r"\A(?:\d{4}-\d\d-\d\d )?\d\d:\d\d ")
_LEAD_IN = re.compile(r".*[:：][*_]*|(\*\*|__).*\1")
_HASHTAG = re.compile(r"(?<!\S)#([^\W\d][\w-]*)")


class Section(NamedTuple):
    """A note, a journal entry, or what else stands between two headings. Its lines are `start` to before `end`."""

    start: int
    end: int
    text: str
    is_bullet: bool
    fields: Json
    """From its comment."""
    privacy: Privacy
    heading: str | None
    """The title of the nearest heading before it, or in it."""
    level: int = 0
    """The level of the heading that it opens with, if it does."""
    context: str | None = None
    """What a bullet here, or just after here, is to be read with: `Staging > Never do these:`."""

    @property
    def tags(self) -> tuple[str, ...]:
        return tags_of(self.text, self.fields.get("tags", ()))

    @property
    def is_bare_heading(self) -> bool:
        return bool(self.level) and self.end - self.start == 1

    def is_visible(self, reader: Reader) -> bool:
        session, agent = self.fields.get("session"), self.fields.get("agent")
        return reader.may_see(
            self.privacy, kind="note" if "id" in self.fields else "file", session=session, agent=agent
        )

    def ref(self, path: str) -> str:
        return f"{path}:{self.end}" if self.end - self.start == 1 else f"{path}:{self.start + 1}-{self.end}"


class Page:
    """A document, read. `earlier` is another version of it, whose unchanged bullets need no second reading."""

    def __init__(self, document: Document, earlier: "Page | None" = None) -> None:
        self.document = document
        self.path = document.path
        self.lines = split_lines(document.text)
        self._declared = declared_privacy(self.lines)
        self.privacy: Privacy = self._declared or "private"
        self._is_journal = locations.is_journal(self.path)
        self._holds_notes = locations.holds_notes(self.path)
        self._bullets: dict[str, tuple[str, Json, Privacy]] = {}
        is_alike = earlier is not None and earlier._declared == self._declared
        found = blocks(self.lines)
        self.has_one_title = sum(heading_of(self.lines, b)[0] == 1 for b in found if b.kind == "heading") <= 1
        """Then that heading names the file, and says nothing about what stands under another."""
        self.sections = list(self._sections(found, earlier._bullets if earlier and is_alike else {}))

    def _sections(self, found: list[Block], known: dict[str, tuple[str, Json, Privacy]]) -> Iterator[Section]:
        above: dict[int, str] = {}
        run: list[Block] = []
        prose = Section(0, 0, "", False, {}, self.privacy, None)
        for block in found:
            is_bullet = block.kind == "item" and (
                self._holds_notes or has_comment("".join(self.lines[block.start : block.end]))
            )
            if run and (is_bullet or block.kind == "heading"):
                yield (prose := self._prose(run, above))
                run = []
            if block.kind == "heading":
                level, title = heading_of(self.lines, block)
                above = {each: above[each] for each in above if each < level} | {level: without_comments(title)}
            if not is_bullet:
                run.append(block)
                continue
            for start, end in _own_bullets(self.lines, block):
                source = "".join(self.lines[start:end])
                text, fields, privacy = self._bullets[source] = known.get(source) or self._bullet(source, start, end)
                yield Section(start, end, text, True, fields, privacy, prose.heading, context=prose.context)
        if run:
            yield self._prose(run, above)

    def _bullet(self, source: str, start: int, end: int) -> tuple[str, Json, Privacy]:
        found, text = comments(source), bullet_text(self.lines[start:end])
        if found and self._is_journal:
            text = _CLOCK.sub("", text)
        return text, found[0] if found else {}, self._privacy(found, self._declared)

    def _prose(self, run: Sequence[Block], above: dict[int, str]) -> Section:
        """`above` holds the titles of the headings that it stands under, by level."""
        start, end = run[0].start, run[-1].end
        source = "".join(self.lines[start:end])
        text = without_comments(source).replace("\r\n", "\n").rstrip()
        # A note that lost its bullet in an editor still keeps its words from those it was kept from.
        found = comments(source)
        fields = next(({"agent": each["agent"]} for each in found if "agent" in each), {})
        privacy, level = self._privacy(found, self.privacy), max(above) if run[0].kind == "heading" else 0
        titles = [title for at, title in above.items() if not (at == 1 and len(above) > 1 and self.has_one_title)]
        last = self.lines[end - 1].strip()
        lead_in = [last] if run[-1].kind != "heading" and not found and _LEAD_IN.fullmatch(last[-200:]) else []
        context = " > ".join(part[-200:] for part in [*titles, *lead_in] if part) or None
        return Section(start, end, text, False, fields, privacy, above[max(above)] if above else None, level, context)

    def _privacy(self, found: Sequence[Json], limit: Privacy | None) -> Privacy:
        levels = [fields.get("privacy", "private") for fields in found]
        return strictest(*levels, limit or "shared") if levels else self.privacy


def tags_of(text: str, given: Sequence[str]) -> tuple[str, ...]:
    """The tags that were given, and the #tags in the text."""
    written = _HASHTAG.findall(text) if "#" in text else []
    return tuple(dict.fromkeys(tag.casefold() for tag in (*given, *written))) if given or written else ()


def _own_bullets(lines: Sequence[str], item: Block) -> Iterator[tuple[int, int]]:
    """A nested list belongs to its parent, but a bullet with a comment of its own stands alone."""
    nested = [n for n in range(item.start + 1, item.end) if has_comment(lines[n]) and BULLET.match(lines[n])]
    return pairwise([item.start, *nested, item.end])
