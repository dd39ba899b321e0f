"""Which note wins, and who may change what. Pure functions."""

import heapq
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from everlog.core.errors import EverlogError
from everlog.core.visibility import Reader, strictest
from everlog.notes.history import Revision
from everlog.notes.note import SCOPES, Author, Note, NoteKind
from everlog.notes.similarity import normalised, overlap

_RELATED = 0.4
"""Two notes whose words overlap this much may be about the same thing."""
_MAX_CONFLICTS = 5
_LIVE = timedelta(hours=1)
"""Words that are noted within this long of being said count as said just now."""
_KIND_WORDS: dict[NoteKind, str] = {
    "lesson": r"\b(?:lesson|learn(?:ed|t)|mistake|gotcha|pitfall)\b",
    "decision": r"\b(?:decided|decision|chose|agreed|settled on)\b",
    "preference": r"^(?:use|keep|write|run|reply|answer|call|indent)\b"
    r"|\b(?:always|never|prefer\w*|likes?|dislikes?|hates?|loves?|wants?|avoid|don['’]t|do not|must|should|please)\b",
}


def guess_kind(text: str) -> NoteKind:
    return next((kind for kind, words in _KIND_WORDS.items() if re.search(words, text, re.I)), "fact")


def is_lasting(note: Note) -> bool:
    """Whether the user meant the note to hold until they say otherwise. Such a note is in use though never fetched."""
    return note.confidence == "stated" and (note.typed or bool(note.key) or note.kind in ("preference", "decision"))


def precedence(note: Note) -> tuple[bool, bool, int, float]:
    """A sort key that puts the winner first."""
    return not note.pinned, note.confidence != "stated", SCOPES.index(note.scope), -note.said.timestamp()


def in_force(notes: Sequence[Note]) -> list[Note]:
    """The notes in order of precedence, without those that are overridden."""
    losers = overridden(notes)
    return sorted((note for note in notes if note.ref not in losers), key=precedence)


def overridden(notes: Sequence[Note]) -> dict[str, str]:
    """The ref of each note that a stronger one overrides by key or by link, with the ref of that one."""
    targets = {link.ref for note in notes for link in note.links}
    involved = (note for note in notes if note.key or note.links or note.ref in targets)
    by_key: dict[str | None, str] = {}
    by_link: dict[str, str] = {}
    found = {}
    for note in sorted(involved, key=lambda note: precedence(note)[1:]):  # A pin keeps a note, and overrides nothing.
        if not note.pinned and (winner := by_key.get(note.key) or by_link.get(note.ref)):
            found[note.ref] = winner
        else:
            if note.key:
                by_key.setdefault(note.key, note.ref)
            by_link |= {link.ref: note.ref for link in note.links if link.kind == "override"}
    return found


def is_related(one: Note, other: Note) -> bool:
    return overlap(one.text, other.text) >= _RELATED


def may_contradict(note: Note, others: Iterable[Note]) -> list[Note]:
    """The notes on the same subject that could apply along with `note`, closest first."""
    scored = (
        (score, other)
        for other in others
        if (score := 1 if note.key and note.key == other.key else overlap(note.text, other.text)) >= _RELATED
        and other.ref != note.ref
        and all(None in pair or pair[0] == pair[1] for pair in zip(note.place, other.place, strict=True))
    )
    return [other for _, other in heapq.nlargest(_MAX_CONFLICTS, scored, key=lambda pair: (pair[0], pair[1].said))]


def dependents_of(refs: Iterable[str], notes: Iterable[Note]) -> list[Note]:
    """The notes that give one of `refs` as their reason or context, directly or through other notes."""
    linked = [note for note in notes if note.links]
    found: dict[str, Note] = {}
    targets = set(refs)
    while targets:
        dependents = {
            note.ref: note
            for note in linked
            if note.ref not in found and any(kind in ("reason", "context") and to in targets for kind, to in note.links)
        }
        found |= dependents
        targets = set(dependents)
    return list(found.values())


