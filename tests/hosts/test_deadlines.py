"""The real command with its real deadlines. A busy machine may use them up, so these assert what holds either way."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import locket
import pytest

from everlog.integrations.hosts.hooks.handlers import HANDLERS
from everlog.integrations.importing.capture import capture
from everlog.store import open_store
from tests.importing.samples import live, said

HUNG = 60
"""Seconds after which a hook counts as never ending."""


def run(host, event, **fields):
    """Whatever happened, a hook exits 0 and prints nothing but what a host accepts."""
    process = host.process(event)
    answer = json.loads(process.communicate(host.given(**fields), timeout=HUNG)[0] or "{}")
    assert process.returncode == 0
    assert answer.keys() <= {"systemMessage", "hookSpecificOutput"}
    assert answer.get("hookSpecificOutput", {"hookEventName": event})["hookEventName"] == event
    return answer


def test_every_event_ends_in_time_or_says_so_and_nothing_is_lost(host, memory):
    memory.remember("Indent with tabs.")
    for event in HANDLERS:
        host.says(event)
        before = said(open_store(host.store))
        answer = run(host, event, prompt="Go on.", agent_transcript_path=str(host.path))
        if "systemMessage" in answer:
            assert "ran out of time" in answer["systemMessage"]
        else:
            assert len(said(open_store(host.store))) > len(before)
            assert ("Indent with tabs." in str(answer)) == (event == "SessionStart")
    capture(open_store(host.store), host.path)
    assert said(open_store(host.store)) == list(HANDLERS)


def test_hooks_that_race_through_a_backlog_store_it_in_order_and_once(host):
    texts = [f"{number:<1000}" for number in range(4_000)]
    for number, text in enumerate([*texts[:5], "withdrawn", *texts[5:]]):
        host.says(text, parentUuid="u5" if number == 6 else f"u{number}")
    for _ in range(2):
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda event: run(host, event), ["PostToolUse", "Stop"]))
        stored = [text for text in said(open_store(host.store)) if text != "withdrawn"]
        assert stored == texts[: len(stored)]
    capture(open_store(host.store), host.path)
    assert live(open_store(host.store)) == texts


@pytest.mark.parametrize("event", ["UserPromptSubmit", "Stop", "PreCompact"])
def test_a_lock_that_is_never_released_is_given_up(host, folder, event):
    host.says("one")
    capture(open_store(folder), host.path)
    host.says("two")
    with ExitStack() as held:
        for lock in (folder / "records/locks").glob("*.lock"):
            held.enter_context(locket.lock_file(lock))
        problem = run(host, event, prompt="Go on.")["systemMessage"]
    assert "busy" in problem or "ran out of time" in problem
    assert capture(open_store(folder), host.path).added == 1
    assert said(open_store(folder)) == ["one", "two"]


def test_input_that_never_ends_is_given_up(host):
    with host.process("PreCompact") as process:
        assert process.wait(HUNG) == 0
        assert "ran out of time" in json.load(process.stdout)["systemMessage"]
