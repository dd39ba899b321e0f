"""The history log: every change to a note or a file, and when each note was last used."""

import re
import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import field, replace
from datetime import UTC, datetime, timedelta
from functools import cache, cached_property
from itertools import accumulate, chain, islice, takewhile

from everlog.core.errors import EverlogError
from everlog.core.frozen import Frozen
from everlog.core.masking import mask
from everlog.core.records import Head, Privacy
from everlog.core.times import now
from everlog.core.visibility import LEVELS, Reader, strictest
from everlog.log.events import Event
from everlog.log.space_logs import Consolidated, FileChanged, NoteChanged, NotesUsed, history_log
from everlog.notes.markdown.bullets import with_times
from everlog.notes.markdown.notefile import fields_of, note_of
from everlog.notes.markdown.page import WasHidden
from everlog.notes.note import Change, Note
from everlog.notes.similarity import normalised, overlap
from everlog.store import HISTORY, Store, report

_REWORDED = 0.4
"""A deleted typed note counts as reworded if a new one overlaps it this much."""
_MAX_PAIRS = 10_000
"""The most pairs of a deleted and a new note that are compared to find a rewording."""
_DATED = ("added", "repeated", "superseded")
"""The actions whose time a caller can set."""
_HIDDEN = re.compile(rb'"privacy":"local"|"(?:agent|session)":')
"""Matches the stored line of each event whose note a private reader may not see."""
_NOT_ROUTINE = re.compile(rb'(?m)^(?!.*(?:"kind":"consolidation","at"|"body":\{"action":"retired","ref":"memory/)).')
_EPOCH = datetime.fromtimestamp(0, UTC)
_USE_INTERVAL = timedelta(days=1)
_USES_READ = 100
"""How far back to look for a use that another process recorded."""


class Revision(Frozen):
    """A new version of a note, with what was done and by whom."""

    action: str
    note: Note
    by: str
    at: datetime = field(default_factory=now)

    def shown_to(self, reader: Reader) -> Change:
        note = self.note.shown_to(reader)
        why = note.cause or note.why
        return Change(
            ref=note.ref, action=self.action, at=self.at, by=self.by, text=note.text, source=note.source, why=why
        )


class HistoryState(Frozen):
    """The result of replaying the history log up to `head`."""

    head: Head = field(default_factory=Head)
    notes: dict[str, Note] = field(default_factory=dict)
    """The last recorded version of each note."""
    used: dict[str, datetime] = field(default_factory=dict)
    """When each note was last fetched or changed, and each file or session last restored."""
    commented: dict[str, Note] = field(default_factory=dict)
    """The last version of each note that is known to have had an everlog comment."""
    written: datetime = _EPOCH
    """The latest time that the clock has shown at a write. After the clock steps back, this is in the future."""

    @cached_property
    def privacy_by_text(self) -> dict[str, Privacy]:
        """By `plain` text, the privacy that a bullet had before it lost its comment.

        Words that a person has also typed as a more open note take that level, so no agent can hide a typed note.
        """

        def level(note: Note) -> Privacy:
            return "local" if note.agent or note.session else note.privacy

        levels: dict[str, Privacy] = {}
        for note in self.commented.values():
            text = normalised(note.text)
            levels[text] = strictest(level(note), levels.get(text, "shared"))
        for note in self.notes.values():
            if note.typed and note.state == "current" and (text := normalised(note.text)) in levels:
                levels[text] = max(level(note), levels[text], key=LEVELS.index)
        return levels


