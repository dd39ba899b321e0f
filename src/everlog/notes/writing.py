"""Remembering, forgetting, restoring and editing notes, with each argument checked."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import get_args

from everlog.core.errors import EverlogError, check_flag
from everlog.core.frozen import Frozen
from everlog.core.masking import mask, unmasked
from everlog.core.records import Privacy
from everlog.core.refs import NoteRef, parse_ref
from everlog.core.times import now, utc
from everlog.core.visibility import Reader, check_level, strictest
from everlog.log.session_log import SessionLog
from everlog.notes import evidence, rules
from everlog.notes.history import Revision
from everlog.notes.markdown.bullets import checked_text
from everlog.notes.markdown.page import tags_of
from everlog.notes.note import LINK_KINDS, SCOPES, Author, Link, LinkKind, Note, NoteKind, Scope
from everlog.notes.similarity import normalised
from everlog.notes.storage import NoteStorage, Snapshot
from everlog.store import Store

MAX_NOTE = 4_000
"""Characters in a note, its reason or its quotation."""
_MAX_LABEL = 200
"""Characters in a key or a tag."""
_MAX_LABELS = 50
_ID_LETTERS = "abcdefghjkmnpqrsuvwxyz23456789"
"""No look-alikes, and no `t`, with which the ids of typed notes begin."""
_NOTE_LINK = re.compile(r"\[\[(note:[a-z0-9]{1,40})[\]|]")


class Draft(Frozen, kw_only=True):
    """What a caller may say about a new note. docs/notes.md describes each."""

    key: str | None = None
    why: str | None = None
    pin: bool = False
    privacy: Privacy = "private"
    at: datetime | str | None = None
    kind: NoteKind | None = None
    scope: Scope | None = None
    tags: Sequence[str] = ()
    links: Mapping[LinkKind, str | Sequence[str]] | None = None
    replaces: str | None = None
    quote: str | None = None
    source: str | None = None
    is_supported: bool = False
    """The caller has checked that `quote` bears out the text, by a test of its own."""


class NoteEdit(Frozen, kw_only=True):
    """What to change in a note. None leaves a field as it is, and an empty `why` removes the reason."""

    text: str | None = None
    why: str | None = None
    pin: bool | None = None
    privacy: Privacy | None = None
    expected: Mapping[str, object] | None = None
    """Fields of the note as the person was shown them. If one has changed since, the edit is refused."""


def remember(storage: NoteStorage, text: str, draft: Draft, reader: Reader, author: Author) -> Note:
    proposed = _with_evidence(_new_note(text, draft, reader, author), storage.store, draft, reader)

    def plan(notes: Snapshot) -> tuple[list[Revision], Note]:
        if proposed.source and author == "agent":  # An erase waits for this lock, and then finds the note.
            evidence.check_quote(storage.store, proposed.quote or proposed.text, proposed.source, reader)
        named = notes.find(note_ref(draft.replaces), reader) if draft.replaces else None
        new = _with_links(_as_replacement(named, proposed, draft), draft, notes, reader)
        visible = notes.visible_to(reader)
        in_scope = [note for note in visible if note.place == new.place]
        to_replace = [note for note in in_scope if new.key and note.key == new.key and note is not named]
        words = normalised(new.text)
        same = next((n for n in in_scope if normalised(n.text) == words and _keys_agree(n, new)), None)
        to_replace = [*to_replace, named] if named else to_replace
        for old in to_replace:
            if old is not same:
                rules.check_may_change(old, reader, author)
        if draft.at is None:
            new = replace(new, at=_in_order(new.at, to_replace, in_scope, storage))
        is_backdated = any(note.said > new.at for note in to_replace)
        revisions = rules.revisions_for(
            new, to_replace, same, _earlier_versions(notes, new, reader) if is_backdated else []
        )
        return revisions, _result(revisions, visible, reader)

    if _refers_to_notes(proposed, draft):
        plan(storage.snapshot())  # A wrong ref is refused before the lock, which would create the store.
    return storage.change(plan)


def forget(storage: NoteStorage, ref: str, reader: Reader, author: Author) -> Note:
    def plan(notes: Snapshot) -> tuple[list[Revision], Note]:
        note = notes.find(ref, reader)
        rules.check_may_change(note, reader, author)
        if note.state == "forgotten":
            return [], note.shown_to(reader)
        gone = replace(note, state="forgotten", until=note.until or now())
        dependents = _shown(rules.dependents_of([ref], notes.visible_to(reader)), reader)
        return [Revision("forgotten", gone, author)], replace(gone.shown_to(reader), dependents=dependents)

    return _change(storage, ref, reader, plan)


def restore(storage: NoteStorage, ref: str, reader: Reader, author: Author) -> Note:
    """Make a note current again, in place of any that has superseded it."""

    def plan(notes: Snapshot) -> tuple[list[Revision], Note]:
        old, at = notes.find(ref, reader), now()
        if old.state == "current":
            return [], old.shown_to(reader)
        visible = notes.visible_to(reader)
        to_replace = displaced_by(old, notes, reader)
        if author == "agent" and (to_replace or old.state == "deleted"):
            raise EverlogError(f"{ref} was replaced or deleted, so only the user can restore it. Ask them to.")
        rules.check_may_change(old, reader, author)
        at = _in_order(at, to_replace, (note for note in visible if note.place == old.place), storage)
        pinned = any(each.pinned for each in (old, *to_replace))
        note = replace(old, state="current", until=None, replaced_by=None, cause=None, pinned=pinned)
        revisions = [Revision("restored", replace(note, repeated=at) if to_replace else note, author, at)]
        revisions += [Revision("superseded", rules.superseded(each, note, at), author, at) for each in to_replace]
        return revisions, _result(revisions, visible, reader)

    return _change(storage, ref, reader, plan)


def displaced_by(old: Note, notes: Snapshot, reader: Reader) -> list[Note]:
    """The current notes that have to go if `old` is restored."""
    # A model that found a contradiction may have been wrong, and then both notes hold.
    successor = _successor(old, notes, reader) if old.state == "superseded" and not old.cause else None
    others = [] if old.state == "current" else notes.visible_to(reader)
    return [
        note for note in others if note is successor or (old.key and (note.key, note.place) == (old.key, old.place))
    ]


def edit(storage: NoteStorage, ref: str, reader: Reader, change: NoteEdit) -> Note:
    """A person's correction, under the same ref. A note that they reword or pin counts as stated."""

    def plan(notes: Snapshot) -> tuple[list[Revision], Note]:
        old = notes.find(ref, reader)
        if old.state != "current":
            raise EverlogError(f"{ref} is {old.state}. Restore it before you change it.")
        if any(getattr(old.shown_to(reader), name) != value for name, value in (change.expected or {}).items()):
            raise EverlogError(f"{ref} was changed elsewhere meanwhile. Compare the two, and save the one to keep.")
        words = old.text if change.text is None else _reworded(old.text, change.text, "note")
        why = old.why if change.why is None else change.why.strip() and _reworded(old.why or "", change.why, "reason")
        note = replace(
            old,
            text=words,
            why=why or None,
            tags=tags_of(words, [tag for tag in old.tags if tag not in tags_of(old.text, ())]),
            pinned=old.pinned if change.pin is None else change.pin,
            privacy=check_level(change.privacy or old.privacy),
            confidence="stated" if change.pin or words != old.text else old.confidence,
        )
        return [Revision("edited", note, "user")] if note != old else [], note.shown_to(reader)

    return _change(storage, ref, reader, plan)


