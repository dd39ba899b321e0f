"""Evidence recall, and what it loses when each signal is taken out of the ranking.

    python benchmarks/search_ablation.py locomo.jsonl longmemeval.jsonl [--embedder none] [--keep FOLDER]

The data is as for search_speed.py, and also gives each message an "id" and each question its "evidence": groups of ids.
A group is recalled when a passage of one of its messages is among the hits that fit the budget, at 10 tokens a label.
"""

import argparse
import json
import tempfile
from collections import Counter
from itertools import accumulate
from pathlib import Path

import numpy as np
from search_speed import MODEL, build

from everlog import Memory
from everlog.models import tokens
from everlog.search.ranker import WEIGHTS

BUDGETS = (1000, 2000)
LABEL_TOKENS = 10
ONLY_FOR_NOTES_AND_SUMMARIES = {"note", "last word", "aside"}


def recalls(memory, history):
    numbers, refs = Counter(), {}
    for message in history["messages"]:
        numbers[message["session"]] += 1
        refs[message["id"]] = f"{message['session']}#{numbers[message['session']]}"
    for question in history["questions"]:
        hits = memory.search(question["question"], limit=60, budget=max(BUDGETS))
        spent = list(accumulate(tokens.count(hit.text) + LABEL_TOKENS for hit in hits))
        shown = [{hit.ref for hit, so_far in zip(hits, spent, strict=True) if so_far <= b} for b in BUDGETS]
        yield [np.mean([any(refs[id] in seen for id in group) for group in question["evidence"]]) for seen in shown]


def opened(path, scratch, embedder):
    for number, history in enumerate(map(json.loads, path.read_bytes().splitlines())):
        build(folder := scratch / f"{path.stem}{number}", history["messages"], embedder)
        yield Memory(folder, embedder=embedder), history


def ablate(sets):
    for name in ["nothing", *(name for name in WEIGHTS if name not in ONLY_FOR_NOTES_AND_SUMMARIES)]:
        weight, WEIGHTS[name] = WEIGHTS.get(name, 0), 0
        means = (np.mean([each for store in stores for each in recalls(*store)], axis=0) for stores in sets)
        print(f"without {name:<16}", *(" / ".join(f"{value:.3f}" for value in mean) for mean in means), sep="   ")
        WEIGHTS[name] = weight


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--embedder", default=MODEL)
    parser.add_argument("--keep", type=Path, help="build the stores here, or use those that an earlier run left")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        ablate([list(opened(path, arguments.keep or Path(temporary), arguments.embedder)) for path in arguments.data])
