"""Each hook's whole-process time on a large store, against `python -c "import json, sqlite3"`.

    python -m benchmarks.hooks [--events 100000]

The store's events are all in the session that calls the hooks, which is the worst case for them. It also
counts the tokens of the MCP server's tool definitions.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import accumulate
from pathlib import Path

import anyio
import locket
from mcp import Client, StdioServerParameters

from benchmarks.timing import medians
from everlog import Memory
from everlog.models import tokens
from everlog.store import open_store

ROUNDS = 15
WORDS = ["".join(random.Random(number).choices("bcdfghklmnprstvaeiou", k=7)) for number in range(20_000)]
WEIGHTS = list(accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))
TASK, RULE = "Move the billing service to the new queue.", "Never touch the ledger tables."


def bare():
    subprocess.run([sys.executable, "-c", "import json, sqlite3"], check=True)


class Host:
    """Writes a transcript as Claude Code does, and runs its hooks."""

    def __init__(self, folder):
        self.path, self.store, self.count = folder / "s.jsonl", folder / "store", 0
        self.random = random.Random(0)

    def words(self, count):
        return " ".join(self.random.choices(WORDS, cum_weights=WEIGHTS, k=count))

    def turn(self, prompt=None):
        """Ten messages: a prompt, four tool calls with their results, and a reply."""
        messages = [("user", prompt or self.words(20))]
        for step in range(4):
            id, path = f"t{self.count + step}", f"src/{self.words(1)}.py"
            call = {"name": "Edit", "input": {"file_path": path, "new_string": self.words(20)}}
            call = {"name": "Bash", "input": {"command": f"pytest {path}"}} if step % 2 else call
            messages.append(("assistant", [{"type": "tool_use", "id": id} | call]))
            messages.append(("user", [{"type": "tool_result", "tool_use_id": id, "content": self.words(60)}]))
        with self.path.open("a", encoding="utf-8") as file:
            for role, content in [*messages, ("assistant", self.words(40))]:
                self.count += 1
                at = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=self.count)
                line = {"type": role, "sessionId": "s", "uuid": str(self.count), "timestamp": at.isoformat()}
                print(json.dumps(line | {"cwd": "/billing", "message": {"role": role, "content": content}}), file=file)

    def command(self, event):
        return [sys.executable, "-P", "-m", "everlog", "hook", event, "--store", self.store]

    def run(self, event, **fields):
        given = json.dumps({"session_id": "s", "transcript_path": str(self.path), "cwd": "/billing"} | fields)
        return subprocess.run(self.command(event), input=given, capture_output=True, text=True, check=True).stdout

    def hook(self, event, *, expected="", **fields):
        output = self.run(event, **fields)
        assert expected in output and "systemMessage" not in output, output


def compare(name, action, rounds=ROUNDS):
    times = medians({"bare": bare, "hook": action}, rounds)
    print(f"{name:<52}{times['hook']:>7.0f} ms{times['hook'] / times['bare']:>7.1f} times", flush=True)


def measure(folder, events):
    host, names = Host(folder), [" ".join(WORDS[-3 * n - 4 : -3 * n - 1]) for n in range(ROUNDS)]
    host.turn(TASK)
    for turn in range(events // 10):
        is_early = turn < len(names)
        host.turn(f"The {names[turn]} is on port 7741." if is_early else RULE if turn == 500 else None)
    megabytes = host.path.stat().st_size / 1e6
    compare(f"PreCompact, with all {megabytes:.0f} MB still to capture", partial(host.hook, "PreCompact"), rounds=1)
    assert open_store(host.store).head("sessions/s").messages == host.count

    def after_a_turn(event, **fields):
        host.turn()
        host.hook(event, **fields)

    def recalling():
        elsewhere = {"session_id": "other", "transcript_path": None}  # The long session has them in view.
        host.hook("UserPromptSubmit", prompt=f"Where is the {names.pop()}?", expected="7741", **elsewhere)

    with Memory(host.store, embedder="none") as memory:
        for number in range(50):
            memory.remember(host.words(12), pin=number < 5)
        quiet = partial(after_a_turn, "UserPromptSubmit", prompt="Rename the helper and run the tests again.")
        for event in ("PostToolUse", "Stop", "SessionEnd"):
            compare(event, partial(after_a_turn, event))
        compare("UserPromptSubmit, with no index yet", quiet)
        compare("PreCompact", partial(after_a_turn, "PreCompact"))
        compare("SessionStart after a compaction", partial(host.hook, "SessionStart", source="compact", expected=RULE))
        fresh = {"session_id": "new", "transcript_path": None, "expected": "last session"}
        compare("SessionStart", partial(host.hook, "SessionStart", source="startup", **fresh))
        memory.sync()
        compare("UserPromptSubmit", quiet)
        compare("UserPromptSubmit that recalls", recalling)
    failing(host)


def failing(host):
    """The longest that a hook takes to give up."""

    def locked(event):
        host.turn()
        assert "busy" in host.run(event)

    def unfed():
        with subprocess.Popen(host.command("Stop"), stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as process:
            assert process.wait() == 0

    with ExitStack() as held:
        for lock in (host.store / "records/locks").glob("*.lock"):
            held.enter_context(locket.lock_file(lock))
        for event in ("SessionStart", "UserPromptSubmit", "PreCompact"):
            compare(f"{event}, with every lock held", partial(locked, event), rounds=1)
    compare("Stop, with input that never ends", unfed, rounds=1)


async def tool_definitions(folder):
    arguments = ["-m", "everlog", "mcp", "--store", folder]
    server = StdioServerParameters(command=sys.executable, args=arguments, env={"EVERLOG_EMBEDDER": "none"})
    async with Client(server) as client:
        tools = [tool.model_dump(by_alias=True, exclude_none=True) for tool in (await client.list_tools()).tools]
    print(f"{len(tools)} tool definitions: {tokens.count(json.dumps(tools)):,} tokens")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--events", type=int, default=100_000)
    with tempfile.TemporaryDirectory() as folder:
        # An installed package has its bytecode cached, and a scratch home keeps any failure out of the real one.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ.update(PYTHONPYCACHEPREFIX=f"{folder}/bytecode", HOME=folder, USERPROFILE=folder)
        modules = (
            "everlog.integrations.hosts.hooks.hook, everlog.search, everlog.context.injection, everlog.context.flush"
        )
        subprocess.run([sys.executable, "-c", f"import {modules}"], check=True)
        measure(Path(folder), parser.parse_args().events)
        anyio.run(tool_definitions, f"{folder}/empty")


if __name__ == "__main__":
    main()
