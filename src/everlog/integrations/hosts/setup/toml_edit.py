"""Changes one value in TOML text, and keeps its comments."""

import re
from collections.abc import Iterator
from typing import Any

import tomlkit

from everlog.integrations.hosts.setup.json_edit import KeyPath

_LINES_OF_A_TABLE = r"(?:(?:[ \t]*(?:#.*)?\n)*+[ \t]*[^\[\s#].*\n?)*"
"""A table's lines up to its last value. The comments after that are about the next table."""


def attempts(text: str, path: KeyPath, value: object) -> Iterator[str]:
    """Ways to set `path` to `value`, or with None to delete it. The caller takes the first that parses as meant.

    A table under its own header is added and removed as plain text, since tomlkit would separate the next
    table from the comments above it. Tables of any other style are left to tomlkit.
    """
    if value is None:
        name = re.escape(".".join(map(str, path)))
        yield re.sub(rf"(?m)(?:^\n)?^\[{name}(?:\.[^\]\n]*)?\].*\n?{_LINES_OF_A_TABLE}", "", text)
    elif isinstance(value, dict):
        nested: dict[str, Any] = value
        for key in reversed(path):
            nested = {str(key): nested}
        yield text + ("\n" if text else "") + tomlkit.dumps(nested)
    document = tomlkit.parse(text)
    assign(document, path, value)
    yield tomlkit.dumps(document)


def assign(data: Any, path: KeyPath, value: object) -> None:
    """Make the same change in parsed data."""
    for key in path[:-1]:
        data = data[key]
    if value is None:
        del data[path[-1]]
    elif isinstance(data, list) and path[-1] == len(data):
        data.append(value)
    else:
        data[path[-1]] = value
