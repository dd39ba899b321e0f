"""`AsyncMemory`, and models and embedders that are async functions."""

import asyncio
import inspect
import subprocess
import sys
import threading

import pytest

from everlog import AsyncMemory, AsyncSession, EverlogError, Memory, Session
from tests.support import talk


@pytest.mark.parametrize(("plain", "awaited"), [(Memory, AsyncMemory), (Session, AsyncSession)])
def test_every_method_can_be_awaited_with_the_same_arguments(plain, awaited):
    for name in (name for name in vars(plain) if not name.startswith("_")):
        assert inspect.iscoroutinefunction(getattr(awaited, name, None)), f"Add `{name}` to {awaited.__name__}."
        assert inspect.signature(getattr(awaited, name)) == inspect.signature(getattr(plain, name))
    assert inspect.signature(AsyncMemory) == inspect.signature(Memory)


def test_many_sessions_work_at_once_and_errors_are_raised_where_they_are_awaited(location):
    async def chat(memory, number):
        session = await memory.session(f"chat-{number}")
        assert await session.add(talk.user(f"Parcel {number}")) == f"chat-{number}#1"
        return await session.context()

    async def main():
        unusable = AsyncMemory(location, " ")
        with pytest.raises(EverlogError, match="space is empty"):
            await unusable.notes()
        async with AsyncMemory(location) as memory:
            contexts = await asyncio.gather(*(chat(memory, number) for number in range(40)))
            assert contexts == [[talk.user(f"Parcel {number}")] for number in range(40)]

    asyncio.run(main())


class HeldMessages:
    """Messages that a worker thread has begun to read, and gets only once they are released."""

    def __init__(self, text):
        self.text, self.begun, self.released = text, threading.Event(), threading.Event()

    def __iter__(self):
        self.begun.set()
        assert self.released.wait(20)
        yield talk.user(self.text)


@pytest.mark.parametrize("closes", [False, True])
def test_a_cancelled_write_ends_before_the_sessions_next_call_and_holds_up_no_other(location, memory, closes):
    async def main():
        opened, held = AsyncMemory(location), HeldMessages("cancelled")
        session, other = await opened.session("s"), await opened.session("other")
        writing = asyncio.create_task(session.extend(held))
        await asyncio.to_thread(held.begun.wait)
        writing.cancel()
        await asyncio.wait([writing])
        later = asyncio.create_task(opened.close() if closes else session.add(talk.user("later")))
        await other.add(talk.user("meanwhile"))
        assert writing.cancelled() and not (await asyncio.wait([later], timeout=0.1))[0]
        held.released.set()
        await later
        assert [each["content"] for each in memory.session("s").messages()] == ["cancelled", "later"][: 2 - closes]

    asyncio.run(main())


def helpers(loops):
    async def model(messages):
        loops["model"] = asyncio.get_running_loop()
        return "NO_REPLY"

    class Embedder:
        async def __call__(self, texts):
            loops["embedder"] = asyncio.get_running_loop()
            return await asyncio.to_thread(lambda: [[1, "cat" in text or "kitten" in text] for text in texts])

    return {"model": model, "embedder": Embedder()}


def test_an_async_model_embedder_and_callback_run_on_the_callers_loop(location):
    async def main():
        loops, compacted = {}, asyncio.Event()

        async def on_pressure(level, status):
            await session.compact()
            compacted.set()

        async with AsyncMemory(location, **helpers(loops)) as memory:
            session = await memory.session("s", window=2_000, on_pressure=on_pressure)
            await session.add(talk.user("My kitten is ill."))
            while not (await session.status()).compactions:
                await session.extend([{"role": "assistant", "content": "Noted. " * 150}, talk.user("Go on.")])
                await session.context()
            await asyncio.wait_for(compacted.wait(), 20)
            await memory.sync()
            found = await asyncio.gather(*(memory.search("cat") for _ in range(40)))
            assert {hits[0].ref for hits in found} == {"s#1"} and "failed" not in str((await session.status()).spend)
        assert loops == dict.fromkeys(["model", "embedder"], asyncio.get_running_loop())

    asyncio.run(main())


def test_a_blocking_memory_takes_async_functions_too(location):
    with Memory(location, **helpers(loops := {})) as memory:
        session = memory.session("s", window=2_000)
        session.add(talk.user("My kitten is ill."))
        talk.work(session, "openai", 6)
        memory.sync()
        assert memory.search("cat")[0].ref == "s#1" and "failed" not in str(session.status().spend)
    assert loops.keys() == {"model", "embedder"}


def test_a_program_whose_loop_stops_in_the_middle_of_an_embedding_still_ends(folder):
    program = f"""
import asyncio, everlog

async def embed(texts):
    asyncio.get_running_loop().stop()
    await asyncio.Event().wait()

async def main():
    memory = everlog.AsyncMemory({str(folder)!r}, embedder=embed)
    await memory.remember("A note.")
    await memory.sync()

loop = asyncio.new_event_loop()
task = loop.create_task(main())
loop.run_forever()
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60).returncode == 0
