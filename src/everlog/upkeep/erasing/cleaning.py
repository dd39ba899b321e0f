"""What an erase makes of each event and each document. Whatever stays as it is comes back as the same object."""

import re
from collections.abc import Callable
from dataclasses import replace

from everlog import formats
from everlog.core.escaping import WRAPPED
from everlog.core.records import ERASED, Document, Event
from everlog.notes import locations
from everlog.notes.history import revision_in
from everlog.notes.links import file_of
from everlog.notes.markdown.notefile import NoteFile
from everlog.notes.markdown.outline import line_ending
from everlog.notes.markdown.page import Page, Section
from everlog.store import ARCHIVE
from everlog.upkeep.erasing.target import Affected, Target
from everlog.upkeep.redaction import (
    WORDLESS,
    redact_document,
    redact_message,
    redact_revision,
    tombstone,
    with_text,
)

Clean = Callable[[Event], Event]

_SAID = ("message", "observation")


def without_target(target: Target, session: str) -> Clean:
    return _with_derived(lambda event: target.message(session, event), lambda event: target.takes(session, event))


def without_copies(affected: Affected) -> Clean:
    """Removes what everlog showed a session of the affected records, by injection or as a tool's answer."""

    def unwrapped(text: str) -> str:
        return re.sub(WRAPPED, lambda found: ERASED if affected.is_cited_in(found[0]) else found[0], text)

    def message(event: Event) -> Event:
        text = formats.values(event.body)
        return redact_message(event, unwrapped) if "<everlog-" in text and affected.is_cited_in(text) else event

    return _with_derived(message, lambda e: e.kind != "observation" and affected.is_cited_in(formats.values(e.body)))


def cleaned_revision(target: Target, affected: Affected, event: Event) -> Event:
    """An event of the history log."""
    if event.erased:
        return event
    if event.kind == "use":
        refs = [ref for ref in event.body["refs"] if not (ref in affected.notes and ref.startswith("note:t"))]
        return event if refs == event.body["refs"] else replace(event, body={"refs": refs})
    if target.file and event.body.get("ref", "").removeprefix(ARCHIVE) == target.file.path:
        return tombstone(event)
    revision = revision_in(event)
    if revision and revision.note.ref in affected.lost_notes:
        return tombstone(event)
    if revision and revision.note.quote and affected.has_message_in(revision.note.source or ""):
        fields = {name: value for name, value in event.body["note"].items() if name != "quote"}
        event = replace(event, body=event.body | {"note": fields})
    cleaned = redact_revision(event, target.removed)
    # The ref of a typed note is a checksum of its words.
    return tombstone(event) if revision and revision.note.typed and target.is_in(revision.note.text) else cleaned


def _with_derived(message: Clean, has_to_go: Callable[[Event], bool]) -> Clean:
    """For one pass over a log. A summary may hold a clipped copy of anything before it, so later ones go too."""
    stale: set[str] = set()

    def clean(event: Event) -> Event:
        if event.erased or event.kind in WORDLESS:
            return event
        if event.kind == "message":
            new = message(event)
        else:
            kind = "compaction" if event.body.get("compacted") else event.kind  # A hook's digest is an injection.
            new = tombstone(event) if kind in stale or has_to_go(event) else event
        if new is not event:
            stale.update(("compaction",), ("observation", "checkpoint") if event.kind in _SAID else ())
        return new

    return clean


# What an erase makes of each document.


def cleaned_document(target: Target, affected: Affected, document: Document) -> Document | None:
    """None if the whole file goes."""
    named = target.file if target.file and target.file.path == document.path.removeprefix(ARCHIVE) else None
    if named and not named.first:
        return None
    if locations.is_markdown(document.path) and locations.holds_notes(document.path):
        document = _without_notes(affected, document)
    elif named or (locations.is_markdown(document.path) and locations.is_journal(document.path)):
        page = Page(document)
        gone = set(_named_lines(target, page))
        gone |= {
            n for each in page.sections if _goes(target, affected, page, each) for n in range(each.start, each.end)
        }
        # Blank lines stay, as refs name the lines that follow.
        lines = (line_ending(line) if number in gone else line for number, line in enumerate(page.lines))
        document = with_text(document, "".join(lines))
    return redact_document(document, target.removed) if target.phrase else document


def changed_entries(target: Target, affected: Affected, page: Page) -> set[str]:
    """The refs by which a weekly digest would know the entries that change in a day's journal."""
    named = _named_lines(target, page)
    is_whole = target.file is not None and target.file.path == page.path.removeprefix(ARCHIVE) and not named
    return {
        each.ref(page.path.removeprefix(ARCHIVE))
        for each in page.sections
        if is_whole or _overlaps(each, named) or target.is_in(each.text) or _goes(target, affected, page, each)
    }


def _without_notes(affected: Affected, document: Document) -> Document:
    file = NoteFile(document)
    kept = (note for ref, note in file.notes.items() if ref not in affected.lost_notes)
    unquoted = [replace(n, quote=None) for n in kept if n.quote and affected.has_message_in(n.source or "")]
    return replace(document, data=file.changed(unquoted, affected.lost_notes))


def _goes(target: Target, affected: Affected, page: Page, entry: Section) -> bool:
    fields = entry.fields
    if not (entry.is_bullet and fields):
        return False
    # An entry goes whole, or what was left of it would lose the comment that keeps it private.
    if _overlaps(entry, _named_lines(target, page)) or fields.get("session") in target.sessions:
        return True
    if affected.has_message_in(_label(entry)):
        return True
    if not page.path.startswith(locations.DIGESTS):
        return False
    if "source" in fields:
        return fields["source"] in affected.entries
    days = filter(None, (locations.day_of(file_of(ref)) for ref in affected.entries))
    return page.path in map(locations.digest_path, days)  # A model's summary of the week.


def _label(entry: Section) -> str:
    """The start of a copied line or of a model's summary, which names the messages that it stands for."""
    if "flush" in entry.fields:
        return entry.text.partition("): ")[0]
    return entry.text.partition("\n")[0] if entry.fields.get("key", "").rpartition(":")[2].startswith("flush-") else ""


def _named_lines(target: Target, page: Page) -> range:
    ref = target.file
    if ref is None or ref.first is None or ref.path != page.path.removeprefix(ARCHIVE):
        return range(0)
    return range(ref.first - 1, min(ref.last or ref.first, len(page.lines)))


def _overlaps(section: Section, lines: range) -> bool:
    return bool(lines) and section.start < lines.stop and lines.start < section.end
