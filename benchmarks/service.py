"""What an application pays for `AsyncMemory` and for the JSON API, each against the plain library in the same run.

python -m benchmarks.service [--sessions 200] [--spaces 200] [--turns 3]
"""

import argparse
import asyncio
import json
import os
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, ExitStack
from http.client import HTTPConnection
from itertools import count

from benchmarks.team import serving
from benchmarks.timing import medians
from everlog import AsyncMemory, Memory
from everlog.server import tokens
from everlog.store import open_server_records

TICK = 0.001
ROUNDS = 3


def message(role, number):
    words = " ".join(f"parcel{(number * 31 + word) % 997}" for word in range(40))
    return {"role": role, "content": f"Order {number} has {words}."}


def in_threads(folder, sessions, spaces, turns):
    def talk(number):
        session = memories[number % spaces].session(f"chat-{number}", window=8_000)
        for turn in range(number * turns, (number + 1) * turns):
            session.add(message("user", turn))
            session.context()
            session.add(message("assistant", turn))

    with ExitStack() as opened, ThreadPoolExecutor(sessions) as threads:
        memories = [opened.enter_context(Memory(folder, f"user-{n}")) for n in range(spaces)]
        start = time.perf_counter()
        list(threads.map(talk, range(sessions)))
        return time.perf_counter() - start


async def on_a_loop(folder, sessions, spaces, turns, stalls):
    async def talk(number):
        session = await memories[number % spaces].session(f"chat-{number}", window=8_000)
        for turn in range(number * turns, (number + 1) * turns):
            await session.add(message("user", turn))
            await session.context()
            await session.add(message("assistant", turn))

    async def watch():
        while True:
            start = time.perf_counter()
            await asyncio.sleep(TICK)
            stalls.append(1000 * (time.perf_counter() - start - TICK))

    async with AsyncExitStack() as opened:
        memories = [await opened.enter_async_context(AsyncMemory(folder, f"user-{n}")) for n in range(spaces)]
        start, watcher = time.perf_counter(), asyncio.create_task(watch())
        await asyncio.gather(*map(talk, range(sessions)))
        watcher.cancel()
        return time.perf_counter() - start


def concurrency(root, sessions, spaces, turns):
    in_threads(f"{root}/warm", 2, 2, 2)
    threads, loop, stalls = [], [], []
    for number in range(ROUNDS):
        threads.append(in_threads(f"{root}/threads-{number}", sessions, spaces, turns))
        loop.append(asyncio.run(on_a_loop(f"{root}/loop-{number}", sessions, spaces, turns, stalls)))
    by_threads, by_loop = (sessions * turns / statistics.median(seconds) for seconds in (threads, loop))
    print(f"{sessions} sessions in {spaces} spaces: {by_threads:.0f} turns a second in threads, {by_loop:.0f} async")
    print(f"  async does {by_loop / by_threads:.2f} of the work")
    print(f"  the loop stalls for {statistics.median(stalls):.1f} ms at the median, and {max(stalls):.0f} ms at most")


def over_http(folder):
    """The empty route is /health, which also asks the store whether it is there."""
    bearer = tokens.create(open_server_records(folder), space="api", audience="private", may_write=True, is_app=True)[0]
    with serving(folder, "--rate", "1000000") as (_, port), Memory(folder, "library") as memory:
        connection, session = HTTPConnection("127.0.0.1", port), memory.session("chat", window=32_000)

        def send(method, path, body=None):
            data = json.dumps(body).encode() if body else None
            connection.request(method, path, data, {"Authorization": f"Bearer {bearer}"})
            response = connection.getresponse()
            data = response.read()
            assert response.status == 200, data
            return json.loads(data) if path != "/health" else None

        def conversation():
            return (message("assistant" if number % 2 else "user", number) for number in count())

        ours, theirs = conversation(), conversation()
        send("PATCH", "/v1/sessions/chat", {"window": 32_000})
        actions = {
            "empty": lambda: send("GET", "/health"),
            "add": lambda: session.add(next(ours)),
            "context": session.context,
            "HTTP add": lambda: send("POST", "/v1/sessions/chat/messages", {"messages": [next(theirs)]}),
            "HTTP context": lambda: send("POST", "/v1/sessions/chat/context"),
        }
        medians(actions, 50)
        taken = medians(actions, 500)
    print(f"An empty route takes {taken['empty']:.2f} ms")
    for name in ("add", "context"):
        library, http = taken[name], taken[f"HTTP {name}"]
        ratio = http / (library + taken["empty"])
        print(f"  {name}: {library:.2f} ms, over HTTP {http:.2f} ms: {ratio:.2f} times the library and an empty route")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sessions", type=int, default=200)
    parser.add_argument("--spaces", type=int, default=200)
    parser.add_argument("--turns", type=int, default=3)
    options = parser.parse_args()
    os.environ["EVERLOG_EMBEDDER"] = "none"
    with tempfile.TemporaryDirectory() as root:
        over_http(f"{root}/http")
        concurrency(root, options.sessions, options.spaces, options.turns)


if __name__ == "__main__":
    main()
