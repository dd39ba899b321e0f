"""Passes the words of a record through a function, and leaves its structure sound. Erasing and masking both do."""

import codecs
import json
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from everlog import formats
from everlog.core.records import Document, Event, Json
from everlog.formats.content import OPAQUE
from everlog.notes import locations
from everlog.notes.markdown.bullets import bullet_text, write_bullet
from everlog.notes.markdown.outline import declared_privacy, line_ending, split_lines, with_privacy
from everlog.notes.markdown.page import Page, Section

Redact = Callable[[str], str]

WORDLESS = ("settings", "rewind", "usage", "unanswered", "flush", "retention", "erasure", "progress")
"""The kinds of event in a session that hold nothing that was said."""

_SCALAR = re.compile(r'"(?:[^"\\]++|\\.)*+"|-?\d[\d.eE+-]*+', re.S)
_FORMAT_KEYS = frozenset(
    "role type content text name id call_id tool_call_id tool_use_id tool_calls function custom arguments input output "
    "is_error status phase refusal annotations citations thinking signature summary encrypted_content source data "
    "media_type image_url url detail file filename file_data title action cache_control reasoning_content".split()
)
_VOCABULARY = ("role", "type", "status", "phase", "media_type", "detail")
_IDENTIFIERS = ("id", "call_id", "tool_call_id", "tool_use_id", "name")
_NOTE_TEXTS = ("why", "quote", "key", "cause", "heading")


def tombstone(event: Event) -> Event:
    """It keeps no text: only where an import goes on from, and whether the items after it need it."""
    body: Json = {"erased": True} | {key: event.body[key] for key in ("bookmark",) if key in event.body}
    is_reasoning = event.body.get("message", {}).get("type") == "reasoning"
    return replace(event, body=body | {"reasoning": True} if is_reasoning else body)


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


def redact_message(event: Event, redact: Redact) -> Event:
    """`event` itself if nothing changes, and a tombstone if what is left is no message."""
    body = {key: _value(value, key, redact) for key, value in event.body.items()}
    if body == event.body:
        return event
    old, new = event.body["message"], body["message"]
    if isinstance(new.get("content"), list):
        # A signature seals a copy of its thinking, and is refused beside any other text.
        new["content"] = [block for block in new["content"] if not _is_signed(block) or block in old["content"]]
    format = formats.detect(old) or formats.named("openai")
    is_emptied = new.get("content") == [] and old.get("content") != []
    is_broken = format.fault(new) and not format.fault(old)
    return tombstone(event) if is_emptied or is_broken else replace(event, body=body)


def redact_revision(event: Event, redact: Redact) -> Event:
    """A revision in the history of a note or a file."""
    body: Json = event.body | {
        key: redact_text(event.body[key], redact) for key in ("text", "why") if key in event.body
    }
    body |= {"note": _fields(body["note"], redact)} if "note" in body else {}
    return event if body == event.body else replace(event, body=body)


def redact_document(document: Document, redact: Redact) -> Document:
    if not locations.is_markdown(document.path):
        return with_text(document, redact_text(document.text, redact))
    page = Page(document)
    pieces, done = [], 0
    for section in page.sections:
        if section.is_bullet and section.fields and "damaged" not in section.fields:
            pieces += [redact("".join(page.lines[done : section.start])), _bullet(page, section, redact)]
            done = section.end
    return with_text(document, "".join(pieces) + redact("".join(page.lines[done:])))


def with_text(document: Document, text: str) -> Document:
    """The document with other text, and with the byte order mark and the privacy that it had."""
    if text == document.text:
        return document
    if locations.is_markdown(document.path) and (level := declared_privacy(split_lines(document.text))):
        text = with_privacy(text, level)
    mark = codecs.BOM_UTF8 if document.data.startswith(codecs.BOM_UTF8) else b""
    return replace(document, data=mark + text.encode("utf-8", "backslashreplace"))


def _value(value: Any, key: str, redact: Redact) -> Any:
    if key in ("input", "arguments") and isinstance(value, dict):  # A tool's own, where no word is the format's.
        return json.loads(redact_text(json.dumps(value), redact))
    if isinstance(value, list):
        return [_value(item, key, redact) for item in value]
    if isinstance(value, dict):
        is_encoded = value.get("type") in ("base64", "redacted_thinking") or key == "input_audio"
        named = ((name if name in _FORMAT_KEYS else redact(name), item) for name, item in value.items())
        return {name: item if is_encoded and name == "data" else _value(item, name, redact) for name, item in named}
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


def _bullet(page: Page, section: Section, redact: Redact) -> str:
    """Its comment stands in the middle of its text, and is JSON that has to stay readable."""
    lines = page.lines[section.start : section.end]
    text = bullet_text(lines)
    new = redact(text), _fields(section.fields, redact)
    if new == (text, section.fields):
        return "".join(lines)
    bullet = write_bullet(*new)
    padding = "\n" * (len(lines) - bullet.count("\n"))  # Refs name the lines that follow.
    return (bullet + padding).replace("\n", line_ending(lines[0]))


def _fields(fields: Json, redact: Redact) -> Json:
    texts: Json = {name: redact(fields[name]) for name in _NOTE_TEXTS if name in fields}
    return fields | texts | ({"tags": [redact(tag) for tag in fields["tags"]]} if "tags" in fields else {})
