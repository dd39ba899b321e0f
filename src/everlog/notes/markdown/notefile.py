"""A file of notes: reading them from its bullets, and changing some bullets while the rest keeps its bytes."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from everlog.core.errors import EverlogError
from everlog.core.records import Document, Json
from everlog.notes import locations
from everlog.notes.markdown.bullets import write_bullet
from everlog.notes.markdown.frontmatter import front_matter_end
from everlog.notes.markdown.lines import BULLET, line_ending
from everlog.notes.markdown.page import Page, Section, WasHidden
from everlog.notes.note import Link, Note

_PLAIN_FIELDS = (
    *("at", "repeated", "kind", "key", "why", "source", "quote", "author", "confidence", "typed", "pinned"),
    *("privacy", "session", "agent", "project", "state", "until", "replaced_by", "cause", "heading"),
)
_DEFAULTS = {"author": "user", "confidence": "stated", "state": "current"}
_ONLY_RETIRED = ("project", "state", "until", "replaced_by", "cause", "heading")
"""The fields that are stored only in the archive. For a current note they follow from its file and position."""

_FILLERS = ("", "\n", "\n{marker}\n")
"""What to leave in place of a dropped bullet, tried in turn: nothing, a blank line, an empty bullet."""


class NoteFile:
    """`copies` are the refs whose bullets were copied here from another file, where the originals still are."""

    def __init__(
        self,
        document: Document,
        earlier: "NoteFile | None" = None,
        was_hidden: WasHidden | None = None,
        copies: Collection[str] = (),
    ) -> None:
        self.page: Page = Page(document, earlier.page if earlier else None, was_hidden)
        self.path = document.path
        self._copies = copies
        self._project = locations.project_of(self.path)
        self._is_archive = self.path.startswith(locations.RETIRED_NOTES)
        self.notes: dict[str, Note] = {}
        self.sections: dict[str, Section] = {}
        for section, at in self._dated():
            ref = self._ref(section)
            self.sections[ref] = section
            known = earlier.sections.get(ref) if earlier else None
            is_same = known and known.fields is section.fields and "at" in section.fields
            is_kept = is_same and known and (known.context, known.privacy) == (section.context, section.privacy)
            self.notes[ref] = earlier.notes[ref] if earlier and is_kept else self._note(ref, section, at)

    def changed(self, put: Sequence[Note], drop: Collection[str], *, is_erasing: bool = False) -> "NoteFile":
        """The file with each of `put` in its own place or a new one, and without the refs in `drop`.

        In Markdown a change to one line can hide or join others, so each way of making it is parsed and checked. If
        all of them disturb another note, the change is refused, unless it `is_erasing`: then the text goes regardless.
        """
        put = [*put, *self._duplicates({*drop, *(note.ref for note in put)})]
        touched = {*drop, *(note.ref for note in put)}
        others = {ref: note for ref, note in self.notes.items() if ref not in touched}
        rewritten: list[Note] = []
        for filler in _FILLERS * 2:
            text = self._edited([*put, *rewritten], drop, filler, is_erasing)
            new = NoteFile(self.page.document.with_text(text), self, self.page.was_hidden, self._copies)
            is_put = all(n.ref in new.notes and new.notes[n.ref].text.split() == n.text.split() for n in put)
            if is_put and new._meaning(touched) == self._meaning(touched):
                return new
            if filler == _FILLERS[-1]:  # In the second round, the disturbed notes become plain top-level bullets.
                rewritten += [n for ref, n in others.items() if ref not in new.notes or new.notes[ref].text != n.text]
        if is_erasing:
            return new
        raise EverlogError(
            f"This change would hide or alter a note in {self.path}. Look for a code fence or an HTML block that is "
            "not closed, or for lines with a stray indent. Correct that and try again."
        )

    def size_without(self, refs: Collection[str]) -> int:
        """About how many bytes the file would have without these notes."""
        sections = (self.sections[ref] for ref in refs if ref in self.sections)
        return len(self.page.document.data) - sum(
            len("".join(self.page.lines[s.start : s.end]).encode()) for s in sections
        )

    def _meaning(self, skipped: Collection[str]) -> object:
        """What a change to the `skipped` notes must leave as it is."""
        notes = Counter((n.text, n.heading, n.place, n.privacy) for ref, n in self.notes.items() if ref not in skipped)
        return notes, self.page.privacy, front_matter_end(self.page.content)

    def _edited(self, put: Sequence[Note], drop: Collection[str], filler: str, is_erasing: bool) -> str:
        """The file's new text. With a `filler`, a rewritten bullet also gets a blank line after it.

        An erase also drops the common ancestor in a merge conflict, which is no note but may hold the erased words.
        """
        lines, newline = [*self.page.lines, ""], line_ending("".join(self.page.lines[:1]))
        bullets = dict.fromkeys(drop, "") | {note.ref: bullet_of(note) for note in put}
        for ref in bullets.keys() & self.sections.keys():
            start, end = self.sections[ref][:2]
            marker = BULLET.match(lines[start].rstrip())
            lines[start:end] = [lines[number] if number in self.page.markup else "" for number in range(start, end)]
            text = bullets[ref] + filler[:1] if bullets[ref] else filler.format(marker=marker[0] if marker else "-")
            lines[start] = text.replace("\n", newline)
        if is_erasing and bullets:
            lines = ["" if number in self.page.conflict.base else line for number, line in enumerate(lines)]
        for gap in [each.end for each in self.page.sections if not each.is_bullet and not lines[each.end]]:
            after = next((lines[n] for n in range(gap, len(lines)) if lines[n]), "")
            if after.strip() and not after.startswith(("- ", "* ", "+ ")):
                lines[gap] = newline  # Or `2.` would join the paragraph above, and `---` would make it a heading.
        added: dict[int, list[str]] = defaultdict(list)
        for note in {note.ref: note for note in put if note.ref not in self.sections}.values():
            at, before = self._place_for(note)
            added[at].append((before + bullets[note.ref]).replace("\n", newline))
        for at, new in added.items():
            is_ended = at == 0 or lines[at - 1].endswith(("\n", "\r")) or not lines[at - 1]
            is_apart = not lines[at].strip() or BULLET.match(lines[at])  # Or the next line would join the bullet.
            lines[at] = ("" if is_ended else newline) + "".join(new) + ("" if is_apart else newline) + lines[at]
        return "".join(lines)

    def _place_for(self, note: Note) -> tuple[int, str]:
        """A new bullet's line, and the heading or blank line to put before it.

        A hand-typed note goes back under its heading, which may be part of its meaning, as "Never" is.
        """
        sections, end = self.page.sections, len(self.page.lines)
        if self._is_archive or not note.typed:
            return end, ""
        if siblings := [section for section in sections if section.context == note.heading]:
            return siblings[-1].end, "" if siblings[-1].is_bullet else "\n"
        if note.heading:
            return end, f"\n{'##' if self.page.has_one_title else '#'} {note.heading}\n\n"
        return sections[0].start if sections else end, ""

    def _duplicates(self, refs: Collection[str]) -> list[Note]:
        """The hand-typed notes that have the words or the id of one of `refs`.

        They are rewritten with an id of their own. Otherwise one would take over that ref once its note has changed.
        """
        words = {_words(self.notes[ref].text) for ref in refs if ref in self.notes}
        typed = (note for note in self.notes.values() if note.typed and note.ref not in refs) if words else ()
        return [n for n in typed if _words(n.text) in words or f"note:{self.sections[n.ref].fields.get('id')}" in refs]

    def _dated(self) -> Iterator[tuple[Section, datetime]]:
        """Each bullet with its time. A hand-typed one has none, and counts as just older than the one below."""
        dated, at = [], self.page.document.modified
        for section in reversed(self.page.sections):
            if section.is_bullet and section.text:
                at = section.fields.get("at") or min(at, self.page.document.modified) - timedelta(microseconds=1)
                dated.append((section, at))
        return reversed(dated)

    def _ref(self, section: Section) -> str:
        """The ref of a hand-typed or copied bullet is a hash of its words, since reading cannot store an id."""
        ref = f"note:{section.fields['id']}" if "id" in section.fields else None
        copy = 0
        while ref is None or ref in self.notes or ref in self._copies:
            name = f"{self.path} {_words(section.text)} {section.start if copy > 1 else copy}"
            ref, copy = f"note:t{zlib.crc32(name.encode()):08x}{'x' * max(0, copy - 2)}", copy + 1
        return ref

    def _note(self, ref: str, section: Section, at: datetime) -> Note:
        fields = section.fields | {"at": at, "privacy": section.privacy, "tags": section.tags}
        if self._is_archive:
            fields["state"] = "retired" if fields.get("state", "current") == "current" else fields["state"]
        else:
            fields = {name: value for name, value in fields.items() if name not in _ONLY_RETIRED}
            fields["project"] = self._project
        note = note_of(ref, section.text, fields)
        if ref == f"note:{fields.get('id')}" and (self._is_archive or not note.typed):
            return note
        return replace(note, typed=True, heading=section.context)


def _words(text: str) -> str:
    return " ".join(text.removeprefix("[ ] ").removeprefix("[x] ").split())


def note_of(ref: str, text: str, fields: Json) -> Note:
    return Note(
        ref=ref,
        text=text,
        tags=tuple(fields.get("tags", ())),
        links=tuple(Link(*link) for link in fields.get("links", ())),
        **{name: fields[name] for name in _PLAIN_FIELDS if name in fields},
    )


def fields_of(note: Note) -> Json:
    """A note's stored fields, without its text and without defaults."""
    fields = {name: getattr(note, name) for name in (*_PLAIN_FIELDS, "tags", "links")}
    given = {name: value for name, value in fields.items() if value and value != _DEFAULTS.get(name)}
    return {"id": note.ref.removeprefix("note:")} | given


def bullet_of(note: Note) -> str:
    return write_bullet(
        note.text, fields_of(note) | ({"project": None, "heading": None} if note.state == "current" else {})
    )
