"""Anthropic Messages. The system prompt is added as a message, and leaves as the `system` argument."""

from everlog.core.escaping import quoted, wrap
from everlog.core.records import FormatName, Json, Role
from everlog.formats import content
from everlog.formats.content import blocks, mapping, string
from everlog.formats.view import Call, Result, Shorten, View

NAME: FormatName = "anthropic"
_THINKING = ("thinking", "redacted_thinking")
_OWN_TYPES = ("tool_use", "tool_result", *_THINKING)
_ROLES: dict[str, Role] = {"system": "system", "user": "user", "assistant": "assistant"}


def has_marks(message: Json) -> bool:
    return bool(_of_type(message, *_OWN_TYPES, "image", "document", "server_tool_use", "mcp_tool_use"))


def fault(message: Json) -> str | None:
    role = message.get("role")
    if string(role) not in _ROLES:
        return f"its `role` is {role!r:.40}, not system, user or assistant"
    for block in _of_type(message, "tool_use"):
        is_whole = string(block.get("id")) and string(block.get("name")) and isinstance(block.get("input"), dict)
        if role != "assistant" or not is_whole:
            return "a tool_use block belongs to the assistant, and needs an `id`, a `name` and an `input` object"
    for block in _of_type(message, "tool_result"):
        if role != "user" or not string(block.get("tool_use_id")):
            return "a tool_result block belongs in a user message, and needs a `tool_use_id`"
        if found := content.content_fault(block.get("content") or ""):
            return f"in a tool_result, {found}"
    return content.content_fault(message.get("content"))


def _of_type(message: Json, *types: str) -> list[Json]:
    return [block for block in blocks(message.get("content")) if block.get("type") in types]


def _except(message: Json, *types: str) -> Json | None:
    kept = [block for block in blocks(message.get("content")) if block.get("type") not in types]
    return message | {"content": kept} if kept else None


def read(message: Json) -> View:
    text = content.spoken(message.get("content"))
    results = tuple(map(_result, _of_type(message, "tool_result")))
    answers = {result.call_id: result for result in map(_result, _of_type(message, "mcp_tool_result"))}
    return View(
        "tool" if results else _ROLES.get(string(message.get("role")), "user"),
        text=text,
        calls=tuple(map(_call, _of_type(message, "tool_use"))),
        results=results,
        hosted=tuple(
            (_call(block), answers[id])
            for block in _of_type(message, "mcp_tool_use")
            if (id := string(block.get("id"))) in answers
        ),
        thinking="\n".join(string(block.get("thinking")) for block in _of_type(message, "thinking")),
        material=content.material(message.get("content"), known=_OWN_TYPES),
    )


def _call(block: Json) -> Call:
    return Call(string(block.get("id")), string(block.get("name")), mapping(block.get("input")))


def _result(block: Json) -> Result:
    failed = bool(block["is_error"]) if "is_error" in block else None
    return Result(string(block.get("tool_use_id")), content.output(block.get("content")), failed)


def sendable(message: Json) -> Json | None:
    """Only role and content, so that a whole response can be added. The API refuses empty text."""
    body = message.get("content")
    kept = _cleaned(body)
    return {"role": message.get("role"), "content": body if isinstance(body, str) else kept} if kept else None


def _cleaned(body: object) -> list[Json]:
    """A request may hold four cache marks, so `request` places them and old ones go."""
    kept = []
    for block in blocks(body):
        bare = {key: value for key, value in block.items() if key != "cache_control"}
        if block.get("type") == "tool_result" and isinstance(block.get("content"), list):
            bare["content"] = _cleaned(block["content"])
        if block.get("type") != "text" or string(block.get("text")).strip():
            kept.append(bare)
    return kept


def split(message: Json) -> tuple[list[Json], Json | None]:
    results = _of_type(message, "tool_result")
    return results, _except(message, "tool_result") if results else message


def exchange(turn: list[Json], results: list[Json], typed: list[Json]) -> list[Json]:
    if not results:
        return turn + typed
    # Every result has to be in the message right after its call, ahead of any text.
    if any(_of_type(message, "tool_use") for message in turn[:-1]):
        turn = [{"role": "assistant", "content": _joined(turn)}]
    return [*turn, {"role": "user", "content": results + _joined(typed)}]


def _joined(messages: list[Json]) -> list[Json]:
    return [block for message in messages for block in blocks(message["content"])]


def missing_result(message: Json, call_id: str, text: str) -> Json:
    return {"type": "tool_result", "tool_use_id": call_id, "content": text, "is_error": True}


def shortened(message: Json, shorten: Shorten) -> Json:
    if isinstance(message["content"], str):
        return message | {"content": shorten(message["content"])}
    return message | {"content": [_shortened_block(block, shorten) for block in message["content"]]}


def _shortened_block(block: Json, shorten: Shorten) -> Json:
    kind = block.get("type")
    if kind == "tool_result" and block.get("content"):
        return block | {"content": shorten(content.output(block["content"]))}
    if kind == "tool_use":
        return block | {"input": content.map_strings(block.get("input"), shorten)}
    if kind in ("tool_result", *_THINKING):
        return block
    # All else becomes text: a server tool's blocks are only valid in pairs, and its citations only beside them.
    text = shorten(content.output([block]))
    return {
        "type": "text",
        "text": text if kind in ("text", *content.MEDIA_TYPES) else wrap("result", f"{kind}\n{quoted(text)}"),
    }


def without_thinking(message: Json) -> Json | None:
    return _except(message, *_THINKING) if _of_type(message, *_THINKING) else message


def request(system: list[Json], messages: list[Json]) -> Json:
    # The top-level mark follows the end of the conversation. The one on the system prompt
    # keeps it and the tools cached across a compaction.
    arguments: Json = {"messages": _without_system_role(messages), "cache_control": {"type": "ephemeral"}}
    if prompt := _joined(system):
        arguments["system"] = [*prompt[:-1], prompt[-1] | {"cache_control": {"type": "ephemeral"}}]
    return arguments


def _without_system_role(messages: list[Json]) -> list[Json]:
    """Some models refuse a system message in the list, and moving it to the top would rewrite the prefix."""
    return [message | {"role": "user"} if message["role"] == "system" else message for message in messages]


def tool(name: str, description: str, schema: Json) -> Json:
    return {"name": name, "description": description, "input_schema": schema}
