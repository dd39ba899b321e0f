"""OpenAI Responses, where calls, outputs and reasoning are items of their own beside the messages."""

from everlog.core.records import FormatName, Json, Role
from everlog.formats import content
from everlog.formats.content import blocks, mapping, string
from everlog.formats.view import Call, Result, Shorten, View

NAME: FormatName = "responses"
_ROLES: dict[str, Role] = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
_OWN_BLOCKS = ("input_text", "output_text", "input_image", "input_file")
_STATE = ("additional_tools", "configuration_update", "compaction")
_BLANK_SCREEN = "data:image/gif;base64,R0lGODlhAQABAIAAAP///wAAACwAAAAAAQABAAACAkQBADs="


def _type(item: Json) -> str:
    return string(item.get("type")) or "message"


def _is_output(item: Json) -> bool:
    return _type(item).endswith("_output") and bool(item.get("call_id"))


def has_marks(message: Json) -> bool:
    return _type(message) != "message" or any(b.get("type") in _OWN_BLOCKS for b in blocks(message.get("content")))


def fault(message: Json) -> str | None:
    kind = _type(message)
    if kind == "message":
        if string(message.get("role")) not in _ROLES:
            return f"its `role` is {message.get('role')!r:.40}, not system, developer, user or assistant"
        if isinstance(message.get("content"), list) and any(
            b.get("type") == "text" for b in blocks(message["content"])
        ):
            return "its text blocks must have the type input_text or output_text"
        return content.content_fault(message.get("content"))
    needs = {"function_call": ("call_id", "name", "arguments"), "custom_tool_call": ("call_id", "name", "input")}
    if missing := [key for key in needs.get(kind, ()) if not isinstance(message.get(key), str)]:
        return f"a {kind} needs `{missing[0]}` as a string"
    if kind.removesuffix("_output") in needs and kind not in needs:
        is_whole = string(message.get("call_id")) and isinstance(message.get("output"), str | list)
        return None if is_whole else f"a {kind} needs a `call_id`, and an `output` that is a string or a list"
    return None


def read(message: Json) -> View:
    kind, call_id = _type(message), string(message.get("call_id"))
    if kind == "message":
        body = message.get("content")
        role = _ROLES.get(string(message.get("role")), "user")
        return View(role, text=content.spoken(body), material=content.material(body))
    if kind == "reasoning":
        return View("assistant", thinking=content.readable(message))
    if _is_output(message):
        failed = True if message.get("status") == "failed" else None
        return View("tool", results=(Result(call_id, _output(message), failed),))
    if call_id:
        return View("assistant", calls=(Call(call_id, string(message.get("name")) or kind, _arguments(message)),))
    if kind == "mcp_call":
        result = Result("", content.readable(message.get("error") or message.get("output")), bool(message.get("error")))
        hosted = (Call("", string(message.get("name")), _arguments(message)), result)
        return View("assistant", hosted=(hosted,), material=content.readable(message))
    role = "system" if kind in _STATE else "user" if kind.endswith("_response") else "assistant"
    is_one_turn = kind.endswith(("_call", "_output", "_request", "_response", "_reference"))
    return View(role, material=content.readable(message), lasting=not is_one_turn)


def _arguments(item: Json) -> Json:
    if isinstance(item.get("arguments"), str):
        return content.arguments(item["arguments"])
    return mapping(item.get("action") or item.get("operation") or item.get("arguments")) or {
        "input": string(item.get("input"))
    }


def _output(item: Json) -> str:
    output = item.get("output", item.get("tools"))
    return content.output([output] if isinstance(output, dict) else output)


def sendable(message: Json) -> Json | None:
    return None if _type(message) == "message" and message.get("content") == [] else message


def split(message: Json) -> tuple[list[Json], Json | None]:
    return ([message], None) if _is_output(message) else ([], message)


def exchange(turn: list[Json], results: list[Json], typed: list[Json]) -> list[Json]:
    end = len(turn)
    while end and _type(turn[end - 1]) == "reasoning":  # It is only valid with the item that followed it.
        end -= 1
    return turn[:end] + results + typed


def missing_result(message: Json, call_id: str, text: str) -> Json:
    kind = _type(message)
    item: Json = {"type": f"{kind}_output", "call_id": call_id, "output": text}
    if kind == "computer_call":
        item["output"] = {"type": "computer_screenshot", "image_url": _BLANK_SCREEN}
    elif kind == "shell_call":
        item["output"] = [{"stdout": "", "stderr": text, "outcome": {"type": "timeout"}}]
    return item | {"status": "failed"} if kind == "apply_patch_call" else item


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
    if kind in ("shell_call_output", "mcp_call"):
        return message | {"output": content.map_strings(message.get("output"), shorten)}
    if _is_output(message) and isinstance(message.get("output"), str | list):
        return message | {"output": shorten(_output(message))}
    return message


def without_thinking(message: Json) -> Json | None:
    """The API itself drops reasoning that no longer matches its prefix, and refuses a call that lacks it."""
    return message


def request(system: list[Json], messages: list[Json]) -> Json:
    return {"input": system + messages}


def tool(name: str, description: str, schema: Json) -> Json:
    return {"type": "function", "name": name, "description": description, "parameters": schema, "strict": False}
