"""`everlog mcp`"""

from everlog.cli.common import AgentAudience, SpaceOption, StoreOption
from everlog.space import Space
from everlog.store import open_store


def mcp(*, store: StoreOption = None, space: SpaceOption = None, audience: AgentAudience = "private") -> None:
    """Serve the memory tools over standard input and output. `everlog setup` has a host run this."""
    from everlog.server.mcp import serve_stdio  # Imported late: the SDK takes a second, which `--help` does not need.

    serve_stdio(lambda: Space(open_store(store, space)), audience)
