"""OpenAI Responses, where calls, outputs and reasoning are items of their own beside the messages."""

from collections.abc import Collection, Sequence

from everlog.core.escaping import quoted, wrap
from everlog.core.records import FormatName, Json, Role
from everlog.formats import content, openai
from everlog.formats.content import blocks, mapping, string
from everlog.formats.view import Call, Image, Result, ServerCalls, Shorten, View

NAME: FormatName = "responses"
USER_SPEAKS_FIRST = False

_ROLES: dict[str, Role] = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
_OWN_BLOCKS = ("input_text", "output_text", "input_image", "input_file")
_STATE = ("additional_tools", "configuration_update", "compaction")
_FOR_ONE_TURN = ("_call", "_output", "_request", "_response", "_reference", "_reminder")
"""The endings of the types of items that hold no state for later turns."""
_REQUIRED = {"function_call": ("call_id", "name", "arguments"), "custom_tool_call": ("call_id", "name", "input")}
_OUTPUT_ONLY = ("created_by", "parsed_arguments", "async_")
"""Fields that a response or the SDK's `model_dump()` has, and that the API refuses as input."""
_BLANK_SCREEN = "data:image/gif;base64,R0lGODlhAQABAIAAAP///wAAACwAAAAAAQABAAACAkQBADs="


def recognises(message: Json) -> bool:
    return _type(message) != "message" or any(b.get("type") in _OWN_BLOCKS for b in blocks(message.get("content")))


def fault(message: Json) -> str | None:
    kind, body = _type(message), message.get("content")
    if kind == "message":
        if string(message.get("role")) not in _ROLES:
            return f"its `role` is {message.get('role')!r:.40}, not system, developer, user or assistant"
        if isinstance(body, list) and any(block.get("type") == "text" for block in blocks(body)):
            return "its text blocks must have the type input_text or output_text"
        return content.content_fault(body)
    if missing := [key for key in _REQUIRED.get(kind, ()) if not isinstance(message.get(key), str)]:
        return f"a {kind} needs `{missing[0]}` as a string"
    if kind == "custom_tool_call_output" and not _call_id(message):
        return f"a {kind} needs a `call_id`"
    if kind in ("function_call_output", "custom_tool_call_output") and not isinstance(
        message.get("output"), str | list
    ):
        return f"a {kind} needs an `output` that is a string or a list"
    return None


def read(message: Json) -> View:
    kind, call_id, body = _type(message), _call_id(message), message.get("content")
    is_system_prompt = message.get("role") in ("system", "developer")
    if kind == "message":
        role = _ROLES.get(string(message.get("role")), "user")
        return View(role, text=content.text(body), material=content.material(body), is_system_prompt=is_system_prompt)
    if kind == "reasoning":
        return View("assistant", thinking=content.readable(message), is_reasoning=True)
    if kind == "program":
        started = ServerCalls(started=frozenset([call_id]))
        return View("assistant", material=string(message.get("code")), server_calls=started)
    if kind == "program_output":
        finished = ServerCalls(finished=frozenset([call_id]))
        return View("assistant", material=string(message.get("result")), server_calls=finished)
    if _is_output(message):
        failed = True if message.get("status") == "failed" else None
        return View("tool", results=(Result(call_id, _output(message), failed),))
    if call_id:
        call = Call(call_id, string(message.get("name")) or kind, _arguments(message), message.get("async") is True)
        continued = ServerCalls(continued=frozenset([_caller_id(message)])) if _caller_id(message) else None
        return View("assistant", calls=(call,), server_calls=continued)
    if kind == "mcp_call":
        result = Result("", content.readable(message.get("error") or message.get("output")), bool(message.get("error")))
        hosted = (Call("", string(message.get("name")), _arguments(message)), result)
        return View("assistant", hosted=(hosted,), material=content.readable(message))
    return View(
        _role_of_item(kind),
        material=content.readable(message),
        is_system_prompt=is_system_prompt,
        lasting=not kind.endswith(_FOR_ONE_TURN),
        is_irreplaceable=kind == "compaction",
    )


def sendable(message: Json) -> Json | None:
    if _type(message) == "message":
        return None if message.get("content") == [] else message
    return content.without(message, *_OUTPUT_ONLY)


def split(message: Json) -> tuple[list[Json], Json | None]:
    return ([message], None) if _is_output(message) else ([], message)


