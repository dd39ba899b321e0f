"""Corrects everlog's token count by what the provider reported."""

from dataclasses import dataclass

from everlog.core.errors import EverlogError
from everlog.formats.content import mapping
from everlog.formats.plain import plain

_LEAST_SCALE, _MOST_SCALE = 0.7, 1.5
_MOST_TOKENS = 10**12


@dataclass(frozen=True, slots=True)
class Usage:
    """One request's size in both counts.

    Tokenizers differ by a factor within known bounds. Any more than that is taken for a fixed
    overhead, such as tool definitions, so that a short first request cannot shrink the window for good.
    """

    counted: int = 1
    reported: int = 1

    @property
    def scale(self) -> float:
        return min(max(self.reported / max(self.counted, 1), _LEAST_SCALE), _MOST_SCALE)

    @property
    def overhead(self) -> int:
        return max(0, round(self.reported - self.counted * self.scale))

    def corrected(self, tokens: int) -> int:
        return round(tokens * self.scale) + self.overhead

    def budget(self, window: int, reserve: int) -> int:
        """How many of everlog's tokens fit. The overhead is what `reserve` was set aside for, so it counts once.

        A low report never adds room: it may be due to an image that was overestimated, and say nothing of text.
        """
        return int((window - max(reserve, self.overhead)) / max(self.scale, 1))


def prompt_tokens(usage: object) -> int | None:
    """The size of the request, from any provider's usage object or a number. None if it is a sum of several."""
    fields = plain(usage, "The usage")
    if isinstance(fields, dict):
        if any(mapping(fields.get("server_tool_use")).values()):
            return None
        # Anthropic alone leaves cached tokens out of `input_tokens`.
        keys = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
        fields = fields.get("prompt_tokens") or sum(fields[key] for key in keys if type(fields.get(key)) is int)
    if type(fields) is not int or not 0 < fields < _MOST_TOKENS:
        raise EverlogError("This usage has no count of input tokens. Pass the response's `usage`, or a number of them.")
    return fields
