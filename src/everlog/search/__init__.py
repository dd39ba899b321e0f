"""Search over messages, tool output and Markdown. docs/search.md describes the ranking and the index."""

from everlog.search.query import Hit, Query
from everlog.search.searcher import Searcher

__all__ = ["Hit", "Query", "Searcher"]
