"""Bullets that a person copied, comment and all, from one file of current notes to another."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from typing import NamedTuple

from everlog.notes import locations
from everlog.notes.markdown.notefile import NoteFile
from everlog.notes.note import Note


class Sharing(NamedTuple):
    """By path, the refs that a file shares with the file that has the original bullets."""

    reworded: dict[str, set[str]]
    """Each of these bullets is a note of its own."""
    identical: dict[str, set[str]]
    """Each of these is the same note as its original."""

    @property
    def problems(self) -> dict[str, str]:
        return {
            path: (
                f"{path} repeats notes of another file, with their ids: {', '.join(sorted(refs)[:3])}. If it is a "
                "conflict copy, move what you need into the original and delete it. Otherwise reword or delete those "
                "bullets."
            )
            for path, refs in self.identical.items()
        }


def find(
    refs: Mapping[str, frozenset[str]],
    read: Callable[[str], NoteFile | None],
    recorded: Callable[[], Mapping[str, Note]],
) -> Sharing:
    """`refs` are those of each file. The original is in the file that the history has for it, or else in the first."""
    sharing = Sharing(defaultdict(set), defaultdict(set))
    if sum(map(len, refs.values())) == len(frozenset().union(*refs.values())):
        return sharing
    shared = {ref for ref, count in Counter(ref for each in refs.values() for ref in each).items() if count > 1}
    versions: dict[str, list[tuple[str, Note]]] = defaultdict(list)
    for file in filter(None, (read(path) for path in refs if refs[path] & shared)):
        for ref in shared & file.notes.keys():
            versions[ref].append((file.path, file.notes[ref]))
    known = recorded()
    for ref, found in versions.items():
        home = locations.note_path(known[ref].project) if ref in known else None
        (_, original), *others = sorted(found, key=lambda version: version[0] != home)
        for path, note in others:
            (sharing.identical if note.text == original.text else sharing.reworded)[path].add(ref)
    return sharing
