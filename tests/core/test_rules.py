"""The design's rules 1 to 5, on generated conversations and windows."""

import json
import random
import re

import pytest

from everlog import Memory
from tests.support import rules, talk

WORDS = (
    "invoice rounding ledger refund 東京 naïve cache_key src/app/main.py ERR_CONN_42 </everlog-history> the a".split()
)


def prose(rng, most):
    size = int(most ** rng.random())
    return " ".join(rng.choice(WORDS) + "\n" * (rng.random() < 0.1) for _ in range(size)) + f" mark{rng.random()}"


def arrivals(rng, format, calls):
    """What follows a model turn: results in any order, some missing, and perhaps the user."""
    answers = [(id, prose(rng, 3_000)) for id, _, _ in calls if rng.random() < 0.93]
    rng.shuffle(answers)
    answers += [("never_called", prose(rng, 50))] * (rng.random() < 0.04)
    cut = rng.randint(0, len(answers))
    batches = [talk.results(format, *answers[:cut]), talk.results(format, *answers[cut:])]
    if not answers or rng.random() < 0.15:
        batches.insert(rng.randint(0, 2), [talk.user(prose(rng, 400))])
    return [message for batch in batches for message in batch]


@pytest.mark.parametrize("format", rules.FORMATS)
@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 6))])
def test_every_request_is_valid_fits_only_grows_and_can_be_rebuilt(location, cli, format, seed):
    rng = random.Random(seed)
    window = rng.choice([700, 1_500, 4_000])
    added = [talk.system("Be brief."), talk.user(prose(rng, 2_000))]
    thinking, sent, previous, cycle = rules.Thinking(), {}, [], 0
    with Memory(location) as memory:
        session = memory.session("run", format=format, window=window)
        session.extend(added)
        for n in range(40):
            request = session.context()
            rules.check(request, format)
            thinking.check(request)
            assert rules.size(request) <= window
            assert request[: len(previous)] == previous or session.status().compactions > cycle
            previous, cycle, sent[len(added)] = request, session.status().compactions, json.dumps(session.request())

            if rng.random() < 0.2:
                with Memory(location) as restarted:
                    assert json.dumps(restarted.session("run").context()) == json.dumps(request)
            ids = [f"call_{k}" if seed % 2 else f"call_{n}_{k}" for k in range(rng.choice([0, 1, 1, 1, 3]))]
            calls = [(id, rng.choice(["read", "write"]), {"path": f"f{n}.py", "text": prose(rng, 900)}) for id in ids]
            turn = talk.turn(format, prose(rng, 200), calls, think=rng.random() < 0.7)
            thinking.written(turn[0], request)
            news = turn + arrivals(rng, format, calls)
            session.extend(news)
            added += news

        assert cycle > 0
        assert session.messages() == added
        through = int(re.search(r"Messages up to #(\d+)", rules.text(session.context()))[1])
        shown = rules.text(session.context())
        for number, message in enumerate(added, 1):
            for mark in re.findall(r"mark0\.\d+", rules.text(message)):
                assert mark in memory.get(f"run#{number}").text
                assert mark in shown or number <= through or f"run#{number}" in shown
    for at in rng.sample(sorted(sent), 3):
        assert (
            json.dumps(json.loads(cli("explain", "run", "--at", at, "--request", "--store", location)[1])) == sent[at]
        )


@pytest.mark.parametrize("format", rules.FORMATS)
def test_parallel_and_unfinished_calls_fit_at_every_budget(memory, format):
    calls = [(id, "read", {"path": f"{id}.py"}) for id in "abc"]
    transcript = [talk.user("Compare the files.")]
    transcript += talk.turn(format, "Reading.", calls, think=True) + talk.results(
        format, *[(i, talk.listing(i)) for i in "cab"]
    )
    transcript += talk.turn(format, None, calls, think=True) + talk.results(
        format, *[(i, talk.listing(i * 2)) for i in "ca"]
    )
    for window in range(250, 4_400, 230):
        session = memory.session(f"w{window}", format=format, window=window)
        session.extend(transcript)
        request = session.context()
        rules.check(request, format)
        assert rules.size(request) <= window
        assert rules.text(request).count("No result was recorded") <= 1
        assert session.messages() == transcript
