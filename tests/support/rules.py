"""The providers' rules for a request, written apart from the product's own reading of the formats."""

import json
import re
from itertools import takewhile

from everlog.models.tokens import count

FORMATS = ("openai", "anthropic", "responses")
_TOOL_CHANGES = ("tool_addition", "tool_removal")
_UNREAD = {
    "type",
    "role",
    "id",
    "call_id",
    "tool_call_id",
    "tool_use_id",
    "signature",
    "extra_content",
    "encrypted_content",
    "source",
    "image_url",
}


def check(messages, format):
    """Fail as the provider would."""
    assert messages, "no messages"
    json.dumps(messages, ensure_ascii=False).encode()  # As the SDKs do.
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


def check_signatures(messages, issued):
    """Gemini wants the first call of each step since the user last spoke back with the signature that it had."""
    turn = takewhile(lambda message: message["role"] != "user", reversed(messages))
    for first in (message["tool_calls"][0] for message in turn if message.get("tool_calls")):
        allowed = issued.get(first["id"], {"google": {"thought_signature": "skip_thought_signature_validator"}})
        assert first.get("extra_content") == allowed, "a call is missing its thought_signature"


def _check_anthropic(messages):
    assert messages[0]["role"] == "user" or blocks(messages[0], "compaction"), "does not start with the user"
    waiting, running = {}, set()
    for before, message, following in zip([{}, *messages], messages, [*messages[1:], {}], strict=False):
        if message["role"] == "system":
            is_placed = before.get("role") in ("user", "system") and following.get("role") != "user"
            assert is_placed or "content" not in message, "a system message out of place"
            assert message.keys() > {"role", "content"} or "output_config" in message or blocks(message, *_TOOL_CHANGES)
            continue
        assert message.keys() == {"role", "content"}, "an unknown field"
        assert message["role"] in ("user", "assistant") and message["content"], "an empty message or a wrong role"
        assert all(block["text"].strip() for block in blocks(message, "text")), "empty text"
        assert not blocks(message, *_TOOL_CHANGES), "a tool change outside a system message"
        results = blocks(message, "tool_result")
        assert not results or message["content"][: len(results)] == results, "text before a result"
        for block in results:
            id = block["tool_use_id"]
            assert id in waiting or id in running, "a result without its call"
            assert waiting.pop(id, None) == block.get("toolset_name"), "a result of another toolset"
            assert block.get("content") or not block.get("is_error"), "an error with no content"
            running = running | {id} if block.get("status") == "running" else running - {id}
        assert not waiting, "a call is not answered at once"
        waiting = {block["id"]: block.get("toolset_name") for block in blocks(message, "tool_use")}
    assert not waiting, "a call without its result"
    ids = [block["id"] for message in messages for block in blocks(message, "tool_use")]
    assert len(set(ids)) == len(ids) and all(re.fullmatch("[a-zA-Z0-9_-]+", id) for id in ids), "a bad or reused id"
    _check_server_tools(messages)


def _check_server_tools(messages):
    running = set()
    for message in messages:
        if message["role"] != "assistant":
            assert not running or blocks(message, "tool_result") == message["content"], "text in an open server call"
        for block in message["content"] if isinstance(message.get("content"), list) else []:
            assert block.get("caller", {}).get("tool_id") in {None, *running}, "a call by a program that is not shown"
            if block["type"] == "server_tool_use":
                running.add(block["id"])
            elif block["type"].endswith("_tool_result") and block["type"] != "mcp_tool_result":
                assert block["tool_use_id"] in running, "a server tool's result without its call"
                running.remove(block["tool_use_id"])


def _check_responses(items):
    waiting, optional = [], []
    for item, following in zip(items, [*items[1:], {"role": "user"}], strict=True):
        kind = item.get("type", "message")
        assert item.get("caller", {}).get("caller_id") in [None, *optional], "a call by a program that is not shown"
        if kind.endswith("_output"):
            id = item.get("call_id", item.get("id"))
            assert id in waiting + optional, "an output without its call"
            (waiting if id in waiting else optional).remove(id)
        elif "call_id" in item:
            (optional if kind == "program" or item.get("async") else waiting).append(item["call_id"])
        elif kind == "reasoning":
            is_models = following.get("role", "assistant") == "assistant" and "output" not in following
            assert is_models, "reasoning without the item that followed it"
    assert not waiting, "a call without its output"


def _thinking(message):
    return blocks(message, "thinking", "redacted_thinking") + (message.get("thinking_blocks") or [])


class Thinking:
    """Anthropic takes a thinking block back only behind the very messages that it was written after."""

    def __init__(self):
        self._written_after = {}

    def written(self, message, request):
        for block in _thinking(message):
            self._written_after[json.dumps(block, sort_keys=True)] = request

    def check(self, messages):
        for at, message in enumerate(messages):
            for block in _thinking(message):
                prefix = self._written_after.get(json.dumps(block, sort_keys=True))
                assert prefix == messages[:at], "thinking is bound to a different conversation"
