"""Evidence recall, and what it loses when each signal is taken out of the ranking.

    python -m benchmarks.search_ablation locomo.jsonl longmemeval.jsonl [--embedder none] [--keep FOLDER]

The data is as for search_speed.py, and also gives each message an "id" and each question its "evidence": groups of ids.
A group is recalled when a passage of one of its messages is among the hits that fit the budget, at 10 tokens a label.
A signal is taken out by ordering the best 300 hits again without its share.
"""

import argparse
import json
import tempfile
from collections import Counter
from functools import cache
from itertools import accumulate
from pathlib import Path

import numpy as np

from benchmarks.search_speed import MODEL, build
from everlog import Memory
from everlog.models import tokens
from everlog.search.ranking.ranker import WEIGHTS

BUDGETS = (1000, 2000)
LABEL_TOKENS = 10
LIMIT, POOL = 60, 300
LEFT_OUT = ["nothing", *WEIGHTS]


def recalls(memory, history):
    """For each question, a row for each of `LEFT_OUT` and a column for each budget."""
    numbers, refs, size = Counter(), {}, cache(tokens.count)
    for message in history["messages"]:
        numbers[message["session"]] += 1
        refs[message["id"]] = f"{message['session']}#{numbers[message['session']]}"
    for question in history["questions"]:
        hits = memory.search(question["question"], limit=POOL, budget=10**9)
        groups = [{refs[id] for id in group} for group in question["evidence"]]
        yield [recall(hits, name, groups, size) for name in LEFT_OUT]


def recall(hits, without, groups, size):
    hits = sorted(hits, key=lambda hit: hit.signals.get(without, 0) - hit.score)[:LIMIT]
    spent = list(accumulate(size(hit.text) + LABEL_TOKENS for hit in hits))
    shown = [{hit.ref for hit, so_far in zip(hits, spent, strict=True) if so_far <= budget} for budget in BUDGETS]
    return [sum(bool(group & seen) for group in groups) / len(groups) for seen in shown]


def measured(path, scratch, embedder):
    found = []
    for number, history in enumerate(map(json.loads, path.read_bytes().splitlines())):
        build(folder := scratch / f"{path.stem}{number}", history["messages"], embedder)
        with Memory(folder, embedder=embedder) as memory:
            found += recalls(memory, history)
    return np.mean(found, axis=0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--embedder", default=MODEL)
    parser.add_argument("--keep", type=Path, help="build the stores here, or use those that an earlier run left")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        sets = [measured(path, arguments.keep or Path(temporary), arguments.embedder) for path in arguments.data]
    for name, *means in zip(LEFT_OUT, *sets, strict=True):
        print(f"without {name:<16}", *(" / ".join(f"{value:.3f}" for value in mean) for mean in means), sep="   ")
