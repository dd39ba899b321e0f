"""Coding agents and chat apps that use this memory through MCP and hooks."""

from everlog.integrations.hosts.failure_log import Failure, failures

__all__ = ["Failure", "failures"]
