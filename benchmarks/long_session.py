"""One very long session through a small window, with a scripted model. It fails if a guarantee does.

python -m benchmarks.long_session [--messages 50000] [--window 8000]
"""

import argparse
import json
import re
import statistics
import tempfile
import time
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path

from everlog import Memory, Session
from everlog.condense.summaries import Condensed, SummaryLimits, tokens_in
from everlog.core.settings import ModelSettings
from everlog.log.session_log import SessionLog
from everlog.models.tokens import count
from everlog.store import open_store
from tests.condense.scripted import Scripted, configure, exchange, summaries, wait
from tests.support import rules, talk

FACT = "The spare key to the Lisbon office is behind the blue kiln."
LEVELS = ("observation", "reflection", "era")
START = datetime(2026, 1, 1, 9, tzinfo=UTC)


def run(location: str, messages: int, window: int) -> dict[str, object]:
    model, tally, waits, quarters = Scripted(), Counter[str](), [], []
    configure(location, daily_tokens=0)
    with Memory(location, model=model, embedder="none") as memory:
        session = memory.session("long", window=window, recall=False)
        session.extend([talk.system("You track orders."), *exchange(0)])
        fact = session.add(talk.user(FACT), at=START)
        number, previous = 4, []
        while number < messages:
            start = time.perf_counter()
            request = session.context()
            waits.append(time.perf_counter() - start)
            rules.check(request, "openai")
            assert rules.size(request) <= window, "a request is over its window"
            tally.update(requests=1, prefix_breaks=request[: len(previous)] != previous)
            previous = request
            wait(memory)
            number += _step(session, number, tally["requests"])
            if number >= messages * (len(quarters) + 1) / 4:
                quarters.append(sum(count(sent) for given in model.given.values() for sent in given))
                _check_caps(location, window)
        assert tally["prefix_breaks"] == session.status().compactions, "the prefix changed between compactions"
        memory.sync()
        assert memory.search("Where is the spare key to the Lisbon office?")[0].ref == fact
        path = _walk(memory, rules.text(previous))
    by_quarter = [later - earlier for earlier, later in zip([0, *quarters], quarters, strict=False)]
    assert max(by_quarter) < 1.5 * min(by_quarter), f"the model's input is not linear: {by_quarter}"
    return {
        "messages": number,
        **tally,
        **{level: len(summaries(location, "long", level)) for level in LEVELS},
        "model_calls": model.calls,
        "model_input_by_quarter": by_quarter,
        "refs_to_first_day": len(path),
        "context_median_ms": round(1000 * statistics.median(waits), 2),
    }


def _step(session: Session, number: int, turn: int) -> int:
    """Add the model's turn and what answers it: a tool's result for two turns in three, else the user."""
    if turn % 3:
        output = talk.listing(f"order{turn}", 4)
        added = talk.step("openai", "read", {"path": f"orders/{turn}.py"}, output)
    else:
        added = exchange(turn)[::-1]
    for message in added:
        session.add(message, at=START + timedelta(minutes=5 * number))
    return len(added)


def _check_caps(location: str, window: int) -> None:
    log = SessionLog(open_store(location), "long")
    state, sizes = Condensed.at(log, log.head()), SummaryLimits(window, ModelSettings())
    for level in LEVELS:
        assert tokens_in(state.at_level(level), count) <= sizes.cap(level), f"the {level} level is over its cap"


def _walk(memory: Memory, context: str) -> list[str]:
    """From the era summary in the context, follow the oldest source of each summary down to the words."""
    path = ["long" + re.findall(r"Era (#o\d+)", context)[0]]
    while "#o" in path[-1]:
        path.append(re.findall(r"Made from (long#[o\d-]+)", memory.get(path[-1]).text)[0])
    assert FACT in memory.get(path[-1]).text
    return path


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--messages", type=int, default=50_000)
    parser.add_argument("--window", type=int, default=8_000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps(run(str(Path(folder, "store")), arguments.messages, arguments.window), indent=2))
