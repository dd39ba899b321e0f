"""The proxy's HTTP: who may call it, what passes through, and how a reply reaches the client.

Keys are only ever in the headers and the query that go on to the upstream. Nothing here stores or logs either.
"""

import json
import re
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack, aclosing, suppress
from functools import partial

import anyio
import httpx2
from anyio.to_thread import run_sync
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.types import Receive, Scope, Send

from everlog.core.errors import ConflictError, EverlogError, warn
from everlog.core.records import Json
from everlog.server.proxy.apis import DONE, Api, ChatApi, MessagesApi, api_at
from everlog.server.proxy.exchange import Exchange, Options
from everlog.server.proxy.sessions import Sessions

Admit = Callable[[Request], Awaitable[Sessions]]
"""Gives the space that a request may use, or raises `HTTPException`."""
Headers = list[tuple[bytes, bytes]]

MAX_BODY_BYTES = 64 * 2**20
"""Of a model call. Other routes are not read, and have no limit."""
_TIMEOUT = httpx2.Timeout(None, connect=30)
"""How long a reply may take is for the client to say, by hanging up."""
_HOP_BY_HOP = re.compile(
    rb"host|connection|keep-alive|te|trailer|transfer-encoding|upgrade|expect|(proxy|x-everlog)-.*"
)
_BODY_HEADERS = (b"content-length", b"content-encoding", b"accept-encoding")
_EVENT_END = re.compile(rb"\r\n\r\n|\n\n|\r\r")


class Proxy:
    """An ASGI application."""

    def __init__(self, upstream: str, admit: Admit, options: Options) -> None:
        self.upstream, self.admit, self.options = _checked_url(upstream), admit, options
        self.client = httpx2.AsyncClient(timeout=_TIMEOUT, limits=httpx2.Limits(max_connections=None))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            await _Relay(self, Request(scope, receive), send).run()
            return
        async with self.client:
            for phase in ("startup", "shutdown"):
                await receive()
                await send({"type": f"lifespan.{phase}.complete"})


