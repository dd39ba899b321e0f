"""`everlog mcp`, `serve`, `proxy`, `ui` and `token`: the servers, and the tokens that they accept."""

import logging
import os
import secrets
import shlex
import socket
import sys
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict
from typing import Annotated

from cyclopts import App, Parameter, validators

from everlog.admin import AdminMemory
from everlog.cli.common import (
    DEFAULT_STORE,
    AgentAudience,
    AsJson,
    Flag,
    SpaceOption,
    StoreOption,
    StoreOptions,
    say,
    say_json,
)
from everlog.core.errors import EverlogError
from everlog.core.masking import mask
from everlog.core.times import local_day
from everlog.server import tokens
from everlog.store import open_server_records

_LOOPBACK = "127.0.0.1"
_SHUTDOWN_SECONDS = 30

Port = Annotated[int, Parameter(validator=validators.Number(gte=0, lte=65535))]
Positive = Annotated[int, Parameter(validator=validators.Number(gte=1))]

token_app = App(name="token", help="Create, list and revoke the tokens that `serve` accepts.")


def mcp(*, store: StoreOption = None, space: SpaceOption = None, audience: AgentAudience = "private") -> None:
    """Serve the memory tools over standard input and output. `everlog setup` has a host run this."""
    from everlog.server.mcp import serve_stdio  # Imported late: the SDK takes a second, which `--help` does not need.

    serve_stdio(lambda: AdminMemory(store, space, audience=audience), audience)


def serve(
    *,
    store: StoreOption = None,
    host: str = _LOOPBACK,
    port: Port = 8750,
    rate: Positive = 600,
    quiet: Flag = False,
) -> None:
    """Serve the memory tools at /mcp and a JSON API at /v1, to those who have a token from `everlog token create`.

    Args:
        host: The address to listen on. The server speaks plain HTTP, so put TLS in front of any but loopback.
        port: 0 takes a free one.
        rate: Requests a minute for each token. Each copy of the server counts by itself.
        quiet: Write no access log to standard error.
    """
    import uvicorn  # Imported late: with the MCP SDK it takes a second, which `--help` does not need.

    from everlog.server.http import ACCESS_LOG, build_app

    app = build_app(store, per_minute=rate)
    listener, url = _listen(host, port)
    if not quiet:
        (handler := logging.StreamHandler()).setFormatter(logging.Formatter("%(asctime)s %(message)s"))
        logging.getLogger(ACCESS_LOG).addHandler(handler)
        logging.getLogger(ACCESS_LOG).setLevel(logging.INFO)
    with listener:
        print(f"Serving {url}/mcp", flush=True)
        config = uvicorn.Config(app, log_level="warning", ws="none", timeout_graceful_shutdown=_SHUTDOWN_SECONDS)
        uvicorn.Server(config).run([listener])


def proxy(
    *,
    upstream: str,
    port: Port = 8760,
    window: Positive = 100_000,
    tools: bool = True,
    host: str | None = None,
    store: StoreOption = None,
    space: SpaceOption = None,
    audience: AgentAudience = "private",
) -> None:
    """Give memory to any client of OpenAI's or Anthropic's API, which only has to use this as its base URL.

    Args:
        upstream: The base URL that the client had before, such as https://api.openai.com/v1.
        port: 0 takes a free one.
        window: The most tokens of a request, with its tools and its reply.
        tools: Let the model search the memory and follow refs, unseen by the client.
        host: Listen on this address, for those who have a token from `everlog token create --app`.
    """
    import uvicorn

    from everlog.server.memories import MemoryCache
    from everlog.server.proxy import access
    from everlog.server.proxy.app import Proxy
    from everlog.server.proxy.exchange import Options

    if host is not None and (space is not None or audience != "private"):
        raise EverlogError("With --host, each token has its own space and audience. Leave --space and --audience out.")
    with ExitStack() as opened, suppress(KeyboardInterrupt):
        if host is None:
            admit = access.on_loopback(opened.enter_context(AdminMemory(store, space, audience=audience)))
        else:
            records = opened.enter_context(closing(open_server_records(store)))
            admit = access.by_token(records, opened.enter_context(closing(MemoryCache(store))))
        app = Proxy(upstream, admit, Options(window=window, has_tools=tools))
        listener, url = _listen(_LOOPBACK if host is None else host, port)
        print(f"Serving {url}", flush=True)
        config = uvicorn.Config(
            app,
            log_level="error",  # It warns of a missing library at each WebSocket, which the proxy refuses by design.
            access_log=False,  # A query can hold a key.
            ws="none",
            server_header=False,
            date_header=False,  # The upstream's own go through.
            timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
        )
        uvicorn.Server(config).run([opened.enter_context(listener)])


