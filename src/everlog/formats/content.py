"""What the three formats have in common: content is text, or a list of typed blocks."""

import json
from collections.abc import Callable, Iterator
from typing import Any

from everlog.core.escaping import encodable
from everlog.core.records import Json
from everlog.formats.view import Shorten

TEXT_TYPES = ("text", "input_text", "output_text", "summary_text", "reasoning_text")
IMAGE_TYPES = ("image", "image_url", "input_image", "computer_screenshot")
MEDIA_TYPES = (*IMAGE_TYPES, "document", "file", "input_file", "input_audio")
_STRUCTURE = {"type", "role", "id", "call_id", "tool_call_id", "tool_use_id", "status", "phase", "cache_control"}
OPAQUE = {"signature", "thought_signature", "encrypted_content", "encrypted_index"}
"""The keys of values that only the provider can read."""


def string(value: object) -> str:
    return value if isinstance(value, str) else ""


def mapping(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def blocks(content: object) -> list[Json]:
    if isinstance(content, list):
        return [block for block in content if isinstance(block, dict)]
    return [{"type": "text", "text": content}] if isinstance(content, str) else []


def without(value: Json, *keys: str) -> Json:
    return {key: item for key, item in value.items() if key not in keys}


def type_of(block: Json) -> str:
    """A video's frames and sound track have no `type`, and count as an image and as audio."""
    if kind := string(block.get("type")):
        return kind
    if string(block.get("image_url")).startswith("data:"):
        return "input_image"
    return "input_audio" if string(block.get("audio_url")).startswith("data:") else ""


def content_fault(content: object) -> str | None:
    if isinstance(content, str):
        return None
    if not isinstance(content, list) or not all(string(mapping(block).get("type")) for block in content):
        return "its `content` must be a string, or a list of blocks that each have a `type`"
    if any(block["type"] in TEXT_TYPES and not isinstance(block.get("text"), str) for block in content):
        return "a text block lacks its `text` string"
    return None


def name_of(block: Json) -> str:
    return string(block.get("title") or block.get("filename") or mapping(block.get("file")).get("filename"))


def label(block: Json) -> str:
    """What stands for an attachment in text."""
    name = name_of(block)
    kind = "image" if block["type"] in IMAGE_TYPES else "audio" if block["type"] == "input_audio" else "document"
    return f"[{kind}: {name}]" if name else f"[{kind}]"


def text(content: object) -> str:
    """The text blocks, with a label for each attachment."""
    return "\n".join(
        label(block) if block.get("type") in MEDIA_TYPES else string(block.get("text") or block.get("refusal"))
        for block in blocks(content)
        if block.get("type") in (*TEXT_TYPES, *MEDIA_TYPES, "refusal")
    )


def material(content: object, *, known: tuple[str, ...] = ()) -> str:
    """The readable text of every block that is neither text nor of a `known` type."""
    skipped = (*TEXT_TYPES, "refusal", *known)
    return readable([block for block in blocks(content) if block.get("type") not in skipped])


def output(content: object) -> str:
    """All that a tool returned, as text."""
    return "\n".join(filter(None, (text(content), material(content))))


def readable(value: object) -> str:
    """The text that a model reads in a value: no ids, signatures or base64."""
    return "\n".join(_strings(value))


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from _strings(item)
    elif not isinstance(value, dict):
        if value not in (None, ""):
            yield str(value)
    elif (kind := type_of(value)) in MEDIA_TYPES:
        source = mapping(value.get("source"))
        yield from _strings([source.get("data") if source.get("type") == "text" else source.get("content")])
    elif kind == "tool_use":
        yield from (string(value.get("name")), values(value.get("input"), with_keys=True))
    elif kind not in ("redacted_thinking", "image_generation_call"):
        yield from _strings([item for key, item in value.items() if key not in _STRUCTURE and key not in OPAQUE])


def values(value: object, *, with_keys: bool = False) -> str:
    """A call's arguments as the model wrote them, one after another, with no JSON escapes."""
    if isinstance(value, dict):
        return "\n".join((f"{key}: " if with_keys else "") + values(v, with_keys=with_keys) for key, v in value.items())
    if isinstance(value, list):
        return "\n".join(values(item, with_keys=with_keys) for item in value)
    return value if isinstance(value, str) else json.dumps(value)


def arguments(encoded: object) -> Json:
    try:
        parsed = json.loads(string(encoded))
    except (ValueError, RecursionError):
        parsed = None
    # JSON inside a string was not checked against the limit on a message's depth.
    return parsed if isinstance(parsed, dict) and _is_shallow(parsed, 50) else {"input": string(encoded)}


def _is_shallow(value: object, depth: int) -> bool:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return depth > 0 and all(_is_shallow(item, depth - 1) for item in items)


def map_strings(value: Any, change: Callable[[str], str]) -> Any:
    """Plain data with each string, but no key, passed through `change`."""
    if isinstance(value, dict):
        return {key: map_strings(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [map_strings(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def encodable_data(value: Any) -> Any:
    """Plain data without the lone surrogates that a log can hold, but that no SDK can send."""
    if isinstance(value, str):
        return value if value.isascii() else encodable(value)
    if isinstance(value, dict):
        return {key if key.isascii() else encodable(key): encodable_data(item) for key, item in value.items()}
    return [encodable_data(item) for item in value] if isinstance(value, list) else value


def shortened_arguments(encoded: object, shorten: Shorten) -> object:
    parsed = arguments(encoded)
    short = map_strings(parsed, shorten)
    return encoded if short == parsed else json.dumps(short, ensure_ascii=False)
