"""Kills writers at random, fills the disk and damages the index, then looks for anything acknowledged that is lost.

    python -m benchmarks.reliability [KILLS]

It needs Linux: writers are forked, and the full disk is a small tmpfs in a mount namespace of its own.
"""

import itertools
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from collections import Counter
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from everlog import EverlogError, Memory
from everlog.space import Space
from everlog.store import open_store
from everlog.upkeep.check import check

JOBS = ("add", "compaction", "remember", "consolidate", "erase", "reindex")
WRITERS, KILLS_A_STORE = 3, 50
SESSIONS = ("one", "two")


def user(text):
    return {"role": "user", "content": text}


def opened(store):
    return Memory(store, embedder="none")


def attempt(memory, store, job, name, tell):
    """One piece of work. `tell` is only given what has been acknowledged, or is about to be tried."""
    session = memory.session(random.choice(SESSIONS), window=2_000)
    if job in ("add", "compaction"):
        tell("message", session.add(user(f"{name} " + "some words " * 40)), name)
    if job == "compaction":
        session.compact()
    elif job == "remember":
        long_ago = datetime.now(UTC) - timedelta(days=random.choice([0, 2_000]))
        tell("note", memory.remember(f"Note {name}.", key=random.choice([None, "topic"]), at=long_ago).ref, name)
    elif job == "consolidate":
        if (answer := session.call("memory_write", {"text": f"Journal {name}."})).startswith("Error:"):
            raise EverlogError(answer)
        tell("journal", None, name)
        memory.consolidate(now=datetime.now(UTC) + timedelta(days=random.choice([0, 400])))
    elif job == "erase":
        tell("doomed", None, secret := f"zq{name}qz")
        tell("message", session.add(user(f"{name} {secret}")), name)
        memory.erase(secret)
        tell("erased", None, secret)
    elif job == "reindex":
        with closing(Space(open_store(store), embedder="none")) as space:
            space.searcher.reindex()


def start_writer(store, job, told):
    if pid := os.fork():
        return pid
    try:
        random.seed(os.getpid())
        with opened(store) as memory, open(told, "ab", buffering=0) as file:

            def tell(*fact):
                file.write(json.dumps(fact).encode() + b"\n")

            for n in itertools.count():
                attempt(memory, store, job, f"w{os.getpid()}n{n}x", tell)
    except BaseException:  # noqa: BLE001 - a forked writer must never return into its parent's code
        traceback.print_exc()
    finally:
        os._exit(1)


def faults_in(store, facts):
    """What was acknowledged and is not there, what was erased and is, and whatever `status --check` finds."""
    erased = {name for kind, _, name in facts if kind == "erased"}
    with opened(store) as memory:
        files = {path.relative_to(store): path.read_bytes() for path in Path(store).rglob("*") if path.is_file()}
        yield from (f"{name} is in {file}" for name in erased for file in files if name.encode() in files[file])
        said = Counter(m["content"].split()[0] for id in SESSIONS for m in memory.session(id).messages())
        markdown = "".join(path.read_text(encoding="utf-8") for path in Path(store).rglob("*.md"))
        found = {hit.ref for hit in memory.search("x ", limit=10**6, budget=10**9, exact=True)}
        for kind, ref, name in facts:
            if kind in ("message", "note") and name not in memory.get(ref).text:
                yield f"{kind} {ref} is lost"
            elif kind == "message" and (said[name] != 1 or ref not in found):
                yield f"message {ref} is doubled, or not found"
            elif kind == "journal" and name not in markdown:
                yield f"journal entry {name} is lost"
            elif kind == "doomed" and name not in erased:
                memory.erase(name)  # It raises unless it can verify that the interrupted erase is now complete.
        for id in SESSIONS:
            memory.session(id).context()
    with closing(Space(open_store(store), embedder="none")) as space:
        yield from check(space)


