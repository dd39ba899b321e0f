"""A file of notes: reading them from its bullets, and changing some bullets while the rest keeps its bytes."""

import codecs
import zlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from everlog.notes import layout
from everlog.notes.markdown.bullets import write_bullet
from everlog.notes.markdown.outline import line_ending
from everlog.notes.markdown.page import Page, Section
from everlog.notes.note import Link, Note
from everlog.records import Document, Json

_PLAIN_FIELDS = (
    *("at", "repeated", "kind", "key", "why", "source", "quote", "author", "confidence", "typed", "pinned"),
    *("privacy", "session", "agent", "project", "state", "until", "replaced_by", "cause"),
)
_DEFAULTS = {"author": "user", "confidence": "stated", "state": "current"}
_ONLY_RETIRED = ("project", "state", "until", "replaced_by", "cause")
"""While a note is current, the file that it is in says these."""


class NoteFile:
    def __init__(self, document: Document, earlier: "NoteFile | None" = None) -> None:
        self.page: Page = Page(document, earlier.page if earlier else None)
        self.path = document.path
        self._project = layout.project_of(self.path)
        self._is_archive = self.path.startswith(layout.RETIRED_NOTES)
        self.notes: dict[str, Note] = {}
        self.sections: dict[str, Section] = {}
        for section, at in self._dated():
            ref = self._ref(section)
            self.sections[ref] = section
            known = earlier.sections.get(ref) if earlier else None
            is_same = known is not None and known.fields is section.fields and "at" in section.fields
            self.notes[ref] = earlier.notes[ref] if earlier and is_same else self._note(ref, section, at)

    def changed(self, put: Sequence[Note], drop: Collection[str]) -> bytes:
        """The file with each of `put` in its own place or at the end, and without the refs in `drop`."""
        lines, newline = list(self.page.lines), line_ending("".join(self.page.lines[:1]))
        bullets = dict.fromkeys(drop, "") | {note.ref: bullet_of(note).replace("\n", newline) for note in put}
        added = []
        for ref, bullet in bullets.items():
            if section := self.sections.get(ref):
                lines[section.start : section.end] = [bullet] + [""] * (section.end - section.start - 1)
            else:
                added.append(bullet)
        text = "".join(lines)
        if any(added) and text and not text.endswith(("\n", "\r")):
            text += newline
        mark = codecs.BOM_UTF8 if self.page.document.data.startswith(codecs.BOM_UTF8) else b""
        return mark + (text + "".join(added)).encode()

    def _dated(self) -> Iterator[tuple[Section, datetime]]:
        """A typed note has no time. Notes are added at the end, so it counts as just older than the next."""
        dated, at = [], self.page.document.modified
        for section in reversed(self.page.sections):
            if section.is_bullet and section.text:
                at = section.fields.get("at") or min(at, self.page.document.modified) - timedelta(microseconds=1)
                dated.append((section, at))
        return reversed(dated)

    def _ref(self, section: Section) -> str:
        """A typed note, or a pasted copy of another, is named for its words: reading must not change the file."""
        ref = f"note:{section.fields['id']}" if "id" in section.fields else None
        words = section.text.removeprefix("[ ] ").removeprefix("[x] ")
        copy = 0
        while ref is None or ref in self.notes:
            name = f"{self.path} {' '.join(words.split())} {section.start if copy > 1 else copy}"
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
        if ref == f"note:{fields.get('id')}":
            return note
        return replace(note, typed=True, heading=section.heading)


def note_of(ref: str, text: str, fields: Json) -> Note:
    return Note(
        ref=ref,
        text=text,
        tags=tuple(fields.get("tags", ())),
        links=tuple(Link(*link) for link in fields.get("links", ())),
        **{name: fields[name] for name in _PLAIN_FIELDS if name in fields},
    )


def fields_of(note: Note) -> Json:
    """All that is stored about a note but its text and what goes without saying."""
    fields = {name: getattr(note, name) for name in (*_PLAIN_FIELDS, "tags", "links")}
    given = {name: value for name, value in fields.items() if value and value != _DEFAULTS.get(name)}
    return {"id": note.ref.removeprefix("note:")} | given


def bullet_of(note: Note) -> str:
    return write_bullet(note.text, fields_of(note) | ({"project": None} if note.state == "current" else {}))
