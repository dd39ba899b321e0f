"""How much of a document a reader may see."""

from dataclasses import replace

from everlog.notes.lookup import visible_lines
from everlog.privacy import Reader
from everlog.records import Document


def visible_part(document: Document, reader: Reader) -> Document | None:
    """The document less the entries that are hidden from `reader`, or None if all of it is. Nothing is masked."""
    if reader.is_person:
        return document
    lines = visible_lines(document, reader)
    return None if lines is None else replace(document, data="".join(lines.values()).encode())
