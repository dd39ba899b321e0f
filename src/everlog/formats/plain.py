"""Turns what a caller hands over into plain JSON data, within the stated limits."""

import marshal
import math
from collections.abc import Mapping
from typing import Any, TypeVar

from everlog.core.errors import EverlogError

_Plain = TypeVar("_Plain")

MAX_MESSAGE_CHARACTERS = 64 * 2**20
MAX_DEPTH = 100
_VALUE_SIZE = 16
"""What each value counts towards the limit, so that it also bounds the work on millions of small ones."""


def plain(value: object, what: str = "The message") -> Any:
    """A copy made of dicts, lists and scalars. SDK objects give the fields that were set."""
    room = MAX_MESSAGE_CHARACTERS

    def copy(value: Any, depth: int) -> Any:
        nonlocal room
        room -= _VALUE_SIZE + (len(value) if isinstance(value, str) else 0)
        if room < 0:
            raise EverlogError(
                f"{what} is over the limit of {MAX_MESSAGE_CHARACTERS >> 20} MB. "
                "Split it, or save the content as a file and add its path."
            )
        if depth > MAX_DEPTH:
            raise EverlogError(f"{what} is nested deeper than the limit of {MAX_DEPTH} levels. Flatten it.")
        if value is None or type(value) in (str, bool) or _is_number(value):
            return value
        if isinstance(value, str):
            return str.__str__(value)
        if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
            return {copy(key, depth): copy(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [copy(item, depth + 1) for item in value]
        if hasattr(value, "model_dump"):
            return copy(_fields(value), depth + 1)
        raise EverlogError(
            f"{what} holds a {type(value).__name__} that JSON cannot store. "
            "Use dicts with string keys, lists, strings and finite numbers."
        )

    return copy(value, 0)


def copied(value: _Plain) -> _Plain:
    """A deep copy of plain data, some twenty times as fast as `copy.deepcopy`."""
    twin: _Plain = marshal.loads(marshal.dumps(value, 2))  # type: ignore[arg-type]
    return twin


def _is_number(value: object) -> bool:
    return (type(value) is int and value.bit_length() < 10_000) or (type(value) is float and math.isfinite(value))


def _fields(model: Any) -> dict[str, Any]:
    """What the provider's own SDK would send back for this object, less the fields that are null."""
    local = getattr(model, "__api_exclude__", None) or ()
    fields = type(model).model_fields
    return {
        (fields[name].alias if name in fields else None) or name: value
        for name, value in model
        if value is not None and name not in local
    }
