"""Lets a model or an embedder be an async function, although everlog calls it from a thread."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import wait
from functools import cache
from inspect import isawaitable
from typing import Any

from everlog.core.errors import EverlogError
from everlog.models import function_name

_CHECK_SECONDS = 1
_finding_loop = threading.Lock()


@cache
def _own_loop() -> asyncio.AbstractEventLoop:
    """One for the process, since an async client keeps its connections on the loop that first used it."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="everlog-loop", daemon=True).start()
    return loop


def blocking(choice: Any, loop: Callable[[], asyncio.AbstractEventLoop] = _own_loop) -> Any:
    """A function like `choice` that awaits its result on `loop()` if it has to. A model's name is left as it is."""

    def call(argument: object) -> object:
        result = choice(argument)
        return _wait_for(result, loop) if isawaitable(result) else result

    call.__name__ = function_name(choice)
    vars(call)["remote"] = getattr(choice, "remote", True)
    return call if callable(choice) else choice


def _wait_for(result: Awaitable[object], find_loop: Callable[[], asyncio.AbstractEventLoop]) -> object:
    async def awaited() -> object:
        return await result

    with _finding_loop:
        loop = find_loop()
    future = asyncio.run_coroutine_threadsafe(awaited(), loop)
    while not wait([future], _CHECK_SECONDS).done:
        if not loop.is_running():  # It would never answer, and Python waits for indexing before it exits.
            future.cancel()
            raise EverlogError("Its event loop has stopped. Await `memory.close()` before the loop ends")
    return future.result()