def lay_out(turn: list[Json], results: list[Json], typed: list[Json], after: list[Json]) -> list[Json]:
    end = len(turn)
    while end and _type(turn[end - 1]) == "reasoning":  # It is only valid with the item that followed it.
        end -= 1
    return turn[:end] + results + typed + after


def missing_result(message: Json, call_id: str, text: str) -> Json:
    item: Json = {"type": f"{_type(message)}_output", "call_id": call_id, "output": text}
    item |= {key: message[key] for key in ("caller", "execution") if message.get(key)}
    match _type(message):
        case "computer_call":
            item["output"] = {"type": "computer_screenshot", "image_url": _BLANK_SCREEN}
        case "shell_call":
            item["output"] = [{"stdout": "", "stderr": text, "outcome": {"type": "timeout"}}]
        case "apply_patch_call":
            item["status"] = "failed"
        case "video_read_call":
            item["status"] = "completed"
        case "local_shell_call" | "clock_call":
            item["id"] = call_id
        case "tool_search_call":
            item = content.without(item, "output") | {"type": "tool_search_output", "tools": []}
    return item


def detached(messages: list[Json], ids: Collection[str]) -> list[Json]:
    """Such a program is ended at once, its late output becomes text, and its calls become the model's own."""
    items = []
    for item in messages:
        kind, call_id = _type(item), _call_id(item)
        if kind == "program" and call_id in ids:
            end = {"type": "program_output", "id": f"{item.get('id')}_output", "call_id": call_id}
            items += [item, end | {"result": "The program was interrupted.", "status": "incomplete"}]
        elif kind == "program_output" and call_id in ids:
            items.append(
                {"role": "assistant", "content": wrap("result", f"{kind}\n{quoted(string(item.get('result')))}")}
            )
        else:
            items.append(content.without(item, "caller") if _caller_id(item) in ids else item)
    return items


def shortened(message: Json, shorten: Shorten) -> Json:
    kind = _type(message)
    if kind == "message":
        text = shorten(content.output(message.get("content")))
        if message.get("role") == "assistant" and isinstance(message.get("content"), list):
            return message | {"content": [{"type": "output_text", "text": text, "annotations": []}]}
        return message | {"content": text}
    if kind == "function_call":
        return message | {"arguments": content.shortened_arguments(message.get("arguments"), shorten)}
    if kind == "custom_tool_call":
        return message | {"input": shorten(string(message.get("input")))}
    if kind == "program_output":
        return message | {"result": shorten(string(message.get("result")))}
    if kind in ("shell_call_output", "mcp_call"):
        return message | {"output": content.map_strings(message.get("output"), shorten)}
    if kind.endswith("_output") and isinstance(message.get("output"), str | list):
        return message | {"output": shorten(_output(message))}
    return message


def without_thinking(message: Json) -> Json | None:
    """The API itself drops reasoning that no longer matches its prefix, and refuses a call that lacks it."""
    return message


def accepts(size: int, images: Sequence[Image]) -> bool:
    return openai.accepts(size, images)


def request(system: list[Json], messages: list[Json]) -> Json:
    return {"input": system + messages}


def tool(name: str, description: str, schema: Json) -> Json:
    return {"type": "function", "name": name, "description": description, "parameters": schema, "strict": False}


def _type(item: Json) -> str:
    """A message and a reference to a stored item may both leave their type out."""
    return string(item.get("type")) or ("item_reference" if item.keys() - {"type"} == {"id"} else "message")


def _call_id(item: Json) -> str:
    is_named_id = item.get("type") == "local_shell_call_output" and "call_id" not in item
    return string(item.get("id" if is_named_id else "call_id"))


def _caller_id(item: Json) -> str:
    return string(mapping(item.get("caller")).get("caller_id"))


def _is_output(item: Json) -> bool:
    return _type(item).endswith("_output") and bool(_call_id(item))


def _role_of_item(kind: str) -> Role:
    """For an item that is neither a message nor half of a call that has an id."""
    if kind in _STATE:
        return "system"
    return "tool" if kind == "function_call_output" else "user" if kind.endswith("_response") else "assistant"


def _arguments(item: Json) -> Json:
    if isinstance(item.get("arguments"), str):
        return content.arguments(item["arguments"])
    given = mapping(item.get("action") or item.get("operation") or item.get("arguments"))
    return given or {"input": string(item.get("input"))}


def _output(item: Json) -> str:
    output = item.get("output", item.get("tools"))
    return content.output([output] if isinstance(output, dict) else output)
