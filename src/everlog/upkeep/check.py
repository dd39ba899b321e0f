"""Reads every log and document of a space, and names what is damaged."""

import json
from collections.abc import Iterator
from contextlib import contextmanager

from everlog.context.parts import PartFactory
from everlog.context.window import Window
from everlog.core.errors import EverlogError
from everlog.core.records import Head
from everlog.log.events import Compaction, Injection, decode
from everlog.log.session_log import SessionLog
from everlog.notes import locations, state
from everlog.notes.storage import NoteStorage, Snapshot
from everlog.space import Space
from everlog.store import SESSIONS, Store
from everlog.upkeep import strays
from everlog.upkeep.overview import known_problems

_RESTORE = "Restore it from a backup, or export the space and import it into a new store."


def check(space: Space) -> list[str]:
    """Each fault with its remedy. The index is only brought up to date, since it mends itself."""
    store, faults = space.store, list[str]()

    @contextmanager
    def reading() -> Iterator[None]:
        try:
            yield
        except EverlogError as error:
            faults.append(str(error))

    for log in store.changes().logs:
        with reading():
            faults += _log_faults(store, log)
    notes = NoteStorage(store).snapshot()
    for path in sorted(store.documents()):
        with reading():
            faults += _document_faults(store, path, notes)
    with reading():
        faults += strays.file_faults(store)
        faults += strays.log_copies(store, store.changes().logs)
    faults += known_problems(store)
    with reading():
        space.searcher.sync(vectors=False)
    return list(dict.fromkeys(faults))


def _log_faults(store: Store, log: str) -> Iterator[str]:
    head, known, has_window = Head(), len(store.problems), False
    for record in store.read(log):
        event, expected = decode(record), head.after(record.kind)
        is_explained, known = len(store.problems) > known, len(store.problems)  # By a damaged line, just reported.
        if event.head.seq <= head.seq or event.head.messages < expected.messages:
            yield f"In {log}, event {event.head.seq} follows event {head.seq}. Put its lines in order in an editor."
        elif (event.head.seq, event.head.messages) != (expected.seq, expected.messages) and not is_explained:
            yield f"{log} lacks what came between events {head.seq} and {event.head.seq}. {_RESTORE}"
        head, has_window = event.head, has_window or isinstance(event, Compaction | Injection)
    if log.startswith(SESSIONS) and has_window:
        session = SessionLog(store, log.removeprefix(SESSIONS))
        if settings := session.settings():  # Building the window reads the last compaction, and raises if it cannot.
            Window(session, PartFactory.of(session, settings, len), session.head())


def _document_faults(store: Store, path: str, notes: Snapshot) -> Iterator[str]:
    is_state = state.privacy_of(path) is not None
    if (locations.is_markdown(path) or is_state) and (document := store.document(path)):
        yield from notes.problems(document)
        if not locations.is_markdown(path):
            try:
                json.loads(document.text)
            except (ValueError, RecursionError) as error:
                yield f"{path} is not valid JSON: {error}. Correct it."