def _reworded(old: str, typed: str, what: str) -> str:
    """The text to store for `typed`, which is an edit of `old` as it was shown: with its secrets masked."""
    words = checked_text(typed, what, MAX_NOTE)
    if mask(old) == old:
        return words
    if mask(typed) != typed or (whole := unmasked(words, old)) is None:
        raise EverlogError(
            f"The {what} holds a secret, which this change would overwrite or uncover. "
            "Leave `[secret]` and the words that lead to it as they are, or edit the Markdown file itself."
        )
    return whole


def note_ref(text: str) -> str:
    ref = parse_ref(text)
    if not isinstance(ref, NoteRef):
        raise EverlogError(f"{ref} is not a note. Use a ref such as note:k3x9q2ab, as search shows it.")
    return str(ref)


def _new_note(text: str, draft: Draft, reader: Reader, author: Author) -> Note:
    text = checked_text(text, "note", MAX_NOTE)
    if check_flag(draft.pin, "pin") and author == "agent":
        raise EverlogError("Only the user can pin a note. Remember it without the pin, and ask them to pin it.")
    if draft.kind not in (None, *get_args(NoteKind)):
        raise EverlogError(f"{draft.kind!r} is not a kind of note. Use preference, decision, fact or lesson.")
    if not isinstance(draft.links or {}, Mapping):
        raise EverlogError('`links` goes from a kind of link to refs. Pass it as in {"reason": "note:ID"}.')
    privacy = check_level(draft.privacy)
    if author == "agent" or reader.session:
        privacy = strictest(privacy, reader.audience, "private")
    session, agent, project = _place(draft.scope, reader, author)
    return Note(
        ref="note:" + "".join(_ID_LETTERS[byte % len(_ID_LETTERS)] for byte in os.urandom(8)),
        text=text,
        at=now() if draft.at is None else utc(draft.at),
        kind=draft.kind or rules.guess_kind(text),
        key=normalised(checked_text(draft.key, "key", _MAX_LABEL)) if draft.key else None,
        why=checked_text(draft.why, "reason", MAX_NOTE) if draft.why else None,
        author=author,
        confidence="stated" if author == "user" else "inferred",
        tags=tags_of(text, [checked_text(tag, "tag", _MAX_LABEL).lstrip("#") for tag in _as_list(draft.tags, "tags")]),
        pinned=bool(draft.pin),
        privacy=privacy,
        session=session,
        agent=agent,
        project=project,
    )


