"""Named JSON values under state/. JSON has no room for a label, so a file's folder gives its privacy."""

import json
import re
from typing import Any

from everlog.core.errors import EverlogError, NotFoundError
from everlog.core.escaping import encodable
from everlog.core.masking import mask_data
from everlog.core.records import Privacy
from everlog.core.visibility import Reader
from everlog.formats.plain import plain
from everlog.log.space_logs import history_log
from everlog.notes import locations
from everlog.notes.documents import retrying
from everlog.notes.history import file_event
from everlog.notes.topics import MAX_FILE
from everlog.store import Store

_FOLDERS: dict[Privacy, str] = {"local": "state/local/", "private": locations.STATE, "shared": "state/shared/"}
_NAME = re.compile(r"\w[\w .-]{0,99}")


def privacy_of(path: str) -> Privacy | None:
    """None for any other JSON in the store, which is some program's settings and no part of the memory."""
    folder = path.casefold().rpartition("/")[0] + "/"
    return next((level for level, each in _FOLDERS.items() if each == folder), None)


def name_in(path: str) -> str:
    """The name in a path such as state/tasks.json. Where it is stored follows from who writes it."""
    name = path.rpartition("/")[2] if privacy_of(path) else path.removeprefix(locations.STATE)
    return name.removesuffix(".json")


def names(store: Store, reader: Reader) -> list[str]:
    paths = (path for path in store.documents(locations.STATE) if path.endswith(".json"))
    return sorted({name_in(path) for path in paths if privacy_of(path) in reader.levels})


def read(store: Store, name: str, reader: Reader) -> Any:
    """The latest value that the reader may see."""
    paths = [store.resolve(_path(name, level)) for level in reader.levels]
    found = [document for path in paths if privacy_of(path) in reader.levels and (document := store.document(path))]
    if not found:
        raise NotFoundError(f"There is no state named {name!r}. `everlog state` lists the names.")
    document = max(found, key=lambda each: each.modified)
    return mask_data(_parsed(document.text, document.path))


def write(store: Store, name: str, text: str, reader: Reader) -> str:
    path = _path(name, reader.write_level)
    if len(text) > MAX_FILE:
        raise EverlogError(f"The state {name!r} is over the limit of {MAX_FILE:,} characters. Split it up.")
    if store.resolve(path).casefold() != path.casefold():
        raise EverlogError(f"{path} is a link to another file. State is written only to files of its own.")
    data = encodable(json.dumps(mask_data(_parsed(text, f"The state {name!r}")), indent=2, ensure_ascii=False) + "\n")

    def attempt() -> str:
        old = store.document(path)
        store.write(path, data.encode(), expected=old.data if old else None)
        before = old.data.decode(errors="replace") if old else ""
        event = file_event("edited" if old else "added", path, "agent", reader.write_level, text=before)
        history_log(store).append([event])
        return path

    return retrying(attempt)


def _path(name: str, level: Privacy) -> str:
    if not isinstance(name, str) or not (_NAME.fullmatch(name) and locations.is_portable(f"{name}.json")):
        raise EverlogError(f"{str(name)[:80]!r} cannot name a piece of state. Use letters, digits, - and _.")
    return f"{_FOLDERS[level]}{name}.json"


def _parsed(text: str, what: str) -> Any:
    try:
        return plain(json.loads(text), what)
    except (ValueError, RecursionError) as error:
        raise EverlogError(f"{what} is not valid JSON: {error}. Correct it.") from None
