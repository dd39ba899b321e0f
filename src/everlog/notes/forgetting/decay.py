"""Which notes are due to be retired, and why. Pure functions."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from everlog.notes import rules
from everlog.notes.markdown.notefile import bullet_of
from everlog.notes.note import Note
from everlog.notes.similarity import normalised

PROTECTED_TAGS = frozenset({"security", "financial", "legal"})

Uses = Mapping[str, datetime]


def is_protected(note: Note) -> bool:
    return note.pinned or note.typed or not PROTECTED_TAGS.isdisjoint(note.tags)


def duplicates(notes: Iterable[Note], now: datetime) -> Iterator[Note]:
    """Each note that has the words, scope and privacy of a stronger one, as retired."""
    kept: dict[object, Note] = {}
    for note in sorted(notes, key=lambda n: (not n.pinned, not is_protected(n), n.confidence != "stated", not n.key)):
        first = kept.setdefault((normalised(note.text), note.place, note.privacy), note)
        if first is not note and not is_protected(note) and note.key in (None, first.key):
            yield replace(_retired(note, now, f"It repeats {first.ref}."), replaced_by=first.ref)


def unused(notes: Sequence[Note], uses: Uses, now: datetime, half_life: timedelta) -> Iterator[Note]:
    """The notes that went unused past their half-life, except those that a current note depends on."""
    depended_on = {ref for note in notes for kind, ref in note.links if kind in ("reason", "context")}
    for note in notes if half_life else ():
        idle, life = _idle(note, uses, now), half_life * _half_life_factor(note)
        if idle > life and not (is_protected(note) or rules.is_lasting(note) or note.ref in depended_on):
            yield _retired(note, now, f"It went unused for {idle.days} days, and its half-life is {life.days}.")


def overflow(notes: Iterable[Note], excess: int, path: str, uses: Uses, now: datetime) -> Iterator[Note]:
    """The weakest notes of a file, until `excess` bytes are freed. Lasting ones go last."""

    def strength(note: Note) -> tuple[bool, float]:
        return rules.is_lasting(note), -_idle(note, uses, now).total_seconds() / _half_life_factor(note)

    for note in sorted((note for note in notes if not is_protected(note)), key=strength):
        if excess <= 0:
            return
        excess -= len(bullet_of(note).encode())
        yield _retired(note, now, f"{path} was over its cap, and this was among its least used notes.")


def _idle(note: Note, uses: Uses, now: datetime) -> timedelta:
    return now - max(note.said, uses.get(note.ref, note.said))


def _half_life_factor(note: Note) -> int:
    """How many times the base half-life a note has. A lesson is needed seldom, and then badly."""
    return (2 if note.confidence == "stated" else 1) * (2 if note.kind == "lesson" else 1)


def _retired(note: Note, now: datetime, cause: str) -> Note:
    return replace(note, state="retired", until=now, cause=cause)