def check_may_change(note: Note, reader: Reader, author: Author) -> None:
    if author == "user":
        return
    if note.pinned:
        raise EverlogError(f"{note.ref} is pinned, so only the user can replace or forget it. Ask them to.")
    if reader.audience == "shared" and (note.session is None or note.session != reader.session):
        raise EverlogError(f"{note.ref} was not made in this shared session, which can change only its own notes.")


def in_order(at: datetime, now: datetime, earlier: Iterable[Note]) -> datetime:
    """`at`, unless that was just now and the clock has stepped back behind one of `earlier`: then just after it."""
    ahead = [note.said for note in earlier if note.said >= now]
    return max(at, max(ahead) + timedelta(microseconds=1)) if ahead and now - at < _LIVE else at


def revisions_for(new: Note, to_replace: Sequence[Note], same: Note | None, earlier: Sequence[Note]) -> list[Revision]:
    """The revisions that store `new`. The first holds the resulting note, which is `same` if the two merge.

    `to_replace` are the current notes with its key or named by it, `same` is a current note with its words, and
    `earlier` are the superseded notes with its key.
    """
    to_replace = [note for note in to_replace if note is not same]
    if any(note.said > new.at for note in to_replace):
        return _backdated(new, [*earlier, *to_replace])
    for old in to_replace:
        if old.confidence == "stated" and "stated" not in (new.confidence, same and same.confidence):
            raise EverlogError(
                f"The user stated {old.ref}, and a note that they did not state cannot replace it. "
                "Quote the user's own words, or ask them."
            )
    note = _merged(same, new) if same else new
    if to_replace:
        note = replace(
            note,
            key=note.key or to_replace[0].key,
            pinned=any(each.pinned for each in (note, *to_replace)),
            privacy=strictest(*(each.privacy for each in (note, *to_replace))),
        )
    action = "added" if same is None else "repeated" if replace(note, repeated=same.repeated) == same else "edited"
    return [Revision(action, note, new.author, new.at)] + [
        Revision("superseded", superseded(old, note, new.at), new.author, new.at) for old in to_replace
    ]


def superseded(old: Note, new: Note, at: datetime) -> Note:
    return replace(old, state="superseded", until=at, replaced_by=new.ref)


def _merged(old: Note, new: Note) -> Note:
    """A repeated note keeps its first ref, source and date. An agent can add to it only by quoting the user."""
    is_stricter = strictest(old.privacy, new.privacy) != old.privacy
    if new.author == "agent" and (old.pinned or is_stricter or new.confidence != "stated"):
        return old
    author: Author = "user" if "user" in (old.author, new.author) else "agent"
    return replace(
        old,
        author=author,
        repeated=new.at if new.at > old.said else old.repeated,
        kind=old.kind if new.kind == guess_kind(new.text) else new.kind,
        key=new.key or old.key,
        why=next((note.why for note in (old, new) if note.why and note.author == author), None),
        source=old.source or new.source,
        quote=old.quote or new.quote,
        confidence="stated",
        tags=tuple(dict.fromkeys(old.tags + new.tags)),
        links=tuple(link for link in dict.fromkeys(old.links + new.links) if link.ref != old.ref),
        pinned=old.pinned or new.pinned,
        privacy=strictest(old.privacy, new.privacy),
    )


def _backdated(new: Note, versions: Sequence[Note]) -> list[Revision]:
    """A note that is dated before the current one goes straight to the archive, in order among its `versions`."""
    before = max((note for note in versions if note.at <= new.at), key=lambda note: note.at, default=None)
    if before and normalised(before.text) == normalised(new.text):
        return [Revision("repeated", before, new.author, new.at)]
    starts = ((note.at if note.at > new.at else note.said, note) for note in versions if note.said > new.at)
    until, after = min(starts, key=lambda pair: pair[0])
    revisions = [Revision("added", superseded(new, after, until), new.author, new.at)]
    if before and before.until and before.until > new.at and new.confidence == "stated":
        revisions.append(Revision("superseded", superseded(before, new, new.at), new.author, new.at))
    return revisions
