"""Keeps each file of notes parsed for as long as its content stays the same."""

from everlog.notes.documents import readable, report_problems
from everlog.notes.history import History
from everlog.notes.markdown.bullets import ids_in
from everlog.notes.markdown.notefile import NoteFile
from everlog.store import Store


class FileCache:
    def __init__(self, store: Store, history: History) -> None:
        self.store = store
        self.history = history
        self._files: dict[str, tuple[str, NoteFile]] = {}
        self._refs: dict[str, tuple[str | None, frozenset[str]]] = {}

    def file(self, path: str) -> NoteFile | None:
        """A file of notes, parsed without regard to the other files."""
        stamp = self.store.stamp(path)
        known_stamp, file = self._files.get(path, (None, None))
        if stamp is None or stamp == known_stamp:
            return file if stamp else None
        document = self.store.document(path)
        if document is None:
            return None
        if file is None or file.page.document.data != document.data:
            file = NoteFile(document, file, self.history.hidden_lookup())
            report_problems(self.store, file.page)
        self._files[path] = stamp, file
        return file

    def keep(self, file: NoteFile) -> None:
        """Spare the next read from parsing what was just written, if the file still has those bytes."""
        self._files[file.path] = "", file

    def refs_in(self, path: str, stamp: str | None) -> frozenset[str]:
        """The refs in a file's comments, found much more quickly than by parsing it."""
        known_stamp, refs = self._refs.get(path, (None, frozenset()))
        if stamp != known_stamp:
            document = readable(self.store, path)
            refs = frozenset(f"note:{id}" for id in ids_in(document.text if document else ""))
            self._refs[path] = stamp, refs
        return refs
