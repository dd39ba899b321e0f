"""Takes words out of documents and out of their history, and leaves their structure sound."""

from dataclasses import replace

from everlog.core.records import Document, Json
from everlog.formats.content import map_strings
from everlog.formats.mapping import Redact, redact_text
from everlog.log.events import Event
from everlog.log.space_logs import FileChanged, NoteChanged
from everlog.notes import locations
from everlog.notes.markdown.bullets import bullet_text, write_bullet
from everlog.notes.markdown.frontmatter import declared_privacy, with_privacy
from everlog.notes.markdown.lines import line_ending, split_lines
from everlog.notes.markdown.page import Page, Section

_FIXED_FIELDS = "id at repeated until kind state origin author confidence privacy links replaced_by".split()
_NAME_FIELDS = ("session", "agent", "project", "source", "flush")
"""They say who may see a note or a journal entry, and where it came from, so they are never changed."""


def redact_revision(event: Event, redact: Redact) -> Event:
    """An event of the history log. It comes back itself if nothing changes."""
    new = event
    if isinstance(event, NoteChanged):
        new = replace(event, text=redact_text(event.text, redact), note=_fields(event.note, redact))
    elif isinstance(event, FileChanged):
        new = replace(event, text=redact_text(event.text, redact), why=event.why and redact_text(event.why, redact))
    return event if new.body == event.body else new


def redact_document(document: Document, redact: Redact) -> Document:
    if not locations.is_markdown(document.path):
        return with_text(document, redact_text(document.text, redact))
    page = Page(document)
    pieces, done = [], 0
    for section in page.sections:
        if section.is_bullet and section.fields and "damaged" not in section.fields:
            pieces += [redact("".join(page.lines[done : section.start])), _bullet(page, section, redact)]
            done = section.end
    return with_text(document, "".join(pieces) + redact("".join(page.lines[done:])))


def names_in(fields: Json) -> list[str]:
    """The values in a bullet's comment that hold names and are not redacted."""
    return [str(fields[name]) for name in _NAME_FIELDS if name in fields]


def with_text(document: Document, text: str) -> Document:
    """The document with other text, and with the privacy that it had."""
    if text == document.text:
        return document
    if locations.is_markdown(document.path) and (level := declared_privacy(split_lines(document.text))):
        text = with_privacy(text, level)
    return document.with_text(text)


def _bullet(page: Page, section: Section, redact: Redact) -> str:
    """A bullet's comment stands in the middle of its text, and is JSON that has to stay valid."""
    lines = page.lines[section.start : section.end]
    text = bullet_text(lines)
    new = redact(text), _fields(section.fields, redact)
    if new == (text, section.fields):
        return "".join(lines)
    bullet = write_bullet(*new)
    padding = "\n" * (len(lines) - bullet.count("\n"))  # So that refs to later lines stay right.
    return (bullet + padding).replace("\n", line_ending(lines[0]))


def _fields(fields: Json, redact: Redact) -> Json:
    kept = (*_FIXED_FIELDS, *_NAME_FIELDS)
    return {name: value if name in kept else map_strings(value, redact) for name, value in fields.items()}
