"""format-1b/ is a store as the second release wrote it, and format-1b.json what it read there. Neither changes.

It is still format 1, with the kinds and fields that the first release does not know and passes over.
"""

import hashlib
import json
import shutil
from pathlib import Path

import pytest

from everlog import Memory
from everlog.admin import AdminMemory
from everlog.context.explain.step import explain
from tests.support import rules, talk

HERE = Path(__file__).parent
SESSIONS = ("diet", "dinner", "lint-0", "day-0", "day-1")
KINDS = {"detail", "dismissal", "journaled", "settled", "shortened", "suggestions", "unfolded"}
KEYS = {"attaches", "reasons", "replaces_prompt", "result_tokens", "tools", "warns_at"}


def contents(store):
    def fingerprint(id, at):
        request = explain(memory.inspect(id), at).request
        return hashlib.sha256(json.dumps(request, sort_keys=True).encode()).hexdigest()[:8]

    with AdminMemory(store, audience="local") as memory:
        listed = {id: memory.session(id).summary() for id in SESSIONS}
        lives = sorted(log.stem for log in store.glob("records/life-*.jsonl"))
        return {
            "sessions": {id: [each.title, each.metadata, each.project, each.messages] for id, each in listed.items()},
            "requests": {id: " ".join(fingerprint(id, n + 1) for n in range(listed[id].messages)) for id in SESSIONS},
            "accounts": [memory.get(f"{life}#o1").text for life in lives],
            "tools": [tool["function"]["name"] for tool in memory.session("diet").tools()],
        }


@pytest.fixture
def store(folder):
    return shutil.copytree(HERE / "format-1b", folder)


def test_the_store_has_every_new_kind_of_record(store):
    events = [json.loads(line) for log in store.rglob("*.jsonl") for line in log.read_bytes().splitlines()]
    assert {event["kind"] for event in events} >= KINDS and {key for event in events for key in event["body"]} >= KEYS


def test_it_opens_whole(store, cli):
    assert contents(store) == json.loads((HERE / "format-1b.json").read_text(encoding="utf-8"))
    assert cli("status", "--check", "--store", store)[0] == 0
    assert [token["name"] for token in json.loads(cli("token", "list", "--json", "--store", store)[1])] == ["shop"]


def test_what_was_dismissed_replaced_or_stored_once_stays_so(store):
    with Memory(store) as memory:
        said = [each.text for each in memory.about()]
        assert "I'm vegetarian." in said and "I never eat peanuts." not in said
        assert [each.kind for each in memory.suggestions()] == ["instruction"]
        session = memory.session("diet")
        assert session.add(talk.user("Again."), id="request-1") == "diet#2"
        talk.work(session, "openai", 4)
        rules.check(context := session.context(), "openai")
        assert "plan is Pro" in rules.text(context) and "plan is Free" not in rules.text(context)
