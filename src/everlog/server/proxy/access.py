"""Who may use the proxy, and with which space."""

from functools import lru_cache

from anyio.to_thread import run_sync
from starlette.exceptions import HTTPException
from starlette.requests import Request

from everlog.admin import AdminMemory
from everlog.server import tokens
from everlog.server.memories import MemoryCache
from everlog.server.proxy.app import Admit
from everlog.server.proxy.sessions import Sessions
from everlog.store import Store

_WARM_SPACES = 64


def on_loopback(memory: AdminMemory) -> Admit:
    sessions = Sessions(memory)

    async def admit(request: Request) -> Sessions:
        if request.url.hostname not in ("127.0.0.1", "localhost"):  # A web page can point its own name at loopback.
            raise HTTPException(403, "The proxy answers only as 127.0.0.1 or localhost. For others, give it --host.")
        return sessions

    return admit


def by_token(records: Store, memories: MemoryCache) -> Admit:
    """The token has a header of its own, since `Authorization` carries the provider's key."""
    from everlog.server.http import in_space  # Imported late: with the MCP SDK it takes a second.
    from everlog.server.operations import SPACE_HEADER

    sessions_of = lru_cache(_WARM_SPACES)(Sessions)

    def admit(request: Request) -> Sessions:
        grant = tokens.verify(records, request.headers.get("x-everlog-token", ""))
        remedy = "Send `X-Everlog-Token: TOKEN`, with one from `everlog token create --app`."
        if grant is None:
            raise HTTPException(401, f"The token is missing, wrong or revoked. {remedy}")
        if not grant.is_app:
            raise HTTPException(403, f"This token may not add messages. {remedy}")
        return sessions_of(memories.get(in_space(grant, request.headers.getlist(SPACE_HEADER)).space, grant.audience))

    return lambda request: run_sync(admit, request)
