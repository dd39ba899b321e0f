"""A local-first memory layer for AI agents."""

from typing import TYPE_CHECKING

from everlog.errors import BusyError, EverlogError, NotFoundError

__all__ = ["BusyError", "EverlogError", "Memory", "NotFoundError", "Session"]

if TYPE_CHECKING:
    from everlog.memory import Memory
    from everlog.session import Session
else:
    # Loaded at first use: a hook passes through this file, and needs neither.
    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'everlog' has no attribute {name!r}")
        from everlog.memory import Memory
        from everlog.session import Session

        globals().update(Memory=Memory, Session=Session)
        return globals()[name]

    def __dir__():
        return sorted({*globals(), *__all__})
