"""OpenAI Chat Completions, and the many APIs that copy it."""

from collections import defaultdict

from everlog.core.records import FormatName, Json, Role
from everlog.formats import content
from everlog.formats.content import blocks, mapping, string
from everlog.formats.view import Call, Result, Shorten, View

NAME: FormatName = "openai"
_ROLES: dict[str, Role] = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}


def has_marks(message: Json) -> bool:
    return (
        message.get("role") == "tool"
        or bool(message.get("tool_calls"))
        or any(block.get("type") in ("image_url", "file") for block in blocks(message.get("content")))
    )


def fault(message: Json) -> str | None:
    role, calls = message.get("role"), message.get("tool_calls") or []
    if role not in (*_ROLES, "tool"):
        return f"its `role` is {role!r:.40}, not system, developer, user, assistant or tool"
    if role == "tool" and not isinstance(message.get("tool_call_id"), str):
        return "a tool message needs a `tool_call_id`"
    if calls and (role != "assistant" or not isinstance(calls, list) or not all(map(_is_call, calls))):
        return "`tool_calls` are the assistant's, and each needs an `id`, a function `name`, and `arguments` as text"
    if role == "assistant" and message.get("content") is None:
        return None
    return content.content_fault(message.get("content"))


def _is_call(call: object) -> bool:
    call = mapping(call)
    function = mapping(call.get("function"))
    is_function = bool(string(function.get("name"))) and isinstance(function.get("arguments"), str)
    return isinstance(call.get("id"), str) and (is_function or call.get("type", "function") != "function")


def read(message: Json) -> View:
    body = message.get("content")
    if message.get("role") == "tool":
        return View("tool", results=(Result(string(message.get("tool_call_id")), content.output(body)),))
    return View(
        _ROLES.get(string(message.get("role")), "user"),
        text=content.spoken(body) or string(message.get("refusal")),
        calls=tuple(map(_read_call, _calls(message))),
        thinking=string(message.get("reasoning_content") or message.get("reasoning")),
        material=content.material(body),
    )


def _calls(message: Json) -> list[Json]:
    calls = message.get("tool_calls")
    return blocks(calls) if isinstance(calls, list) else []


def _read_call(call: Json) -> Call:
    tool = mapping(call.get("function") or call.get("custom"))
    return Call(
        string(call.get("id")), string(tool.get("name")), content.arguments(tool.get("arguments", tool.get("input")))
    )


def sendable(message: Json) -> Json | None:
    if message.get("role") != "assistant" or message.get("tool_calls"):
        return message
    if message.get("content") in (None, []) and not message.get("refusal") and not message.get("audio"):
        return None
    return {key: value for key, value in message.items() if key != "tool_calls"}


def split(message: Json) -> tuple[list[Json], Json | None]:
    return ([message], None) if message.get("role") == "tool" else ([], message)


def exchange(turn: list[Json], results: list[Json], typed: list[Json]) -> list[Json]:
    owners: dict[str, list[int]] = defaultdict(list)
    for at, message in reversed(list(enumerate(turn))):
        for call in _calls(message):
            owners[string(call.get("id"))].append(at)
    groups = [[message] for message in turn]
    for result in results:
        groups[owners[string(result.get("tool_call_id"))].pop()].append(result)
    return [message for group in groups for message in group] + typed


def missing_result(message: Json, call_id: str, text: str) -> Json:
    return {"role": "tool", "tool_call_id": call_id, "content": text}


def shortened(message: Json, shorten: Shorten) -> Json:
    short = dict(message)
    if message.get("content"):
        short["content"] = shorten(content.output(message["content"]))
    for key in ("reasoning_content", "reasoning"):  # Unlike the other formats' reasoning, it is not signed.
        if isinstance(message.get(key), str):
            short[key] = shorten(message[key])
    if _calls(message):
        short["tool_calls"] = [_shortened_call(call, shorten) for call in _calls(message)]
    return short


def _shortened_call(call: Json, shorten: Shorten) -> Json:
    if function := mapping(call.get("function")):
        return call | {
            "function": function | {"arguments": content.shortened_arguments(function.get("arguments"), shorten)}
        }
    custom = mapping(call.get("custom"))
    return call | {"custom": custom | {"input": shorten(string(custom.get("input")))}} if custom else call


def without_thinking(message: Json) -> Json | None:
    return message


def request(system: list[Json], messages: list[Json]) -> Json:
    return {"messages": system + messages}


def tool(name: str, description: str, schema: Json) -> Json:
    return {"type": "function", "function": {"name": name, "description": description, "parameters": schema}}
