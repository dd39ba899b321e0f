"""The inspector: local web pages that call the library, and show what it returns."""

from everlog.server.ui.app import inspector

__all__ = ["inspector"]
