"""How well confidence tells questions about a conversation from questions about another.

    python -m benchmarks.search_confidence locomo.jsonl [--embedder none]

The data is as for search_speed.py. "Other, renamed" puts this conversation's speakers into the other conversations'
questions, so that names give nothing away. A few of those do have an answer here, and still count as errors.
"""

import argparse
import json
import re
import tempfile
from collections import defaultdict
from datetime import datetime
from pathlib import Path

import numpy as np

from everlog import Memory
from everlog.search.ranking.confidence import CONFIDENT, WEAK


def speakers(history):
    return sorted({message["speaker"] for message in history["messages"]})


def questions(history, other):
    asked = [q["question"] for q in other["questions"]]
    if other is history:
        return {"own": asked}
    names = dict(zip(speakers(other), speakers(history), strict=False))
    pattern = re.compile("|".join(map(re.escape, names)))
    return {"other": asked[::4], "other, renamed": [pattern.sub(lambda m: names[m[0]], q) for q in asked[::4]]}


def best_confidences(histories, embedder):
    """-1 stands for no match."""
    best = defaultdict(list)
    for history in histories:
        with tempfile.TemporaryDirectory() as folder, Memory(folder, embedder=embedder) as memory:
            for m in history["messages"]:
                message = {"role": m["role"], "content": m["text"]}
                memory.session(m["session"]).add(message, datetime.fromisoformat(m["time"]), m["speaker"])
            memory.sync()
            for other in histories:
                for kind, asked in questions(history, other).items():
                    best[kind] += [max((hit.confidence for hit in memory.search(q)), default=-1) for q in asked]
    return {kind: np.array(values) for kind, values in best.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--embedder")
    arguments = parser.parse_args()
    found = best_confidences(
        [json.loads(line) for line in arguments.data.read_bytes().splitlines()], arguments.embedder
    )
    for kind, values in found.items():
        area = (np.sign(found["own"][:, None] - values).mean() + 1) / 2
        print(
            f"{kind:<15} {len(values):4} questions   no match {np.mean(values < 0):4.0%}   no match or weak "
            f"{np.mean(values < WEAK):4.0%}   confident {np.mean(values >= CONFIDENT):4.0%}   AUC {area:.3f}"
        )
