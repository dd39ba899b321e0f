"""The memory tools over MCP and the JSON API, for many tenants. A server keeps no state that another copy needs."""

import logging
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, closing
from dataclasses import replace
from functools import cache
from typing import TypeVar
from urllib.parse import quote, unquote_to_bytes

import anyio
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from everlog import tools
from everlog.admin import AdminMemory, Answer
from everlog.core.errors import EverlogError, NotFoundError, warn
from everlog.core.records import Json
from everlog.core.refs import check_name
from everlog.core.visibility import Reader
from everlog.server import api, mcp, tokens
from everlog.server.memories import MemoryCache
from everlog.server.operations import SPACE_HEADER, Operation, error_response, json_response, openapi
from everlog.store import Store, open_server_records

T = TypeVar("T")

ACCESS_LOG = "everlog.access"
MAX_BODY_BYTES = 4 * 2**20
_CHECK_SECONDS = 2
"""How long a token's check and the health route wait for the store."""
_CHECKS_AT_ONCE = 8
_MINUTE = 60
_STORE_FAILED = "The store failed, and the server's log says why. Send the call again later."


def build_app(location: str | None, *, per_minute: int) -> Starlette:
    records, memories = open_server_records(location, timeout=_CHECK_SECONDS), MemoryCache(location)

    def call(request: mcp.Request, name: str, arguments: Json | None) -> Answer:
        grant = _grant_of(request)
        # A shared audience's notes stay in its session, and here the token takes the place of a session.
        reader = Reader(grant.audience, f"token-{grant.id}" if grant.audience == "shared" else None)
        return _call(memories.get(grant.space, grant.audience), name, arguments, reader)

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
    description = cache(lambda: openapi(api.OPERATIONS))
    routes = [
        Route("/mcp", auth, methods=["POST"]),
        Route("/health", auth.health),
        Route("/openapi.json", lambda _: json_response(description())),
    ]
    for path in dict.fromkeys(operation.path for operation in api.OPERATIONS):
        by_method = {operation.method: operation for operation in api.OPERATIONS if operation.path == path}
        routes.append(Route(path, _endpoint(by_method, auth, memories), methods=by_method))
    handlers = dict.fromkeys([HTTPException, Exception], _refusal)
    return Starlette(routes=routes, middleware=[Middleware(_logged)], exception_handlers=handlers, lifespan=lifespan)


def _call(memory: AdminMemory, name: str, arguments: Json | None, reader: Reader) -> Answer:
    try:
        answer = memory.call_tool(name, arguments, reader, mcp.ANSWER_TOKENS, once=True)
    except EverlogError as error:
        if not memory.has_failed(error):
            raise
        warn(str(error))  # Where the store is, and how it failed, is for the operator.
        raise EverlogError(_STORE_FAILED) from error
    if not tools.named(name).only_reads:
        memory.consolidate_if_due()
    return answer


def _grant_of(request: mcp.Request) -> tokens.Grant:
    assert request.request is not None
    grant: tokens.Grant = request.request.state.grant
    return grant


def _endpoint(
    by_method: dict[str, Operation], auth: "_Authenticator", memories: MemoryCache
) -> Callable[[Request], Awaitable[Response]]:
    def answer(operation: Operation, request: Request, grant: tokens.Grant, body: bytes) -> Response:
        given, memory = operation.read(request.query_params, body), None
        if "agent" in given.given and not grant.is_app:
            raise HTTPException(403, "Only an app token may read as an agent. Leave `agent` out.")
        id = _decoded(request.path_params.get("id", ""), "The session's id")
        try:
            memory = memories.get(grant.space, grant.audience)
            return operation.answer(operation.run(api.ApiCaller(memory, id), given))
        except EverlogError as error:
            if memory and not memory.has_failed(error):
                raise HTTPException(404 if isinstance(error, NotFoundError) else 400, str(error)) from None
            warn(str(error))
            raise HTTPException(503, _STORE_FAILED, {"Retry-After": "1"}) from None

    async def endpoint(request: Request) -> Response:
        operation, grant = by_method[request.method.replace("HEAD", "GET")], await auth.admit(request)
        if operation.needs_app and not grant.is_app:
            raise HTTPException(403, "This needs an app token. Make one with `everlog token create --app`.")
        return await anyio.to_thread.run_sync(answer, operation, request, grant, await _body(request))

    return endpoint


