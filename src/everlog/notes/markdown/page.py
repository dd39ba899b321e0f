"""A Markdown document as sections, each with its own privacy."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from everlog.core.records import Document, Json, Privacy
from everlog.core.visibility import Reader, strictest
from everlog.notes import locations
from everlog.notes.markdown.bullets import DAMAGED, bullet_text, comments, has_comment, has_remnant, without_comments
from everlog.notes.markdown.frontmatter import declarations, declared_privacy, front_matter_end, is_by_agent, privacy_of
from everlog.notes.markdown.lines import BULLET, find_conflict, split_lines
from everlog.notes.markdown.outline import MarkdownBlock, blocks, heading_of
from everlog.store import ARCHIVE

_CLOCK = re.compile(r"\A(?:\d{4}-\d\d-\d\d )?\d\d:\d\d ")
_LEAD_IN = re.compile(r".*[:：][*_]*|(\*\*|__).*\1")
_HASHTAG = re.compile(r"(?<!\S)#([^\W\d][\w-]*)")

_PLAIN_COMMENT = '<!-- everlog {"privacy":"private"} -->'
_LOST: Json = DAMAGED | {"lost": True}
"""The fields of a bullet whose comment kept it hidden, and was deleted."""

WasHidden = Callable[[str, Privacy], bool]
"""Given a bullet's text and its file's privacy, whether the history has it with a comment that hid it further."""


class Section(NamedTuple):
    """A note, a journal entry, or the prose between those and headings. Its lines are `start` to before `end`."""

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
    """The headings and lead-in line above a bullet here, such as `Staging > Never do these:`."""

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
    """A parsed Markdown document. Whatever is wrong with its privacy markings hides more, and is in `problems`.

    `earlier` is another version of the document, whose unchanged bullets need not be parsed again. With
    `was_hidden`, a note stays hidden after its comment was deleted. `is_copy` marks a conflict copy with a plain name.
    """

    def __init__(
        self,
        document: Document,
        earlier: "Page | None" = None,
        was_hidden: WasHidden | None = None,
        *,
        is_copy: bool = False,
    ) -> None:
        self.document = document
        self.path = document.path
        self.lines = split_lines(document.text)
        self.conflict = find_conflict(self.lines)
        self._declarations = declarations(self.lines)
        body = front_matter_end(self.lines)
        stray = (each.line for each in self._declarations if each.line >= body)
        self.markup = self.conflict.base.union(self.conflict.markers, stray)
        """The lines that are part of no text: those that a merge added, and a privacy that is out of place."""
        self.content = ["\n" if n in self.markup else line for n, line in enumerate(self.lines)]
        """`lines`, with a blank line for each of those."""
        self.was_hidden = was_hidden
        self._is_copy = is_copy or locations.is_conflict_copy(self.path)
        self._declared = "local" if self._is_copy else privacy_of(self._declarations)
        self.privacy: Privacy = self._declared or "private"
        self._is_journal = locations.is_journal(self.path)
        self._holds_notes = locations.holds_notes(self.path)
        self._bullets: dict[str, tuple[str, Json]] = {}
        found = blocks(self.content)
        self.has_one_title = sum(heading_of(self.content, b)[0] == 1 for b in found if b.kind == "heading") <= 1
        """If so, the level-1 heading names the file, and is left out of the context of deeper sections."""
        self.sections = list(self._sections(found, earlier._bullets if earlier else {}))
        if self.conflict.markers:
            self.sections = _strictest_of_each_id(self.sections)

    @property
    def by_agent(self) -> bool:
        """Whether an agent keeps the file, so that its words are data."""
        return self.path.removeprefix(ARCHIVE).startswith(locations.TOPICS) or is_by_agent(self.lines)

    def visible_lines(self, reader: Reader) -> list[int]:
        """The numbers, from 0, of the lines that `reader` may see."""
        sections = [(each.is_visible(reader), range(each.start, each.end)) for each in self.sections]
        shown = set(range(len(self.lines))) if reader.may_see(self.privacy) else set()
        shown.update(*(numbers for is_visible, numbers in sections if is_visible))
        shown.difference_update(*(numbers for is_visible, numbers in sections if not is_visible))
        return sorted(shown if reader.is_person else shown - self.conflict.base)

    def problems(self) -> Iterator[str]:
        """What is wrong with the file, each with its effect and remedy. None of the file's text is quoted."""
        if self._is_copy:
            yield conflict_copy_problem(self.path)
            return
        if self.conflict.markers:
            yield (
                f"{self.path}:{self.conflict.markers[0] + 1} has the markers of a git merge conflict, so both sides "
                "are read. Keep the lines that you want, and delete the markers."
            )
        if number := next((each.line + 1 for each in self._declarations if not each.is_well_formed), None):
            yield (
                f"The privacy at {self.path}:{number} is misspelt, out of place or given twice, so the file counts as "
                f"{self.privacy}. Begin the file with the three lines `---`, `privacy: LEVEL` and `---`, where LEVEL "
                "is local, private or shared, and delete any other such line."
            )
        for section in self.sections:
            if "lost" in section.fields:
                yield (
                    f"The note at {section.ref(self.path)} has lost the everlog comment that limited who sees it, so "
                    f"it counts as local. Put the comment back, or end its line with {_PLAIN_COMMENT}."
                )
            elif "damaged" in section.fields:
                yield (
                    f"{section.ref(self.path)} has a damaged everlog comment, so it counts as local. "
                    f"Correct the comment, or replace it with {_PLAIN_COMMENT}."
                )
            elif self._holds_notes and "id" in section.fields and not section.is_bullet:
                yield (
                    f"{section.ref(self.path)} has a note's everlog comment outside a bullet, so it is not a note. "
                    "Begin its line with `- `, and close any code fence or HTML comment above it."
                )

    def _sections(self, found: list[MarkdownBlock], known: dict[str, tuple[str, Json]]) -> Iterator[Section]:
        above: dict[int, str] = {}
        run: list[MarkdownBlock] = []
        prose = Section(0, 0, "", False, {}, self.privacy, None)
        is_commented = False
        for block, following in zip(found, [*found[1:], None], strict=False):
            source = "".join(self.content[block.start : block.end])
            # The indented lines of a note that has lost its bullet are as hidden as its first line.
            is_continued = is_commented and source[0] in " \t" and not has_comment(source)
            is_item = block.kind == "item" and not is_continued
            is_bullet = is_item and (self._holds_notes or has_comment(source) or bool(self._comments(source)))
            is_heading = block.kind == "heading" and not is_continued
            is_commented = is_continued or (not is_bullet and bool(self._comments(source)))
            if run and (is_bullet or is_heading):
                yield (prose := self._prose(run, above))
                run = []
            if is_heading:
                level, title = heading_of(self.content, block)
                above = {each: above[each] for each in above if each < level} | {level: "" if is_commented else title}
            if not is_bullet:
                run.append(block if is_heading else block._replace(kind="other"))
                continue
            for start, end in _own_bullets(self.content, block):
                text, fields = self._bullet(start, end, known)
                fields = fields or self._missing_comment(text, following)
                privacy = self._privacy(fields, self._declared or "shared")
                yield Section(start, end, text, True, fields, privacy, prose.heading, context=prose.context)
        if run:
            yield self._prose(run, above)

    def _bullet(self, start: int, end: int, known: dict[str, tuple[str, Json]]) -> tuple[str, Json]:
        """A bullet's text, and the fields of its comment. With two comments, neither can be trusted."""
        source = "".join(self.content[start:end])
        if (parsed := known.get(source)) is None:
            found, text = self._comments(source), bullet_text(self.content[start:end])
            text = _CLOCK.sub("", text) if found and self._is_journal else text
            parsed = text, DAMAGED if len(found) > 1 else found[0] if found else {}
        self._bullets[source] = parsed
        return parsed

    def _missing_comment(self, text: str, following: MarkdownBlock | None) -> Json:
        """The fields of a bullet that has no comment: none, unless it had one that was moved down or deleted."""
        line = self.content[following.start] if following else ""
        if line.lstrip().startswith("<!--") and has_comment(line):
            return DAMAGED
        return _LOST if self.was_hidden and self.was_hidden(text.rstrip("<"), self.privacy) else {}

    def _prose(self, run: Sequence[MarkdownBlock], above: dict[int, str]) -> Section:
        """`above` holds the titles of the headings that the prose is under, by level."""
        start, end = run[0].start, run[-1].end
        source = "".join(self.content[start:end])
        text = without_comments(source).replace("\r\n", "\n").rstrip()
        fields = _combined(self._comments(source))
        privacy, level = self._privacy(fields, self.privacy), max(above) if run[0].kind == "heading" else 0
        titles = [title for at, title in above.items() if not (at == 1 and len(above) > 1 and self.has_one_title)]
        last = self.content[end - 1].strip()
        lead_in = [last] if run[-1].kind != "heading" and not fields and _LEAD_IN.fullmatch(last[-200:]) else []
        context = " > ".join(part[-200:] for part in [*titles, *lead_in] if part) or None
        return Section(start, end, text, False, fields, privacy, above[max(above)] if above else None, level, context)

    def _comments(self, source: str) -> list[Json]:
        """Remnants count only in the files that everlog writes comments into. Elsewhere they are someone's text."""
        if found := comments(source):
            return found
        return [DAMAGED] if (self._holds_notes or self._is_journal) and has_remnant(source) else []

    def _privacy(self, fields: Json, limit: Privacy) -> Privacy:
        return strictest(fields.get("privacy", "private"), limit) if fields else self.privacy


