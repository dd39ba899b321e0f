"""format-1/ is a store as the first release wrote it, and format-1.json what it read there. Neither changes."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from everlog import Memory
from everlog.core.records import Record
from everlog.store import SESSIONS, open_store
from tests.support import rules, talk

HERE = Path(__file__).parent
FITTED = (*rules.FORMATS, "observed", "Group: chat", "gaps")
KINDS = (
    "settings message compaction injection checkpoint observation progress usage flush rewind retention erasure "
    "note file use consolidation spend begun ended unanswered"
).split()
KEYS = "erased speaker typed bookmark native reasoning condensed ledger parent whole".split()


def contents(store):
    logs = open_store(store)
    sessions = sorted(log.removeprefix(SESSIONS) for log in logs.changes().logs if log.startswith(SESSIONS))
    with Memory(store, audience="local") as memory, Memory(store, "tenant") as tenant:
        notes = sorted(memory.notes(archived=True), key=lambda note: note.ref)
        refs = [f"{id}#{n + 1}" for id in sessions for n in range(logs.head(SESSIONS + id).messages)]
        refs += [f"observed#o{e.head.seq}" for e in logs.read(f"{SESSIONS}observed") if e.kind == "observation"]
        refs += ["topics/plan.md", "memory/2025-01-06.md", "imported/vault/idea.md"]
        return {
            "requests": {id: memory.session(id).request() for id in FITTED},
            "live messages": {id: len(memory.session(id).messages()) for id in sessions},
            "refs": {ref: memory.get(ref).text for ref in refs},
            "notes": [[n.ref, n.text, n.state, n.scope, n.privacy, n.pinned, n.key, n.why, n.source] for n in notes],
            "history": {note.ref: [change.action for change in memory.history(note.ref)] for note in notes},
            "state": memory.state("run"),
            "tenant": [note.text for note in tenant.notes()],
        }


@pytest.fixture
def store(folder):
    return shutil.copytree(HERE / "format-1", folder)


def test_the_store_has_every_kind_of_record(store):
    events = [json.loads(line) for log in store.rglob("*.jsonl") for line in log.read_bytes().splitlines()]
    assert {event["kind"] for event in events} >= {*KINDS}
    assert {key for event in events for key in event["body"]} >= {*KEYS}
    assert {event["body"].get("level") for event in events} >= {"observation", "reflection", "era"}


def test_it_opens_whole(store, cli):
    assert contents(store) == json.loads((HERE / "format-1.json").read_text(encoding="utf-8"))
    assert cli("status", "--check", "--store", store)[0] == 0
    assert [token["name"] for token in json.loads(cli("token", "list", "--json", "--store", store)[1])] == ["ci"]


def test_its_sessions_go_on_and_all_of_it_is_found(store):
    with Memory(store) as memory:
        for format in rules.FORMATS:
            talk.work(memory.session(format), format, 4)
            rules.check(memory.session(format).context(), format)
            assert "edit money.py → ok" in rules.text(memory.session(format).context())
        assert memory.search("use make clean", exact=True, archived=True)[0].role == "user"
        assert memory.search("We indent", exact=True) == [] != memory.search("We indent", exact=True, archived=True)


def test_fields_and_kinds_from_a_later_version_are_ignored(store):
    def extended(value, key=None):
        if isinstance(value, list):
            return [extended(item) for item in value]
        if not isinstance(value, dict) or key in ("message", "omitted"):
            return value
        return {name: extended(item, name) for name, item in value.items()} | {"later": 1}

    logs = open_store(store)
    for log in logs.changes().logs:
        logs.rewrite(log, lambda event: replace(event, body=extended(event.body)))
        logs.append(log, [Record("later", {"later": 1})])

    assert contents(store) == json.loads((HERE / "format-1.json").read_text(encoding="utf-8"))
    with Memory(store, model=lambda messages: "NO_REPLY") as memory:
        memory.session("observed").compact()
        assert memory.session("observed").status().spend.model
