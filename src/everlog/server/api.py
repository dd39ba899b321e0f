"""The JSON API. Each operation calls the library's method of the same job, which has the defaults and the checks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any, NotRequired, TypeVar

from pydantic import Field
from starlette.exceptions import HTTPException
from starlette.responses import Response, StreamingResponse
from typing_extensions import TypedDict

from everlog import formats
from everlog.admin import AdminMemory
from everlog.browse.listing import SessionSummary
from everlog.core.errors import NotFoundError, warn
from everlog.core.records import EntryKind, Excerpt, FormatName, Json, Role, StoredMessage
from everlog.notes.note import Note, NoteKind
from everlog.search.knowledge import Statement
from everlog.search.query import Hit
from everlog.server.operations import Input, Operation
from everlog.server.tokens import Audience
from everlog.session import Session
from everlog.store import is_empty
from everlog.upkeep.erasing.erasure import Receipt

_Run = TypeVar("_Run", bound=Callable[..., object])
Limit = Annotated[int, Field(ge=1, le=10_000)]
Time = Annotated[str, Field(description="ISO 8601. With no zone it is the server's.", examples=["2026-03-01T09:30Z"])]

OPERATIONS: list[Operation] = []


@dataclass(frozen=True, slots=True)
class ApiCaller:
    memory: AdminMemory
    """The token's space, as its audience sees it."""
    id: str
    """The session that the path names."""

    @property
    def session(self) -> Session:
        return self.memory.session(self.id)


def _route(method: str, path: str, key: str | None = None, *, needs_app: bool = True) -> Callable[[_Run], _Run]:
    """Register an operation. It needs an app token unless it only reads what the memory tools show anyway."""

    def register(run: _Run) -> _Run:
        OPERATIONS.append(Operation(method, f"/v1/{path}", run, key, needs_app))
        return run

    return register


class Scope(Input):
    project: str | None = None
    agent: str | None = None
    """Read or write as this agent. It needs an app token."""


class Period(Scope):
    since: Time | None = None
    until: Time | None = None
    limit: Limit | None = None


@_route("GET", "sessions", "sessions", needs_app=False)
def list_sessions(caller: ApiCaller, query: Period) -> list[SessionSummary]:
    """The sessions that have a message, newest first."""
    return caller.memory.sessions(**query.given)


@_route("GET", "sessions/{id}")
def get_session(caller: ApiCaller, _: Input) -> SessionSummary:
    """One session, as it is listed."""
    return caller.session.summary()


class SessionOptions(Scope):
    format: FormatName | None = None
    """Fixed once there is a message."""
    window: int | None = None
    """The budget for a request, in tokens."""
    reserve: int | None = None
    """Taken off the window, for tool definitions and the reply."""
    audience: Audience | None = None
    keep_thinking: bool | None = None
    recall: bool | None = None
    title: str | None = None
    metadata: dict[str, str] | None = None
    tools: list[str] | None = None
    """The names of the memory tools that the agent gets."""
    result_tokens: int | None = None
    """A longer tool result is sent in part."""
    warn_when_full: bool | None = None


@_route("PATCH", "sessions/{id}")
def set_up_session(caller: ApiCaller, body: SessionOptions) -> None:
    """Change a session's settings, or begin one with them. What is not given stays as it is."""
    caller.memory.session(caller.id, **body.given)


class Prompt(Input):
    text: str


@_route("PUT", "sessions/{id}/system")
def set_system(caller: ApiCaller, body: Prompt) -> None:
    """Replace the system prompt."""
    caller.session.set_system(body.text)


class NewMessages(Input):
    messages: Annotated[list[Json], Field(min_length=1, examples=[[{"role": "user", "content": "Hello"}]])]
    """Messages or whole responses, in the session's format."""
    id: str | None = None
    """Your own id for this request. A second one with the same id stores nothing, and gets the same refs."""
    at: Time | list[Time | None] | None = None
    speaker: str | None = None


@_route("POST", "sessions/{id}/messages", "refs")
def add_messages(caller: ApiCaller, body: NewMessages) -> list[str]:
    """Store all of the messages or none. They are durable when the answer comes."""
    return caller.session.extend(**body.given)


class Paging(Input):
    limit: Limit | None = None
    before: str | None = None
    """The ref of the first message of the page that follows."""


@_route("GET", "sessions/{id}/messages", "messages")
def list_messages(caller: ApiCaller, query: Paging) -> list[StoredMessage]:
    """The latest messages, oldest first."""
    return caller.session.transcript(**query.given)


class ContextOptions(Input):
    compact: bool | None = None
    """Compact first, as after the provider's overflow error."""


class Context(TypedDict):
    """The provider's arguments. Only Anthropic has the last two, and the Responses API takes `messages` as `input`."""

    messages: list[Json]
    system: NotRequired[list[Json]]
    cache_control: NotRequired[Json]


@_route("POST", "sessions/{id}/context")
def get_context(caller: ApiCaller, body: ContextOptions) -> Context:
    """The request for the next model call: valid, and within the window."""
    session = caller.session
    if body.compact:
        session.compact()
    request: Any = session.request()
    context: Context = request if "messages" in request else {"messages": formats.messages_of(request)}
    return context


