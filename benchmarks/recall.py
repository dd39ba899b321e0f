"""What a new session is told unasked, on everyday wording, and what that costs in time.

    python -m benchmarks.recall [--embedder none] [--show]

All of benchmarks/data is model-written. Recall was tuned with neither everyday_b nor changes_c in view.
"""

import argparse
import itertools
import re
import statistics
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

from benchmarks.timing import medians
from everlog import Memory
from everlog.models import tokens

DATA = Path(__file__).with_name("data")
A_PERSON = 20
_serial = itertools.count()


def lines(name):
    return (DATA / name).read_text("utf-8").splitlines()


def rows(name):
    return [line.split("\t") for line in lines(name)]


def say(memory, texts):
    """Each in a chat of its own, a day apart, with passing talk between."""
    passing = lines("passing.txt")
    step = len(passing) // len(texts)
    mixed = [each for n, text in enumerate(texts) for each in (text, *passing[n * step : (n + 1) * step])]
    for number, text in enumerate(mixed):
        at = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(days=number)
        memory.session(f"chat{number}").add({"role": "user", "content": text}, at=at)
    memory.sync()
    return {text: f"chat{number}#1" for number, text in enumerate(mixed)}


def told(memory, prompt):
    session = memory.session(f"new{next(_serial)}")
    session.add({"role": "user", "content": prompt})
    added = "\n".join(message["content"] for message in session.context()[1:])
    session.rewind("#0")
    return added


def refs_in(added):
    return re.findall(r"(?m)^chat\d+#1", added)


def everyday(name, embedder, show):
    known, spent, idle = [], [], []
    for first in range(0, len(pairs := rows(name)), A_PERSON):
        with tempfile.TemporaryDirectory() as folder, Memory(folder, embedder=embedder) as memory:
            refs = say(memory, [said for said, _ in pairs[first : first + A_PERSON]])
            for said, prompt in pairs[first : first + A_PERSON]:
                known.append(refs[said] in refs_in(added := told(memory, prompt)))
                spent.append(tokens.count(added))
                if show and not known[-1]:
                    print(f"  missed: {said} / {prompt}")
            idle += [tokens.count(told(memory, prompt)) for prompt in lines("idle.txt")]
    mean = statistics.mean
    print(f"{name}: known {mean(known):.2f}, tokens {mean(spent):.0f}, idle {mean(idle):.0f}")


def changes(name, embedder, show):
    outcomes = dict.fromkeys(("newer last", "older alone", "neither"), 0)
    with tempfile.TemporaryDirectory() as folder, Memory(folder, embedder=embedder) as memory:
        refs = say(memory, [row[column] for column in (0, 1) for row in rows(name)])
        for old, new, prompt in rows(name):
            shown = [ref for ref in refs_in(told(memory, prompt)) if ref in (refs[old], refs[new])]
            outcome = "neither" if not shown else "newer last" if shown[-1] == refs[new] else "older alone"
            outcomes[outcome] += 1
            if show and outcome != "newer last":
                print(f"  {outcome}: {old} / {new} / {prompt}")
    print(f"{name}:", ", ".join(f"{what} {times}" for what, times in outcomes.items()))


def speed(embedder):
    """`context()` for a new prompt, with few statements and with 10,000."""
    stated, prompts = zip(*rows("everyday_a.tsv"), strict=True)
    asked = itertools.cycle(prompts)
    with tempfile.TemporaryDirectory() as folder:
        memories = {size: Memory(f"{folder}/{size}", embedder=embedder) for size in (60, 10_000)}
        for size, memory in memories.items():
            for chat in range(size // 20):
                texts = (
                    f"{stated[n % len(stated)].rstrip('.')}, since week {n}." for n in range(20 * chat, 20 * chat + 20)
                )
                memory.session(f"chat{chat}").extend({"role": "user", "content": text} for text in texts)
            memory.sync()
        sessions = {size: memory.session("asking") for size, memory in memories.items()}

        def turn(session):
            session.extend([{"role": "assistant", "content": "Done."}, {"role": "user", "content": next(asked)}])
            session.context()

        times = medians({size: lambda each=each: turn(each) for size, each in sessions.items()}, 41)
        print("a turn with recall:", ", ".join(f"{ms:.0f} ms at {size:,} messages" for size, ms in times.items()))
        for memory in memories.values():
            memory.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--embedder")
    parser.add_argument("--show", action="store_true", help="only the sets for tuning, with each miss")
    given = parser.parse_args()
    for part in "a" if given.show else "ab":
        everyday(f"everyday_{part}.tsv", given.embedder, given.show)
    for part in "ab" if given.show else "abc":
        changes(f"changes_{part}.tsv", given.embedder, given.show)
    if not given.show:
        speed(given.embedder)
