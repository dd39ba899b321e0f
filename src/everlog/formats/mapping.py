"""Passes every text of a message through a function, and leaves the message valid. Erasing and masking both do."""

import json
import re
from collections.abc import Callable
from typing import Any

from everlog import formats
from everlog.core.records import Json
from everlog.formats.content import OPAQUE

Redact = Callable[[str], str]
_SCALAR = re.compile(r'"(?:[^"\\]++|\\.)*+"|-?\d[\d.eE+-]*+', re.S)
_FORMAT_KEYS = frozenset(
    "role type content text name id call_id tool_call_id tool_use_id tool_calls function custom arguments input output "
    "is_error status phase refusal annotations citations thinking signature summary encrypted_content source data "
    "media_type image_url url detail file filename file_data title action cache_control reasoning_content".split()
)
_VOCABULARY = ("role", "type", "status", "phase", "media_type", "detail")
_IDENTIFIERS = ("id", "call_id", "tool_call_id", "tool_use_id", "name")


def redact_message(message: Json, redact: Redact) -> Json | None:
    """None if what is left is no longer a message."""
    new: Json = redact_value(message, "", redact)
    if new == message:
        return message
    if isinstance(new.get("content"), list):
        # A signature seals a copy of its thinking, and is refused beside any other text.
        new["content"] = [block for block in new["content"] if not _is_signed(block) or block in message["content"]]
    format = formats.detect(message) or formats.named("openai")
    is_emptied = new.get("content") == [] and message.get("content") != []
    return None if is_emptied or (format.fault(new) and not format.fault(message)) else new


def redact_text(text: str, redact: Redact) -> str:
    """JSON, such as a tool's arguments, stays JSON, and keeps its layout."""
    if not _is_json(text):
        return redact(text)

    def scalar(found: re.Match[str]) -> str:
        old = json.loads(found[0]) if found[0][0] == '"' else found[0]
        new = redact_text(old, redact)
        return found[0] if new == old else json.dumps(new, ensure_ascii=found[0].isascii())

    whole = redact(_SCALAR.sub(scalar, text))  # Again, for what spans a key and its value.
    return whole if _is_json(whole) else json.dumps({"text": whole})


def redact_value(value: Any, key: str, redact: Redact) -> Any:
    if key in ("input", "arguments") and isinstance(value, dict):  # A tool's own, where no word is the format's.
        return json.loads(redact_text(json.dumps(value), redact))
    if isinstance(value, list):
        return [redact_value(item, key, redact) for item in value]
    if isinstance(value, dict):
        is_encoded = value.get("type") in ("base64", "redacted_thinking") or key == "input_audio"
        named = ((name if name in _FORMAT_KEYS else redact(name), item) for name, item in value.items())
        return {
            name: item if is_encoded and name == "data" else redact_value(item, name, redact) for name, item in named
        }
    if not isinstance(value, str) or _is_structure(value, key):
        return value
    new = redact_text(value, redact)
    # Providers take only letters, digits, - and _ in these.
    return re.sub(r"[\[\]]", "", new) if key in _IDENTIFIERS and new != value else new


def _is_structure(value: str, key: str) -> bool:
    """A word of the format, or encoded data, which a short text could match by chance."""
    if key in _VOCABULARY:
        return re.fullmatch("[a-z0-9_./+]{1,60}", value) is not None
    if key in OPAQUE:
        return " " not in value
    return key in ("url", "image_url", "file_data") and ";base64," in value[:200]


def _is_signed(block: object) -> bool:
    return isinstance(block, dict) and block.get("type") == "thinking"


def _is_json(text: str) -> bool:
    try:
        return text.lstrip()[:1] in ("{", "[") and json.loads(text) is not None
    except (ValueError, RecursionError):
        return False
