"""OpenAI Chat Completions, and the many APIs that copy it."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from everlog.core.records import FormatName, Json, Role
from everlog.formats import content
from everlog.formats.content import blocks, mapping, string
from everlog.formats.view import Call, Image, Result, Shorten, View

NAME: FormatName = "openai"
USER_SPEAKS_FIRST = False

_ROLES: dict[str, Role] = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
_RESULT_ROLES = ("tool", "function")
"""`function` answers a `function_call`, the older form of a tool call, which has a name but no id."""


def recognises(message: Json) -> bool:
    return (
        message.get("role") in _RESULT_ROLES
        or bool(message.get("tool_calls") or message.get("function_call") or message.get("thinking_blocks"))
        or any(block.get("type") in ("image_url", "file") for block in blocks(message.get("content")))
    )


def fault(message: Json) -> str | None:
    role, calls = message.get("role"), message.get("tool_calls") or []
    if role not in (*_ROLES, *_RESULT_ROLES):
        return f"its `role` is {role!r:.40}, not system, developer, user, assistant or tool"
    if role == "tool" and not isinstance(message.get("tool_call_id"), str):
        return "a tool message needs a `tool_call_id`"
    if role == "function" and not string(message.get("name")):
        return "a function message needs a `name`"
    if calls and (role != "assistant" or not isinstance(calls, list) or not all(map(_is_call, calls))):
        return "`tool_calls` are the assistant's, and each needs an `id`, a function `name`, and `arguments` as text"
    if role in ("assistant", "function") and message.get("content") is None:
        return None
    return content.content_fault(message.get("content"))


def read(message: Json) -> View:
    body, role = message.get("content"), _ROLES.get(string(message.get("role")), "user")
    if message.get("role") in _RESULT_ROLES:
        return View("tool", results=(Result(_answered_id(message), content.output(body)),))
    calls = [_read_call(string(call.get("id")), call.get("function") or call.get("custom")) for call in _calls(message)]
    if function := mapping(message.get("function_call")):
        calls.append(_read_call(string(function.get("name")), function, is_async=True))
    return View(
        role,
        text=content.text(body) or string(message.get("refusal") or mapping(message.get("audio")).get("transcript")),
        calls=tuple(calls),
        thinking=string(message.get("reasoning_content") or message.get("reasoning"))
        or content.readable(message.get("thinking_blocks")),
        material=content.material(body),
        is_system_prompt=role == "system",
    )


def sendable(message: Json) -> Json | None:
    if message.get("role") != "assistant":
        return message
    if audio := mapping(message.get("audio")):  # The provider has the recording, and takes only its id.
        message = message | {"audio": {"id": audio.get("id")}}
    if message.get("tool_calls"):
        return message
    is_empty = message.get("content") in (None, []) and not any(map(message.get, ("refusal", "audio", "function_call")))
    return None if is_empty else content.without(message, "tool_calls")


def split(message: Json) -> tuple[list[Json], Json | None]:
    return ([message], None) if message.get("role") in _RESULT_ROLES else ([], message)


def lay_out(turn: list[Json], results: list[Json], typed: list[Json], after: list[Json]) -> list[Json]:
    """Each result follows the message that made its call."""
    callers: dict[str, list[int]] = defaultdict(list)
    for at, message in reversed(list(enumerate(turn))):
        for call in _calls(message):
            callers[string(call.get("id"))].append(at)
    groups = [*([message] for message in turn), []]
    for result in results:
        found = callers[_answered_id(result)]
        groups[found.pop() if found else -1].append(result)
    return [message for group in groups for message in group] + typed + after


def missing_result(message: Json, call_id: str, text: str) -> Json:
    return {"role": "tool", "tool_call_id": call_id, "content": text}


def detached(messages: list[Json], ids: Collection[str]) -> list[Json]:
    return messages


def shortened(message: Json, shorten: Shorten) -> Json:
    short = dict(message)
    if message.get("content"):
        short["content"] = shorten(content.output(message["content"]))
    for key in ("reasoning_content", "reasoning"):  # Unlike the other formats' reasoning, it is not signed.
        if isinstance(message.get(key), str):
            short[key] = shorten(message[key])
    if _calls(message):
        short["tool_calls"] = [_shortened_call(call, "function", shorten) for call in _calls(message)]
    return _shortened_call(short, "function_call", shorten)


def without_thinking(message: Json) -> Json | None:
    """A router carries Anthropic's thinking in `thinking_blocks` or `reasoning_details`, beside a copy of its text.

    Other providers' details and `extra_content` stay: Gemini refuses a call of the open turn that lacks its signature.
    """
    if message.get("thinking_blocks") or any(map(is_anthropic_reasoning, blocks(message.get("reasoning_details")))):
        return content.without(message, "thinking_blocks", "reasoning_details", "reasoning_content", "reasoning")
    return message


def is_anthropic_reasoning(detail: Json) -> bool:
    """Whether an entry of a router's `reasoning_details` came from one of Anthropic's models."""
    return string(detail.get("format")).startswith("anthropic")


def accepts(size: int, images: Sequence[Image]) -> bool:
    return size <= 48_000_000 and len(images) <= 500


def request(system: list[Json], messages: list[Json]) -> Json:
    return {"messages": system + messages}


def tool(name: str, description: str, schema: Json) -> Json:
    return {"type": "function", "function": {"name": name, "description": description, "parameters": schema}}


def _is_call(call: object) -> bool:
    call = mapping(call)
    function = mapping(call.get("function"))
    is_function = bool(string(function.get("name"))) and isinstance(function.get("arguments"), str)
    return isinstance(call.get("id"), str) and (is_function or call.get("type", "function") != "function")


def _calls(message: Json) -> list[Json]:
    calls = message.get("tool_calls")
    return blocks(calls) if isinstance(calls, list) else []


def _answered_id(message: Json) -> str:
    return string(message.get("tool_call_id" if message.get("role") == "tool" else "name"))


def _read_call(id: str, tool: object, *, is_async: bool = False) -> Call:
    tool = mapping(tool)
    return Call(id, string(tool.get("name")), content.arguments(tool.get("arguments", tool.get("input"))), is_async)


def _shortened_call(call: Json, key: str, shorten: Shorten) -> Json:
    """`key` is where `call` has the function's name and arguments."""
    if function := mapping(call.get(key)):
        return call | {key: function | {"arguments": content.shortened_arguments(function.get("arguments"), shorten)}}
    custom = mapping(call.get("custom"))
    return call | {"custom": custom | {"input": shorten(string(custom.get("input")))}} if custom else call
