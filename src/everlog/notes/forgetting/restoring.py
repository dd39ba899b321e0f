"""Undoes the retirement of a file or of a session."""

from everlog.errors import EverlogError, NotFoundError
from everlog.log import SessionLog
from everlog.notes import layout, lookup
from everlog.notes.forgetting import digests
from everlog.notes.history import change_in, file_event
from everlog.notes.markdown.page import Page
from everlog.notes.note import Author, Change
from everlog.privacy import Reader
from everlog.records import Event
from everlog.store import ARCHIVE, HISTORY, Store


def restore_file(store: Store, path: str, reader: Reader, author: Author) -> Change:
    document, _ = lookup.find_file(store, ARCHIVE + path.removeprefix(ARCHIVE), reader)
    original = document.path.removeprefix(ARCHIVE)
    if not (layout.day_of(original) or original.startswith(layout.TOPICS)):
        raise EverlogError(f"{path} is not a journal or topic file. Restore a note by its own ref.")
    digests.unarchive(store, document)
    return _recorded(store, file_event("restored", original, author, Page(document).privacy), reader)


def restore_session(store: Store, session: str, reader: Reader, author: Author) -> Change:
    log = SessionLog(store, session)
    last = next((event for event in store.read_back(log.name) if event.kind == "retention"), None)
    if last is None or not last.body.get("retired") or not reader.may_see(last.privacy, session=session):
        raise NotFoundError(f"There is no retired session {session}. `everlog consolidate` names what it retires.")
    log.append([Event("retention", {"retired": False}, privacy=last.privacy)])
    return _recorded(store, file_event("restored", log.ref(1), author, last.privacy), reader)


def _recorded(store: Store, event: Event, reader: Reader) -> Change:
    store.append(HISTORY, [event])
    return change_in(event, reader)
