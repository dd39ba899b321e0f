"""`Memory` and `Session` for asyncio. Each method runs the blocking one of the same name in a worker thread."""

import asyncio
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextvars import copy_context
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, cast

from everlog.core.records import Privacy
from everlog.memory import Memory
from everlog.models import Chat, Embed, tokens
from everlog.models.awaiting import blocking
from everlog.session import OnPressure, Session

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

_WORKERS = ThreadPoolExecutor(32, "everlog")
"""Not the loop's own pool. A worker may wait for an async embedder, which needs that pool to look up its host."""


def _awaited(
    method: Callable[Concatenate[Any, _Arguments], _Result],
) -> Callable[Concatenate[Any, _Arguments], Coroutine[Any, Any, _Result]]:
    @wraps(method)
    async def call(self: Any, /, *positional: _Arguments.args, **named: _Arguments.kwargs) -> _Result:
        return cast("_Result", await self._run(lambda inner: method(inner, *positional, **named)))

    return call


def _opening(
    method: Callable[Concatenate[Memory, _Arguments], Session],
) -> Callable[Concatenate[Any, _Arguments], Coroutine[Any, Any, "AsyncSession"]]:
    @wraps(method)
    async def call(self: Any, /, *positional: _Arguments.args, **named: _Arguments.kwargs) -> "AsyncSession":
        if callable(on_pressure := named.get("on_pressure")):
            named["on_pressure"] = self._starting(on_pressure)
        return AsyncSession(self, await _awaited(method)(self, *positional, **named))

    return call


class AsyncMemory:
    """`Memory`, awaited. The store is opened by `async with`, or else by the first call."""

    def __init__(
        self,
        store: str | os.PathLike[str] | None = None,
        space: str | None = None,
        model: str | Chat | None = None,
        *,
        audience: Privacy = "private",
        embedder: str | Embed | None = None,
        count_tokens: Callable[[str], int] = tokens.count,
    ) -> None:
        model, embedder = (blocking(each, lambda: self._loop) for each in (model, embedder))
        self._open = partial(
            Memory, store, space, model, audience=audience, embedder=embedder, count_tokens=count_tokens
        )
        self._memory: Memory | None = None
        self._lock = threading.Lock()
        self._cancelled: dict[Future[Any], str | None] = {}
        """The calls that are still running although nobody awaits them, each with its session's id."""

    async def __aenter__(self) -> Self:
        await self._run(lambda memory: None)
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Let cancelled calls finish, and stop background work."""
        await self._in_thread(lambda: self._memory.close() if self._memory else None, after=list(self._cancelled))

    session = _opening(Memory.session)
    get = _awaited(Memory.get)
    search = _awaited(Memory.search)
    sessions = _awaited(Memory.sessions)
    remember = _awaited(Memory.remember)
    forget = _awaited(Memory.forget)
    about = _awaited(Memory.about)
    suggestions = _awaited(Memory.suggestions)
    accept = _awaited(Memory.accept)
    dismiss = _awaited(Memory.dismiss)
    restore = _awaited(Memory.restore)
    erase = _awaited(Memory.erase)
    export = _awaited(Memory.export)
    spaces = _awaited(Memory.spaces)
    notes = _awaited(Memory.notes)
    history = _awaited(Memory.history)
    state = _awaited(Memory.state)
    resume = _awaited(Memory.resume)
    consolidate = _awaited(Memory.consolidate)
    sync = _awaited(Memory.sync)

    async def _run(self, work: Callable[[Memory], _Result]) -> _Result:
        return await self._in_thread(lambda: work(self._opened()), after=[])

    def _opened(self) -> Memory:
        with self._lock:
            self._memory = self._memory or self._open()
            return self._memory

    async def _in_thread(
        self, work: Callable[[], _Result], *, after: list[Future[Any]], session: str | None = None
    ) -> _Result:
        """A thread cannot be interrupted. So cancelled work either never starts, or runs to its end."""
        self._loop = asyncio.get_running_loop()

        def run() -> _Result:
            wait(after)
            return work()

        future = _WORKERS.submit(copy_context().run, run)
        try:
            return await asyncio.wrap_future(future)
        except asyncio.CancelledError:
            self._cancelled[future] = session
            future.add_done_callback(self._cancelled.pop)
            raise

    def _starting(self, on_pressure: OnPressure) -> OnPressure:
        """An async callback is started and not waited for: it may use the session, which is locked meanwhile."""

        def start(*arguments: Any) -> None:
            if asyncio.iscoroutine(result := on_pressure(*arguments)):
                asyncio.run_coroutine_threadsafe(result, self._loop).add_done_callback(Future.result)  # Logs an error.

        return start


class AsyncSession:
    """`Session`, awaited. Get one from `AsyncMemory.session`."""

    def __init__(self, memory: AsyncMemory, session: Session) -> None:
        self._memory, self._session = memory, session
        self.id = session.id

    add = _awaited(Session.add)
    extend = _awaited(Session.extend)
    set_system = _awaited(Session.set_system)
    context = _awaited(Session.context)
    request = _awaited(Session.request)
    messages = _awaited(Session.messages)
    transcript = _awaited(Session.transcript)
    summary = _awaited(Session.summary)
    tools = _awaited(Session.tools)
    call = _awaited(Session.call)
    status = _awaited(Session.status)
    flush_request = _awaited(Session.flush_request)
    flush = _awaited(Session.flush)
    compact = _awaited(Session.compact)
    report_usage = _awaited(Session.report_usage)
    rewind = _awaited(Session.rewind)

    async def _run(self, work: Callable[[Session], _Result]) -> _Result:
        """It waits for the session's cancelled calls, so that no message turns up behind a later one."""
        earlier = [future for future, id in self._memory._cancelled.copy().items() if id == self.id]
        return await self._memory._in_thread(lambda: work(self._session), after=earlier, session=self.id)
