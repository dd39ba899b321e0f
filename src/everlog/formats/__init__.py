"""The providers' message formats, read into one neutral view."""

from everlog.core.errors import EverlogError
from everlog.core.records import Json
from everlog.formats import anthropic, openai, responses
from everlog.formats.content import values
from everlog.formats.plain import plain
from everlog.formats.view import Call, Format, Result, View

__all__ = [
    "FORMATS",
    "Call",
    "Format",
    "Result",
    "View",
    "checked",
    "detect",
    "fits",
    "messages_of",
    "named",
    "read",
    "text_message",
    "text_of",
    "values",
]

FORMATS: dict[str, Format] = {"openai": openai, "anthropic": anthropic, "responses": responses}


def named(name: str) -> Format:
    if not isinstance(name, str) or name not in FORMATS:
        raise EverlogError(f"{name!r} is not a message format. Use openai, anthropic or responses.")
    return FORMATS[name]


def detect(message: Json) -> Format | None:
    """The format that a message can only be in. Plain text fits all three, and gives None."""
    return next((format for format in FORMATS.values() if format.has_marks(message)), None)


def read(message: Json) -> View:
    return (detect(message) or openai).read(message)


def checked(message: object, format: Format) -> Json:
    """`message` as plain data, if it is a message of `format`."""
    data = plain(message)
    if not isinstance(data, dict):
        raise EverlogError(
            f"A message is a dict or an SDK object, not a {type(message).__name__}. "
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


def fits(message: Json, format: Format) -> bool:
    return not _other_format(message, format) and not format.fault(message)


def _other_format(message: Json, format: Format) -> Format | None:
    return next((other for other in FORMATS.values() if other is not format and other.has_marks(message)), None)


def messages_of(request: Json) -> list[Json]:
    messages: list[Json] = request["input"] if "input" in request else request["messages"]
    return messages


def text_of(view: View) -> str:
    """Everything readable in a message, as `get` returns it."""
    calls = (f"{call.name}\n{values(call.arguments, with_keys=True)}" for call in view.calls)
    results = (result.text for result in view.results)
    return "\n".join(filter(None, (view.thinking, *results, view.text, view.material, *calls)))


def text_message(text: str) -> Json:
    """A user message of plain text, which is the same in every format."""
    return {"role": "user", "content": text}
