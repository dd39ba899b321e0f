"""Search over messages, tool output and Markdown. docs/search.md describes the ranking and the index."""

from everlog.search.indexing.indexer import Progress
from everlog.search.query import Hit, Query
from everlog.search.ranking.confidence import WEAK
from everlog.search.searcher import IndexStatus, Searcher

__all__ = ["WEAK", "Hit", "IndexStatus", "Progress", "Query", "Searcher"]
