"""Chooses the session for a run. A nested or a parallel run gets a child session, so that its turns stay apart."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache
from threading import Lock
from typing import Any, Literal

from everlog.core.errors import EverlogError
from everlog.integrations.frameworks.history import HistorySync, Item, Serialise, open_child
from everlog.memory import Memory

RunPosition = Literal["top", "subgraph", "subagent"]
"""Where a run is: on its own, a node of a larger graph, or inside another agent's tool or hook."""

_OPEN_SESSIONS = 64


@dataclass(frozen=True, slots=True, eq=False)
class _Run:
    session: tuple[Memory, str]
    """The memory and the name of the session that the run asked for."""
    key: str
    """Distinguishes the run from the session's others, and stays the same when the run is resumed."""
    position: RunPosition
    is_concurrent: bool
    """Another run was using the session when this one began."""


_CURRENT: ContextVar[_Run] = ContextVar("everlog_run")
_ACTIVE: set[_Run] = set()
"""The runs of every adapter in this process, since two adapters can name one session."""
_ACTIVE_LOCK = Lock()


class SessionRouter:
    def __init__(self, memory: Memory, name: str | None, settings: dict[str, Any], serialise: Serialise) -> None:
        """With no `name`, each of the framework's conversation ids names a session."""
        self._memory, self._name, self._settings, self._serialise = memory, name, settings, serialise
        self._sync = lru_cache(_OPEN_SESSIONS)(self._open)

    @contextmanager
    def running(self, conversation: object, key: str, position: RunPosition = "top") -> Iterator[None]:
        """Mark the block as a part of the run `key`. It does not touch the store, so the event loop may call it."""
        if self._name is None and conversation is None:
            raise EverlogError("This run has no thread id. Give it one, or give the adapter a `session` name.")
        session = self._memory, str(conversation) if self._name is None else self._name
        position = position if self._name is None else "top"  # A name is chosen, where an id may be inherited.
        with _ACTIVE_LOCK:
            others = [run for run in _ACTIVE if run.session == session]
            if (outer := _CURRENT.get(None)) and outer in others:
                key, position = f"{outer.key}/{key}", "subagent"
            _ACTIVE.add(run := _Run(session, key, position, any(o.key != key and not o.is_concurrent for o in others)))
        token = _CURRENT.set(run)
        try:
            yield
        finally:
            with _ACTIVE_LOCK:
                _ACTIVE.remove(run)
            _CURRENT.reset(token)

    def current(self, history: Sequence[Item[Any]] = ()) -> HistorySync:
        """For the run that the caller is a part of. A tool needs no `history`: its model call has made the choice."""
        run = _CURRENT.get()
        name, is_subagent = run.session[1], run.position == "subagent"
        main = self._sync(name)
        is_child = is_subagent or main.has_child(run.key)
        if history and not is_child and (run.is_concurrent or (run.position == "subgraph" and not main.is_empty())):
            is_child = not main.overlaps(history)
        return self._sync(name, run.key, is_subagent) if is_child else main

    def _open(self, name: str, child_key: str | None = None, is_subagent: bool = False) -> HistorySync:
        session = self._memory.session(name, format="openai", **self._settings)
        if child_key is not None:
            session = open_child(self._memory, session, child_key)
        return HistorySync(session, self._serialise, prompt_origin="agent" if is_subagent else None)
