"""Whatever only reads takes the start of a session's id."""

import random
import uuid

import pytest

from everlog import Memory, NotFoundError
from everlog.core.visibility import Reader
from everlog.log.session_ids import SessionIds
from everlog.store import open_store

PARENT = "b6b20c21-d3cb-42a4-9a55-bb2dbb2212e4"
TWIN = "b6b20c21-e000-42a4-9a55-bb2dbb2212e4"
CHILD = f"{PARENT}-agent-a1b2c3d4e5f6a7b8c"


def begin(location, *ids, audience="private", agent=None):
    with Memory(location, audience=audience) as memory:
        for id in ids:
            memory.session(id, agent=agent).add({"role": "user", "content": f"The walrus is in {id}"})


def test_a_prefix_reads_and_an_exact_id_wins(location, memory, cli):
    begin(location, PARENT, CHILD, "billing", "billing-2")
    assert memory.get("b6b2#1").ref == f"{PARENT}#1"
    assert memory.get("b6b2-agent-a1#1").ref == memory.get(f"{PARENT}-ag#1").ref == f"{CHILD}#1"
    assert memory.get("billing#1").ref == "billing#1"
    assert [hit.ref for hit in memory.search("walrus", session="b6b2")] == [f"{PARENT}#1"]
    assert PARENT in memory.session("asking").call("memory_search", {"query": "walrus", "session": "b6b2"})
    for command in (["get", "b6b2#1"], ["search", "walrus", "--session", "b6b2"], ["explain", "b6b2"]):
        assert f"walrus is in {PARENT}" in cli(*command, "--store", location)[1]


@pytest.mark.parametrize("typed", ["b6b2", "nothing"])
def test_an_ambiguous_or_unknown_session_gets_the_candidates(location, memory, cli, typed):
    begin(location, PARENT, TWIN)
    asking = memory.session("asking")
    commands = (["get", f"{typed}#1"], ["search", "walrus", "--session", typed], ["explain", typed])
    messages = [cli(*command, "--store", location)[2] for command in commands]
    messages.append(asking.call("memory_search", {"query": "walrus", "session": typed}))
    messages.append(asking.call("memory_get", {"ref": f"{typed}#1"}))
    assert all(PARENT in message and TWIN in message for message in messages), messages
    assert memory.search("walrus", session=typed) == []


def test_a_hidden_session_changes_no_answer(location, memory):
    begin(location, PARENT)
    ids = SessionIds(open_store(location))

    def answers():
        with pytest.raises(NotFoundError) as unknown:
            memory.get(f"{TWIN}#1")
        return memory.get("b6b2#1").ref, ids.label(PARENT, Reader()), str(unknown.value)

    before = answers()
    begin(location, TWIN, "b6b2", audience="local")
    assert answers() == before
    assert ids.label(PARENT, Reader("local")) == "b6b20c21-d"


def test_nothing_that_writes_or_erases_takes_a_prefix(location, memory):
    begin(location, PARENT)
    for target in ({"session": "b6b2"}, {"ref": "b6b2#1"}):
        assert memory.erase(**target).not_found
    assert memory.session("b6b2").add({"role": "user", "content": "Hello"}) == "b6b2#1"
    assert "walrus" in memory.get(f"{PARENT}#1").text


def test_every_label_resolves_back(location):
    rng = random.Random(1)
    parents = [str(uuid.UUID(int=rng.getrandbits(128) >> rng.choice([0, 40]))) for _ in range(12)]
    children = [f"{rng.choice(parents)}-agent-{rng.getrandbits(rng.choice([8, 64])):017x}" for _ in range(12)]
    named = ["billing", "support-agent-1", "a long name with spaces in it, one", "a long name with spaces in it, two"]
    everyone = [PARENT, CHILD, f"{CHILD}-agent-1", *parents, *children, *named]
    begin(location, *everyone)
    ids = SessionIds(open_store(location))
    labels = [ids.label(id, Reader()) for id in everyone]
    assert [ids.resolve(label, Reader()) for label in labels] == everyone
    assert labels[:2] == ["b6b20c21", "b6b20c21-agent-a1b2c3d4"]
    assert "billing" in labels
