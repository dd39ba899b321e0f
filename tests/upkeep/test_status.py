import json
from contextlib import closing
from datetime import timedelta

import pytest

from everlog import Memory
from everlog.core.records import Record
from everlog.core.times import now
from everlog.store import open_store
from tests.support.talk import user
from tests.upkeep.helpers import spread


def test_an_empty_store_says_what_to_do_and_is_not_created(cli, folder):
    code, out, _ = cli("status", "--check", "--store", folder)
    assert code == 0 and "everlog import" in out and not folder.exists()


def test_it_shows_five_layers_and_the_sessions_last_spoken_in(cli, memory, location):
    _, asking = spread(memory)
    memory.session("old").add(user("Hello."), at="2001-01-01")
    memory.remember("Use tabs.", pin=True)
    code, out, _ = cli("status", "--check", "--json", "--store", location)
    found = json.loads(out)
    sizes = {layer["name"]: layer["size"] for layer in found["layers"]}
    assert (code, found["problems"], found["failed_hooks"]) == (0, [], [])
    assert list(sizes) == ["working", "session", "condensed", "durable", "retrieval"]
    assert sizes["working"] == {"tokens in the latest session": asking.status().tokens}
    assert sizes["session"] == {"sessions": 3, "messages": 17}
    assert (sizes["durable"]["notes"], sizes["durable"]["pinned"], sizes["durable"]["journal days"]) == (2, 1, 1)
    assert [session["id"] for session in found["sessions"]] == ["asking", "first", "old"]


def test_it_says_when_consolidation_is_due(cli, location):
    with closing(open_store(location)) as store:
        store.append("history", [Record("consolidation", {}, written=now() - timedelta(days=2))])
    assert "Consolidation is due" in cli("status", "--store", location)[1]
    cli("consolidate", "--store", location)
    assert "Consolidation is due" not in cli("status", "--store", location)[1]


def lines(change):
    return lambda data: b"".join(change(data.splitlines(keepends=True)))


@pytest.mark.parametrize(
    ("path", "damage", "cause"),
    [
        ("records/sessions/s.jsonl", lambda data: data.replace(b'"b"}', b""), "damaged line at byte"),
        ("records/sessions/s.jsonl", lines(lambda old: old[:2] + old[3:]), "between events 2 and 4"),
        ("records/sessions/s.jsonl", lines(lambda old: old[:3] + old[2:]), "event 3 follows event 3"),
        ("records/sessions/s.jsonl", lambda data: data.replace(b'"what"', b'"whom"'), "damaged line at byte"),
        ("records/history.jsonl", lambda data: data.replace(b'"text"', b'"test"'), "damaged line at byte"),
        ("MEMORY.md", lambda data: data.replace(b'"id"', b"id"), "damaged everlog comment"),
        ("MEMORY.md", lambda data: data + b"\xff", "not UTF-8"),
        ("state/a.json", lambda data: data[:-3], "not valid JSON"),
    ],
)
def test_check_names_damage_and_fails(cli, folder, path, damage, cause):
    with Memory(folder) as memory:
        memory.remember("Use tabs.")
        session = memory.session("s")
        session.extend(user(text) for text in "abcd")
        session.context()
        session.call("memory_write", {"path": "state/a.json", "text": "[1]"})
    (folder / path).write_bytes(damage((folder / path).read_bytes()))
    code, out, err = cli("status", "--check", "--store", folder)
    assert code == 1 and cause in out + err and "none is damaged" not in out
