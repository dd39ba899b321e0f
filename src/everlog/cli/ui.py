"""`everlog ui`"""

import secrets
import socket
import sys
from contextlib import closing, suppress

from everlog.cli.common import HERE, Where, say
from everlog.errors import EverlogError
from everlog.privacy import Reader
from everlog.space import Space
from everlog.store import open_store

_LOOPBACK = "127.0.0.1"


def ui(*, port: int = 0, where: Where = HERE) -> None:
    """Open the inspector, a local web page that shows what the agent knows.

    Args:
        port: The port on 127.0.0.1. 0 takes any free one.
    """
    import uvicorn

    from everlog.server.ui import inspector

    token = secrets.token_urlsafe(24)
    with closing(Space(open_store(where.store, where.space), is_onlooker=True)) as space, _listening(port) as listener:
        app = inspector(space, Reader(where.audience), token)
        # No access log, since it would hold the token and what was searched for.
        config = uvicorn.Config(app, log_level="warning", access_log=False, ws="none", proxy_headers=False)
        say(f"http://{_LOOPBACK}:{listener.getsockname()[1]}/?token={token}")
        say(f"Open this link to inspect {space.store.location}. It works once. Ctrl+C stops the inspector.")
        sys.stdout.flush()
        with suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])


def _listening(port: int) -> socket.socket:
    """Bound before the link is printed, so that the link works at once."""
    if not 0 <= port <= 65_535:
        raise EverlogError(f"There is no port {port}. Pass one from 1 to 65535, or leave --port out.")
    try:
        return socket.create_server((_LOOPBACK, port))
    except OSError as error:
        raise EverlogError(f"Port {port} cannot be used: {error.strerror}. Leave --port out for a free one.") from None
