"""Search time beside LanceDB's hybrid search, with the same texts, vectors and questions, in one run.

    pip install lancedb
    python -m benchmarks.search_speed locomo.jsonl [--sizes 100000 1000000] [--keep FOLDER]

The data has a conversation on each line: {"messages": [{"session", "time", "role", "speaker", "text"}],
"questions": [{"question"}]}. A large store's messages are pairs of the data's sentences, and each one's vector is the
sum of its sentences'. Every question is embedded by the real model, inside the timed call. The conversations are then
searched again with the questions' vectors at hand, which leaves the time of the search itself.
"""

import argparse
import json
import multiprocessing
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from itertools import groupby, islice
from pathlib import Path

import numpy as np

from everlog import Memory
from everlog.core.records import SessionSettings
from everlog.core.settings import SearchSettings
from everlog.log.events import SettingsChanged
from everlog.log.session_log import SessionLog
from everlog.log.speakers import new_message
from everlog.models import embedder
from everlog.store import open_store

MODEL = SearchSettings().embedder
LIMIT = 10
QUESTIONS = 100
TURN = 20
LARGEST_FOR_LANCEDB = 100_000
SESSION_LENGTH = 50
HOOK = """
import os, sys
os.environ["OPENBLAS_NUM_THREADS"] = "1"
from everlog.models import tokens
from everlog.core.visibility import Reader
from everlog.search.searcher import Searcher
from everlog.core.settings import SearchSettings
from everlog.store import open_store
searcher = Searcher(open_store(sys.argv[1]), SearchSettings(), "none", tokens.estimate)
searcher.recall(sys.argv[2], Reader(), budget=400, skip=lambda hit: False, is_hook=True)
"""


class Summing:
    """The real model, except that a text of several lines gets the sum of their remembered vectors."""

    remote = False

    def __init__(self):
        self.model, self.known = embedder.load(MODEL), {}

    def __call__(self, texts):
        return [self.summed(text) if "\n" in text else self.model.embed([text])[0] for text in texts]

    def summed(self, text):
        lines = text.split("\n")
        for line in set(lines).difference(self.known):
            self.known[line] = self.model.embed([line])[0]
        return sum(self.known[line] for line in lines)


class Remembering:
    """The real model. Once `repeats` is set, it answers with the vectors that it gave before."""

    remote = False

    def __init__(self):
        self.model, self.known, self.repeats = embedder.load(MODEL).function, {}, False

    def __call__(self, texts):
        if not self.repeats:
            self.known.update(zip(texts, self.model(texts), strict=True))
        return [self.known[text] for text in texts]