def kills(total, seed=0):
    rng, jobs = random.Random(seed), itertools.cycle(JOBS)
    killed, acknowledged, faults = Counter(), Counter(), []
    with tempfile.TemporaryDirectory() as scratch, opened(Path(scratch, "warm")) as memory:
        for job in JOBS:  # So that each fork has everything loaded, and is killed at work rather than at start-up.
            attempt(memory, Path(scratch, "warm"), job, "warm-up", lambda *fact: None)
    while killed.total() < total:
        with tempfile.TemporaryDirectory() as scratch:
            store, told, writers = Path(scratch, "store"), Path(scratch, "told"), []
            for left in range(min(KILLS_A_STORE, total - killed.total()), 0, -1):
                while len(writers) < min(WRITERS, left):
                    writers.append((start_writer(store, job := next(jobs), told), job))
                time.sleep(rng.random() ** 2 * 0.4)
                pid, job = writers.pop(rng.randrange(len(writers)))
                os.kill(pid, signal.SIGKILL)
                if os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) != -signal.SIGKILL:
                    faults.append(f"a writer failed at {job}")
                killed[job] += 1
            facts = [json.loads(line) for line in told.read_text().splitlines()]
            acknowledged.update(kind for kind, _, _ in facts if kind != "doomed")
            faults += faults_in(store, facts)
    return {"kills": killed, "acknowledged": acknowledged, "faults": faults}


def full_disk(disk):
    """Every kind of work goes on while the disk fills to its last byte, and again once there is room."""
    store, ballast, facts, refused = Path(disk, "store"), Path(disk, "ballast"), [], Counter()
    with opened(store) as memory:
        for n, job in enumerate(JOBS * 40):
            if n % 24 == 6:
                with open(ballast, "ab", buffering=0) as file, suppress(OSError):
                    while file.write(bytes(4096)):
                        pass
                os.truncate(ballast, max(0, ballast.stat().st_size - 4096 * (n // 24)))
            elif n % 24 == 0:
                ballast.unlink(missing_ok=True)
            try:
                attempt(memory, store, job, f"n{n}x", lambda *fact: facts.append(fact))
            except EverlogError:
                refused[job] += 1
    ballast.unlink()
    acknowledged = Counter(kind for kind, _, _ in facts if kind != "doomed")
    return {"refused": refused, "acknowledged": acknowledged, "faults": list(faults_in(store, facts))}


def damaged_index(rounds=60, seed=0):
    rng, faults = random.Random(seed), []
    words = [f"word{n}" for n in range(300)]

    def answers():
        with opened(store) as memory:
            return [[hit.ref for hit in memory.search(word)] for word in words[:20]]

    with tempfile.TemporaryDirectory() as store:
        with opened(store) as memory:
            memory.session("s").extend(user(" ".join(rng.sample(words, 12))) for _ in range(500))
        expected = answers()
        for harm in itertools.islice(itertools.cycle(["delete", "truncate", "scramble"]), rounds):
            path = max(Path(store, ".index").iterdir(), key=lambda path: path.stat().st_size)
            data, at = path.read_bytes(), rng.randrange(path.stat().st_size)
            scrambled = data[:at] + rng.randbytes(len(data[at : at + 8192])) + data[at + 8192 :]
            path.unlink() if harm == "delete" else path.write_bytes(data[:at] if harm == "truncate" else scrambled)
            if answers() != expected:
                faults.append(f"other results after a {harm} at byte {at}")
                path.unlink()
                answers()
    return {"rounds": rounds, "faults": faults}


def main(argument="1000", disk=None):
    if argument == "--full-disk":
        print(json.dumps(full_disk(disk)))
        return 0
    with tempfile.TemporaryDirectory() as disk:
        script = 'mount -t tmpfs -o size=4m disk "$2" && exec "$0" "$1" --full-disk "$2"'
        command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, sys.executable, __file__, disk]
        filled = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    results = {"full disk": filled, "damaged index": damaged_index(), "SIGKILL": kills(int(argument))}
    for name, result in results.items():
        print(f"{name}: {json.dumps(result)}")
    return any(result["faults"] for result in results.values())


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
