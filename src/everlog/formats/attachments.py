"""The images and PDFs whose data is in a message itself. A link or a provider's file id may have expired."""

import re
from collections.abc import Iterator

from everlog.core.records import Attachment, Json
from everlog.formats.content import MEDIA_TYPES, mapping, name_of, string, without

_DATA_URL = re.compile(r"data:(image/(?:png|jpeg|gif|webp)|application/pdf);base64,")


def has_attachment(value: object) -> bool:
    """A link or a file id counts too."""
    if isinstance(value, dict):
        return value.get("type") in MEDIA_TYPES or has_attachment([value.get("content"), value.get("output")])
    return isinstance(value, list) and any(map(has_attachment, value))


def attachments(message: Json) -> tuple[Attachment, ...]:
    return tuple(attachment for _, attachment in _found(message))


def attachments_alone(message: Json) -> Json:
    """A user message, in the same format, with these attachments and nothing else."""
    blocks = (without(block, "cache_control") for block, _ in _found(message))
    as_input = {"type": "input_image", "detail": "auto"}
    return {"role": "user", "content": [b | as_input if b["type"] == "computer_screenshot" else b for b in blocks]}


def _found(value: object) -> Iterator[tuple[Json, Attachment]]:
    if isinstance(value, list):
        for item in value:
            yield from _found(item)
    elif isinstance(value, dict) and value.get("type") not in MEDIA_TYPES:
        yield from _found([value.get("content"), value.get("output")])
    elif isinstance(value, dict) and (start := _DATA_URL.match(url := _url(value))):
        yield value, Attachment(media_type=start[1], data=url[start.end() :], name=name_of(value) or None)


def _url(block: Json) -> str:
    inner = mapping(block.get("source") or block.get("image_url") or block.get("file")) or block
    if inner.get("type") == "base64":
        return f"data:{inner.get('media_type')};base64,{string(inner.get('data'))}"
    return string(inner.get("url") or inner.get("image_url") or inner.get("file_data"))
