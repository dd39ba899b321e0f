"""Team mode under load, under crashes, and with a million rows. All of it runs on loopback.

    python -m benchmarks.team load [--requests 100]
    python -m benchmarks.team scale [--rows 1000000]

It starts its own PostgreSQL, from $POSTGRES_BIN or PATH. `load` fails if a write is lost, doubled or seen elsewhere.
"""

import argparse
import json
import os
import random
import re
import statistics
import subprocess
import sys
import time
import zlib
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from http.client import HTTPConnection, HTTPException
from itertools import cycle
from multiprocessing import get_context
from typing import NamedTuple

import numpy as np
import psycopg

from benchmarks.timing import medians
from everlog import EverlogError, Memory
from everlog.server import tokens
from everlog.store import SESSIONS, open_server_records, open_store
from everlog.store.postgres import disconnect
from scripts.postgres import throwaway

SPACES, CLIENTS_OF_A_KIND = 1_000, 16
GIVE_UP_SECONDS = 90
MARK = re.compile(r"mark-(\d+)-\w+")
"""Each write holds a mark of its own, which names its space."""
TOOL_WRITES = {
    "journal": ("memory_write", {}),
    "topic": ("memory_write", {"path": "topics/log.md", "append": True}),
    "remember": ("memory_remember", {}),
}
SPACE_MESSAGES = 2_000


class Outcome(NamedTuple):
    action: str
    space: int
    mark: str
    answer: str | None
    """None if the client was told of a failure, and did not try again."""
    tries: int
    seconds: float


class LibraryClient:
    """It never sends a write again: that is the store's job."""

    actions = ("add", "add", "add", "library search")

    def __init__(self, url, number):
        self._url, self._session = url, f"client-{number}"

    def __call__(self, action, space, text):
        try:
            memory = memory_of(self._url, space)
            if action == "add":
                return memory.session(self._session).add({"role": "user", "content": text}), 1
            return " ".join(hit.text for hit in memory.search("parcel")), 1
        except EverlogError:
            return None, 1


@cache
def memory_of(url, space):
    return Memory(url, f"user-{space}")


class HttpClient:
    """After any failure it sends the same request to the other server, as a balancer would."""

    def __init__(self, ports, bearers, number):
        self._servers = cycle([HTTPConnection("127.0.0.1", port, timeout=GIVE_UP_SECONDS) for port in ports])
        self._server = [next(self._servers) for _ in range(1 + number % 2)][-1]
        self._bearers, self._number = bearers, number

    def __call__(self, action, space, text):
        path, body = self.request(action, text)
        headers = dict.fromkeys(["Content-Type", "Accept"], "application/json")
        headers |= {"Authorization": f"Bearer {self._bearers[space]}", "X-Everlog-Space": f"user-{space}"}
        deadline, tries = time.monotonic() + GIVE_UP_SECONDS, 0
        while time.monotonic() < deadline:
            tries += 1
            try:
                self._server.request("POST", path, json.dumps(body), headers)
                response = self._server.getresponse()
                data = response.read()
                assert response.status in (200, 503), data
                if response.status == 200 and (answer := self.answer(data)) is not None:
                    return answer, tries
            except (OSError, HTTPException):
                self._server.close()
            self._server = next(self._servers)
            time.sleep(0.1)
        return None, tries


class McpClient(HttpClient):
    actions = (*TOOL_WRITES, "MCP search")

    def request(self, action, text):
        name, arguments = TOOL_WRITES.get(action, ("memory_search", None))
        params = {"name": name, "arguments": {"query": "parcel"} if arguments is None else arguments | {"text": text}}
        return "/mcp", {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}

    def answer(self, data):
        result = json.loads(data)["result"]
        return None if result["isError"] else result["content"][0]["text"]


class ApiClient(HttpClient):
    actions = ("API add", "API add", "API note", "API search")

    def request(self, action, text):
        if action == "API add":
            body = {"messages": [{"role": "user", "content": text}], "id": MARK.search(text)[0]}
            return f"/v1/sessions/api-{self._number}/messages", body
        return ("/v1/notes", {"text": text}) if action == "API note" else ("/v1/search", {"query": "parcel"})

    def answer(self, data):
        return data.decode()


