"""What everlog injected comes back in a transcript, and must not be stored as if someone had said it."""

from everlog.formats.content import blocks, string
from everlog.log import without_notices
from everlog.quoting import is_wrapped
from everlog.records import Json

OUR_OWN = "everlog's own injections"


def texts(message: Json) -> list[str]:
    return [string(block["text"]) for block in blocks(message.get("content")) if "text" in block]


def without_injections(message: Json) -> Json | None:
    """None if the message holds only what everlog itself put there."""
    if message.get("role") == "assistant" or not any(map(_is_ours, texts(message))):
        return message
    kept = [rest for block in blocks(message["content"]) if (rest := _without_ours(block))]
    return message | {"content": kept} if kept else None


def _without_ours(block: Json) -> Json | None:
    """The user's own words may follow a reminder, or a handoff that they pasted, in the same text."""
    text = string(block.get("text"))
    if not _is_ours(text):
        return block
    words = without_notices(text)
    return block | {"text": words} if words else None


def _is_ours(text: str) -> bool:
    if text.startswith("<system-reminder>"):  # Claude Code wraps a hook's output once more.
        return "\n</everlog-" in text
    return is_wrapped(text)
