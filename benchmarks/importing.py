"""The speed and memory of `everlog import`, the cost of one capture, and the speed of masking.

    python -m benchmarks.importing [TRANSCRIPT...]

Each host's reader stores a made-up history in a folder, durably and with no index. Transcripts that are named are
imported with the default embedder and with none, and then searched for each of their user messages and tool errors.
"""

import json
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

from benchmarks.histories import WRITERS
from everlog import Memory, formats
from everlog.core.masking import mask
from everlog.core.settings import SearchSettings
from everlog.integrations.importing.capture import capture
from everlog.integrations.importing.files import files_under, import_files, read_runs
from everlog.store import open_store

WORDS = ["invoice", "retry", "token", "the", "deploy", "of", "timeout", "schema", "and", "worker", "queue", "fails"]
FAILED = re.compile(r'exited with code [1-9]|"exit_code":[1-9]|^apply_patch verification failed')
"""Codex has no error flag."""
CAPTURE = """
import pathlib, sys
from everlog.integrations.importing.capture import capture
from everlog.store import open_store
assert capture(open_store(sys.argv[1]), pathlib.Path(sys.argv[2])).added == 2
"""


def grow(path: Path, first: int, count: int) -> None:
    with path.open("a", encoding="utf-8") as file:
        for number in range(first, first + count):
            role, at = ("user", "assistant")[number % 2], datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=number)
            message = {"role": role, "content": " ".join(random.Random(number).choices(WORDS, k=150))}
            line = {
                "type": role,
                "sessionId": "s",
                "uuid": str(number),
                "timestamp": at.isoformat(),
                "message": message,
            }
            print(json.dumps(line), file=file)


def seconds(work: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def python(*arguments: object) -> None:
    subprocess.run([sys.executable, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)


def generated(folder: Path, count: int) -> None:
    path, store = folder / f"{count}.jsonl", folder / f"store-{count}"
    grow(path, 0, count)
    size, taken = path.stat().st_size / 1e6, seconds(capture, open_store(store), path)
    peak = peak_megabytes(capture, open_store(folder / f"traced-{count}"), path)
    bare, hook = [], []
    for turn in range(9):
        grow(path, count + 2 * turn, 2)
        bare.append(seconds(python, "-c", "import json, sqlite3"))
        hook.append(seconds(python, "-c", CAPTURE, store, path))
    print(f"{count:,} messages, {size:.0f} MB: {size / taken:.1f} MB/s, peak {peak:.1f} MB")
    print(f"  two more in a fresh process: {min(hook) / min(bare):.1f} times `import json, sqlite3`")


def imported(source: Path, location: Path) -> int:
    """How many messages were added."""
    with closing(open_store(location)) as store:
        reports = list(import_files(store, {source: files_under(source, store)}, lambda _: None))
    assert not any(report.error or report.problems for report in reports), reports
    return sum(report.added for report in reports)


def reader(host: str, megabytes: int = 20, rounds: int = 3) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (source := folder / "source").mkdir()
        WRITERS[host](source, megabytes)
        size = sum(path.stat().st_size for path in source.iterdir()) / 1e6
        before = time.process_time()
        taken = statistics.median(seconds(imported, source, folder / str(n)) for n in range(rounds))
        cpu = (time.process_time() - before) / rounds
        again, peak = imported(source, folder / "0"), peak_megabytes(imported, source, folder / "traced")
    print(f"{host:<12}{size:>5.0f}{size / taken:>8.1f}{size / cpu:>13.1f}{peak:>9.1f}{again:>13}", flush=True)


def peak_megabytes(work: Callable[..., object], *arguments: object) -> float:
    tracemalloc.start()
    work(*arguments)
    peak = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    return peak


def first_run(store: Path, paths: list[Path], embedder: str, size: float) -> None:
    """Whole commands, as a new user runs them."""
    os.environ["EVERLOG_EMBEDDER"], before = embedder, sum(os.times()[2:4])
    taken = seconds(python, "-m", "everlog", "import", *paths, "--store", store)
    cpu = sum(os.times()[2:4]) - before
    print(f"  with {embedder}: {taken:.1f} s, {cpu:.1f} s of CPU, {size / cpu:.1f} MB a second of CPU")
    first, *later = (seconds(python, "-m", "everlog", "search", "why did it fail?", "--store", store) for _ in range(4))
    print(f"    the first search takes {first:.1f} s, and later ones {statistics.median(later):.1f} s")


def given(folder: Path, paths: list[Path]) -> None:
    size, store = sum(path.stat().st_size for path in paths) / 1e6, folder / "given"
    print(f"From the import of {size:.1f} MB to a complete index")
    first_run(folder / "embedded", paths, SearchSettings().embedder, size)
    first_run(store, paths, "none", size)
    with Memory(store, embedder="none") as memory:
        wanted, texts = [], []
        for run in (run for path in paths for run in read_runs(path)):
            for number, event in enumerate(run.events, 1):
                view, ref = event.view, f"{run.name}#{number}"
                texts.append(formats.text_of(view))
                wanted += [(ref, view.text)] if view.role in ("user", "tool") and view.text else []
                wanted += [(ref, r.text) for r in view.results if r.failed or FAILED.search(r.text)]
        hits = ((ref, memory.search(text.strip()[:150], 100, 10**6, exact=True)) for ref, text in wanted)
        missed = [ref for ref, found in hits if ref not in {hit.ref for hit in found}]
    print(f"  found {len(wanted) - len(missed)} of {len(wanted)} user messages and tool errors", *missed)
    taken = seconds(list, map(mask, texts))
    print(f"  masking: {sum(len(text.encode()) for text in texts) / 1e6 / taken:.0f} MB/s")


def main() -> None:
    print("Reader         MB    MB/s  MB/s of CPU  Peak MB  Added again")
    for host in WRITERS:
        reader(host)
    with tempfile.TemporaryDirectory() as folder:
        if sys.argv[1:]:
            given(Path(folder), list(map(Path, sys.argv[1:])))
        for count in (2_000, 100_000):
            generated(Path(folder), count)


if __name__ == "__main__":
    main()
