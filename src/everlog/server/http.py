"""The memory tools over streamable HTTP, for many tenants. A server keeps no state that another copy would need."""

import math
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing
from typing import TypeVar

import anyio
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from everlog import tools
from everlog.admin import AdminMemory
from everlog.core.errors import EverlogError, warn
from everlog.core.records import Json
from everlog.core.visibility import Reader
from everlog.server import mcp, tokens
from everlog.server.memories import MemoryCache
from everlog.store import Store, open_server_records

T = TypeVar("T")

MAX_BODY_BYTES = 4 * 2**20
_CHECK_SECONDS = 2
"""How long a token's check and the health route wait for the store."""
_CHECKS_AT_ONCE = 8
_MINUTE = 60


def build_app(location: str | None, *, per_minute: int) -> Starlette:
    records, memories = open_server_records(location, timeout=_CHECK_SECONDS), MemoryCache(location)

    def call(request: mcp.Request, name: str, arguments: Json | None) -> str:
        grant = _grant_of(request)
        # A shared audience's notes stay in its session, and here the token takes the place of a session.
        reader = Reader(grant.audience, f"token-{grant.id}" if grant.audience == "shared" else None)
        return _call(memories.get(grant.space), name, arguments, reader)

    server = mcp.build(call, lambda request: _grant_of(request).may_write)
    manager = StreamableHTTPSessionManager(
        server, stateless=True, json_response=True, max_request_body_size=MAX_BODY_BYTES
    )

    @asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        with closing(records), closing(memories):
            async with manager.run():
                yield

    auth = _Authenticator(manager.handle_request, records, _RateLimit(per_minute))
    return Starlette(routes=[Route("/mcp", auth, methods=["POST"]), Route("/health", auth.health)], lifespan=lifespan)


def _call(memory: AdminMemory, name: str, arguments: Json | None, reader: Reader) -> str:
    try:
        answer = memory.call_tool(name, arguments, reader, mcp.ANSWER_TOKENS, once=True)
    except EverlogError as error:
        if memory.store.location not in str(error):
            raise
        warn(str(error))  # Where the store is, and how it failed, is for the operator.
        raise EverlogError("The store failed, and the server's log says why. Send the call again later.") from error
    if not tools.named(name).only_reads:
        memory.consolidate_if_due()
    return answer


def _grant_of(request: mcp.Request) -> tokens.Grant:
    assert request.request is not None
    grant: tokens.Grant = request.request.state.grant
    return grant


class _Authenticator:
    """Checks a request's origin, token and rate before any of its body is read."""

    def __init__(self, inner: ASGIApp, records: Store, rate: "_RateLimit") -> None:
        self._inner, self._records, self._rate = inner, records, rate
        self._threads = anyio.CapacityLimiter(_CHECKS_AT_ONCE)  # A separate pool, so that slow tools delay no check.

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        if "origin" in request.headers:
            raise HTTPException(403, "Web pages cannot call this server. Use an MCP client.")
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        grant = await self._query(tokens.verify, token.strip()) if scheme.lower() == "bearer" else None
        if grant is None:
            remedy = "Send `Authorization: Bearer TOKEN`, with one from `everlog token create`."
            raise HTTPException(
                401, f"The token is missing, wrong or revoked. {remedy}", {"WWW-Authenticate": "Bearer"}
            )
        if seconds := math.ceil(self._rate.wait(grant.id)):
            raise HTTPException(429, f"This token is over its rate. Wait {seconds} s.", {"Retry-After": str(seconds)})
        request.state.grant = grant
        await self._inner(scope, receive, send)

    async def health(self, _: Request) -> Response:
        await self._query(lambda records, log: records.head(log), "health")
        return PlainTextResponse("ok")

    async def _query(self, read: Callable[[Store, str], T], argument: str) -> T:
        try:
            return await anyio.to_thread.run_sync(read, self._records, argument, limiter=self._threads)
        except EverlogError as error:
            warn(str(error))  # The error names the database, so only the operator may read it.
            raise HTTPException(503, "The store cannot be reached. Try again.", {"Retry-After": "1"}) from None


class _RateLimit:
    """A token may use a minute's allowance at once, and earns it back evenly. For the event loop's thread alone."""

    def __init__(self, per_minute: int) -> None:
        self._seconds_per_request = _MINUTE / per_minute
        self._refilled_at: dict[str, float] = {}

    def wait(self, token_id: str) -> float:
        """0 if a request may go ahead, and then it is counted. Otherwise the seconds until one may."""
        now = time.monotonic()
        used = max(self._refilled_at.get(token_id, now) - now, 0) + self._seconds_per_request
        if used > _MINUTE:
            return used - _MINUTE
        self._refilled_at[token_id] = now + used
        return 0
