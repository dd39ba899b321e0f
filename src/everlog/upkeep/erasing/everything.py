"""Destroys all that everlog wrote in a space. It goes by the store's layout, and parses nothing to find it."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress

from everlog.core.errors import EverlogError
from everlog.core.visibility import Reader
from everlog.log.session_log import latest_sessions
from everlog.notes import locations
from everlog.notes.lookup import visible_part
from everlog.space import Space
from everlog.store import SERVER_SPACE, Store
from everlog.upkeep.erasing.erasure import Receipt
from everlog.upkeep.erasing.other_files import markdown_origins

_ROUNDS = 3
"""Another process may write while the space is being erased."""
_COMES_BACK = "Another program keeps writing to the space. Stop it, and erase again."


def erase_everything(space: Space, reader: Reader, *, dry_run: bool = False) -> Receipt:
    """`reader` only decides what the receipt shows."""
    store = space.store
    if not dry_run:
        space.close()  # Or the model's work in the background would write again. It all reopens at its next use.
    own, others = store.contents(locations.is_managed)
    sessions = {log.session: log.settings() for log in latest_sessions(store)}
    seen = {id: settings for id, settings in sessions.items() if settings and reader.may_open(id, settings)}
    files = [path for path in sorted(store.documents().keys() & own) if _may_see(store, path, reader)]
    origins = markdown_origins(store)
    sources = [*(settings.imported_from for settings in seen.values()), *map(origins.get, files)]
    for _ in range(0 if dry_run else _ROUNDS):
        if own:
            store.destroy(locations.is_managed)
            own, others = store.contents(locations.is_managed)
    return Receipt(
        erased=(*sorted(seen), *files),
        kept=(*(path for path in others if _may_see(store, path, reader)), *_outside(store, reader)),
        sources=tuple(dict.fromkeys(path for path in sources if path and os.path.isfile(path))),
        remaining=(_COMES_BACK,) if own and not dry_run else (),
        dry_run=dry_run,
    )


def _may_see(store: Store, path: str, reader: Reader) -> bool:
    """A file that is no document, or cannot be read, counts as private."""
    with suppress(EverlogError):
        if path.endswith((".md", ".json")) and (document := store.document(path)):
            return visible_part(document, reader) is not None
    return reader.may_see("private")


def _outside(store: Store, reader: Reader) -> Iterator[str]:
    """The other spaces, which one tenant is not told the names of, and the tokens that open this one."""
    others = [name for name in store.spaces() if name != store.space]
    if reader.is_person or (store.space is None and reader.may_see("private")):
        yield from (f"the space {name}" for name in others)
    elif others:
        yield "every other space"
    records = store.open_space(SERVER_SPACE)
    for document in filter(None, map(records.document, sorted(records.documents()))):
        with suppress(ValueError, KeyError, TypeError):  # A damaged token opens nothing.
            token = json.loads(document.data)
            opens_any = token["space"] is None and token.get("is_app")
            if store.space if opens_any else token["space"] == store.space:
                yield f"the token {token['id']}"
