"""Searches the files that an erase never changes: other programs' files in the store, and imported originals."""

import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

from everlog.core.errors import EverlogError
from everlog.notes import locations
from everlog.store import SETTINGS_FILE, Store
from everlog.upkeep.erasing.phrase import Phrase

IMPORT_RECORD = re.compile(r"imported/[^/]+\.json")
"""Lists a copied folder's files. An import leaves an erased copy alone by it, so an erase must not change it."""
_CHUNK, _OVERLAP = 16 * 2**20, 2**20
_LOCAL = re.compile(rb"privacy\W{1,4}local")

Finding = Literal["holds", "holds local", "unreadable", "opaque"]
"""`holds local`: it also has a local record. `opaque`: it may hold the target compressed, encrypted or as an image."""


def search_other_files(
    store: Store, holds: Callable[[bytes], bool], is_in_name: Callable[[str], bool]
) -> dict[str, Finding]:
    """Each file that is no log or document and is not known to be clean, by its path in the store."""
    found: dict[str, Finding] = {}
    for file in store.other_files():
        path = file.relative_to(store.location).as_posix()
        repository, is_history, _ = f"/{path}".partition("/.git/objects/")
        if path == SETTINGS_FILE:  # The survey reads it, on every back end.
            continue
        if is_history:
            found[f"{repository}/.git"[1:]] = "opaque"
        elif is_in_name(path):
            found[path] = "holds"
        elif finding := "opaque" if file.is_symlink() else _search(file, holds):
            found[path] = finding
    return found


def markdown_origins(store: Store) -> dict[str, str]:
    """The file that each imported document is a copy of."""
    found: dict[str, str] = {}
    for path in filter(IMPORT_RECORD.fullmatch, store.documents(locations.IMPORTED)):
        with suppress(EverlogError, ValueError, KeyError, TypeError):  # It is some other JSON, which `import` reports.
            record = json.loads(document.text) if (document := store.document(path)) else {}
            folder = path.removesuffix(".json")
            found |= {f"{folder}/{name}": os.path.join(record["from"], name) for name in record["copied"]}
    return found


def may_hold(original: str, phrase: Phrase | None) -> bool:
    """Whether an imported file is still there, and has the phrase if there is one. One that cannot be read may."""
    if phrase is None or not os.path.isfile(original):
        return os.path.isfile(original)
    return _search(Path(original), phrase.is_in_file) not in (None, "opaque")


def has_local_record(data: bytes) -> bool:
    """A guess for a file that cannot be parsed, by which its name is kept from other audiences."""
    return _LOCAL.search(data.replace(b"\0", b"")) is not None


def _search(file: Path, holds: Callable[[bytes], bool]) -> Finding | None:
    is_text = True
    try:
        if not (file.is_file() or file.is_dir()):  # A pipe or a socket stores nothing, and reading one would block.
            return None
        for chunk in _chunks(file):
            if holds(chunk):
                return "holds local" if any(map(has_local_record, _chunks(file))) else "holds"
            is_text = is_text and "\ufffd" not in chunk.decode("utf-8", "replace")[3:-3]  # The ends may be cut.
    except FileNotFoundError:
        return None
    except OSError:
        return "unreadable"
    return None if is_text else "opaque"


def _chunks(file: Path) -> Iterator[bytes]:
    with file.open("rb") as stream:
        data = b""
        while chunk := stream.read(_CHUNK):
            yield (data := data[-_OVERLAP:] + chunk)
