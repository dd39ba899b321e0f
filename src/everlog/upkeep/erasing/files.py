"""What an erase makes of each document."""

from dataclasses import replace

from everlog.notes import layout
from everlog.notes.graph import file_of
from everlog.notes.markdown.notefile import NoteFile
from everlog.notes.markdown.outline import line_ending
from everlog.notes.markdown.page import Page, Section
from everlog.records import Document
from everlog.store import ARCHIVE
from everlog.upkeep.erasing.affected import Affected
from everlog.upkeep.erasing.target import Target
from everlog.upkeep.rewording import reworded_document, with_text


def cleaned_document(target: Target, affected: Affected, document: Document) -> Document | None:
    """None if the whole file goes."""
    named = target.file if target.file and target.file.path == document.path.removeprefix(ARCHIVE) else None
    if named and not named.first:
        return None
    if layout.is_markdown(document.path) and layout.holds_notes(document.path):
        document = _without_notes(affected, document)
    elif named or (layout.is_markdown(document.path) and layout.is_journal(document.path)):
        page = Page(document)
        gone = set(_named_lines(target, page))
        gone |= {
            n for each in page.sections if _goes(target, affected, page, each) for n in range(each.start, each.end)
        }
        # Blank lines stay, as refs name the lines that follow.
        lines = (line_ending(line) if number in gone else line for number, line in enumerate(page.lines))
        document = with_text(document, "".join(lines))
    return reworded_document(document, target.removed) if target.phrase else document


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
    if not page.path.startswith(layout.DIGESTS):
        return False
    if "source" in fields:
        return fields["source"] in affected.entries
    days = filter(None, (layout.day_of(file_of(ref)) for ref in affected.entries))
    return page.path in map(layout.digest_path, days)  # A model's summary of the week.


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
