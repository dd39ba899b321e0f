"""What a message costs in tokens and in bytes. Attachments and encrypted reasoning are estimated, not tokenized."""

import binascii
import io
import re
from collections.abc import Callable
from dataclasses import dataclass
from math import ceil

from everlog.core.records import Json
from everlog.formats.content import IMAGE_TYPES, MEDIA_TYPES, mapping, readable, string, type_of
from everlog.formats.view import Image

MESSAGE_TOKENS = 5
_BLOCK_TOKENS = {"tool_use": 4, "tool_result": 2, "function": 2, "function_call": 2}
_LOW_DETAIL_IMAGE, _SMALLEST_IMAGE, _USUAL_IMAGE, _LARGEST_IMAGE = 85, 255, 1_600, 4_784
"""Tokens. A provider scales a larger image down."""
_PIXELS_PER_TOKEN, _PATCH_SIDE = 750, 28
"""Older models count an image by its area, and newer ones by square patches."""
_HEADER_CHARACTERS = 200_000
"""How much base64 is decoded to find an image's dimensions."""
_PAGE_TOKENS = 2_000
_BYTES_PER_PAGE = 50_000
_AUDIO_BYTES_PER_TOKEN = 1_000
_ENCRYPTION_BYTES = 600
"""What encryption adds to reasoning, however short."""


@dataclass(slots=True)
class Weight:
    tokens: int
    size: int
    """About how many bytes the message adds to a request."""
    images: tuple[Image, ...] = ()


def weigh(message: Json, count: Callable[[str], int]) -> Weight:
    text = readable(message)
    weight = Weight(MESSAGE_TOKENS + count(text), len(text))
    _add_unreadable(message, weight)
    return weight


def _add_unreadable(value: object, weight: Weight) -> None:
    """Add to `weight` all that `readable` leaves out."""
    if isinstance(value, list):
        for item in value:
            if isinstance(item, (dict, list)):
                _add_unreadable(item, weight)
    if not isinstance(value, dict):
        return
    kind = type_of(value)
    if kind in IMAGE_TYPES or kind == "image_generation_call":
        _add_image(value, weight)
    elif kind in MEDIA_TYPES:
        _add_file(value, weight)
    else:
        # The model reads its reasoning in full, where the message shows only a summary or ciphertext.
        encrypted = value.get("data") if kind == "redacted_thinking" else value.get("encrypted_content")
        size = len(string(encrypted or value.get("signature") or value.get("thought_signature")))
        hidden = size * 3 // 4 - _ENCRYPTION_BYTES - len(string(value.get("thinking")))
        weight.tokens += _BLOCK_TOKENS.get(kind, 0) + max(0, hidden) // 4
        weight.size += size
        if kind != "tool_use":
            _add_unreadable(list(value.values()), weight)


def _add_image(block: Json, weight: Weight) -> None:
    import imagesize

    inner = mapping(block.get("image_url") or block.get("source"))
    encoded = string(inner.get("data") or inner.get("url") or block.get("image_url") or block.get("result"))
    header = _decoded(encoded[:_HEADER_CHARACTERS])
    width, height = map(int, imagesize.get(io.BytesIO(header)) if header else (0, 0))
    if "low" in (block.get("detail"), inner.get("detail")):
        weight.tokens += _LOW_DETAIL_IMAGE
    elif min(width, height) <= 0:  # Anthropic's newer models take a linked image at a far higher resolution.
        weight.tokens += _LARGEST_IMAGE if inner.get("type") in ("url", "file") else _USUAL_IMAGE
    else:
        patches = ceil(width / _PATCH_SIDE) * ceil(height / _PATCH_SIDE)
        weight.tokens += min(max(width * height // _PIXELS_PER_TOKEN, patches, _SMALLEST_IMAGE), _LARGEST_IMAGE)
    weight.size += len(encoded)
    weight.images += (Image(max(width, height, 0), len(encoded)),)


def _add_file(block: Json, weight: Weight) -> None:
    inner = mapping(block.get("source") or block.get("file") or block.get("input_audio")) or block
    if inner.get("type") in ("text", "content"):
        _add_unreadable(inner.get("content"), weight)
        return
    encoded = string(inner.get("data") or inner.get("file_data") or inner.get("audio_url"))
    data = _decoded(encoded)
    weight.size += len(encoded)
    if type_of(block) == "input_audio":
        weight.tokens += len(data) // _AUDIO_BYTES_PER_TOKEN
    else:
        pages = len(re.findall(rb"/Type\s{0,9}/Page\b", data)) or 1 + len(data) // _BYTES_PER_PAGE
        weight.tokens += pages * _PAGE_TOKENS


def _decoded(text: str) -> bytes:
    """The bytes of base64 text or of a data URL. A link has none."""
    encoded = text.partition(",")[2] if text.startswith("data:") else "" if "://" in text[:12] else text
    try:
        return binascii.a2b_base64(encoded[: len(encoded) // 4 * 4] + "==")
    except ValueError:
        return b""
