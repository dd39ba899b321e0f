"""A local-first memory layer for AI agents.

The names here and the adapters in `everlog.integrations.frameworks` are public. Every other module is not.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from everlog.core.errors import BusyError, EverlogError, NotFoundError

__all__ = [
    "AsyncMemory",
    "AsyncSession",
    "BusyError",
    "EverlogError",
    "Excerpt",
    "Hit",
    "Memory",
    "NotFoundError",
    "Note",
    "Session",
    "Status",
    "StoredMessage",
]

if TYPE_CHECKING:
    from everlog.asynchronous import AsyncMemory, AsyncSession
    from everlog.context.window import Status
    from everlog.core.records import Excerpt, StoredMessage
    from everlog.memory import Memory
    from everlog.notes.note import Note
    from everlog.search.query import Hit
    from everlog.session import Session
else:
    # Each is loaded at its first use: a hook imports this file, and needs none of them.
    _MODULES = {
        "AsyncMemory": "asynchronous",
        "AsyncSession": "asynchronous",
        "Excerpt": "core.records",
        "Hit": "search.query",
        "Memory": "memory",
        "Note": "notes.note",
        "Session": "session",
        "Status": "context.window",
        "StoredMessage": "core.records",
    }

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module 'everlog' has no attribute {name!r}")
        return getattr(import_module(f"everlog.{_MODULES[name]}"), name)

    def __dir__():
        return sorted({*globals(), *__all__})
