"""Passes every text of a message through a function, and leaves the message valid. Erasing and masking use it."""

import base64
import json
import re
from collections.abc import Callable
from typing import Any

from everlog import formats
from everlog.core.records import Json
from everlog.formats.content import OPAQUE, mapping

Redact = Callable[[str], str]
_JSON_SCALAR = re.compile(r'"(?:[^"\\]++|\\.)*+"|-?\d[\d.eE+-]*+', re.S)
_FORMAT_WORDS = frozenset(
    """
    action add annotations application applied apply approval args arguments assistant attempts audio auto base64 bash
    block blocks bytes cache call calling calls char citation citations cited click code command commentary compaction
    completed computer container content control create csv custom data delete detail developer direct document domains
    double drag editor encrypted end ephemeral error exec execution exit failed fetch file filename final answer extra
    find format function generating generation gif google high id image in incomplete index input interpreter
    interpreting is item jpeg json keypress label list local location logs low markdown mcp media message move mp3 name
    number octet open original outcome output page patch path pdf phase plain png progress reasoning redacted reference
    refusal request response result results role screenshot scroll search searching server shell signature source start
    status str stream summary system text thinking thought timeout title tool tools type update upload url use user
    vertex view wait wav web webp
    """.split()
)
"""The words in the providers' own keys and enum values. These stay, or erasing "user" would break every message."""
_ENUM_KEYS = ("role", "type", "status", "phase", "media_type", "format", "detail")
_IDENTIFIER_KEYS = ("id", "call_id", "tool_call_id", "tool_use_id", "name")
"""Providers take only letters, digits, - and _ under these, so a marker such as `[erased]` loses its brackets."""
_FREE_FORM_KEYS = ("input", "arguments", "metadata")
"""A tool or an application chooses the keys in these, so no word there is the format's."""
_ENCODED_KEYS = (*OPAQUE, "data", "url", "image_url", "audio_url", "file_data", "result")
_ENCODED = re.compile(r"(data:[\w.+/;=-]{0,100};base64,|(?=.{64}))([A-Za-z0-9+/_-]*+={0,2})")
"""A data URL, or bare base64 that is too long to be a word."""


def redact_message(message: Json, redact: Redact) -> Json | None:
    """`message` itself if nothing changes, and None if what is left is no longer a valid message."""
    new: Json = redact_value(message, "", redact)
    if new == message:
        return message
    new = without_other_thinking(new, message)
    format = formats.detect(message) or formats.named("openai")
    is_emptied = new.get("content") == [] and message.get("content") != []
    return None if is_emptied or (format.fault(new) and not format.fault(message)) else new


def without_other_thinking(message: Json, original: Json) -> Json:
    """`message` with only those thinking blocks that `original` has too.

    A block's signature holds an encrypted copy of its text, and the API refuses it beside any other text.
    """
    for key in ("content", "thinking_blocks", "reasoning_details"):
        blocks, known = message.get(key), original.get(key)
        if isinstance(blocks, list) and isinstance(known, list):
            message = message | {key: [b for b in blocks if not _is_thinking(mapping(b), key) or b in known]}
    return message


def redact_text(text: str, redact: Redact) -> str:
    """JSON, such as a tool's arguments, stays JSON, and keeps its layout."""
    if not _is_json(text):
        return redact(text)

    def scalar(found: re.Match[str]) -> str:
        old = json.loads(found[0]) if found[0][0] == '"' else found[0]
        new = redact_text(old, redact)
        return found[0] if new == old else json.dumps(new, ensure_ascii=found[0].isascii())

    whole = redact(_JSON_SCALAR.sub(scalar, text))  # A second pass, for a text that spans a key and its value.
    return whole if _is_json(whole) else json.dumps({"text": whole})


def redact_value(value: Any, key: str, redact: Redact) -> Any:
    """Any JSON value, with its keys and numbers. `key` is the name of the field that holds it."""
    if key in _FREE_FORM_KEYS and isinstance(value, dict):
        return json.loads(redact_text(json.dumps(value), redact))
    if isinstance(value, list):
        return [redact_value(item, key, redact) for item in value]
    if isinstance(value, dict):
        return {name if is_format_word(name) else redact(name): _redact_field(value, name, redact) for name in value}
    if isinstance(value, str):
        return _redact_string(value, key, redact)
    is_free_number = type(value) in (int, float) and not is_format_word(key)
    return new if is_free_number and (new := redact(str(value))) != str(value) else value


def is_format_word(text: str) -> bool:
    """Whether `text` is a name such as `tool_use` or `image/png`, which says nothing about anyone."""
    return len(text) < 60 and _FORMAT_WORDS.issuperset(re.split("[_/-]", text))


def is_encoded(key: str, value: str) -> bool:
    """Whether `value` is an attachment or a signature, in which a short text could turn up by chance."""
    return key in _ENCODED_KEYS and _ENCODED.fullmatch(value) is not None


def _is_thinking(block: Json, key: str) -> bool:
    return bool(block.get("signature")) if key == "reasoning_details" else block.get("type") == "thinking"


def _redact_field(block: Json, key: str, redact: Redact) -> Any:
    if key == "data" and block.get("type") == "base64" and isinstance(block[key], str) and " " not in block[key]:
        return _redact_attachment(block[key], redact)
    return redact_value(block[key], key, redact)


def _redact_string(value: str, key: str, redact: Redact) -> str:
    if key in _ENUM_KEYS and is_format_word(value):
        return value
    if is_encoded(key, value):
        return value if key in OPAQUE else _redact_attachment(value, redact)
    new = redact_text(value, redact)
    return re.sub(r"[\[\]]", "", new) if key in _IDENTIFIER_KEYS and new != value else new


def _redact_attachment(value: str, redact: Redact) -> str:
    """Base64 or a data URL. One that holds text is decoded and encoded again, and any other stays as it is."""
    prefix, comma, data = value.rpartition(",")
    try:
        text = base64.b64decode(data).decode()
    except ValueError:
        return value
    new = redact_text(text, redact)
    return value if new == text else prefix + comma + base64.b64encode(new.encode("utf-8", "replace")).decode()


def _is_json(text: str) -> bool:
    try:
        return text.lstrip()[:1] in ("{", "[") and json.loads(text) is not None
    except (ValueError, RecursionError):
        return False
