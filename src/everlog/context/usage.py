"""Corrects everlog's token count by what the provider reported."""

from dataclasses import dataclass

_LEAST_SCALE, _MOST_SCALE = 0.7, 1.5


@dataclass(frozen=True, slots=True)
class UsageCorrection:
    """One request's size in tokens, as everlog counted it and as the provider reported it.

    Tokenizers differ by a factor within known bounds. Any larger difference is taken for a fixed overhead, such as
    tool definitions, so that a short first request cannot shrink the window for good.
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
