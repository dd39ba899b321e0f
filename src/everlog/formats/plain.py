"""Turns what a caller hands over into plain JSON data, within the stated limits."""

import math
from collections.abc import Mapping
from datetime import date
from typing import Any, TypeVar, cast

from everlog.core.errors import EverlogError

_Plain = TypeVar("_Plain")

MAX_MESSAGE_CHARACTERS = 64 * 2**20
MAX_DEPTH = 100
_VALUE_SIZE = 16
"""What each value counts towards the limit, so that it also bounds the work on millions of small ones."""
_PARSED_FIELDS = ("parsed", "parsed_arguments", "parsed_output")
"""An SDK's parsed copies of the text beside them. They hold the caller's own classes, and no API takes them."""


def plain(value: object, what: str = "The message") -> Any:
    """A copy made of dicts, lists and scalars. An SDK object gives its fields that are not null."""
    room = MAX_MESSAGE_CHARACTERS

    def copy(value: Any, depth: int, in_sdk_object: bool = False) -> Any:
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
            return {copy(key, depth): copy(item, depth + 1, in_sdk_object) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [copy(item, depth + 1, in_sdk_object) for item in value]
        if hasattr(value, "model_dump"):
            return copy(_fields(value), depth + 1, in_sdk_object=True)
        if in_sdk_object and isinstance(value, date):
            return value.isoformat()
        raise EverlogError(
            f"{what} holds a {type(value).__name__} that JSON cannot store. "
            "Use dicts with string keys, lists, strings and finite numbers."
        )

    return copy(value, 0)


def copied(value: _Plain) -> _Plain:
    """A deep copy of plain data. Every request is copied, and `copy.deepcopy` is many times slower."""
    copy: Any = value
    if type(copy) is list:
        copy = [copied(item) for item in copy]
    elif type(copy) is dict:
        copy = copy.copy()
        for key, item in copy.items():
            if type(item) is not str:
                copy[key] = copied(item)
    return cast("_Plain", copy)


def _is_number(value: object) -> bool:
    return (type(value) is int and value.bit_length() < 10_000) or (type(value) is float and math.isfinite(value))


def _fields(model: Any) -> dict[str, Any]:
    """One level of a Pydantic model, by the names that the API uses. `model_dump` would keep nested parsed fields."""
    fields, excluded = type(model).model_fields, getattr(model, "__api_exclude__", None)
    # An SDK names its local fields in a set. A dict there describes nested models, which have their own sets.
    local = {*_PARSED_FIELDS, *(excluded if isinstance(excluded, set) else ())}
    return {
        (fields[name].alias if name in fields else None) or name: value
        for name, value in model
        if value is not None and name not in local
    }
