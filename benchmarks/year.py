"""A year of 300 short sessions: what a model costs, and whether a session's start grows slower.

    python -m benchmarks.year

The tenth session's start and the last one's are timed by turns, each in a fresh copy of its store.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from everlog.models import tokens
from tests.condense.scripted import Scripted
from tests.support import year

ROUNDS = 7
START = """
import json, sys, time
from everlog import Memory
from tests.support import talk, year

def start(store):
    with year.clock() as behind, Memory(store) as memory:
        behind[0] = year.timedelta(days=float(sys.argv[3]))
        session = memory.session("timed", window=32_000, **year.PLACE)
        session.add(talk.user("Check why order 77 is held at depot 3."))
        began = time.perf_counter()
        session.context()
        return time.perf_counter() - began

print(json.dumps([start(sys.argv[1]), start(sys.argv[2])]))
"""


class Metered(Scripted):
    spent = 0

    def __call__(self, messages):
        answer = super().__call__(messages)
        self.spent += sum(tokens.count(text) for text in (answer, *(each["content"] for each in messages)))
        return answer


def first_context(store, days_ago):
    """Seconds in a new process, and in one that has loaded everlog and its tokenizer already."""
    with tempfile.TemporaryDirectory() as scratch:
        copies = [shutil.copytree(store, f"{scratch}/{name}") for name in "ab"]
        for copy in copies:  # A copy's files have new stamps, which the index would have to check.
            subprocess.run(
                [sys.executable, "-m", "everlog", "search", "order", "--store", copy], check=True, capture_output=True
            )
        command = [sys.executable, "-c", START, *copies, str(days_ago)]
        return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)


def measure(folder, model):
    store, tenth = folder / "store", folder / "tenth"
    days = year.live(store, model, range(9))
    shutil.copytree(store, tenth)
    days += year.live(store, model, range(9, year.SESSIONS - 1))
    rounds = [(first_context(tenth, 354), first_context(store, 0)) for _ in range(ROUNDS)]
    print("With a scripted model" if model else "With no model")
    for at, name in enumerate(("a new process", "a warm process")):
        early, late = (1000 * statistics.median(each[which][at] for each in rounds) for which in (0, 1))
        print(f"  first context() in {name}: {early:.0f} ms, then {late:.0f} ms, ratio {late / early:.2f}")
    print(
        "  largest first request in each third:", [max(day.tokens for day in days[n : n + 100]) for n in (0, 100, 200)]
    )
    if model:
        print(f"  {model.calls} model calls, {model.spent:,} tokens in and out")


if __name__ == "__main__":
    os.environ["EVERLOG_EMBEDDER"] = "none"
    for each in (None, Metered(lesson="Renewal of certificates is not monitored.")):
        with tempfile.TemporaryDirectory() as path:
            measure(Path(path), each)
