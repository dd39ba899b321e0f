"""What search finds, and what it loses when each signal is taken out of the ranking.

    python -m benchmarks.search_ablation DATA [--embedder none] [--keep FOLDER]

DATA holds chats in recall/*.jsonl. They are as for search_speed.py, and also give each message an "id" and each
question its "evidence": groups of ids. A group is recalled when a passage of one of its messages is among the hits that
fit the budget, at 10 tokens a label.

DATA also holds a developer's transcripts in history/sessions.tar.xz, and questions about them in history/labels.jsonl.
One is answered when one of its "quotes" is in the hits that fill the budget, as the search tool shows them.

A signal is taken out by ordering the best 300 hits again without its share.
"""

import argparse
import json
import re
import subprocess
import sys
import tarfile
import tempfile
from collections import Counter
from functools import cache, partial
from itertools import accumulate
from pathlib import Path

import numpy as np

from benchmarks.search_speed import MODEL, build
from everlog import Memory
from everlog.admin import AdminMemory
from everlog.models import tokens
from everlog.search.ranking.ranker import WEIGHTS
from everlog.search.render import MOST_HITS, fill, render_hit

BUDGET, LABEL_TOKENS = 2000, 10
POOL = 300
LEFT_OUT = ["nothing", *WEIGHTS]
size = cache(tokens.count)


def rows(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def letters(text):
    return re.sub(r"[\W_]+", "", text.casefold())


def coding_history(data, scratch):
    """The store that the transcripts are imported into, and the questions."""
    if not (folder := scratch / "coding").exists():
        with tarfile.open(data / "history/sessions.tar.xz") as archive:
            archive.extractall(scratch / "transcripts", filter="data")
        command = [sys.executable, "-m", "everlog", "import", scratch / "transcripts", "--store", folder]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return folder, [label for label in rows(data / "history/labels.jsonl") if label["type"] == "question"]


def rankings(memory, question):
    """The best hits without each of `LEFT_OUT`."""
    hits = memory.search(question, limit=POOL, budget=10**9)
    return [sorted(hits, key=lambda hit: hit.signals.get(name, 0) - hit.score)[:MOST_HITS] for name in LEFT_OUT]


def recall(hits, groups):
    spent = accumulate(size(hit.text) + LABEL_TOKENS for hit in hits)
    shown = {hit.ref for hit, so_far in zip(hits, spent, strict=True) if so_far <= BUDGET}
    return sum(bool(group & shown) for group in groups) / len(groups)


def on_chats(path, scratch, embedder):
    for number, history in enumerate(rows(path)):
        numbers, refs = Counter(), {}
        for message in history["messages"]:
            numbers[message["session"]] += 1
            refs[message["id"]] = f"{message['session']}#{numbers[message['session']]}"
        build(folder := scratch / f"{path.stem}{number}", history["messages"], embedder)
        with Memory(folder, embedder=embedder) as memory:
            for question in history["questions"]:
                groups = [{refs[id] for id in group} for group in question["evidence"]]
                yield [recall(hits, groups) for hits in rankings(memory, question["question"])]


def on_coding(data, scratch, embedder):
    folder, labels = coding_history(data, scratch)
    with AdminMemory(folder, embedder=embedder) as memory:
        render = partial(render_hit, shorten=memory.ref_shortener(None, None))
        for label in labels:
            shown = (letters("".join(fill(hits, BUDGET, size, render))) for hits in rankings(memory, label["question"]))
            yield [any(letters(quote) in text for quote in label["quotes"]) for text in shown]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--embedder", default=MODEL)
    parser.add_argument("--keep", type=Path, help="build the stores here, or use those that an earlier run left")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        place = arguments.keep or Path(temporary), arguments.embedder
        sets = {"coding": on_coding(arguments.data, *place)}
        sets |= {path.stem: on_chats(path, *place) for path in sorted(arguments.data.glob("recall/*.jsonl"))}
        means = [np.mean(list(found), axis=0) for found in sets.values()]
    print(f"{'without':<16}", *(f"{name:>13}" for name in sets))
    for name, *values in zip(LEFT_OUT, *means, strict=True):
        print(f"{name:<16}", *(f"{value:13.3f}" for value in values))
