"""The tokenizer, embedders and language models. Each loads only when it is first used."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from everlog.core.records import Json

Embed = Callable[[Sequence[str]], Any]
"""Gives one sequence of numbers for each text."""
Chat = Callable[[list[Json]], str | Awaitable[str]]
"""From a system message and a user message to the text of the answer."""


def function_name(function: object) -> str:
    """What to call a caller's model or embedder, which may be any callable."""
    return getattr(function, "__name__", type(function).__name__)