async def _body(request: Request) -> bytes:
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_BODY_BYTES:
                raise HTTPException(413, f"The body is over {MAX_BODY_BYTES >> 20} MB. Send less at a time.")
    except ClientDisconnect:
        raise HTTPException(400, "The connection ended before the body did. Send the request again.") from None
    return bytes(body)


def _decoded(text: str, what: str) -> str:
    try:
        return unquote_to_bytes(text.encode("latin-1")).decode()
    except UnicodeError:
        raise HTTPException(400, f"{what} is not UTF-8. Send it as percent-encoded UTF-8.") from None


async def _refusal(request: Request, error: Exception) -> Response:
    """Starlette raises any error but an `HTTPException` again afterwards, and so it is logged."""
    if not isinstance(error, HTTPException):
        error = HTTPException(500, "The server has a fault, and its log says where. Tell its operator.")
    if request.scope["path"] in ("/mcp", "/health"):
        return PlainTextResponse(error.detail, error.status_code, error.headers)
    if error.detail in ("Not Found", "Method Not Allowed"):  # The router's own.
        error.detail = f"No operation has this path and the method {request.method}. /openapi.json lists them."
    return error_response(error)


def _logged(app: ASGIApp) -> ASGIApp:
    """A line for each request. It leaves out the query and the body, which may hold what a person wrote."""
    log = logging.getLogger(ACCESS_LOG)

    async def logged(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await app(scope, receive, send)
        scope["path"] = scope["raw_path"].decode("latin-1")  # Or a slash in a session's id would end the id.
        start, status = time.perf_counter(), 500

        async def sending(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await app(scope, receive, sending)
        finally:
            grant, client = scope.get("state", {}).get("grant"), (scope.get("client") or "-")[0]
            who = f"token={grant.id} space={quote(grant.space or '-')}" if grant else "token=- space=-"
            taken = 1000 * (time.perf_counter() - start)
            log.info("%s %s %.300s %d %.0fms %s", client, scope["method"], scope["path"], status, taken, who)

    return logged


class _Authenticator:
    """Checks a request's origin, token and rate before any of its body is read."""

    def __init__(self, inner: ASGIApp, records: Store, rate: "_RateLimit") -> None:
        self._inner, self._records, self._rate = inner, records, rate
        self._threads = anyio.CapacityLimiter(_CHECKS_AT_ONCE)  # A separate pool, so that slow tools delay no check.

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self.admit(Request(scope))
        await self._inner(scope, receive, send)

    async def admit(self, request: Request) -> tokens.Grant:
        """What the request may do, and in which space."""
        if "origin" in request.headers:
            raise HTTPException(403, "Web pages cannot call this server. Call it from your own, or an MCP client.")
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        grant = await self._query(tokens.verify, token.strip()) if scheme.lower() == "bearer" else None
        if grant is None:
            remedy = "Send `Authorization: Bearer TOKEN`, with one from `everlog token create`."
            raise HTTPException(
                401, f"The token is missing, wrong or revoked. {remedy}", {"WWW-Authenticate": "Bearer"}
            )
        request.state.grant = grant
        if seconds := math.ceil(self._rate.wait(grant.id)):
            raise HTTPException(429, f"This token is over its rate. Wait {seconds} s.", {"Retry-After": str(seconds)})
        request.state.grant = grant = in_space(grant, request.headers.getlist(SPACE_HEADER))
        return grant

    async def health(self, _: Request) -> Response:
        await self._query(lambda records, log: records.head(log), "health")
        return PlainTextResponse("ok")

    async def _query(self, read: Callable[[Store, str], T], argument: str) -> T:
        try:
            return await anyio.to_thread.run_sync(read, self._records, argument, limiter=self._threads)
        except EverlogError as error:
            warn(str(error))  # The error names the database, so only the operator may read it.
            raise HTTPException(503, "The store cannot be reached. Try again.", {"Retry-After": "1"}) from None


def in_space(grant: tokens.Grant, headers: list[str]) -> tokens.Grant:
    """A header that is missing, doubled or at odds with the token is refused, or customers' data would mix."""
    names = [_decoded(header, SPACE_HEADER) for header in headers]
    if not grant.opens_any_space:
        if any(name != grant.space for name in names):
            raise HTTPException(403, f"This token does not open that space. Leave {SPACE_HEADER} out.")
        return grant
    if len(names) != 1:
        raise HTTPException(400, f"This token serves every customer. Name one in a single {SPACE_HEADER} header.")
    try:
        return replace(grant, space=check_name(names[0], "space"))
    except EverlogError as error:
        raise HTTPException(400, str(error)) from None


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