def file_privacy(document: Document) -> Privacy:
    """`Page.privacy`, without the cost of parsing the sections."""
    is_copy = locations.is_conflict_copy(document.path)
    return "local" if is_copy else declared_privacy(split_lines(document.text)) or "private"


def conflict_copy_problem(path: str) -> str:
    return (
        f"{path} looks like a conflict copy from a sync program, so it counts as local and is not in effect. "
        "Move what you need into the original, and delete the copy."
    )


def tags_of(text: str, given: Sequence[str]) -> tuple[str, ...]:
    """The tags that were given, and the #tags in the text."""
    written = _HASHTAG.findall(text) if "#" in text else []
    return tuple(dict.fromkeys(tag.casefold() for tag in (*given, *written))) if given or written else ()


def _own_bullets(lines: Sequence[str], item: MarkdownBlock) -> Iterator[tuple[int, int]]:
    """A nested list belongs to its parent, but a nested bullet with its own comment is a separate note."""
    nested = [n for n in range(item.start + 1, item.end) if has_comment(lines[n]) and BULLET.match(lines[n])]
    return pairwise([item.start, *nested, item.end])


def _combined(found: Sequence[Json]) -> Json:
    """Who may see prose that holds comments, such as those of notes that lost their bullets in an editor."""
    owners = {(fields.get("session"), fields.get("agent")) for fields in found}
    if len(owners) > 1 or DAMAGED in found:
        return DAMAGED
    limits = {name: each[name] for each in found for name in ("id", "session", "agent") if name in each}
    return limits | {"privacy": strictest(*(each.get("privacy", "private") for each in found))} if found else {}


def _strictest_of_each_id(sections: list[Section]) -> list[Section]:
    """Where the two sides of a merge disagree about who may see a note, both versions count as local."""
    limits: dict[str | None, set[object]] = defaultdict(set)
    for each in sections:
        limits[each.fields.get("id")].add((each.privacy, each.fields.get("session"), each.fields.get("agent")))
    disputed = {id for id, found in limits.items() if id and len(found) > 1}
    return [each._replace(privacy="local") if each.fields.get("id") in disputed else each for each in sections]
