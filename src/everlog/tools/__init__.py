"""The memory tools, defined once for `session.tools()` and MCP alike."""

from collections.abc import Collection, Mapping

from everlog.core.errors import EverlogError
from everlog.core.escaping import escape_for_model
from everlog.tools import browsing, reading, writing
from everlog.tools.tool import Caller, Tool

__all__ = ["TOOLS", "Caller", "Tool", "call", "call_once", "chosen", "named", "refusal"]

TOOLS = (
    reading.SEARCH,
    reading.GET,
    browsing.SESSIONS,
    writing.REMEMBER,
    writing.FORGET,
    writing.WRITE,
    reading.RESUME,
    writing.CONSOLIDATE,
)


def named(name: str, among: Collection[Tool] = TOOLS) -> Tool:
    tool = next((tool for tool in among if tool.name == name), None)
    if tool is None:
        remedy = f"Call one of: {', '.join(tool.name for tool in among)}" if among else "This session has none"
        raise EverlogError(f"There is no tool {name!r:.60}. {remedy}.")
    return tool


def chosen(names: Collection[str] | None) -> list[Tool]:
    """The tools that a session's setting names, always in the same order."""
    return [tool for tool in TOOLS if names is None or tool.name in names]


def call(caller: Caller, name: str, arguments: Mapping[str, object] | str | None) -> str:
    tool = named(name)
    return escape_for_model(tool.run(caller, **tool.checked(arguments)))


def refusal(error: EverlogError) -> str:
    return escape_for_model(f"Error: {error}")


def call_once(caller: Caller, name: str, arguments: Mapping[str, object] | str | None) -> str:
    """`call`, for a client that may send a request again after losing the answer."""
    from everlog.tools.retries import find_earlier_write

    if name != writing.WRITE.name:
        return call(caller, name, arguments)
    given = writing.WRITE.checked(arguments)
    with caller.space.store.lock("requests"):  # The first try may still be running, on another server.
        if ref := find_earlier_write(caller, **given):
            return f"{ref} has these words already, so nothing was added."
        return call(caller, name, arguments)
