"""The retrieval layer: search over messages, tool output and Markdown (docs/search.md)."""
