"""The providers' rules for a request, written apart from the product's own reading of the formats."""

import json

from everlog.models.tokens import count

FORMATS = ("openai", "anthropic", "responses")
_UNREAD = {
    "type",
    "role",
    "id",
    "call_id",
    "tool_call_id",
    "tool_use_id",
    "signature",
    "encrypted_content",
    "source",
    "image_url",
}


def check(messages, format):
    """Fail as the provider would."""
    assert messages, "no messages"
    {"openai": _check_openai, "anthropic": _check_anthropic, "responses": _check_responses}[format](messages)


def size(messages):
    return sum(4 + count(text(message)) for message in messages)


def text(value):
    """What the model can read."""
    if isinstance(value, dict):
        return "\n".join(text(item) for key, item in value.items() if key not in _UNREAD)
    return "\n".join(map(text, value)) if isinstance(value, list) else str(value or "")


def blocks(message, *types):
    content = message.get("content")
    return [block for block in content if block["type"] in types] if isinstance(content, list) else []


def _check_openai(messages):
    waiting = []
    for message in messages:
        if message["role"] == "tool":
            assert message["tool_call_id"] in waiting, "a result without its call"
            waiting.remove(message["tool_call_id"])
            continue
        assert not waiting, "a call is not answered at once"
        assert message.get("tool_calls", [1]), "an empty list of calls"
        assert message.get("content") is not None or "tool_calls" in message, "an empty message"
        for call in message.get("tool_calls", []):
            json.loads(call["function"]["arguments"])
            waiting.append(call["id"])
    assert not waiting, "a call without its result"


def _check_anthropic(messages):
    assert messages[0]["role"] == "user", "does not start with the user"
    waiting = []
    for message in messages:
        assert message.keys() == {"role", "content"}, "an unknown field"
        assert message["role"] in ("user", "assistant") and message["content"], "an empty message or a wrong role"
        assert all(block["text"].strip() for block in blocks(message, "text")), "empty text"
        results = blocks(message, "tool_result")
        assert sorted(block["tool_use_id"] for block in results) == sorted(waiting), "calls and results do not match"
        assert not results or message["content"][: len(results)] == results, "text before a result"
        waiting = [block["id"] for block in blocks(message, "tool_use")]
    assert not waiting, "a call without its result"


def _check_responses(items):
    waiting = []
    for item, following in zip(items, [*items[1:], {"role": "user"}], strict=True):
        kind = item.get("type", "message")
        if kind.endswith("_output"):
            assert item["call_id"] in waiting, "an output without its call"
            waiting.remove(item["call_id"])
        elif "call_id" in item:
            waiting.append(item["call_id"])
        elif kind == "reasoning":
            is_models = following.get("role", "assistant") == "assistant" and "output" not in following
            assert is_models, "reasoning without the item that followed it"
    assert not waiting, "a call without its output"


class Thinking:
    """Anthropic takes a thinking block back only behind the very messages that it was written after."""

    def __init__(self):
        self._written_after = {}

    def written(self, message, request):
        for block in blocks(message, "thinking", "redacted_thinking"):
            self._written_after[json.dumps(block, sort_keys=True)] = request

    def check(self, messages):
        for at, message in enumerate(messages):
            for block in blocks(message, "thinking", "redacted_thinking"):
                prefix = self._written_after.get(json.dumps(block, sort_keys=True))
                assert prefix == messages[:at], "thinking is bound to a different conversation"
