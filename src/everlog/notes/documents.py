"""Reading and writing files that a person may be editing, or may have saved badly."""

from collections.abc import Callable
from typing import TypeVar

from everlog.core.errors import ConflictError, EverlogError
from everlog.core.records import Document
from everlog.notes.markdown.page import Page
from everlog.store import Store, report

T = TypeVar("T")

_ATTEMPTS = 50


def retrying(attempt: Callable[[], T]) -> T:
    """Run a read, change and write again for as long as an editor saves in between."""
    for _ in range(_ATTEMPTS - 1):
        try:
            return attempt()
        except ConflictError:
            continue
    return attempt()


def readable(store: Store, path: str) -> Document | None:
    """A document whose text can be read. Any other is named to the user, so that the rest still work."""
    try:
        document = store.document(path)
        return document if document and isinstance(document.text, str) else None
    except EverlogError as error:
        report(store, str(error))
        return None


def read_page(store: Store, path: str) -> Page | None:
    """For a file that holds no notes. `Snapshot.page` reads any."""
    document = readable(store, path)
    return report_problems(store, Page(document)) if document else None


def report_problems(store: Store, page: Page) -> Page:
    for problem in page.problems():
        report(store, problem)
    return page
