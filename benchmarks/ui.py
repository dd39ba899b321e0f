"""How long the inspector takes to open a session of 100,000 events, against one of 1,000.

python -m benchmarks.ui
"""

import os
import random
import tempfile
from functools import partial

from starlette.testclient import TestClient

from benchmarks.timing import medians
from everlog import Memory
from everlog.admin import AdminMemory
from everlog.server.ui import inspector

SIZES = (1_000, 100_000)
FITTED_AT_END = 4_000
"""Fitting all of a long session would take minutes. This many events are more than any page reads."""
WORDS = "invoice refund ledger parcel depot order total round check retry queue batch export schema index".split()
# The window, if everlog fits the session, and the words in each message.
KINDS = {"agent": (32_000, 150), "chat": (32_000, 12), "wide chat": (100_000, 12), "imported": (None, 150)}


def fill(memory, name, events, window, words):
    choose = random.Random(0).choices
    roles = ("user", "assistant")
    messages = [{"role": roles[n % 2], "content": f"{n} " + " ".join(choose(WORDS, k=words))} for n in range(events)]
    session = memory.session(name, window=window or 100_000, recall=False)
    backlog = max(0, events - FITTED_AT_END) if window else events
    for first in range(0, backlog, 10_000):
        session.extend(messages[first : min(first + 10_000, backlog)])
    for at in range(backlog, events, 2):
        session.add(messages[at])
        session.context()
        session.add(messages[at + 1])


def main():
    os.environ["EVERLOG_EMBEDDER"] = "none"
    with tempfile.TemporaryDirectory() as store:
        with Memory(store) as memory:
            for kind, shape in KINDS.items():
                for size in SIZES:
                    fill(memory, f"{kind}-{size}", size, *shape)
        with AdminMemory.for_inspection(store, None, "local") as memory:
            client = TestClient(inspector(memory, "once"), "http://127.0.0.1")
            client.get("/?token=once", follow_redirects=False)

            def fetch(path, name):
                client.get(path, params={"id": name}).raise_for_status()

            print(f"{'Session':<10}{'Page':<16}{SIZES[0]:>10,}{SIZES[1]:>10,}  Ratio")
            for kind, (window, _) in KINDS.items():
                for path in ("/session", "/session/step") if window else ("/session",):
                    small, large = medians({n: partial(fetch, path, f"{kind}-{n}") for n in SIZES}, 9).values()
                    print(f"{kind:<10}{path:<16}{small:>7.0f} ms{large:>7.0f} ms{large / small:>7.2f}")


if __name__ == "__main__":
    main()
