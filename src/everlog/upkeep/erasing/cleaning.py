"""What an erase makes of each event and each document. An unchanged event comes back as the same object."""

import re
from collections.abc import Callable
from dataclasses import replace

from everlog import formats
from everlog.core.escaping import WRAPPED
from everlog.core.records import ERASED, Document
from everlog.log.events import Checkpoint, Compaction, Detail, Event, Injection, Message, Observation, Shortened
from everlog.log.redaction import has_words, redacted, tombstone
from everlog.log.space_logs import FileChanged, NoteChanged, NotesUsed
from everlog.notes import locations
from everlog.notes.history import revision_in
from everlog.notes.links import file_of
from everlog.notes.markdown.lines import line_ending
from everlog.notes.markdown.notefile import NoteFile
from everlog.notes.markdown.page import Page, Section
from everlog.store import ARCHIVE
from everlog.upkeep.erasing.target import Affected, Target
from everlog.upkeep.redaction import redact_document, redact_revision, with_text

Clean = Callable[[Event], Event]
"""For one pass over a log, in order. It may skip the events that it would not change."""

_ESCAPED_WRAPPER = re.compile(r"everlog-\w{1,20}(?:\\+u003[eE]|&gt;|%3[eE])")


def without_target(target: Target, session: str) -> Clean:
    return _with_derived(
        lambda event: target.cleaned_message(session, event), lambda event: target.destroys(session, event)
    )


def without_copies(affected: Affected) -> Clean:
    """Removes what everlog showed a session of the affected records, by injection or as a tool's answer."""

    def unwrapped(text: str) -> str:
        return re.sub(WRAPPED, lambda found: ERASED if affected.is_cited_in(found[0]) else found[0], text)

    def message(event: Message) -> Event:
        text = formats.values(event.body)
        if "everlog-" not in text or not affected.is_cited_in(text):
            return event
        left = redacted(event, unwrapped)
        # Nothing tells where a wrapper ends once its brackets are escaped, so the whole message goes.
        rest = formats.values(left.body)
        return tombstone(event) if _ESCAPED_WRAPPER.search(rest) and affected.is_cited_in(rest) else left

    def is_copy(event: Event) -> bool:
        return not isinstance(event, Observation) and affected.is_cited_in(formats.values(event.body))

    return _with_derived(message, is_copy)


def cleaned_revision(target: Target, affected: Affected, event: Event) -> Event:
    """An event of the history log. A hand-typed note's ref is a checksum of its words, so the ref goes too."""
    match event:
        case NotesUsed():
            refs = [ref for ref in event.refs if not (ref in affected.notes and ref.startswith("note:t"))]
            return event if refs == event.refs else replace(event, refs=refs)
        case FileChanged() if target.is_in(event.ref) or target.file_at(event.ref):
            return tombstone(event)
        case NoteChanged() if revision := revision_in(event):
            note = revision.note
            if note.ref in affected.destroyed_notes or (note.typed and target.is_in(note.text)):
                return tombstone(event)
            if note.quote and affected.has_message_in(note.source or ""):
                event = replace(event, note={name: value for name, value in event.note.items() if name != "quote"})
        case _ if type(event) is Event and target.destroys("", event):
            return tombstone(event)
    return redact_revision(event, target.removed)


def _with_derived(message: Callable[[Message], Event], has_to_go: Callable[[Event], bool]) -> Clean:
    """A summary may hold a clipped copy of anything before it, so each one after a changed event goes too."""
    has_changed = has_speech_changed = False

    def clean(event: Event) -> Event:
        nonlocal has_changed, has_speech_changed
        match event:
            case _ if not has_words(event):
                return event
            case Message():
                new = message(event)
            case Compaction() | Shortened() | Injection(compacted=True) if has_changed:
                new = tombstone(event)
            case Observation() | Checkpoint() if has_speech_changed:
                new = tombstone(event)
            case Detail() if has_speech_changed and event.name in Detail.BY_MODEL:
                new = tombstone(event)
            case _:
                new = tombstone(event) if has_to_go(event) else event
        has_changed |= new is not event
        has_speech_changed |= new is not event and isinstance(event, Message | Observation)
        return new

    return clean


def cleaned_document(target: Target, affected: Affected, document: Document) -> Document | None:
    """None if the whole file goes."""
    named = target.file_at(document.path)
    if named and not named.first:
        return None
    if locations.is_markdown(document.path) and locations.holds_notes(document.path):
        document = _without_notes(affected, document)
    elif named or (locations.is_markdown(document.path) and locations.is_journal(document.path)):
        page = Page(document)
        gone = set(_named_lines(target, page))
        for entry in page.sections:
            if _entry_goes(target, affected, page, entry):
                gone.update(range(entry.start, entry.end))
        # Lines become blank, so that refs to later lines stay right.
        lines = (line_ending(line) if number in gone else line for number, line in enumerate(page.lines))
        document = with_text(document, "".join(lines))
    may_hold = target.phrase and target.phrase.may_be_in(document.data)
    return redact_document(document, target.removed) if may_hold else document


def changed_entries(target: Target, affected: Affected, page: Page) -> set[str]:
    """The refs by which a weekly digest would know the entries that change in a day's journal."""
    named = _named_lines(target, page)
    is_whole = target.file_at(page.path) and not named
    return {
        each.ref(page.path.removeprefix(ARCHIVE))
        for each in page.sections
        if is_whole or _overlaps(each, named) or target.is_in(each.text) or _entry_goes(target, affected, page, each)
    }


def _without_notes(affected: Affected, document: Document) -> Document:
    file = NoteFile(document)
    kept = (note for ref, note in file.notes.items() if ref not in affected.destroyed_notes)
    unquoted = [replace(n, quote=None) for n in kept if n.quote and affected.has_message_in(n.source or "")]
    return file.changed(unquoted, affected.destroyed_notes, is_erasing=True).page.document


def _entry_goes(target: Target, affected: Affected, page: Page, entry: Section) -> bool:
    fields = entry.fields
    if not (entry.is_bullet and fields):
        return False
    # An entry goes whole, or what was left of it would lose the comment that keeps it private.
    if _overlaps(entry, _named_lines(target, page)) or fields.get("session") in target.sessions:
        return True
    if affected.has_message_in(_cited_part(entry)):
        return True
    if not page.path.startswith(locations.DIGESTS):
        return False
    if "source" in fields:
        return fields["source"] in affected.entries
    days = filter(None, (locations.day_of(file_of(ref)) for ref in affected.entries))
    return page.path in map(locations.digest_path, days)  # A model's summary of the week.


def _cited_part(entry: Section) -> str:
    """The start of a journal entry that copies or summarises messages, where their refs are."""
    if "flush" in entry.fields:
        return entry.text.partition("): ")[0]
    return entry.text.partition("\n")[0] if entry.fields.get("key", "").rpartition(":")[2].startswith("flush-") else ""


def _named_lines(target: Target, page: Page) -> range:
    ref = target.file_at(page.path)
    if ref is None or ref.first is None:
        return range(0)
    return range(ref.first - 1, min(ref.last or ref.first, len(page.lines)))


def _overlaps(section: Section, lines: range) -> bool:
    return bool(lines) and section.start < lines.stop and lines.start < section.end
