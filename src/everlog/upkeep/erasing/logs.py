"""What an erase makes of each event. Every function gives back the event itself if it stays as it is."""

import re
from collections.abc import Callable
from dataclasses import replace

from everlog import formats
from everlog.notes.history import revision_in
from everlog.quoting import WRAPPED
from everlog.records import ERASED, Event
from everlog.store import ARCHIVE
from everlog.upkeep.erasing.affected import Affected
from everlog.upkeep.erasing.target import Target
from everlog.upkeep.rewording import WORDLESS, reworded_message, reworded_revision, tombstone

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
        return reworded_message(event, unwrapped) if "<everlog-" in text and affected.is_cited_in(text) else event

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
    cleaned = reworded_revision(event, target.removed)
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
