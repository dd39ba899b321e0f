"""What a tool is, and the checking of a model's arguments."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from everlog.core.errors import EverlogError
from everlog.core.records import Attachment, Json
from everlog.core.visibility import Reader
from everlog.space import Space

if TYPE_CHECKING:
    from everlog.context.window import Status

_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "array": (list,),
}


@dataclass(frozen=True, slots=True)
class Caller:
    """The agent that calls a tool."""

    space: Space
    reader: Reader
    budget: int
    """The most tokens that an answer may take."""
    attach: Callable[[Attachment], object] | None = None
    """Adds an attachment to the answer. Without it, those of the caller's own session come with its next request."""
    status: "Callable[[], Status] | None" = None
    """Of the caller's window, if everlog keeps it."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Tool:
    name: str
    description: str
    run: Callable[..., str]
    """Takes the caller, then the arguments by name."""
    parameters: dict[str, Json] = field(default_factory=dict)
    required: tuple[str, ...] = ()
    aliases: dict[str, str] = field(default_factory=dict)
    """Other products' names for arguments. They are accepted, but cost no tokens in the definition."""
    unlisted: dict[str, Json] = field(default_factory=dict)
    """Other products' arguments that have no equivalent here. They too are accepted, but left out of the definition."""
    only_reads: bool = False

    @property
    def schema(self) -> Json:
        return {"type": "object", "properties": self.parameters} | (
            {"required": list(self.required)} if self.required else {}
        )

    def checked(self, arguments: Mapping[str, object] | str | None) -> dict[str, Any]:
        named = ((self.aliases.get(key, key), value) for key, value in self._parsed(arguments).items())
        # Models fill the arguments that they do not mean with null or an empty string.
        given = {key: value for key, value in named if value is not None and (value != "" or key in self.required)}
        known = self.parameters | self.unlisted
        if unknown := [key for key in given if key not in known]:
            raise EverlogError(f"{self.name} has no argument {unknown[0]!r:.60}. {self._usage()}")
        if missing := [key for key in self.required if key not in given]:
            raise EverlogError(f"{self.name} needs `{missing[0]}`. {self._usage()}")
        return {key: self._checked_value(key, value, known[key]) for key, value in given.items()}

    def _parsed(self, arguments: Mapping[str, object] | str | None) -> Mapping[str, object]:
        try:
            parsed = json.loads(arguments) if arguments and isinstance(arguments, str) else arguments or {}
        except (ValueError, RecursionError):
            parsed = None
        if not isinstance(parsed, Mapping):
            raise EverlogError(f"The arguments are not a JSON object. {self._usage()}")
        return parsed

    def _checked_value(self, key: str, value: object, schema: Json) -> object:
        kind = schema.get("type")
        if kind == "integer" and isinstance(value, str) and value.isdecimal() and len(value) < 13:
            return int(value)  # Small models quote their numbers.
        if kind == "integer" and isinstance(value, float) and value.is_integer():
            return int(value)
        is_wrong = kind is not None and type(value) not in _TYPES[kind]
        if is_wrong or (kind == "array" and not all(isinstance(item, str) for item in value)):  # type: ignore[attr-defined]
            raise EverlogError(f"`{key}` must be of type {kind}. Call {self.name} again with it corrected.")
        if value not in schema.get("enum", [value]):
            raise EverlogError(f"`{key}` must be one of {', '.join(schema['enum'])}. Call {self.name} again with one.")
        return value

    def _usage(self) -> str:
        names = (key if key in self.required else f"{key}?" for key in self.parameters)
        return f"Call {self.name}({', '.join(names)})."