class Usage(Input):
    usage: Json | int
    """The response's `usage`, or a number of input tokens."""


@_route("POST", "sessions/{id}/usage")
def report_usage(caller: ApiCaller, body: Usage) -> None:
    """Correct the token count. Send it after you have added the response."""
    caller.session.report_usage(body.usage)


class Ref(Input):
    ref: str


@_route("POST", "sessions/{id}/rewind")
def rewind(caller: ApiCaller, body: Ref) -> None:
    """Abandon what followed a message, as when a turn is edited. Nothing is deleted."""
    caller.session.rewind(body.ref)


@_route("GET", "sessions/{id}/tools", "tools")
def list_tools(caller: ApiCaller, _: Input) -> list[Json]:
    """The definitions of the session's memory tools, in its format."""
    return caller.session.tools()


class ToolCall(Input):
    name: str
    arguments: Json | str | None = None


@_route("POST", "sessions/{id}/call", "text")
def call_tool(caller: ApiCaller, body: ToolCall) -> str:
    """Run a memory tool. A mistake in the call comes back as text too, so that the model can correct it."""
    return caller.memory.call_in(caller.session, body.name, body.arguments)


class Search(Period):
    query: str
    budget: int | None = None
    """Tokens for the text of all hits together."""
    exact: bool | None = None
    as_of: Time | None = None
    session: str | None = None
    role: Role | None = None
    kind: EntryKind | None = None
    archived: bool | None = None


@_route("POST", "search", "hits", needs_app=False)
def search(caller: ApiCaller, body: Search) -> list[Hit]:
    """The stored passages that bear on the query, best first."""
    return caller.memory.search(**body.given)


class AgentsRef(Ref):
    agent: str | None = None


class Lookup(AgentsRef):
    offset: int | None = None
    budget: int | None = None
    around: int | None = None


@_route("POST", "get", needs_app=False)
def get(caller: ApiCaller, body: Lookup) -> Excerpt:
    """The stored text of a ref: all of it, or `budget` tokens from character `offset`."""
    return caller.memory.get(**body.given)


class NoteFilter(Scope):
    archived: bool | None = None


@_route("GET", "notes", "notes", needs_app=False)
def list_notes(caller: ApiCaller, query: NoteFilter) -> list[Note]:
    """The current notes, the strongest first."""
    return caller.memory.notes(**query.given)


class NewNote(Scope):
    text: str
    key: str | None = None
    """What it is about. It supersedes the note with the same key."""
    why: str | None = None
    pin: bool | None = None
    privacy: Audience | None = None
    at: Time | None = None
    kind: NoteKind | None = None
    tags: list[str] | None = None
    replaces: str | None = None


@_route("POST", "notes")
def remember(caller: ApiCaller, body: NewNote) -> Note:
    """Write a note that counts as the user's own statement."""
    return caller.memory.remember(**body.given)


@_route("POST", "forget")
def forget(caller: ApiCaller, body: AgentsRef) -> Note:
    """Move a note to the archive."""
    return caller.memory.forget(**body.given)


class StatementFilter(Input):
    project: str | None = None
    limit: Limit | None = None


@_route("GET", "about", "statements")
def list_statements(caller: ApiCaller, query: StatementFilter) -> list[Statement]:
    """The most lasting things that the user has said, oldest first."""
    return caller.memory.about(**query.given)


@_route("GET", "export")
def export(caller: ApiCaller, _: Input) -> Response:
    """All that the token may see, as a ZIP file. `X-Everlog-Left-Out` counts what was too damaged to read."""

    def pieces() -> Iterator[Any]:
        with TemporaryDirectory() as folder:
            yield caller.memory.export(path := Path(folder, "export.zip")).left_out
            with path.open("rb") as file:
                yield from iter(lambda: file.read(2**20), b"")

    if is_empty(caller.memory.store):
        raise NotFoundError("This space holds nothing, so there is nothing to export. Check the space's name.")
    left_out = next(archive := pieces())  # Made before the answer begins, so that a failure still gets its status.
    for problem in left_out:
        warn(f"Left out of an export: {problem}")
    return StreamingResponse(archive, headers={"X-Everlog-Left-Out": str(len(left_out))}, media_type="application/zip")


class EraseRequest(Input):
    """Give one of the first four."""

    text: str | None = None
    ref: str | None = None
    session: str | None = None
    everything: bool | None = None
    dry_run: bool | None = None


@_route("POST", "erase")
def erase(caller: ApiCaller, body: EraseRequest) -> Receipt:
    """Destroy a text, a record, a session or the whole space, for good."""
    if not caller.memory.reader.may_see("private"):
        raise HTTPException(403, "An erase also reaches private records. Use an app token of the private audience.")
    receipt = caller.memory.try_erase(**body.given)
    if receipt.remaining and not receipt.dry_run:
        warn(f"An erase is not complete. {' '.join(receipt.remaining)}")
        raise HTTPException(409, "The erase is not complete, and the server's log says why. Send it again.")
    return receipt
