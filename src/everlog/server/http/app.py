"""The two routes, and the checks that a request passes before it reaches MCP."""

import math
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
from everlog.errors import EverlogError, warn
from everlog.privacy import Reader
from everlog.records import Json
from everlog.server import mcp, tokens
from everlog.server.http.rate import RateLimit
from everlog.server.http.retries import call_once
from everlog.server.http.spaces import OpenSpaces
from everlog.store import Store, open_server_records

T = TypeVar("T")

MAX_BODY_BYTES = 4 * 2**20
_CHECK_SECONDS = 2
"""How long a token's check and the health route wait for the store."""
_CHECKS_AT_ONCE = 8


def build_app(location: str | None, *, per_minute: int) -> Starlette:
    records, spaces = open_server_records(location, patience=_CHECK_SECONDS), OpenSpaces(location)

    def caller_for(request: mcp.Request) -> tools.Caller:
        grant = _grant_of(request)
        # A shared audience's notes stay in its session, and the token stands for that.
        session = f"token-{grant.id}" if grant.audience == "shared" else None
        return tools.Caller(spaces.get(grant.space), Reader(grant.audience, session), mcp.ANSWER_TOKENS)

    server = mcp.build(caller_for, lambda request: _grant_of(request).may_write, _run)
    manager = StreamableHTTPSessionManager(
        server, stateless=True, json_response=True, max_request_body_size=MAX_BODY_BYTES
    )

    @asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        with closing(records), closing(spaces):
            async with manager.run():
                yield

    gate = _Gate(manager.handle_request, records, RateLimit(per_minute))
    return Starlette(routes=[Route("/mcp", gate, methods=["POST"]), Route("/health", gate.health)], lifespan=lifespan)


def _run(caller: tools.Caller, name: str, arguments: Json | None) -> str:
    try:
        answer = call_once(caller, name, arguments)
    except EverlogError as error:
        if caller.space.store.location not in str(error):
            raise
        warn(str(error))  # Where the store is, and how it failed, is for the operator.
        raise EverlogError("The store failed, and the server's log says why. Send the call again later.") from error
    if tools.writes(name):
        caller.space.consolidate_if_due()
    return answer


def _grant_of(request: mcp.Request) -> tokens.Grant:
    assert request.request is not None
    grant: tokens.Grant = request.request.state.grant
    return grant


class _Gate:
    """No body is read until the request has passed."""

    def __init__(self, inner: ASGIApp, records: Store, rate: RateLimit) -> None:
        self._inner, self._records, self._rate = inner, records, rate
        self._threads = anyio.CapacityLimiter(_CHECKS_AT_ONCE)  # Their own, so that slow tools delay no check.

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        if "origin" in request.headers:
            raise HTTPException(403, "Web pages cannot call this server. Use an MCP client.")
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        grant = await self._ask(tokens.verify, token.strip()) if scheme.lower() == "bearer" else None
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
        await self._ask(lambda records, log: records.head(log), "health")
        return PlainTextResponse("ok")

    async def _ask(self, question: Callable[[Store, str], T], about: str) -> T:
        try:
            return await anyio.to_thread.run_sync(question, self._records, about, limiter=self._threads)
        except EverlogError as error:
            warn(str(error))  # It names the database, which is not for a stranger to read.
            raise HTTPException(503, "The store cannot be reached. Try again.", {"Retry-After": "1"}) from None