def _with_evidence(note: Note, store: Store, draft: Draft, reader: Reader) -> Note:
    """An agent's note is stated only if the log shows the user saying it."""
    quote = checked_text(draft.quote, "quotation", MAX_NOTE) if draft.quote else None
    if note.author == "user" and draft.source:
        ref, event = evidence.source_message(store, draft.source, reader)
        return replace(note, source=ref, quote=quote, privacy=strictest(note.privacy, event.privacy))
    log = SessionLog(store, reader.session) if reader.session else None
    found = evidence.find_quote(log, quote or note.text, draft.source) if log else None
    if log is None or found is None:
        return replace(note, quote=quote) if note.author == "user" else note
    is_stated = found.user_words and (draft.is_supported or evidence.supports(quote or note.text, note.text))
    return replace(
        note,
        source=log.ref(found.number),
        quote=quote,
        at=found.event.at if draft.at is None else note.at,
        confidence="stated" if is_stated else note.confidence,
        privacy=strictest(note.privacy, found.event.privacy),
    )


def _as_replacement(old: Note | None, new: Note, draft: Draft) -> Note:
    """A replacement takes the key and scope of the note that it replaces, unless it was given its own."""
    if old is None:
        return new
    if old.state != "current":
        raise EverlogError(f"{old.ref} is already {old.state}. Replace the current note, or leave out `replaces`.")
    new = replace(new, key=new.key or old.key)
    if draft.scope or new.session:
        return new
    return replace(new, session=old.session, agent=old.agent, project=old.project)


def _with_links(note: Note, draft: Draft, notes: Snapshot, reader: Reader) -> Note:
    """With the links that were given and the [[note:ID]] links in its words, each checked."""
    links = [Link("reason", ref) for ref in _NOTE_LINK.findall(note.why or "")]
    links += [Link("related", ref) for ref in _NOTE_LINK.findall(note.text)]
    for kind, refs in (draft.links or {}).items():
        if kind not in LINK_KINDS:
            raise EverlogError(f"{kind!r} is not a kind of link. Use reason, context, related or override.")
        links += [Link(kind, note_ref(ref)) for ref in _as_list(refs, "links")]
    for link in links:
        target = notes.find(link.ref, reader)
        if link.kind == "override":
            rules.check_may_change(target, reader, note.author)
    return replace(note, links=tuple(dict.fromkeys(links)))


