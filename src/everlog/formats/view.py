"""The neutral view of a message, and what a format has to supply."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple, Protocol

from everlog.core.frozen import Frozen
from everlog.core.records import FormatName, Json, Role

Shorten = Callable[[str], str]


class Call(Frozen):
    id: str
    name: str
    arguments: Json
    """Free-form input, and JSON that does not parse, is under the key `input`."""
    is_async: bool = False
    """A request is valid without the result, which is sent wherever in the conversation it arrives."""


class Result(Frozen):
    call_id: str
    text: str
    failed: bool | None = None
    """The format's own error flag, where there is one."""
    is_final: bool = True
    """False for a progress report: the call is still running, and more results follow."""


class ServerCalls(NamedTuple):
    """The ids of calls that the provider runs itself, such as a web search or a program, that span several messages."""

    started: frozenset[str] = frozenset()
    continued: frozenset[str] = frozenset()
    """Programs, started earlier, that are calling the client's tools in this message."""
    finished: frozenset[str] = frozenset()


class View(Frozen):
    """What a message says, whatever its format. An attachment appears in text as a label such as `[image]`."""

    role: Role
    text: str = ""
    """The speaker's own words. In a message with results, these are what the user typed."""
    calls: tuple[Call, ...] = ()
    results: tuple[Result, ...] = ()
    hosted: tuple[tuple[Call, Result], ...] = ()
    """Calls that the provider made to an MCP server, which need no answer. Their text is in `material`."""
    server_calls: ServerCalls | None = None
    thinking: str = ""
    material: str = ""
    """Text in the message that the speaker did not write: a document, a provider's web search."""
    is_system_prompt: bool = False
    """A system or developer message whose instructions apply from now on."""
    is_reasoning: bool = False
    """A reasoning item, which is valid only together with the item after it."""
    lasting: bool = False
    """The message may carry state that later turns need, so a compaction keeps it if there is room."""
    is_irreplaceable: bool = False
    """A provider's encrypted summary. everlog can neither shorten nor search it, so the latest is always kept."""
    hides_earlier: bool = False
    """The message holds a provider's summary, and the provider ignores every message before that."""


class Image(NamedTuple):
    longest_side: int
    """In pixels, and 0 if unknown."""
    size: int
    """Bytes of base64."""


class Format(Protocol):
    """One provider's wire format. Only `fault` validates a message: the other functions take whatever a log holds."""

    NAME: FormatName
    USER_SPEAKS_FIRST: bool
    """Whether the provider refuses a conversation that the model opens."""

    def recognises(self, message: Json) -> bool:
        """Whether the message has something that only this format has."""

    def fault(self, message: Json) -> str | None:
        """Why the provider would not take this as a message, if it would not."""

    def read(self, message: Json) -> View: ...

    def sendable(self, message: Json) -> Json | None:
        """The message without what a request must not hold, or None if nothing is left."""

    def split(self, message: Json) -> tuple[list[Json], Json | None]:
        """The wire form of each of the view's results, and the rest of the message."""

    def lay_out(self, turn: list[Json], results: list[Json], typed: list[Json], after: list[Json]) -> list[Json]:
        """One step as it is sent: the model's turn, its results, the text that came with them, and later messages."""

    def missing_result(self, message: Json, call_id: str, text: str) -> Json:
        """A result that says `text`, as a stand-in for the answer to one of `message`'s calls."""

    def detached(self, messages: list[Json], ids: Collection[str]) -> list[Json]:
        """The messages made valid although the server calls with these ids lack their start or their end."""

    def shortened(self, message: Json, shorten: Shorten) -> Json:
        """The message with each text passed through `shorten`. Attachments become labels; signed reasoning stays."""

    def without_thinking(self, message: Json) -> Json | None:
        """The message without reasoning that is bound to the messages before it."""

    def accepts(self, size: int, images: Sequence[Image]) -> bool:
        """Whether a request of about `size` bytes with these images is within the provider's limits."""

    def request(self, system: list[Json], messages: list[Json]) -> Json:
        """The keyword arguments for the provider's SDK."""

    def tool(self, name: str, description: str, schema: Json) -> Json: ...