def _listen(host: str, port: int) -> tuple[socket.socket, str]:
    """The socket, and its URL."""
    is_v6 = ":" in host
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if is_v6 else socket.AF_INET)
    except (OSError, TypeError) as error:
        raise EverlogError(f"Cannot listen on {host}, port {port}: {error}. Choose another --host or --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Else each answer's body waits for an ACK.
    return listener, f"http://{f'[{host}]' if is_v6 else host}:{listener.getsockname()[1]}"


def ui(*, port: int = 0, where: StoreOptions = DEFAULT_STORE) -> None:
    """Open the inspector, a local web page that shows what the agent knows.

    Args:
        port: The port on 127.0.0.1. 0 takes any free one.
    """
    import uvicorn

    from everlog.server.ui import inspector

    token = secrets.token_urlsafe(24)
    with (
        AdminMemory.for_inspection(where.store, where.space, where.audience) as memory,
        _listen_on_loopback(port) as listener,
    ):
        app = inspector(memory, token, _options(where))
        # No access log, since it would hold the token and what was searched for.
        config = uvicorn.Config(app, log_level="warning", access_log=False, ws="none", proxy_headers=False)
        say(f"http://{_LOOPBACK}:{listener.getsockname()[1]}/?token={token}")
        say(f"Open this link to inspect {memory.store.location}. It works once. Ctrl+C stops the inspector.")
        sys.stdout.flush()
        with suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])


def _options(where: StoreOptions) -> str:
    """What a command needs in order to reach the same memory from any folder."""
    store = where.store and (
        mask(where.store) if "://" in where.store else os.path.abspath(os.path.expanduser(where.store))
    )
    return "".join(
        f" --{name} {shlex.quote(value)}" for name, value in (("store", store), ("space", where.space)) if value
    )


def _listen_on_loopback(port: int) -> socket.socket:
    """Bound before the link is printed, so that the link works at once."""
    if not 0 <= port <= 65_535:
        raise EverlogError(f"There is no port {port}. Pass one from 1 to 65535, or leave --port out.")
    try:
        return socket.create_server((_LOOPBACK, port))
    except OSError as error:
        raise EverlogError(f"Port {port} cannot be used: {error.strerror}. Leave --port out for a free one.") from None


@token_app.command
def create(
    name: str | None = None,
    /,
    *,
    store: StoreOption = None,
    space: str | None = None,
    audience: tokens.Audience = "private",
    write: Flag = False,
    app: Flag = False,
    json: AsJson = False,
) -> None:
    """Print a new token. Only its hash is stored, so it cannot be shown again.

    Args:
        name: A label, such as whose it is.
        space: The one tenant that it opens. With none, it opens the store's own space.
        audience: Show its bearer only the records at this privacy level or a more open one.
        write: Let it change the memory as well as read it.
        app: For your own service: it may also add messages, write stated notes, export and erase. With no --space
            it opens any customer's, which each request names.
    """
    with closing(open_server_records(store)) as records:
        token, grant = tokens.create(records, space=space, audience=audience, may_write=write, name=name, is_app=app)
    if json:
        say_json({"token": token} | asdict(grant))
    else:
        say(token)


@token_app.command(name="list")
def list_(*, store: StoreOption = None, json: AsJson = False) -> None:
    """Show each token's id and what it grants, oldest first."""
    with closing(open_server_records(store)) as records:
        grants = tokens.grants(records)
    if json:
        say_json(grants)
    else:
        say("\n".join(map(_row, grants)) or "There are no tokens. `everlog token create` makes one.")


@token_app.command
def revoke(id: str, /, *, store: StoreOption = None) -> None:
    """End a token at once, on every copy of the server.

    Args:
        id: As `everlog token list` shows it, or the token itself.
    """
    with closing(open_server_records(store)) as records:
        say(f"Revoked {tokens.revoke(records, id)}.")


def _row(grant: tokens.Grant) -> str:
    rights = f"{'app' if grant.is_app else 'write' if grant.may_write else 'read':5}  {grant.audience:7}"
    space = f"space {grant.space}" if grant.space else "any space" if grant.is_app else "the store's own space"
    return f"{grant.id}  {local_day(grant.created)}  {rights}  {space}  {grant.name or ''}".rstrip()
