"""The cost of `add`, `context` and reopening, in a short session and a long one.

python -m benchmarks.core
"""

import json
import os
import tempfile
import tracemalloc
from pathlib import Path

from benchmarks.timing import medians
from everlog import Memory

WINDOW = 32_000
SIZES = (1_000, 100_000)
MESSAGE = {"role": "assistant", "content": "The rounding follows each currency's minor unit. " * 4}
QUESTION = {"role": "user", "content": "How are refunds rounded for each currency?"}


def step(n):
    function = {"name": "read", "arguments": json.dumps({"path": f"src/part{n % 300}.py"})}
    output = "\n".join(f"def part{n}_step{k}(value): return value * {k}" for k in range(12))
    return [
        {
            "role": "assistant",
            "content": None,
            "tool_calls": [{"id": f"c{n}", "type": "function", "function": function}],
        },
        {"role": "tool", "tool_call_id": f"c{n}", "content": output},
    ]


def build(memory, size):
    """A session of about `size` events, compacted as it grew, whose window is 85% full."""
    session = memory.session(f"s{size}", window=WINDOW)
    session.add({"role": "user", "content": "Review every part."})
    for start in range(0, size // 2, 500):
        session.extend([message for n in range(start, start + 500) for message in step(n)])
        session.context()
    while session.status().fullness < 0.85:
        session.extend(step(0))
    session.context()
    return session


def reopen(store, size):
    with Memory(store) as memory:
        memory.session(f"s{size}").context()


def peak_megabytes(action):
    tracemalloc.start()
    action()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 2**20


def report(name, figures, unit="ms"):
    short, long = (figures[size] for size in SIZES)
    print(f"{name:<34}{short:>9.2f} {unit}{long:>9.2f} {unit}{long / short:>8.2f}x")


def main():
    with tempfile.TemporaryDirectory() as store, Memory(store, embedder="none") as memory:
        sessions = {size: build(memory, size) for size in SIZES}
        print(f"{'events':<34}{SIZES[0]:>12,}{SIZES[1]:>12,}{'ratio':>9}")
        report("reopen and first context", medians({n: lambda n=n: reopen(store, n) for n in SIZES}, 30))
        report("  its peak memory", {n: peak_megabytes(lambda n=n: reopen(store, n)) for n in SIZES}, "MB")
        report("context, nothing new", medians({n: sessions[n].context for n in SIZES}, 300))

        turns = {}
        for n, session in sessions.items():
            turns |= {f"add {n}": lambda s=session: s.add(MESSAGE), n: session.context}
        report("context, after an add", medians(turns, 25))

        turns = {}
        for n, session in sessions.items():
            session.add(QUESTION)
            session.context()
            memory.sync()
            turns |= {f"add {n}": lambda s=session: s.extend([MESSAGE, QUESTION]), n: session.context}
        report("context, with recall by keyword", medians(turns, 15))

        line = Path(store, f"records/sessions/s{SIZES[0]}.jsonl").read_bytes().splitlines(keepends=True)[-1]
        with open(Path(store, "bare"), "ab", buffering=0) as bare:
            adds = {n: lambda n=n: sessions[n].add(MESSAGE) for n in SIZES}
            times = medians(adds | {"bare": lambda: (bare.write(line), os.fsync(bare.fileno()))}, 1_000)
        report("add", times)
        print(f"add takes {times[SIZES[1]] / times['bare']:.1f}x a bare append and fsync ({times['bare']:.2f} ms)")


if __name__ == "__main__":
    main()
