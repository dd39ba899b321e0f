"""A store in PostgreSQL, and its index. The index is imported apart, as it needs NumPy."""

from everlog.store.postgres.database import disconnect
from everlog.store.postgres.store import PostgresStore

__all__ = ["PostgresStore", "disconnect"]