class _Relay:
    """One request, and its response."""

    def __init__(self, proxy: Proxy, request: Request, send: Send) -> None:
        self._proxy, self._request, self._send = proxy, request, send
        self._is_anthropic_client = "anthropic-version" in request.headers
        self._api = api_at(request.scope["path"]) if request.method == "POST" else None
        self._own_headers: Headers = []
        self._is_read = anyio.Event()
        self._has_begun = False

    async def run(self) -> None:
        async with anyio.create_task_group() as group:
            group.start_soon(self._end_at_hang_up, group.cancel_scope)
            try:
                with suppress(ClientDisconnect):
                    await self._answer()
            except HTTPException as error:
                await self._fail(error)
            except httpx2.RequestError as error:
                cause = f"{type(error).__name__}: {error}".rstrip(": .")
                await self._fail(HTTPException(502, f"The call to the upstream failed ({cause}). Try again."))
            except Exception:  # noqa: BLE001 - Raised, it would close a connection that the client may use again.
                warn(traceback.format_exc())
                await self._fail(HTTPException(500, "The proxy failed, and its log says where. Please report that."))
            group.cancel_scope.cancel()

    async def _end_at_hang_up(self, scope: anyio.CancelScope) -> None:
        await self._is_read.wait()
        await self._request.receive()
        scope.cancel()

    async def _answer(self) -> None:
        headers = self._request.headers
        if "origin" in headers or "sec-fetch-site" in headers:
            raise HTTPException(403, "Web pages cannot call this proxy. Call it from a program.")
        if "websocket" in headers.get("upgrade", "").lower():
            raise HTTPException(426, "The proxy has no WebSockets. Use HTTP.")
        sessions = None
        try:
            sessions = await self._proxy.admit(self._request)
            if self._api is None:
                await self._pass_through()
                return
            data = await self._whole_body()
            with ExitStack() as claims:  # Closed before the last bytes, on which the client may send its next request.
                exchange, body = await run_sync(self._open, self._api, data, sessions, claims)
                ending = await self._converse(self._api, exchange, body)
            await self._write(ending, is_last=True)
        except ConflictError:
            raise HTTPException(409, "Another program wrote to the session meanwhile. Try again.") from None
        except EverlogError as error:
            if sessions and not sessions.memory.has_failed(error):
                raise HTTPException(400, str(error)) from None
            warn(str(error))  # Where the store is, and how it failed, is for the operator.
            raise HTTPException(503, "The store failed, and the proxy's log says why. Try again.") from None

    def _open(self, api: Api, data: bytes, sessions: Sessions, claims: ExitStack) -> tuple[Exchange, bytes]:
        """The exchange, and the body for its first call."""
        exchange = Exchange(api, data, self._proxy.options)
        self._own_headers = [(b"x-everlog-session", exchange.open(sessions, self._request.headers, claims).encode())]
        return exchange, exchange.request()

    async def _pass_through(self) -> None:
        has_body = not {"content-length", "transfer-encoding"}.isdisjoint(self._request.headers)
        body = self._body() if has_body else b"".join([chunk async for chunk in self._body()])
        async with aclosing(await self._forward(body)) as response:
            await self._begin(response.status_code, _passed_on(response.headers.raw))
            async for chunk in response.aiter_raw():
                await self._write(chunk)
        await self._write(b"", is_last=True)

    async def _converse(self, api: Api, exchange: Exchange, body: bytes) -> bytes:
        """Call the model until it has a reply for the client, and return the bytes that the client has yet to get."""
        while True:
            async with aclosing(await self._forward(body, *_BODY_HEADERS)) as response:
                status, headers = response.status_code, _passed_on(response.headers.raw, *_BODY_HEADERS)
                is_stream = response.is_success and "text/event-stream" in response.headers.get("content-type", "")
                if is_stream and not self._has_begun:
                    await self._begin(status, headers)
                ending = await self._relay_events(api, response) if is_stream else await response.aread()
            if response.is_success and not is_stream:
                api.read(_json(ending))
            if not await run_sync(exchange.log_reply if api.is_whole else partial(exchange.recover, status, ending)):
                break
            body = await run_sync(exchange.request)
        if is_stream:
            return ending
        if self._has_begun:
            raise HTTPException(status if status >= 400 else 502, f"The upstream answered: {response.text:.2000}")
        if api.is_whole and (shown := api.visible(api.reply)) != api.reply:
            ending = json.dumps(shown).encode()
        await self._begin(status, [*headers, (b"content-length", b"%d" % len(ending))])
        return ending

    async def _relay_events(self, api: Api, response: httpx2.Response) -> bytes:
        """Pass each event on as it arrives, but return those that close the reply."""
        held = b""
        async for raw in _events(response):
            data = b"\n".join(line[5:].strip() for line in raw.splitlines() if line.startswith(b"data:"))
            event = DONE if data == b"[DONE]" else _json(data) or None
            if event is None:
                await self._write(raw)
            elif (shown := api.take(event)) is not None:
                raw = raw if shown is event else _encoded(shown)
                if api.is_ending:
                    held += raw
                else:
                    await self._write(raw)
        if not api.is_whole and not (held and api.has_failed):
            raise HTTPException(502, "The upstream's stream ended before its reply did. Try again.")
        return held

    async def _forward(self, body: bytes | AsyncIterator[bytes], *unsent: bytes) -> httpx2.Response:
        """The request is made here and not by the client object, which would add headers and cookies of its own."""
        scope, upstream = self._request.scope, self._proxy.upstream
        base, path = upstream.raw_path.rstrip(b"/"), scope["raw_path"]
        # An OpenAI client's base URL holds the version, so users put `/v1` after the proxy's address too.
        if base.endswith(b"/v1") or (re.search(rb"/v\d", base) and not self._is_anthropic_client):
            path = re.sub(rb"^/v1(?=/)", b"", path)
        query = b"?" + scope["query_string"] if scope["query_string"] else b""
        url = upstream.copy_with(raw_path=base + b"/" + path.removeprefix(b"/") + query)
        request = httpx2.Request(scope["method"], url, headers=_passed_on(scope["headers"], *unsent), content=body)
        return await self._proxy.client.send(request, stream=True)

    async def _body(self) -> AsyncIterator[bytes]:
        async for chunk in self._request.stream():
            yield chunk
        self._is_read.set()

    async def _whole_body(self) -> bytes:
        """A response object is borrowed for its decoders, as a client may compress its request."""
        data, length = bytearray(), int(self._request.headers.get("content-length", 0))
        encoded = httpx2.Response(200, headers=self._request.scope["headers"], content=self._body())
        try:
            async for chunk in encoded.aiter_bytes():
                data += chunk
                if max(len(data), length) > MAX_BODY_BYTES:
                    raise HTTPException(413, f"The request is over {MAX_BODY_BYTES >> 20} MB. Send fewer attachments.")
        except httpx2.DecodingError:
            raise HTTPException(400, "The body is not in its Content-Encoding. Send it uncompressed.") from None
        return bytes(data)

    async def _fail(self, error: HTTPException) -> None:
        api = self._api or (MessagesApi() if self._is_anthropic_client else ChatApi())
        body = api.error(error.status_code, f"everlog: {error.detail}", in_stream=self._has_begun)
        if not self._has_begun:
            given = ((name.encode(), value.encode()) for name, value in (error.headers or {}).items())
            await self._begin(error.status_code, [(b"content-type", b"application/json"), *given])
            await self._write(json.dumps(body).encode(), is_last=True)
        elif self._api:  # A body that passes through is left unfinished, which makes the server drop the connection.
            await self._write(_encoded(body), is_last=True)

    async def _begin(self, status: int, headers: Headers) -> None:
        self._has_begun = True
        await self._send({"type": "http.response.start", "status": status, "headers": headers + self._own_headers})

    async def _write(self, data: bytes, *, is_last: bool = False) -> None:
        await self._send({"type": "http.response.body", "body": data, "more_body": not is_last})


def _checked_url(text: str) -> httpx2.URL:
    with suppress(httpx2.InvalidURL):
        url = httpx2.URL(text)
        if url.scheme in ("http", "https") and url.host and not (url.userinfo or url.query or url.fragment):
            return url
    raise EverlogError(
        "--upstream is not an http or https URL, or has a password or a query. "
        "Pass the base URL that the client had before, such as https://api.openai.com/v1."
    )


def _passed_on(headers: Headers, *unsent: bytes) -> Headers:
    return [
        (name, value) for name, value in headers if not (_HOP_BY_HOP.fullmatch(name.lower()) or name.lower() in unsent)
    ]


async def _events(response: httpx2.Response) -> AsyncIterator[bytes]:
    """Each server-sent event or comment, byte for byte. The library's reader drops comments, which are pings."""
    rest = b""
    async for chunk in response.aiter_bytes():
        searched, rest = max(len(rest) - 3, 0), rest + chunk
        start = 0
        for found in _EVENT_END.finditer(rest, searched):
            yield rest[start : (start := found.end())]
        rest = rest[start:]
    if rest.strip():
        yield rest + b"\n\n"


def _json(data: bytes) -> Json:
    """Empty for anything but an object."""
    with suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(data), dict):
            return value
    return {}


def _encoded(event: Json) -> bytes:
    return (f"event: {event['type']}\n" if "type" in event else "").encode() + f"data: {json.dumps(event)}\n\n".encode()
