"""`everlog mcp`"""

from everlog.records import Privacy
from everlog.space import Space
from everlog.store import open_store


def mcp(*, store: str | None = None, space: str | None = None, audience: Privacy = "private") -> None:
    """Serve the memory tools over standard input and output. `everlog setup` has a host run this.

    Parameters
    ----------
    store
        A folder or a postgresql:// URL. The default is $EVERLOG_STORE, then ~/.everlog.
    space
        A tenant inside the store.
    audience
        Show the model only the records at this privacy level or a more open one.
    """
    from everlog.server.mcp import serve_stdio  # Imported late: the SDK takes a second, which `--help` does not need.

    serve_stdio(lambda: Space(open_store(store, space)), audience)
