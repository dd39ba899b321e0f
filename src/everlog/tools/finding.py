"""A search as the library, the command line and the tool all make it."""

from typing import TYPE_CHECKING, Any

from everlog.privacy import Reader
from everlog.space import Space

if TYPE_CHECKING:
    from everlog.search import Hit


def find(space: Space, reader: Reader, text: str, **options: Any) -> "list[Hit]":
    """The hits for a query with these options. A note that is found counts as used."""
    from everlog.search import Query

    hits = space.searcher.search(Query.of(text, **options), reader)
    space.notebook.used(hit.ref for hit in hits)
    return hits
