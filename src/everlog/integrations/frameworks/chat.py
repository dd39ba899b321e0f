"""Writes a framework's messages in OpenAI Chat format, which is how LangChain's and Pydantic AI's are logged."""

import json
from collections.abc import Sequence

from everlog.core.records import Json

_SIGNATURE_CHARACTERS = 1_000
"""A signature that exceeds its thinking text by more than this holds encrypted reasoning, which the model reads."""


def assistant(text: str, thinking: str, calls: Sequence[tuple[str, str, object]], others: Sequence[Json]) -> Json:
    """A model's turn. Each call is its id, its name and its arguments.

    `others` are the other blocks that will be sent again, such as a provider's web search. They are logged so that they
    count towards the window and can be searched.
    """
    blocks = [{"type": "text", "text": text}, *({"type": "provider", "data": other} for other in others)]
    listed = [
        {
            "id": id,
            "type": "function",
            "function": {"name": name, "arguments": json.dumps(arguments, ensure_ascii=False)},
        }
        for id, name, arguments in calls
    ]
    extras = {"tool_calls": listed, "reasoning_content": thinking}
    content = blocks if others else text or (None if calls else "")
    return {"role": "assistant", "content": content} | {key: value for key, value in extras.items() if value}


def encrypted_reasoning(signature: object, thinking: str) -> list[Json]:
    """A block for `assistant`'s `others` that is counted but never indexed. Empty for a mere signature."""
    is_encrypted = len(str(signature)) > len(thinking) + _SIGNATURE_CHARACTERS
    return [{"encrypted_content": str(signature)}] if is_encrypted else []


def tool_result(call_id: str, content: str | list[Json], *, failed: bool) -> Json:
    """OpenAI Chat has no error flag, so a failure is marked in the text, where the ledger looks for it."""
    if failed and isinstance(content, str) and not content.startswith("Error"):
        content = f"Error: {content}"
    return {"role": "tool", "tool_call_id": call_id, "content": content}


def attachment(url: str, *, is_image: bool) -> Json:
    """`url` is a link or a data URL."""
    return (
        {"type": "image_url", "image_url": {"url": url}} if is_image else {"type": "file", "file": {"file_data": url}}
    )
