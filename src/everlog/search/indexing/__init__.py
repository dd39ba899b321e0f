"""Keeps the index in step with the logs, the Markdown and the embedder."""