def _refers_to_notes(note: Note, draft: Draft) -> bool:
    return bool(draft.replaces or any((draft.links or {}).values()) or _NOTE_LINK.search(f"{note.text} {note.why}"))


def _place(scope: Scope | None, reader: Reader, author: Author) -> tuple[str | None, str | None, str | None]:
    """A note's session, agent and project. By default it holds for the reader's agent and project."""
    if scope not in (None, *SCOPES):
        raise EverlogError(f"{scope!r} is not a scope. Use session, agent, project or global.")
    if reader.audience == "shared" and (author == "agent" or reader.session):
        scope = "session"
    names = {"session": reader.session, "agent": reader.agent, "project": reader.project}
    if scope in names and not names[scope]:
        raise EverlogError(f"This note would hold for one {scope}, and none was named. Name the {scope}.")
    if scope == "session":
        return reader.session, None, None
    return None, reader.agent if scope in (None, "agent") else None, None if scope == "global" else reader.project


def _as_list(values: str | Sequence[str], what: str) -> Sequence[str]:
    values = [values] if isinstance(values, str) else values or ()
    if not isinstance(values, list | tuple):
        raise EverlogError(f"A note's {what} are a {type(values).__name__}. Pass a string, or a list of strings.")
    if len(values) > _MAX_LABELS:
        raise EverlogError(f"A note can have {_MAX_LABELS} {what}, and this one has {len(values)}. Leave some out.")
    return values


def _change(
    storage: NoteStorage, ref: str, reader: Reader, plan: Callable[[Snapshot], tuple[list[Revision], Note]]
) -> Note:
    storage.snapshot().find(ref, reader)  # A wrong ref is refused before the lock, which would create the store.
    return storage.change(plan)


def _in_order(at: datetime, to_replace: Iterable[Note], in_scope: Iterable[Note], storage: NoteStorage) -> datetime:
    """A time after the notes to replace, and after those `in_scope` that no caller dated in the future."""
    latest = storage.history.known().written + timedelta(minutes=1)
    return rules.in_order(at, now(), [*to_replace, *(note for note in in_scope if note.said <= latest)])


def _keys_agree(old: Note, new: Note) -> bool:
    """The same words under two keys, such as "Berlin" for home and for office, are two notes."""
    return None in (old.key, new.key) or old.key == new.key


def _earlier_versions(notes: Snapshot, new: Note, reader: Reader) -> list[Note]:
    return [
        note
        for note in notes.retired.values()
        if note.state == "superseded"
        and (note.key, note.place) == (new.key, new.place)
        and (new.key or normalised(note.text) == normalised(new.text))
        and note.is_visible(reader)
    ]


def _successor(note: Note, notes: Snapshot, reader: Reader) -> Note | None:
    """The current note that replaced `note`, directly or through others."""
    seen, successor = set(), notes.get(note.ref, reader)
    while successor and successor.replaced_by and successor.ref not in seen:
        seen.add(successor.ref)
        successor = notes.get(successor.replaced_by, reader)
    return successor if successor and successor.state == "current" else None


def _result(revisions: Sequence[Revision], visible: Sequence[Note], reader: Reader) -> Note:
    note, replaced = revisions[0].note, [revision.note for revision in revisions[1:]]
    if note.state != "current":
        return note.shown_to(reader)
    gone = {old.ref for old in replaced}
    others = [other for other in visible if other.ref not in gone and other.ref != note.ref]
    return replace(
        note.shown_to(reader),
        conflicts=_shown(rules.may_contradict(note, others), reader),
        replaced=_shown(replaced, reader),
        dependents=_shown(rules.dependents_of(gone, others), reader),
    )


def _shown(notes: Iterable[Note], reader: Reader) -> tuple[Note, ...]:
    return tuple(note.shown_to(reader) for note in notes)
