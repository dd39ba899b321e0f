"""The CPU time of an erase with one match in 100,000 events, beside that of parsing each line of the logs as JSON.

python -m benchmarks.erase
"""

import json
import shutil
import tempfile
import time
from functools import partial
from itertools import product
from pathlib import Path

from benchmarks.core import step
from everlog import Memory

EVENTS, TEXT = 100_000, "Zanzibar-7731 quokka"
TARGETS = {"a text": {"text": TEXT}, "a ref": {"ref": "s0#2"}}


def build(store, logs):
    """The match comes early, so that every compaction of its session has to go."""
    with Memory(store, embedder="none") as memory:
        for log in range(logs):
            session, steps = memory.session(f"s{log}", window=32_000, recall=False), EVENTS // logs // 2
            said = ("Review every part.", f"The code is {TEXT}." if log == 0 else "Take your time.")
            session.extend([{"role": "user", "content": text} for text in said])
            for start in range(0, steps, 500):
                session.extend([message for n in range(start, min(start + 500, steps)) for message in step(n)])
                session.context()
        memory.sync()


def parse(store):
    for log in Path(store).glob("records/sessions/*.jsonl"):
        with log.open("rb") as lines:
            sum(len(json.loads(line)) for line in lines)


def erase(store, target):
    with Memory(store, embedder="none") as memory:
        assert "s0#2" in memory.erase(**target).erased


def cpu_seconds(action):
    start = time.process_time()
    action()
    return time.process_time() - start


def measure(built, label):
    parsing = cpu_seconds(partial(parse, built))
    for (name, target), has_index in product(TARGETS.items(), (True, False)):
        with tempfile.TemporaryDirectory() as store:
            skipped = None if has_index else shutil.ignore_patterns(".index")
            shutil.copytree(built, store, ignore=skipped, dirs_exist_ok=True)
            if has_index:
                with Memory(store, embedder="none") as memory:
                    memory.sync()  # The copies have new times.
            taken = cpu_seconds(partial(erase, store, target))
        index = "built index" if has_index else "no index"
        print(f"{label:<12}{name:<8}{index:<13}{taken:>7.2f} s{taken / parsing:>7.1f}x parsing ({parsing:.2f} s)")


def main():
    for logs, label in ((1, "one log"), (1_000, "1,000 logs")):
        with tempfile.TemporaryDirectory() as built:
            build(built, logs)
            measure(built, label)


if __name__ == "__main__":
    main()
