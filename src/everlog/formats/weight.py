"""How many tokens a message costs. Attachments and sealed reasoning are estimated, never counted as base64."""

import binascii
import io
import re
from collections.abc import Callable

from everlog.core.records import Json
from everlog.formats.content import IMAGE_TYPES, MEDIA_TYPES, mapping, readable, string

MESSAGE_TOKENS = 5
_BLOCK_TOKENS = {"tool_use": 4, "tool_result": 2, "function": 2, "function_call": 2}
_SMALL_IMAGE, _LARGE_IMAGE, _LOW_DETAIL_IMAGE = 255, 1_600, 85
_PIXELS_PER_TOKEN = 750
_PAGE_TOKENS = 2_000
_BYTES_PER_PAGE = 50_000
_AUDIO_BYTES_PER_TOKEN = 1_000
_SEAL_BYTES = 600
"""What encryption adds to reasoning, however short."""


def weigh(message: Json, count: Callable[[str], int]) -> int:
    return MESSAGE_TOKENS + count(readable(message)) + _unreadable(message)


def has_attachment(value: object) -> bool:
    if isinstance(value, dict):
        return value.get("type") in MEDIA_TYPES or has_attachment([value.get("content"), value.get("output")])
    return isinstance(value, list) and any(map(has_attachment, value))


def _unreadable(value: object) -> int:
    if isinstance(value, list):
        return sum(map(_unreadable, value))
    if not isinstance(value, dict):
        return 0
    kind = string(value.get("type"))
    if kind in IMAGE_TYPES or kind == "image_generation_call":
        return _image(value)
    if kind in MEDIA_TYPES:
        return _file(value)
    inner = 0 if kind == "tool_use" else _unreadable(list(value.values()))
    return _BLOCK_TOKENS.get(kind, 0) + _sealed(value) + inner


def _sealed(block: Json) -> int:
    """The model reads reasoning in full, where we see only a summary or ciphertext."""
    sealed = block.get("data") if block.get("type") == "redacted_thinking" else block.get("encrypted_content")
    size = len(string(sealed or block.get("signature"))) * 3 // 4
    return max(0, size - _SEAL_BYTES - len(string(block.get("thinking")))) // 4


def _image(block: Json) -> int:
    import imagesize

    inner = mapping(block.get("image_url") or block.get("source"))
    if "low" in (block.get("detail"), inner.get("detail")):
        return _LOW_DETAIL_IMAGE
    header = _decoded(string(inner.get("data") or inner.get("url") or block.get("image_url"))[:200_000])
    width, height = imagesize.get(io.BytesIO(header)) if header else (0, 0)
    if min(width, height) <= 0:
        return _LARGE_IMAGE
    return int(min(max(width * height // _PIXELS_PER_TOKEN, _SMALL_IMAGE), _LARGE_IMAGE))


def _file(block: Json) -> int:
    inner = mapping(block.get("source") or block.get("file") or block.get("input_audio")) or block
    if inner.get("type") in ("text", "content"):
        return _unreadable(inner.get("content"))
    data = _decoded(string(inner.get("data") or inner.get("file_data")))
    if block["type"] == "input_audio":
        return len(data) // _AUDIO_BYTES_PER_TOKEN
    pages = len(re.findall(rb"/Type\s{0,9}/Page\b", data)) or 1 + len(data) // _BYTES_PER_PAGE
    return pages * _PAGE_TOKENS


def _decoded(text: str) -> bytes:
    """The bytes of base64 text or of a data URL. A link has none."""
    encoded = text.partition(",")[2] if text.startswith("data:") else "" if "://" in text[:12] else text
    try:
        return binascii.a2b_base64(encoded[: len(encoded) // 4 * 4] + "==")
    except ValueError:
        return b""
