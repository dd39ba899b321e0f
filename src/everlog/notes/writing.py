"""Making, replacing, forgetting and restoring notes."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from everlog.errors import EverlogError
from everlog.notes import drafting, rules
from everlog.notes.drafting import MAX_NOTE, Draft, note_ref
from everlog.notes.history import Revision
from everlog.notes.markdown.bullets import storable
from everlog.notes.markdown.page import tags_of
from everlog.notes.note import Author, Note
from everlog.notes.storage import NoteStorage, Snapshot
from everlog.notes.words import plain
from everlog.privacy import Reader, check_level
from everlog.records import Privacy
from everlog.times import now


def remember(storage: NoteStorage, text: str, draft: Draft, reader: Reader, author: Author) -> Note:
    drafted = drafting.with_evidence(drafting.drafted(text, draft, reader, author), storage.store, draft, reader)

    def plan(notes: Snapshot) -> tuple[list[Revision], Note]:
        named = notes.find(note_ref(draft.replaces), reader) if draft.replaces else None
        new = drafting.linked(drafting.in_place_of(named, drafted, draft), draft, notes, reader)
        visible = [note for note in notes.current.values() if note.is_visible(reader)]
        beside = [note for note in visible if note.place == new.place]
        rivals = [note for note in beside if new.key and note.key == new.key and note is not named]
        words = plain(new.text)
        same = next((n for n in beside if plain(n.text) == words and _keys_agree(n, new)), None)
        rivals = [*rivals, named] if named else rivals
        for old in rivals:
            if old is not same:
                rules.check_may_change(old, reader, author)
        is_backdated = any(note.said > new.at for note in rivals)
        revisions = rules.settle(new, rivals, same, _earlier(notes, new, reader) if is_backdated else [])
        return revisions, _answer(revisions, visible, reader)

    if drafting.names_notes(drafted, draft):
        plan(storage.snapshot())  # A wrong ref is refused before the lock, which would create the store.
    return storage.change(plan)


def forget(storage: NoteStorage, ref: str, reader: Reader, author: Author) -> Note:
    def plan(notes: Snapshot) -> tuple[list[Revision], Note]:
        note = notes.find(ref, reader)
        rules.check_may_change(note, reader, author)
        if note.state == "forgotten":
            return [], note.shown_to(reader)
        gone = replace(note, state="forgotten", until=note.until or now())
        dependents = rules.resting_on([ref], (each for each in notes.current.values() if each.is_visible(reader)))
        return [Revision("forgotten", gone, author)], replace(
            gone.shown_to(reader), dependents=_shown(dependents, reader)
        )

    storage.snapshot().find(ref, reader)
    return storage.change(plan)


def restore(storage: NoteStorage, ref: str, reader: Reader, author: Author) -> Note:
    """Make a note current again, in place of any that has superseded it."""

    def plan(notes: Snapshot) -> tuple[list[Revision], Note]:
        old, at = notes.find(ref, reader), now()
        if old.state == "current":
            return [], old.shown_to(reader)
        visible = [note for note in notes.current.values() if note.is_visible(reader)]
        # A model that found a contradiction may have been wrong, and then both notes hold.
        heir = _heir(old, notes, reader) if old.state == "superseded" and not old.cause else None
        rivals = [n for n in visible if n is heir or (old.key and (n.key, n.place) == (old.key, old.place))]
        if author == "agent" and (rivals or old.state == "deleted"):
            raise EverlogError(f"{ref} was replaced or deleted, so only the user can restore it. Ask them to.")
        rules.check_may_change(old, reader, author)
        pinned = any(each.pinned for each in (old, *rivals))
        note = replace(old, state="current", until=None, replaced_by=None, cause=None, pinned=pinned)
        revisions = [Revision("restored", replace(note, repeated=at) if rivals else note, author, at)]
        revisions += [Revision("superseded", rules.superseded(rival, note, at), author, at) for rival in rivals]
        return revisions, _answer(revisions, visible, reader)

    storage.snapshot().find(ref, reader)
    return storage.change(plan)


def edit(
    storage: NoteStorage, ref: str, reader: Reader, text: str | None, pin: bool | None, privacy: Privacy | None
) -> Note:
    """A person's correction, under the same ref. What they have reworded or pinned, they have stated."""

    def plan(notes: Snapshot) -> tuple[list[Revision], Note]:
        old = notes.find(ref, reader)
        if old.state != "current":
            raise EverlogError(f"{ref} is {old.state}. Restore it before you change it.")
        words = old.text if text is None else storable(text, "note", MAX_NOTE)
        note = replace(
            old,
            text=words,
            tags=tags_of(words, [tag for tag in old.tags if tag not in tags_of(old.text, ())]),
            pinned=old.pinned if pin is None else pin,
            privacy=check_level(privacy or old.privacy),
            confidence="stated" if pin or words != old.text else old.confidence,
        )
        return [Revision("edited", note, "user")] if note != old else [], note.shown_to(reader)

    storage.snapshot().find(ref, reader)
    return storage.change(plan)


def _keys_agree(old: Note, new: Note) -> bool:
    """The same words under two keys, such as "Berlin" for home and for office, are two notes."""
    return None in (old.key, new.key) or old.key == new.key


def _earlier(notes: Snapshot, new: Note, reader: Reader) -> list[Note]:
    return [
        note
        for note in notes.retired.values()
        if note.state == "superseded"
        and (note.key, note.place) == (new.key, new.place)
        and (new.key or plain(note.text) == plain(new.text))
        and note.is_visible(reader)
    ]


def _heir(note: Note, notes: Snapshot, reader: Reader) -> Note | None:
    """The current note at the end of the line that replaced `note`."""
    seen, heir = set(), notes.get(note.ref, reader)
    while heir and heir.replaced_by and heir.ref not in seen:
        seen.add(heir.ref)
        heir = notes.get(heir.replaced_by, reader)
    return heir if heir and heir.state == "current" else None


def _answer(revisions: Sequence[Revision], visible: Sequence[Note], reader: Reader) -> Note:
    note, replaced = revisions[0].note, [revision.note for revision in revisions[1:]]
    if note.state != "current":
        return note.shown_to(reader)
    gone = {old.ref for old in replaced}
    others = [other for other in visible if other.ref not in gone and other.ref != note.ref]
    return replace(
        note.shown_to(reader),
        conflicts=_shown(rules.may_contradict(note, others), reader),
        replaced=_shown(replaced, reader),
        dependents=_shown(rules.resting_on(gone, others), reader),
    )


def _shown(notes: Iterable[Note], reader: Reader) -> tuple[Note, ...]:
    return tuple(note.shown_to(reader) for note in notes)