class History:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._known = HistoryState()
        self._use_recorded: dict[str, datetime] = {}
        """When this object last saw each note's use recorded."""

    def known(self) -> HistoryState:
        with self._lock:
            head, known = self._store.head(HISTORY), self._known
            if head == known.head:
                return known
            if not head.extends(known.head):
                known = HistoryState()
            notes, used, commented, written = dict(known.notes), dict(known.used), dict(known.commented), known.written
            for event in history_log(self._store).read(after=known.head.seq) if known.head.seq else self._replay(head):
                head, written = event.head, max(written, event.written)
                if revision := revision_in(event):
                    notes[revision.note.ref] = revision.note
                    if not (revision.note.typed and revision.by == "editor"):
                        commented[revision.note.ref] = revision.note
                for ref in _used_in(event):
                    used[ref] = max(event.at, used.get(ref, event.at))
            self._known = HistoryState(head, notes, used, commented, written)
            return self._known

    def _replay(self, head: Head) -> Iterator[Event]:
        """The log less its routine events, which come daily and change no note. A damaged log is read whole."""
        log = history_log(self._store)
        found = [event for _, event in log.scan(_NOT_ROUTINE.search)]
        seqs = [event.head.seq for event in found if event]
        if len(seqs) < len(found) or seqs != sorted(set(seqs)):
            return log.read()
        return chain((e for e in found if e and e.head.seq < head.seq), log.read(after=max(head.seq - 1, 0)))

    def hidden_lookup(self) -> WasHidden:
        """For one parse of a file. To keep hooks quick, the log is replayed only if a scan of it finds the text."""
        levels = cache(lambda: self.known().privacy_by_text)

        @cache
        def candidates() -> set[str]:
            events = (event for _, event in history_log(self._store).scan(_HIDDEN.search))
            return {normalised(event.text) for event in events if isinstance(event, NoteChanged)}

        def was_hidden(text: str, level: Privacy) -> bool:
            is_replayed = self._known.head.seq > 0
            if level == "local" or (level == "private" and not is_replayed and normalised(text) not in candidates()):
                return False
            return strictest(levels().get(normalised(text), level), level) != level

        return was_hidden

    def record(self, revisions: Sequence[Revision]) -> None:
        if revisions:
            history_log(self._store).append([_note_event(revision) for revision in revisions])

    def record_use(self, refs: Collection[str], at: datetime) -> None:
        """A store that cannot be written to must still be readable, so a failure is only reported."""

        def unrecorded() -> list[str]:
            return sorted(
                ref for ref in refs if ref not in self._use_recorded or at - self._use_recorded[ref] > _USE_INTERVAL
            )

        if not unrecorded() or not self._store.head(HISTORY).seq:
            return
        for event in reversed(list(islice(history_log(self._store).read_back(), _USES_READ))):
            self._use_recorded.update(dict.fromkeys(_used_in(event), event.at))
        if fresh := unrecorded():
            self._use_recorded.update(dict.fromkeys(fresh, at))
            try:
                history_log(self._store).append([NotesUsed(refs=fresh, at=at)])
            except EverlogError as error:
                report(self._store, f"The use of a note was not recorded, so it may be retired early. {error}")

    def recent_uses(self) -> dict[str, list[datetime]]:
        uses: dict[str, list[datetime]] = {}
        for event in islice(history_log(self._store).read_back(), _USES_READ):
            for ref in event.refs if isinstance(event, NotesUsed) else ():
                uses.setdefault(ref, []).append(event.at)
        return uses

    def revisions(self, *, after: int = 0) -> Iterator[Revision]:
        return filter(None, map(revision_in, history_log(self._store).read(after=after)))

    def added_since_consolidation(self) -> set[str]:
        since = takewhile(lambda event: not isinstance(event, Consolidated), history_log(self._store).read_back())
        return {
            revision.note.ref
            for revision in filter(None, map(revision_in, since))
            if revision.action in ("added", "edited")
        }

    def of_note(self, ref: str, reader: Reader, unrecorded: Sequence[Revision]) -> list[Change]:
        """The revisions of a note, of those that it replaced and of those that replaced it, in the order of time."""
        notes = self.known().notes | {revision.note.ref: revision.note for revision in unrecorded}
        versions = {each for each in _versions_of(ref, notes) if each in notes and notes[each].is_visible(reader)}
        changes: list[Change] = []
        before: dict[str, Note] = {}
        for revision in chain(self.revisions(), unrecorded):
            if (note := revision.note).ref in versions and note.is_visible(reader):
                earlier, before[note.ref] = before.get(note.ref), note.shown_to(reader)
                changes.append(replace(revision.shown_to(reader), changed=_differences(earlier, before[note.ref])))
        # Any other change comes after those before it in the log, even if the clock stepped back.
        latest = accumulate((change.at for change in changes), max)
        times = [each.at if each.action in _DATED else at for each, at in zip(changes, latest, strict=True)]
        return [changes[n] for n in sorted(range(len(times)), key=times.__getitem__)]

    def of_files(self, reader: Reader) -> Iterator[Change]:
        events = (event for event in history_log(self._store).read() if isinstance(event, FileChanged))
        return (change_in(event, reader) for event in events if reader.may_see(event.privacy))

    def retired(self, reader: Reader) -> list[Change]:
        """The notes and files whose last change was a consolidation's, newest first."""
        notes = {revision.note.ref: revision for revision in self.revisions()}.values()
        last = [revision.shown_to(reader) for revision in notes if revision.note.is_visible(reader)]
        last += {change.ref: change for change in self.of_files(reader)}.values()
        return sorted((change for change in last if change.by == "everlog"), key=lambda each: each.at, reverse=True)


