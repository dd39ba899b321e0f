"""Which notes a session is shown when not all fit. Pure functions."""

import heapq
from collections import Counter
from collections.abc import Callable, Sequence

from everlog.notes import rules
from everlog.notes.note import Note

_NEWEST, _NEWEST_SLOWNESS = 5, 4
"""This many of the newest notes rank with the lasting ones, and get one turn for every four of theirs."""
_MAY_CORRECT = 200
"""How many of the newest notes are compared with each chosen one."""
_MAX_SKIPPED = 20
"""After this many notes were too long for the room that is left, no more are tried."""


def chosen(notes: Sequence[Note], room: int, cost: Callable[[Note], int]) -> list[Note]:
    """The notes that fit in `room`, the most important first. `notes` are in order of precedence.

    A note comes only after the newest one on its subject, which may correct it.
    """
    newest = heapq.nlargest(_MAY_CORRECT, notes, key=lambda note: (note.is_dated, note.said))
    taken: dict[str, Note] = {}
    skipped = 0
    for note in _by_importance(notes, newest):
        if note.ref in taken:
            continue
        later = (other for other in newest if other.said > note.said and rules.is_related(note, other))
        group = [each for each in (next(later, None), note) if each and each.ref not in taken]
        if (tokens := sum(map(cost, group))) <= room:
            taken |= {each.ref: each for each in group}
            room -= tokens
        elif (skipped := skipped + 1) > _MAX_SKIPPED:
            break
    return list(taken.values())


def _by_importance(notes: Sequence[Note], newest: Sequence[Note]) -> list[Note]:
    """The lasting notes and the newest few, then the other stated ones, and then the inferred ones.

    Within each class, the notes stand in queues that take turns by length. A typed file has no dates to go by, but has
    headings, and what matters most comes first under each. So its headings share one turn, each read from its top.
    """
    typed = [note for note in reversed(notes) if not note.is_dated]
    headings = len({(note.project, note.heading) for note in typed})
    latest = [note for note in newest[:_NEWEST] if note.is_dated]
    lengths: Counter[object] = Counter()

    def turn(note: Note, queue: object, slowness: int) -> int:
        lengths[queue] += len(note.text)
        return lengths[queue] * slowness

    def class_of(note: Note) -> int:
        return 0 if rules.is_lasting(note) else 1 if note.confidence == "stated" else 2

    queued = [(class_of(note), turn(note, class_of(note), 1), note) for note in notes if note.is_dated]
    queued += [(class_of(note), turn(note, (note.project, note.heading), headings), note) for note in typed]
    queued += [(0, turn(note, "newest", _NEWEST_SLOWNESS), note) for note in latest[1:]]
    return [*latest[:1], *typed[-1:], *(note for *_, note in sorted(queued, key=lambda each: each[:2]))]