def synthetic(histories, size):
    said = [message for history in histories for message in history["messages"]]
    sentences = [s for message in said for s in re.split(r"(?<=[.!?])\s+|\n", message["text"]) if len(s) > 30]
    speakers, chance = sorted({message["speaker"] for message in said}), random.Random(size)
    for number in range(size):
        yield {
            "session": str(number // SESSION_LENGTH),
            "time": (datetime(2022, 1, 1, tzinfo=UTC) + timedelta(days=730 * number / size)).isoformat(),
            "role": ("user", "assistant")[number % 2],
            "speaker": chance.choice(speakers),
            "text": "\n".join(chance.sample(sentences, 2)),
        }


def build(folder, messages, embed):
    """Write each session in one append, since the time of `add` is not what is measured here."""
    if folder.exists():
        return
    store = open_store(folder)
    for session, said in groupby(messages, lambda message: message["session"]):
        events = [
            new_message(
                {"role": m["role"], "content": m["text"]},
                privacy="private",
                at=datetime.fromisoformat(m["time"]).astimezone(UTC),
                speaker=m["speaker"],
            )
            for m in said
        ]
        SessionLog(store, session).append([SettingsChanged.to(SessionSettings()), *events])
    start = time.process_time()
    with Memory(folder, embedder="none") as memory:
        memory.sync()
    print(f"  keyword indexing took {time.process_time() - start:.1f} s of CPU", flush=True)
    with Memory(folder, embedder=embed) as memory:
        memory.sync()


def lancedb_searches(folder, messages, embed):
    """Hybrid search over exact vectors, and, for a large table, over a vector index too."""
    import lancedb
    import pyarrow
    from lancedb.index import FTS, IvfPq

    texts = [message["text"] for message in messages]
    function, database = embedder.load(embed), lancedb.connect(folder)
    names = ["LanceDB", "LanceDB, IVF-PQ"] if len(texts) > 10_000 else ["LanceDB"]
    tables = {name: re.sub(r"\W", "", name) for name in names}
    if not (folder / "done").exists():
        vectors = function.embed(texts)
        column = pyarrow.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
        for name, table_name in tables.items():
            table = database.create_table(
                table_name, pyarrow.table({"text": texts, "vector": column}), mode="overwrite"
            )
            table.create_index("text", config=FTS())
            if "IVF" in name:
                table.create_index("vector", config=IvfPq())
        (folder / "done").touch()

    def searching(table):
        def search(question):
            hybrid = table.search(query_type="hybrid").vector(function.embed([question])[0]).text(question)
            return hybrid.limit(LIMIT).to_arrow()

        return search

    return {name: searching(database.open_table(table_name)) for name, table_name in tables.items()}


def race(searches, questions, times, turn=TURN):
    """The contestants take turns of a few questions, so that a busy moment slows them alike."""
    for search in searches.values():
        search(questions[0])
    for first in range(0, len(questions), turn):
        for name, search in searches.items():
            for question in questions[first : first + turn]:
                start = time.perf_counter()
                search(question)
                times[name].append(1000 * (time.perf_counter() - start))


def show(times, against):
    for name, each in times.items():
        median, slow = statistics.median(each), np.percentile(each, 95)
        ratio = median / statistics.median(times[against])
        print(f"  {name:<24} median {median:7.1f} ms   p95 {slow:7.1f} ms   {ratio:5.2f} of {against}", flush=True)


def peak_megabytes(folder, questions):
    """Of a fresh process that loads the model and searches."""
    with Memory(folder, embedder=Summing()) as memory:
        for question in questions:
            memory.search(question, LIMIT)
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1000


def small(histories, scratch):
    times = {False: defaultdict(list), True: defaultdict(list)}
    for number, history in enumerate(histories):
        build(scratch / f"small-{number}", history["messages"], embed := Remembering())
        with Memory(scratch / f"small-{number}", embedder=embed) as memory:
            rivals = lancedb_searches(scratch / f"small-{number}-lance", history["messages"], embed)
            for embed.repeats, taken in times.items():
                race({"everlog": memory.search, **rivals}, [q["question"] for q in history["questions"]], taken)
    for repeats, taken in times.items():
        print(f"Each conversation on its own, {'without' if repeats else 'with'} embedding the question")
        show(taken, "LanceDB")


def large(histories, sizes, scratch):
    asked = [q["question"] for history in histories for q in history["questions"]]
    questions, embed = list(islice(asked, 0, None, max(1, len(asked) // QUESTIONS))), Summing()
    searches, times = {}, defaultdict(list)
    for size in sizes:
        print(f"{size:,} messages", flush=True)
        build(folder := scratch / f"large-{size}", synthetic(histories, size), embed)
        searches[f"everlog, {size:,}"] = Memory(folder, embedder=embed).search
        if size <= LARGEST_FOR_LANCEDB:
            rivals = lancedb_searches(scratch / f"large-{size}-lance", synthetic(histories, size), embed)
            searches |= {f"{name}, {size:,}": search for name, search in rivals.items()}
        print(f"  the index takes {sum(f.stat().st_size for f in (folder / '.index').iterdir()) / 1e6:.0f} MB on disk")
        if sys.platform == "linux":
            with multiprocessing.get_context("spawn").Pool(1) as fresh:
                print(f"  searching takes {fresh.apply(peak_megabytes, (folder, questions)):.0f} MB of memory at most")
    race(searches, questions, times)
    show(times, next(iter(times)))
    print(f"Recall by keyword in a fresh process, {sizes[0]:,} messages")
    times.clear()
    commands = {"bare Python": "import json, sqlite3", "recall": HOOK}
    store = str(scratch / f"large-{sizes[0]}")
    runs = {
        name: lambda question, code=code: subprocess.run([sys.executable, "-c", code, store, question], check=True)
        for name, code in commands.items()
    }
    race(runs, questions[:15], times, turn=1)
    show(times, "bare Python")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sizes", type=int, nargs="*", default=[100_000, 1_000_000])
    parser.add_argument("--keep", type=Path, help="build the stores here, or use those that an earlier run left")
    arguments = parser.parse_args()
    conversations = [json.loads(line) for line in arguments.data.read_bytes().splitlines()]
    with tempfile.TemporaryDirectory() as temporary:
        small(conversations, arguments.keep or Path(temporary))
        if arguments.sizes:
            large(conversations, arguments.sizes, arguments.keep or Path(temporary))
