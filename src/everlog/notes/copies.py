"""Files of current notes that share a note's id: a sync program's conflict copy, or a bullet that a person copied."""

from collections import Counter, defaultdict
from contextlib import suppress

from everlog.core.errors import EverlogError
from everlog.notes import locations
from everlog.notes.cache import FileCache
from everlog.notes.markdown.page import conflict_copy_problem
from everlog.notes.note import Note
from everlog.store import report


class Copies:
    """What the global file and the projects' files share at one moment."""

    def __init__(self, cache: FileCache) -> None:
        self._cache, store = cache, cache.store
        projects = {
            path: stamp for path, stamp in store.documents(locations.PROJECTS).items() if locations.holds_notes(path)
        }
        stamps = {locations.GLOBAL_NOTES: store.stamp(locations.GLOBAL_NOTES)} | dict(sorted(projects.items()))
        self.paths = [path for path in stamps if not is_conflict_copy(cache, path)]
        """The files whose notes are in effect, the global one first."""
        self.reworded: dict[str, set[str]] = defaultdict(set)
        """By path, the refs of copied bullets whose words differ from the original's. Each is a note of its own."""
        self.identical: dict[str, set[str]] = defaultdict(set)
        """By path, the refs of copied bullets with the original's words. Each is the same note as its original."""
        if len(self.paths) > 1:
            self._compare({path: cache.refs_in(path, stamps[path]) for path in self.paths})
        repeated = {path: refs for path in self.paths if (refs := self.identical[path] or self._typed_twice(path))}
        self.problems = {
            path: f"{path} repeats notes of another file, such as {min(refs)}. If it is a conflict copy, move what you "
            "need into the original and delete it. Otherwise reword or delete those bullets."
            for path, refs in repeated.items()
        }
        for problem in self.problems.values():
            report(store, problem)

    def _typed_twice(self, path: str) -> set[str]:
        """The typed notes that a file shares with its possible original. They have no id by which to be sure."""
        original = locations.possible_original(path)
        with suppress(EverlogError):  # A file that cannot be read is reported when its notes are asked for.
            if original and (first := self._cache.file(original)) and (file := self._cache.file(path)):
                texts = {note.text for note in first.notes.values()}
                return {ref for ref, note in file.notes.items() if note.typed and note.text in texts}
        return set()

    def _compare(self, refs: dict[str, frozenset[str]]) -> None:
        """The original of a note is in the file that the history has for it, or else in the first."""
        if sum(map(len, refs.values())) == len(frozenset().union(*refs.values())):
            return
        shared = {ref for ref, count in Counter(ref for each in refs.values() for ref in each).items() if count > 1}
        versions: dict[str, list[tuple[str, Note]]] = defaultdict(list)
        for file in filter(None, (self._cache.file(path) for path in refs if refs[path] & shared)):
            for ref in shared & file.notes.keys():
                versions[ref].append((file.path, file.notes[ref]))
        known = self._cache.history.known().notes
        for ref, found in versions.items():
            home = locations.note_path(known[ref].project) if ref in known else None
            (_, original), *others = sorted(found, key=lambda version: version[0] != home)
            for path, note in others:
                (self.identical if note.text == original.text else self.reworded)[path].add(ref)


def is_conflict_copy(cache: FileCache, path: str) -> bool:
    """Whether its name says so, or suggests so and it shares a note with the original. A copy is reported."""
    original = locations.possible_original(path)
    refs = [cache.refs_in(each, cache.store.stamp(each)) for each in (path, original)] if original else []
    is_copy = locations.is_conflict_copy(path) or bool(refs and refs[0] & refs[1])
    if is_copy:
        report(cache.store, conflict_copy_problem(path))
    return is_copy
