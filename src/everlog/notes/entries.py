"""What search indexes of a document."""

import re
from dataclasses import replace

from everlog.core.records import Document, Entry, EntryState, Origin
from everlog.notes import locations
from everlog.notes.markdown.frontmatter import front_matter
from everlog.notes.markdown.page import Page, Section
from everlog.notes.note import Note
from everlog.notes.storage import Snapshot
from everlog.store import ARCHIVE

_STATES: dict[str, EntryState] = {"current": "current", "superseded": "superseded"}

_DAY_TITLE = r"# \d{4}-\d\d-\d\d"


def entries(document: Document, snapshot: Snapshot) -> list[Entry]:
    """An entry for each note, journal entry and section. Raise `EverlogError` if the file is not UTF-8.

    A note's key, tags and reason follow it, as entries with the same ref. The front matter comes last.
    """
    if not locations.is_markdown(document.path):
        return []
    file = snapshot.note_file(document)
    if file is None:
        page = snapshot.page(document)
        sections = (*page.sections, *_front_matter(page))
        return [section_entry(page, each) for each in sections if _tells_something(each)]
    prose = [p for p in file.page.sections if not (p.is_bullet or p.is_bare_heading) and p.text]
    notes = []
    for ref, note in file.notes.items():
        entry = _note_entry(note, document.path, file.sections[ref])
        tags = (tag for tag in note.tags if f"#{tag}" not in note.text.casefold())
        notes += [entry, *(replace(entry, text=detail) for detail in (note.why, note.key, *tags) if detail)]
    return notes + [section_entry(file.page, section) for section in (*prose, *_front_matter(file.page))]


def _tells_something(section: Section) -> bool:
    """Not a day's title, nor what a flush copied from a log into the journal: search has the messages themselves."""
    return bool(section.text) and "flush" not in section.fields and not re.fullmatch(_DAY_TITLE, section.text)


def section_entry(page: Page, section: Section) -> Entry:
    path, fields = page.path, section.fields
    original = path.removeprefix(ARCHIVE)
    origin: Origin = "agent" if page.by_agent or locations.is_journal(path) else "user"
    return Entry(
        ref=section.ref(path),
        text=section.text,
        kind="journal" if locations.is_journal(path) else "file",
        at=fields.get("at") or locations.time_of(page.document),
        origin=fields.get("origin", origin),
        privacy=section.privacy,
        session=fields.get("session"),
        project=fields.get("project") or locations.project_of(path),
        agent=fields.get("agent"),
        path=path,
        line=section.start + 1,
        state="current" if path == original else "archived",
        source=fields.get("source"),
    )


def _front_matter(page: Page) -> list[Section]:
    """Its fields, unless all that they do is set the privacy."""
    lines = front_matter(page.content)
    if all(line.startswith("privacy:") or line.isspace() for line in lines):
        return []
    return [Section(1, 1 + len(lines), "".join(lines).replace("\r\n", "\n").rstrip(), False, {}, page.privacy, None)]


def _note_entry(note: Note, path: str, section: Section) -> Entry:
    return Entry(
        ref=note.ref,
        text=note.text,
        kind="note",
        at=note.at,
        origin="user" if note.confidence == "stated" else "agent",
        privacy=note.privacy,
        session=note.session,
        project=note.project,
        agent=note.agent,
        path=path,
        line=section.start + 1,
        state=_STATES.get(note.state, "archived"),
        until=note.until,
        replaced_by=note.replaced_by,
        pinned=note.pinned,
        source=None if note.state == "retired" else note.source,  # Retiring a note casts no doubt on its source.
    )
