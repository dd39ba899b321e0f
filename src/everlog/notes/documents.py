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
    """Run `attempt`, which reads and then writes a file, again each time that an editor saved in between."""
    for _ in range(_ATTEMPTS - 1):
        try:
            return attempt()
        except ConflictError:
            continue
    return attempt()


def readable(store: Store, path: str) -> Document | None:
    """None if the document is missing, or if it cannot be read, which is reported."""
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
