"""Where records were imported from. `erase` never changes files outside the store, so it names them."""

import json
import os
import re
from contextlib import suppress

from everlog.errors import EverlogError
from everlog.log import latest_sessions
from everlog.store import Store
from everlog.upkeep.erasing.phrase import Phrase

IMPORT_RECORD = re.compile(r"imported/[^/]+\.json")
"""Beside a copied folder. Importing goes by it to leave an erased copy alone, so erasing must not change it."""
_CHUNK, _OVERLAP = 16 * 2**20, 2**20


def markdown_origins(store: Store) -> dict[str, str]:
    """The file that each imported document is a copy of."""
    found: dict[str, str] = {}
    for path in filter(IMPORT_RECORD.fullmatch, store.documents("imported")):
        with suppress(EverlogError, ValueError, KeyError, TypeError):  # Some other JSON: `import` says so, if it minds.
            record = json.loads(document.text) if (document := store.document(path)) else {}
            folder = path.removesuffix(".json")
            found |= {f"{folder}/{name}": os.path.join(record["from"], name) for name in record["copied"]}
    return found


def subagents_of(store: Store, session: str) -> list[str]:
    logs = latest_sessions(store)
    return sorted(log.session for log in logs if (settings := log.settings()) and settings.parent == session)


def may_hold(path: str, phrase: Phrase | None) -> bool:
    """Whether the file is still there, and has the phrase if there is one. One that cannot be read may."""
    if phrase is None or not os.path.isfile(path):
        return os.path.isfile(path)
    try:
        with open(path, "rb") as file:
            data = b""
            while chunk := file.read(_CHUNK):
                if phrase.is_in(data := data[-_OVERLAP:] + chunk):
                    return True
    except OSError:
        return True
    return False
