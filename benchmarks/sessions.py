"""How long listing 3,000 sessions takes, beside reading their logs.

python -m benchmarks.sessions
"""

import tempfile

from benchmarks.timing import medians
from everlog import Memory
from everlog.log.session_log import latest_sessions
from everlog.store import open_store
from tests.support import talk

SESSIONS = 3_000


def fill(folder: str, steps: int) -> None:
    with Memory(folder, embedder="none") as memory:
        for number in range(SESSIONS):
            messages = [talk.user(f"Fix part {number}.")]
            for step in range(steps):
                messages += talk.step("openai", "edit", {"path": f"src/{number}/{step}.py"}, talk.listing("part", 8))
            memory.session(f"session-{number}").extend(messages)


def measure(steps: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        fill(folder, steps)

        def listing(**filters: str) -> None:
            with Memory(folder, embedder="none") as memory:
                assert memory.sessions(**filters)

        def reading() -> None:
            assert sum(1 for log in latest_sessions(open_store(folder)) for _ in log.read())

        actions = {"list": listing, "list by file": lambda: listing(file="src/0/0.py")}
        first = {f"first {name}": taken for name, taken in medians(actions, 1).items()}
        times = first | medians(actions | {"read every log": reading}, 3)
    print(f"{SESSIONS:,} sessions of {2 * steps + 1} messages")
    for name, taken in times.items():
        print(f"  {name:<20}{taken:>8,.0f} ms  {taken / times['read every log']:.3f} of reading")


if __name__ == "__main__":
    measure(2)
    measure(20)
