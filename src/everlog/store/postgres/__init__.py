"""A store in PostgreSQL."""

from everlog.store.postgres.database import disconnect
from everlog.store.postgres.store import PostgresStore

__all__ = ["PostgresStore", "disconnect"]