def file_event(
    action: str, ref: str, by: str, privacy: Privacy, *, text: str = "", why: str | None = None
) -> FileChanged:
    """`text` is what a write removed. It is masked here, since a person may have typed a secret into the file."""
    return FileChanged(action=action, ref=ref, by=by, text=mask(text), why=why, privacy=privacy)


def change_in(event: FileChanged, reader: Reader) -> Change:
    text = reader.shown(event.text)
    return Change(ref=event.ref, action=event.action, at=event.at, by=event.by, text=text, why=event.why)


def revision_in(event: Event) -> Revision | None:
    if not isinstance(event, NoteChanged):
        return None
    return Revision(event.action, note_of(event.ref, event.text, with_times(event.note)), event.by, event.at)


def _used_in(event: Event) -> list[str]:
    match event:
        case NotesUsed():
            return event.refs
        case NoteChanged() | FileChanged() if event.action in ("edited", "restored"):
            return [event.ref]
    return []


def _note_event(revision: Revision) -> Event:
    note = revision.note.shown_to(Reader())
    fields = {name: v.isoformat() if isinstance(v, datetime) else v for name, v in fields_of(note).items()}
    del fields["id"]
    return NoteChanged(
        action=revision.action,
        ref=note.ref,
        by=revision.by,
        text=note.text,
        note=fields,
        at=revision.at,
        privacy=note.privacy,
    )


def _differences(old: Note | None, new: Note) -> tuple[str, ...]:
    if old is None:
        return ()
    phrases = {
        "text": "reworded",
        "why": "reason changed" if new.why else "reason removed",
        "pinned": "pinned" if new.pinned else "unpinned",
        "privacy": f"made {new.privacy}",
        "confidence": f"now {new.confidence}",
        "project": f"moved to {new.project or 'every project'}",
    }
    return tuple(phrase for name, phrase in phrases.items() if getattr(old, name) != getattr(new, name))


def _versions_of(ref: str, notes: Mapping[str, Note]) -> set[str]:
    """`ref`, and the refs that are linked to it by replacements in either direction."""
    neighbours: dict[str, list[str]] = {}
    for note in notes.values():
        if note.replaced_by:
            neighbours.setdefault(note.ref, []).append(note.replaced_by)
            neighbours.setdefault(note.replaced_by, []).append(note.ref)
    versions, unvisited = {ref}, [ref]
    while unvisited:
        found = set(neighbours.get(unvisited.pop(), ())) - versions
        versions |= found
        unvisited += found
    return versions


def is_recorded(note: Note, known: Note | None) -> bool:
    """Whether `known` is `note`, apart from masked secrets and the time that a typed note gets from its position."""
    if known is None or known == note:
        return known is not None
    if note.typed:
        note = replace(note, at=known.at)
    return known in (note, note.shown_to(Reader()))


def editor_revisions(changed: Sequence[Note], gone: Sequence[Note], known: Mapping[str, Note]) -> list[Revision]:
    """The revisions that explain the difference between the files and the history: edits made in an editor."""
    typed = [note for note in changed if note.typed and note.ref not in known]
    revisions = []
    for old in gone:
        candidates = typed if old.typed and len(typed) * len(gone) <= _MAX_PAIRS else []
        score, ref = max(((overlap(old.text, new.text), new.ref) for new in candidates), default=(0, ""))
        deleted = replace(old, state="deleted", until=now(), replaced_by=ref if score >= _REWORDED else None)
        revisions.append(Revision("deleted", deleted, "editor"))
    for note in changed:
        action = "added" if note.ref not in known else "edited" if known[note.ref].state == "current" else "restored"
        revisions.append(Revision(action, note, "editor"))
    return revisions
