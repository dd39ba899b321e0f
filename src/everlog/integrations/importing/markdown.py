"""Copies Markdown into the store's imported/ folder, where it can be searched but is never taken for a note."""

import json
import os
from itertools import count
from pathlib import Path

from everlog.errors import EverlogError
from everlog.integrations.importing.names import usable_name
from everlog.integrations.importing.reading import modified, opened
from everlog.integrations.importing.results import Outcome
from everlog.records import Document, Json
from everlog.store import Store
from everlog.store.base import check_size

SUFFIX = ".md"


class MarkdownFolder:
    """The copy of one folder. imported/NAME.json beside it tells where it is from, and each copy's time."""

    def __init__(self, store: Store, source: Path) -> None:
        self._store, self._source = store, source
        name = usable_name(source.name.lstrip("."))
        for number in count(1):
            self._folder = f"imported/{name}" if number == 1 else f"imported/{name}_{number}"
            self._record = store.document(f"{self._folder}.json")
            fields: Json = _fields(self._record) if self._record else {"from": str(source), "copied": {}}
            if fields["from"] == str(source):
                break
        self._copied: dict[str, str] = fields["copied"]
        self._is_changed = False

    def copy(self, path: Path) -> Outcome:
        outcome = Outcome(str(path), "markdown")
        name = path.relative_to(self._source).as_posix()
        with opened(path) as file:
            check_size(str(path), os.fstat(file.fileno()).st_size)
            data = file.read()
        source = Document(str(path), data, modified(path))
        _ = source.text  # Refuse now what could never be searched.
        target = f"{self._folder}/{name}"
        old = self._store.document(target)
        if old and old.data == data:
            self._note(name, old)
        elif self._copied.get(name) != (old.modified.isoformat() if old else None):
            outcome.skip("its copy was edited, erased or removed in the store")
        else:
            self._store.write(target, data, expected=old.data if old else None, modified=source.modified)
            self._note(name, self._store.document(target))
            outcome.added = 1
        return outcome

    def close(self) -> None:
        if self._is_changed:
            data = json.dumps({"from": str(self._source), "copied": self._copied}, indent=1).encode()
            self._store.write(f"{self._folder}.json", data, expected=self._record.data if self._record else None)

    def _note(self, name: str, copy: Document | None) -> None:
        if copy and self._copied.get(name) != copy.modified.isoformat():
            self._copied[name], self._is_changed = copy.modified.isoformat(), True


def _fields(record: Document) -> Json:
    try:
        fields = json.loads(record.text)
        return {"from": fields["from"], "copied": dict(fields["copied"])}
    except (ValueError, KeyError, TypeError):
        raise EverlogError(f"{record.path} in the store is damaged. Delete it, and import again.") from None
