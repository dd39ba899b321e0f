"""A local-first memory layer for AI agents."""

from everlog.errors import BusyError, EverlogError, NotFoundError
from everlog.memory import Memory
from everlog.session import Session

__all__ = ["BusyError", "EverlogError", "Memory", "NotFoundError", "Session"]
