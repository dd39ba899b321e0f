"""The neutral view of a message, and what a format has to supply."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from everlog.core.records import FormatName, Json, Role

Shorten = Callable[[str], str]


@dataclass(frozen=True, slots=True)
class Call:
    id: str
    name: str
    arguments: Json
    """Free-form input, and JSON that does not parse, is under the key `input`."""


@dataclass(frozen=True, slots=True)
class Result:
    call_id: str
    text: str
    failed: bool | None = None
    """The format's own error flag, where there is one."""


@dataclass(frozen=True, slots=True)
class View:
    """What a message says, whatever its format. An attachment appears in text as a label such as `[image]`."""

    role: Role
    text: str = ""
    """The speaker's own words. Beside results, these are what the user typed."""
    calls: tuple[Call, ...] = ()
    results: tuple[Result, ...] = ()
    hosted: tuple[tuple[Call, Result], ...] = ()
    """Calls that the provider made to an MCP server, which need no answer. Their text is in `material`."""
    thinking: str = ""
    material: str = ""
    """Text that came along but that the speaker did not write: a document, a provider's web search."""
    lasting: bool = False
    """It may carry state that later turns need, so a compaction keeps it if it can."""


class Format(Protocol):
    """One provider's wire format. Only `fault` judges a message: the rest take whatever a log holds."""

    NAME: FormatName

    def has_marks(self, message: Json) -> bool:
        """Whether the message has something that only this format has."""

    def fault(self, message: Json) -> str | None:
        """Why the provider would not take this as a message, if it would not."""

    def read(self, message: Json) -> View: ...

    def sendable(self, message: Json) -> Json | None:
        """The message without what a request must not hold, or None if nothing is left."""

    def split(self, message: Json) -> tuple[list[Json], Json | None]:
        """A piece for each of the view's results, and the rest of the message."""

    def exchange(self, turn: list[Json], results: list[Json], typed: list[Json]) -> list[Json]:
        """Lay out a model's turn, the pieces that answer it, and what was split from those pieces."""

    def missing_result(self, message: Json, call_id: str, text: str) -> Json:
        """A piece that stands in for the answer to one of `message`'s calls."""

    def shortened(self, message: Json, shorten: Shorten) -> Json:
        """The message with each text passed through `shorten`. Attachments become labels; signed reasoning stays."""

    def without_thinking(self, message: Json) -> Json | None:
        """The message without reasoning that is bound to the messages before it."""

    def request(self, system: list[Json], messages: list[Json]) -> Json:
        """The keyword arguments for the provider's SDK."""

    def tool(self, name: str, description: str, schema: Json) -> Json: ...
