"""The providers' message formats, read into one neutral view."""

from everlog.core.errors import EverlogError
from everlog.core.records import Json
from everlog.formats import anthropic, content, openai, responses
from everlog.formats.content import values
from everlog.formats.plain import plain
from everlog.formats.view import Call, Format, Result, ServerCalls, View

__all__ = [
    "FORMATS",
    "Call",
    "Format",
    "Result",
    "ServerCalls",
    "View",
    "checked",
    "detect",
    "fits",
    "is_response",
    "messages_in",
    "messages_of",
    "named",
    "prompt_tokens",
    "read",
    "system_messages_of",
    "text_message",
    "text_of",
    "values",
]

FORMATS: dict[str, Format] = {"openai": openai, "anthropic": anthropic, "responses": responses}
_RESPONSES = ("chat.completion", "response", "response.compaction")
"""The `object` of each of OpenAI's whole responses. Anthropic's response is a message itself."""
_STREAM_EVENTS = ("response.", "content_block_", "message_start", "message_delta", "message_stop")
_MAX_TOKENS = 10**12


def named(name: str) -> Format:
    if not isinstance(name, str) or name not in FORMATS:
        raise EverlogError(f"{name!r} is not a message format. Use openai, anthropic or responses.")
    return FORMATS[name]


def detect(message: Json) -> Format | None:
    """The format that a message can only be in. Plain text fits all three, and gives None."""
    return next((format for format in FORMATS.values() if format.recognises(message)), None)


def read(message: Json) -> View:
    return (detect(message) or openai).read(message)


def checked(message: object, format: Format) -> Json:
    """`message` as plain data, if it is a message of `format`."""
    return _validated(plain(message), format)


def is_response(value: object) -> bool:
    """Whether `value` is a provider's whole response, as an SDK object or as a dict."""
    fields = value if isinstance(value, dict) else getattr(value, "__dict__", {})
    return fields.get("object") in _RESPONSES or (fields.get("type") == "message" and "usage" in fields)


def messages_in(value: object, format: Format) -> list[Json]:
    """The checked messages that `value` holds: one for a message, and for a whole response all that the model said."""
    data = plain(value)
    fields = content.mapping(data)
    kind = fields.get("object")
    if kind == "chat.completion.chunk" or content.string(fields.get("type")).startswith(_STREAM_EVENTS):
        raise EverlogError("This is one piece of a stream. Add the final message or response that the stream gives.")
    if kind not in _RESPONSES:
        return [_validated(data, format)]
    found = data.get("choices" if kind == "chat.completion" else "output")
    if not isinstance(found, list) or not found:
        raise EverlogError("This response has no output to add. Check its `status` and `error`, and ask again.")
    if kind != "chat.completion":
        return [_validated(item, format) for item in found]
    if len(found) > 1:
        raise EverlogError(f"This response has {len(found)} choices. Add the `message` of the one that you use.")
    return [_validated(content.mapping(found[0]).get("message"), format)]


def fits(message: Json, format: Format) -> bool:
    return not _other_format(message, format) and not format.fault(message)


def messages_of(request: Json) -> list[Json]:
    messages: list[Json] = request["input"] if "input" in request else request["messages"]
    return messages


def system_messages_of(request: Json) -> list[Json]:
    """The system prompt as a message, where the request has it outside its list of messages."""
    return [{"role": "system", "content": request["system"]}] if "system" in request else []


def prompt_tokens(usage: object) -> int | None:
    """The size of the request, from any provider's usage object or a number. None if it is a sum of several."""
    fields = plain(usage, "The usage")
    if isinstance(fields, dict):
        # With server tools the model runs several times. The first run read the request, and later ones the results.
        runs = [run for run in content.blocks(fields.get("iterations")) if run.get("type") == "message"]
        if not runs and any(content.mapping(fields.get("server_tool_use")).values()):
            return None
        fields = runs[0] if runs else fields
        # Anthropic alone leaves cached tokens out of `input_tokens`.
        keys = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
        fields = fields.get("prompt_tokens") or sum(fields[key] for key in keys if type(fields.get(key)) is int)
    if type(fields) is not int or not 0 < fields < _MAX_TOKENS:
        raise EverlogError("This usage has no count of input tokens. Pass the response's `usage`, or a number of them.")
    return fields


def text_of(view: View) -> str:
    """Everything readable in a message, as `get` returns it."""
    calls = (f"{call.name}\n{values(call.arguments, with_keys=True)}" for call in view.calls)
    results = (result.text for result in view.results)
    return "\n".join(filter(None, (view.thinking, *results, view.text, view.material, *calls)))


def text_message(text: str) -> Json:
    """A user message of plain text, which is the same in every format."""
    return {"role": "user", "content": text}


def _validated(data: object, format: Format) -> Json:
    if not isinstance(data, dict):
        raise EverlogError(
            f"A message is a dict or an SDK object, not a {type(data).__name__}. "
            'Pass one such as {"role": "user", "content": "..."}; `extend` takes a list.'
        )
    if other := _other_format(data, format):
        raise EverlogError(
            f"This message is in the {other.NAME} format, but the session's format is {format.NAME}. "
            f'Convert it, or open a new session with format="{other.NAME}".'
        )
    if fault := format.fault(data):
        raise EverlogError(f"This is not a message in the {format.NAME} format: {fault}. Correct it and add it again.")
    return data


def _other_format(message: Json, format: Format) -> Format | None:
    return next((other for other in FORMATS.values() if other is not format and other.recognises(message)), None)
