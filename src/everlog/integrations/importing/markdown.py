"""Copies Markdown into the store's imported/ folder, where it can be searched but is never taken for a note."""

import json
import os
from contextlib import suppress
from itertools import count
from pathlib import Path

from everlog.core.errors import EverlogError
from everlog.core.records import Document, Json
from everlog.integrations.importing.parser import usable_name
from everlog.integrations.importing.reading import FileReport, modified, opened
from everlog.store import Store
from everlog.store.base import check_size

SUFFIX = ".md"


class MarkdownCopies:
    """A file has one copy, whichever folder it is reached through. A second copy would undo an erase of the first."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._folders: dict[str, _Folder] = {}
        self._places: dict[str, tuple[_Folder, str]] = {}
        """For the real path of each file that was ever copied, its folder and its name there."""
        for path in sorted(store.documents("imported")):
            if path.count("/") == 1 and path.endswith(".json"):
                with suppress(EverlogError):  # Some other JSON, which is refused only if its name is needed.
                    self._folder_at(path.removesuffix(".json"), Path())

    def copy(self, path: Path, source: Path) -> FileReport:
        """Copy or update the file at `path`, which was found in the folder `source`."""
        real = os.path.realpath(path)
        if real not in self._places:
            self._places[real] = self._folder_for(source), path.relative_to(source).as_posix()
        folder, name = self._places[real]
        return folder.copy(path, name)

    def close(self) -> None:
        for folder in self._folders.values():
            folder.close()

    def _folder_for(self, source: Path) -> "_Folder":
        name = usable_name(source.name.lstrip("."))
        places = (f"imported/{name}" if number == 1 else f"imported/{name}_{number}" for number in count(1))
        return next(folder for place in places if (folder := self._folder_at(place, source)).source == str(source))

    def _folder_at(self, place: str, source: Path) -> "_Folder":
        if place not in self._folders:
            folder = self._folders[place] = _Folder(self._store, place, source)
            for name in folder.copied:
                self._places.setdefault(os.path.realpath(os.path.join(folder.source, name)), (folder, name))
        return self._folders[place]


class _Folder:
    """The copy of one folder. imported/NAME.json beside it tells where it is from, and each copy's time."""

    def __init__(self, store: Store, place: str, source: Path) -> None:
        """`source` counts only if the place is still free."""
        self._store, self._place = store, place
        self._record = store.document(f"{place}.json")
        fields: Json = _parse_record(self._record) if self._record else {"from": str(source), "copied": {}}
        self.source: str = fields["from"]
        self.copied: dict[str, str] = fields["copied"]
        self._is_changed = False

    def copy(self, path: Path, name: str) -> FileReport:
        report = FileReport(str(path), "markdown")
        with opened(path) as file:
            check_size(str(path), os.fstat(file.fileno()).st_size)
            data = file.read()
        source = Document(str(path), data, modified(path))
        _ = source.text  # This raises for a file that is not UTF-8, which search could never read.
        target = f"{self._place}/{name}"
        old = self._store.document(target)
        if old and old.data == data:
            self._record_copy(name, old)
        elif self.copied.get(name) != (old.modified.isoformat() if old else None):
            report.skip("its copy was edited, erased or removed in the store")
        else:
            self._store.write(target, data, expected=old.data if old else None, modified=source.modified)
            self._record_copy(name, self._store.document(target))
            report.added = 1
        return report

    def close(self) -> None:
        if self._is_changed:
            data = json.dumps({"from": self.source, "copied": self.copied}, indent=1).encode()
            self._store.write(f"{self._place}.json", data, expected=self._record.data if self._record else None)

    def _record_copy(self, name: str, copy: Document | None) -> None:
        if copy and self.copied.get(name) != copy.modified.isoformat():
            self.copied[name], self._is_changed = copy.modified.isoformat(), True


def _parse_record(record: Document) -> Json:
    try:
        fields = json.loads(record.text)
        return {"from": os.fspath(fields["from"]), "copied": {**fields["copied"]}}
    except (ValueError, KeyError, TypeError):
        raise EverlogError(f"{record.path} in the store is damaged. Delete it, and import again.") from None
