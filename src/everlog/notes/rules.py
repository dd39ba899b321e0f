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
from everlog.notes.similarity import overlap, plain

_RELATED = 0.4
"""The overlap of words from which two notes may be about one thing."""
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
    """Whether the user meant it to hold until they say otherwise. It does its work without ever being looked up."""
    return note.confidence == "stated" and (note.typed or bool(note.key) or note.kind in ("preference", "decision"))


def precedence(note: Note) -> tuple[bool, bool, int, float]:
    """A sort key that puts the winner first."""
    return not note.pinned, note.confidence != "stated", SCOPES.index(note.scope), -note.said.timestamp()


def in_force(notes: Iterable[Note]) -> list[Note]:
    """The notes in order of precedence, without those that a stronger one overrides by key or by link."""
    kept, keys = [], set()
    overridden: set[str] = set()
    for note in sorted(notes, key=lambda note: precedence(note)[1:]):  # A pin keeps a note, and overrides nothing.
        if note.pinned or not (note.key in keys or note.ref in overridden):
            kept.append(note)
            if note.key:
                keys.add(note.key)
            overridden.update(link.ref for link in note.links if link.kind == "override")
    return sorted(kept, key=lambda note: not note.pinned)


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


def resting_on(refs: Iterable[str], notes: Iterable[Note]) -> list[Note]:
    """The notes that give one of `refs` as their reason or context, and those that rest on these in turn."""
    linked = [note for note in notes if note.links]
    found: dict[str, Note] = {}
    grounds = set(refs)
    while grounds:
        resting = {
            note.ref: note
            for note in linked
            if note.ref not in found and any(kind in ("reason", "context") and to in grounds for kind, to in note.links)
        }
        found |= resting
        grounds = set(resting)
    return list(found.values())


def check_may_change(note: Note, reader: Reader, author: Author) -> None:
    if author == "user":
        return
    if note.pinned:
        raise EverlogError(f"{note.ref} is pinned, so only the user can replace or forget it. Ask them to.")
    if reader.audience == "shared" and (note.session is None or note.session != reader.session):
        raise EverlogError(f"{note.ref} was not made in this shared session, which can change only its own notes.")


def in_order(at: datetime, now: datetime, earlier: Iterable[Note]) -> datetime:
    """The time to give what was said `at` a moment ago, so that it follows `earlier` even if the clock stepped back."""
    ahead = [note.said for note in earlier if note.said >= now]
    return max(at, max(ahead) + timedelta(microseconds=1)) if ahead and now - at < _LIVE else at


def settle(new: Note, rivals: Sequence[Note], same: Note | None, earlier: Sequence[Note]) -> list[Revision]:
    """The revisions that take in `new`. The first one holds the note that stands for it.

    `rivals` are the current notes that it would replace, `same` is a current one with its words, and
    `earlier` are the superseded ones with its key.
    """
    rivals = [note for note in rivals if note is not same]
    if any(note.said > new.at for note in rivals):
        return _backdated(new, [*earlier, *rivals])
    for old in rivals:
        if old.confidence == "stated" and "stated" not in (new.confidence, same and same.confidence):
            raise EverlogError(
                f"The user stated {old.ref}, and a note that they did not state cannot replace it. "
                "Quote the user's own words, or ask them."
            )
    note = _merged(same, new) if same else new
    if rivals:
        note = replace(
            note,
            key=note.key or rivals[0].key,
            pinned=any(each.pinned for each in (note, *rivals)),
            privacy=strictest(*(each.privacy for each in (note, *rivals))),
        )
    action = "added" if same is None else "repeated" if replace(note, repeated=same.repeated) == same else "edited"
    return [Revision(action, note, new.author, new.at)] + [
        Revision("superseded", superseded(old, note, new.at), new.author, new.at) for old in rivals
    ]


def superseded(old: Note, new: Note, at: datetime) -> Note:
    return replace(old, state="superseded", until=at, replaced_by=new.ref)


def _merged(old: Note, new: Note) -> Note:
    """A repeat keeps the first ref, source and date. It adds only what its author may."""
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


def _backdated(new: Note, line: Sequence[Note]) -> list[Revision]:
    """Something said before the current note takes its place among the earlier ones."""
    before = max((note for note in line if note.at <= new.at), key=lambda note: note.at, default=None)
    if before and plain(before.text) == plain(new.text):
        return [Revision("repeated", before, new.author, new.at)]
    starts = ((note.at if note.at > new.at else note.said, note) for note in line if note.said > new.at)
    until, after = min(starts, key=lambda pair: pair[0])
    revisions = [Revision("added", superseded(new, after, until), new.author, new.at)]
    if before and before.until and before.until > new.at and new.confidence == "stated":
        revisions.append(Revision("superseded", superseded(before, new, new.at), new.author, new.at))
    return revisions
