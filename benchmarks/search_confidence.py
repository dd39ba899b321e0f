"""How well confidence tells the questions that a history can answer from those that it cannot.

    python -m benchmarks.search_confidence DATA [--embedder none] [--keep FOLDER]

DATA is as for search_ablation.py, and also holds probes.jsonl, with questions about coding runs.

"Renamed" puts a conversation's speakers into the other conversations' questions, so that names give nothing away. "Too
early" asks a question of the history as it stood before the first session with its answer. Some of those questions do
have an answer, and still count as errors.
"""

import argparse
import re
import tempfile
from collections import defaultdict
from datetime import timedelta
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import numpy as np

from benchmarks.search_ablation import coding_history, letters, rows
from benchmarks.search_speed import MODEL, build
from everlog import Memory
from everlog.search.ranking.confidence import CONFIDENT, WEAK

OWN = "its own"
NEVER_CAME_UP = """
    Why did we move the sessions from Redis to Postgres?
    What was causing the memory leak in the websocket server?
    Which retry policy did we choose for the payment webhooks?
    How did we fix the CORS error on the login page?
    Why does the Docker build fail on ARM?
    What did we decide about rate limiting the public API?
    Which version of React did we upgrade to?
    Why was the Kubernetes pod getting OOMKilled?
    How do I rotate the TLS certificate on staging?
    What was the root cause of the deadlock in the order service?
    Did we add an index to the users table?
    Why did we drop support for Python 3.8?
    What did the load test show about the checkout endpoint?
    Where is the Terraform state kept?
    Why is the dark mode toggle flickering?
    How did we handle time zones in the billing report?
    What was wrong with the database migration on Friday's release?
    Which queue did we pick for sending emails?
    Why did the npm install fail with ERESOLVE?
    What did the security review say about the password reset flow?
    Why did we turn off the cache for the search page?
    How are feature flags read in the mobile app?
    What was the fix for the flaky Selenium test?
    Did we agree to use GraphQL or REST?
    Why does the CSV export lose the last row?
    What did I say about the image upload size limit?
    Why did the nightly backup job stop running?
    How did we make the test suite use a fake clock?
    Which branch has the OAuth refresh token fix?
    What error did the compiler give for the generic parser?
    Why did we revert the change to the config loader's defaults?
    What did the reviewer say about the Windows installer?
""".strip().split("\n    ")
"""Model-written questions of a developer, on subjects that the coding history does not have."""


def asked(history):
    return [each["question"] for each in history["questions"]]


def renamed(history, other):
    theirs, ours = (sorted({message["speaker"] for message in each["messages"]}) for each in (other, history))
    names = dict(zip(theirs, ours, strict=False))
    return [re.sub("|".join(map(re.escape, names)), lambda name: names[name[0]], q) for q in asked(other)[::8]]


def too_early(memory, labels):
    """Each question, with a time just before the first session that holds one of its quotations."""
    sessions = sorted(memory.sessions(limit=10**6), key=lambda each: each.started)
    texts = [letters(" ".join(memory.get(f"{s.id}#{n + 1}").text for n in range(s.messages))) for s in sessions]
    for label in labels:
        quotes = list(map(letters, label["quotes"]))
        first = next(s for s, text in zip(sessions, texts, strict=True) if any(quote in text for quote in quotes))
        if first is not sessions[0]:
            yield label["question"], first.started - timedelta(seconds=1)


def trials(data, scratch, embedder):
    """Yields a history's name, its memory, and each kind of question: as texts, or as texts with their `as_of`."""
    chats, (assistant,) = rows(data / "recall/locomo.jsonl"), rows(data / "recall/longmemeval.jsonl")
    for number, chat in enumerate(chats):
        build(folder := scratch / f"locomo{number}", chat["messages"], embedder)
        others = [other for other in chats if other is not chat]
        kinds = {
            OWN: asked(chat),
            "another's": [question for other in others for question in asked(other)[::8]],
            "another's, renamed": [question for other in others for question in renamed(chat, other)],
        }
        with Memory(folder, embedder=embedder) as memory:
            yield "LoCoMo", memory, kinds
        for said in [list(session) for _, session in groupby(chat["messages"], itemgetter("session"))][::4]:
            build(folder := scratch / f"locomo{number}-{said[0]['session']}", said, embedder)
            ids = {message["id"] for message in said}
            own = [q["question"] for q in chat["questions"] if all(ids & {*group} for group in q["evidence"])]
            with Memory(folder, embedder=embedder) as memory:
                yield "one session", memory, {OWN: own, "another's, renamed": kinds["another's, renamed"][::6]}
    build(folder := scratch / "longmemeval0", assistant["messages"], embedder)
    with Memory(folder, embedder=embedder) as memory:
        kinds = {OWN: asked(assistant), "another's": [question for chat in chats for question in asked(chat)[::8]]}
        yield "LongMemEval", memory, kinds
    folder, labels = coding_history(data, scratch)
    with Memory(folder, embedder=embedder) as memory:
        kinds = {
            OWN: [label["question"] for label in labels],
            "never came up": NEVER_CAME_UP,
            # The runs in Anthropic's format are from the history's own project.
            "another project's": [p["question"] for p in rows(data / "probes.jsonl") if "anthropic" not in p["run"]],
            "a person's": asked(assistant),
            "too early": list(too_early(memory, labels)),
        }
        yield "coding", memory, kinds


def best_confidence(memory, question):
    """-1 stands for no match."""
    text, as_of = (question, None) if isinstance(question, str) else question
    return max((hit.confidence for hit in memory.search(text, as_of=as_of)), default=-1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--embedder", default=MODEL)
    parser.add_argument("--keep", type=Path, help="build the stores here, or use those that an earlier run left")
    arguments, best = parser.parse_args(), defaultdict(list)
    with tempfile.TemporaryDirectory() as temporary:
        for name, memory, kinds in trials(arguments.data, arguments.keep or Path(temporary), arguments.embedder):
            for kind, questions in kinds.items():
                best[name, kind] += [best_confidence(memory, question) for question in questions]
    for (name, kind), found in best.items():
        values = np.array(found)
        area = (np.sign(np.array(best[name, OWN])[:, None] - values).mean() + 1) / 2
        print(
            f"{name:<12} {kind:<19} {len(values):4} questions   no match {np.mean(values < 0):4.0%}   no match or weak "
            f"{np.mean(values < WEAK):4.0%}   confident {np.mean(values >= CONFIDENT):4.0%}   AUC {area:.3f}"
        )
