"""The memory tools over streamable HTTP, for many tenants. A copy keeps nothing that another copy would need."""

from everlog.server.http.app import build_app

__all__ = ["build_app"]
