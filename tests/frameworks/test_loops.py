import asyncio
import itertools
import json
import re
import subprocess
import sys
import threading

import pytest

from everlog import Memory, formats
from everlog.log.session_log import SessionLog
from tests.frameworks import drivers
from tests.support import rules

FRAMEWORKS = [drivers.OpenAIAgents, drivers.LangChain, drivers.PydanticAI]
ALL = [*FRAMEWORKS, drivers.AnthropicMemoryTool]
WINDOW = 8_000


def auditor(reads_files):
    """Reads 150 parts for each request, then looks up what it saw at the start."""
    parts = itertools.count(1)

    def script(messages):
        last = rules.text(messages[-1])
        if found := re.search(r"<everlog-found>.*listens on port (\d+)", last, re.S):
            return f"It is {found[1]}."
        if "Which port" in last:
            return "memory_search", {"query": "gateway port"}
        if (part := next(parts)) % 151 == 0:
            return "Done."
        if reads_files:
            return "memory", {"command": "view", "path": f"/memories/part{part}.txt"}
        return "read", {"part": part}

    return script


@pytest.mark.slow
@pytest.mark.parametrize("driver", ALL)
def test_300_steps_with_a_restart_stay_valid_in_budget_and_cached(location, serve, monkeypatch, driver):
    provider = serve(auditor(driver not in FRAMEWORKS), WINDOW)
    threads = set()
    head = SessionLog.head

    def watched(log):
        threads.add(threading.current_thread())
        return head(log)

    async def run(*texts):
        with Memory(location) as memory:
            agent = driver(memory, window=WINDOW, recall=False)
            with monkeypatch.context() as patch:
                patch.setattr(SessionLog, "head", watched)
                return [await agent.say(text) for text in texts][-1]

    with Memory(location) as memory:
        for part in range(1, 302) if driver not in FRAMEWORKS else ():
            memory.session("s").call("memory_write", {"path": f"topics/part{part}.txt.md", "text": drivers.read(part)})
    assert asyncio.run(run("Audit the first half, and never change a file.")) == "Done."
    assert asyncio.run(run("Now the second half.", "Which port was it?")) == "It is 48213."

    with Memory(location) as memory:
        session = memory.session("s")
        views = [formats.read(message) for message in session.messages()]
        compactions = session.status().compactions
    assert sum(len(view.calls) for view in views) == sum(len(view.results) for view in views) == 301
    assert sum(view.role == "user" for view in views) == 3
    sent = [formats.messages_of(request) for request in provider.requests]
    assert (
        not provider.refusals and "48213" not in rules.text(sent[-2]) and "never change a file" in rules.text(sent[-1])
    )
    assert all(
        rules.size(m) + rules.count(json.dumps(r["tools"])) <= WINDOW
        for m, r in zip(sent, provider.requests, strict=True)
    )
    breaks = sum(after[: len(before)] != before for before, after in itertools.pairwise(sent))
    assert breaks == compactions > 3
    assert threads and threading.main_thread() not in threads, "the store was used on the event loop"


def test_each_adapter_logs_the_same_conversation_alike_and_leaves_the_frameworks_history_whole(location, serve):
    logs = []
    for driver in FRAMEWORKS:
        replies = iter([("read", {"part": 1}), "First.", "Second."])
        serve(lambda messages, replies=replies: next(replies))

        async def run(agent):
            return [await agent.say("ok"), await agent.say("ok")]

        with Memory(location, driver.__name__) as memory:
            agent = driver(memory)
            assert asyncio.run(run(agent)) == ["First.", "Second."]
            assert len(getattr(agent, "history", range(6))) == 6
            views = [formats.read(message) for message in memory.session("s").messages()]
        logs.append(
            [(v.role, v.text, v.calls, [r.text for r in v.results]) for v in views if v.text or v.calls or v.results]
        )
    assert logs[0] == logs[1] == logs[2] and [text for _, text, *_ in logs[0]] == [
        "ok",
        "",
        "",
        "First.",
        "ok",
        "Second.",
    ]


@pytest.mark.parametrize("driver", ALL)
def test_the_example_runs_and_remembers(location, serve, monkeypatch, driver):
    serve(lambda messages: "In April." if re.search("April.*When does", rules.text(messages), re.S) else "Noted.")
    monkeypatch.setenv("EVERLOG_STORE", location)
    done = subprocess.run([sys.executable, drivers.EXAMPLES / driver.example], capture_output=True, text=True)
    assert done.stdout == "Noted.\nIn April.\n", done.stderr


@pytest.mark.parametrize(
    ("module", "package", "extra"),
    [
        ("openai_agents", "agents", "openai-agents"),
        ("langchain", "langchain", "langchain"),
        ("pydantic_ai", "pydantic_ai", "pydantic-ai"),
        ("anthropic", "anthropic", "anthropic"),
    ],
)
def test_a_missing_extra_names_the_install_command(module, package, extra):
    script = f"import sys; sys.modules['{package}'] = None; import everlog.integrations.frameworks.{module}"
    assert (
        f'pip install ".[{extra}]"'
        in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    )
