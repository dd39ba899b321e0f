"""`everlog serve`"""

import socket
from typing import Annotated

from cyclopts import Parameter, validators

from everlog.cli.common import StoreOption
from everlog.errors import EverlogError

_GRACE_SECONDS = 30


def serve(
    *,
    store: StoreOption = None,
    host: str = "127.0.0.1",
    port: Annotated[int, Parameter(validator=validators.Number(gte=0, lte=65535))] = 8750,
    rate: Annotated[int, Parameter(validator=validators.Number(gte=1))] = 600,
) -> None:
    """Serve the memory tools over MCP at /mcp, to those who have a token from `everlog token create`.

    Args:
        host: The address to listen on. The server speaks plain HTTP, so put TLS in front of any but loopback.
        port: 0 takes a free one.
        rate: Requests a minute for each token. Each copy of the server counts by itself.
    """
    import uvicorn  # Imported late: with the MCP SDK it takes a second, which `--help` does not need.

    from everlog.server.http import build_app

    app, is_v6 = build_app(store, per_minute=rate), ":" in host
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if is_v6 else socket.AF_INET)
    except (OSError, TypeError) as error:
        raise EverlogError(f"Cannot listen on {host}, port {port}: {error}. Choose another --host or --port.") from None
    with listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Else each answer's body waits for an ACK.
        print(f"Serving http://{f'[{host}]' if is_v6 else host}:{listener.getsockname()[1]}/mcp", flush=True)
        config = uvicorn.Config(app, log_level="warning", ws="none", timeout_graceful_shutdown=_GRACE_SECONDS)
        uvicorn.Server(config).run([listener])