def run_clients(make, phase, requests):
    def run(number):
        client, outcomes = make(number), []
        rng = random.Random(f"{phase} {number} {client.actions}")
        for step in range(requests):
            action, space = rng.choice(client.actions), rng.randrange(SPACES)
            mark = f"mark-{space}-{phase}{action.replace(' ', '')}{number}x{step}"
            start = time.perf_counter()
            answer, tries = client(action, space, f"The parcel {mark} has left the depot.")
            outcomes.append(Outcome(action, space, mark, answer, tries, time.perf_counter() - start))
        return outcomes

    start = time.perf_counter()
    with ThreadPoolExecutor(CLIENTS_OF_A_KIND) as threads:
        outcomes = [each for some in threads.map(run, range(CLIENTS_OF_A_KIND)) for each in some]
    return outcomes, time.perf_counter() - start


@contextmanager
def serving(url, *options):
    command = [sys.executable, "-m", "everlog", "serve", "--port", "0", "--quiet", *options]
    with subprocess.Popen(
        command, env=os.environ | {"EVERLOG_STORE": url}, stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            yield server, int(re.search(r":(\d+)/mcp", server.stdout.readline())[1])
        finally:
            server.kill()


def load(postgres, requests):
    os.environ["EVERLOG_EMBEDDER"] = "none"
    url, records = postgres.url, open_server_records(postgres.url)
    bearers = [tokens.create(records, space=f"user-{n}", audience="private", may_write=True)[0] for n in range(SPACES)]
    app_bearer = tokens.create(records, space=None, audience="private", may_write=True, is_app=True)[0]
    with ExitStack() as stack:
        (victim, port), (_, other_port) = (stack.enter_context(serving(url, "--rate", "1000000")) for _ in range(2))
        kinds = [
            partial(LibraryClient, url),
            partial(McpClient, [port, other_port], bearers),
            partial(ApiClient, [port, other_port], [app_bearer] * SPACES),
        ]
        workers = [stack.enter_context(ProcessPoolExecutor(1, get_context("spawn"))) for _ in kinds]
        outcomes = []
        for worker, kind in zip(workers, kinds, strict=True):
            outcomes += worker.submit(run_clients, kind, "warm", 5).result()[0]
            calm, seconds = worker.submit(run_clients, kind, "calm", requests).result()
            outcomes += calm
            report_speed(calm, seconds)
        # A library client is the quicker, so it gets more to do, and is still at work when the faults come.
        counts = [4 * requests, requests, requests]
        running = [w.submit(run_clients, k, "rough", n) for w, k, n in zip(workers, kinds, counts, strict=True)]
        time.sleep(seconds / 4)
        victim.kill()
        time.sleep(seconds / 4)
        assert not any(each.done() for each in running), "Some clients were done before the crash."
        postgres.crash()
        postgres.start()
        outcomes += [each for future in running for each in future.result()[0]]
    return audit(url, outcomes)


def report_speed(outcomes, seconds):
    print(f"{len(outcomes) / seconds:.0f} requests a second from {CLIENTS_OF_A_KIND} clients")
    times = defaultdict(list)
    for each in outcomes:
        times[each.action].append(1000 * each.seconds)
    for action, taken in sorted(times.items()):
        print(
            f"  {action:15} p50 {statistics.median(taken):5.0f} ms, p95 {statistics.quantiles(taken, n=20)[-1]:5.0f} ms"
        )


def audit(url, outcomes):
    """Whether all is well, by what the store holds."""
    stored, strays = Counter(), 0
    for space in range(SPACES):
        store = open_store(url, f"user-{space}")
        lines = (line for path in store.documents() for line in store.document(path).text.splitlines())
        texts = [line for line in lines if '"flush":' not in line]  # The journal's account quotes a session's messages.
        texts += [str(e.body) for log in store.changes().logs if log.startswith(SESSIONS) for e in store.read(log)]
        marks = list(MARK.finditer("\n".join(texts)))
        stored.update(mark[0] for mark in marks)
        strays += sum(int(mark[1]) != space for mark in marks)
    writes = [each for each in outcomes if "search" not in each.action]
    shown = [(int(mark[1]), each.space) for each in outcomes for mark in MARK.finditer(each.answer or "")]
    faults = {
        "lost": sum(each.answer is not None and not stored[each.mark] for each in writes),
        "doubled": sum(count > 1 for count in stored.values()),
        "stored in another space": strays,
        "shown in another space": sum(owner != asker for owner, asker in shown),
    }
    seen = {
        "writes acknowledged": sum(each.answer is not None for each in writes),
        "writes that ended in an error": sum(each.answer is None for each in writes),
        "writes sent again": sum(each.tries > 1 for each in writes),
        "of those, found written already": sum("nothing was added" in (each.answer or "") for each in writes),
        "marks shown": len(shown),
    }
    print(json.dumps(seen | faults, indent=2))
    return not any(faults.values())


def random_vectors(texts):
    return [np.random.default_rng(zlib.crc32(text.encode())).normal(size=384) for text in texts]


def scale(postgres, rows):
    rng = random.Random(1)
    words = ["".join(rng.choices("abcdefghilmnoprstu", k=rng.randint(3, 8))) for _ in range(10_000)]
    some_words = partial(rng.choices, words, cum_weights=np.cumsum(1 / np.arange(1, len(words) + 1)).tolist())
    messages = [{"role": "user", "content": " ".join(some_words(k=38))} for _ in range(SPACE_MESSAGES)]
    questions = [" ".join(some_words(k=6)) for _ in range(200)]
    searches = {}
    with psycopg.connect(postgres.url, autocommit=True) as admin, ExitStack() as stack:
        for size in (10_000, rows):
            admin.execute(f"CREATE DATABASE rows_{size}")
            url = f"{postgres.url.rpartition('/')[0]}/rows_{size}"
            memory = stack.enter_context(Memory(url, "measured", embedder=random_vectors))
            for start in range(0, SPACE_MESSAGES, 50):
                memory.session(f"s{start}").extend(messages[start : start + 50])
            memory.sync()
            copy_space(url, size)
            searches[size] = lambda memory=memory, asked=cycle(questions): memory.search(next(asked))[0]  # noqa: B008
        times = medians(searches, len(questions))
    print(", ".join(f"{taken:.1f} ms with {size:,} messages" for size, taken in times.items()))
    print(f"ratio {times[rows] / times[10_000]:.2f}")
    return times[rows] <= 2 * times[10_000]


def copy_space(url, size):
    """Fill every table with copies of the one space, under other names, until there are `size` messages."""
    listed = """
        SELECT table_name, string_agg(column_name, ', ' ORDER BY ordinal_position) FROM information_schema.columns
        WHERE table_name ~ '^everlog_(?!migrations)' AND column_name <> 'space' GROUP BY table_name
    """
    with psycopg.connect(url, autocommit=True) as db:
        for table, columns in db.execute(listed).fetchall():
            db.execute(f"CREATE TEMPORARY TABLE one AS SELECT * FROM {table}")
            for number in range(1, size // SPACE_MESSAGES):
                db.execute(f"INSERT INTO {table} SELECT %s, {columns} FROM one", [f"copy-{number:06}"])
            db.execute(f"DROP TABLE one; ANALYZE {table}")
            (taken,) = db.execute("SELECT pg_total_relation_size(%s)", [table]).fetchone()
            print(f"  {table:24} {taken / size:5.0f} bytes a message, at {size:,}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["load", "scale"])
    parser.add_argument("--requests", type=int, default=100, help="for each client, in each phase")
    parser.add_argument("--rows", type=int, default=1_000_000)
    options = parser.parse_args()
    with throwaway() as postgres:
        is_well = load(postgres, options.requests) if options.what == "load" else scale(postgres, options.rows)
        disconnect()
    return 0 if is_well else 1


if __name__ == "__main__":
    sys.exit(main())
