"""Search, get and the list of notes agree on who sees a record, and damage lets nobody see more."""

import re

import pytest

from everlog import EverlogError, Memory, NotFoundError
from tests.support import talk

WRITES = {
    "an agent's journal entry": ("memory_write", {}),
    "an agent's note": ("memory_remember", {"scope": "agent"}),
    "a session's note": ("memory_remember", {"scope": "session"}),
    "a global note": ("memory_remember", {"scope": "global"}),
}
SEEN_BY = {
    "an agent's journal entry": {"writer", "same agent", "program as the agent", "owner"},
    "an agent's note": {"writer", "same agent", "program as the agent", "owner"},
    "a session's note": {"writer", "owner"},
    "a global note": {"writer", "same agent", "other agent", "program as the agent", "program", "owner"},
}


@pytest.mark.parametrize("record", WRITES)
def test_search_and_get_agree_for_every_reader(memory, location, record):
    tool, options = WRITES[record]
    answer = memory.session("writer", agent="a").call(tool, {"text": "Feed the quokka.", **options})
    ref = re.search(r"note:\w+|memory/\S+\.md:\d+", answer)[0]

    def by_tools(session):
        found = session.call("memory_search", {"query": "quokka"})
        return "Feed" in found, "Feed" in session.call("memory_get", {"ref": ref})

    def by_library(memory, **agent):
        found = bool(memory.search("quokka", **agent))
        assert not ref.startswith("note:") or bool(memory.notes(**agent)) == found
        try:
            return found, "Feed" in memory.get(ref, **agent).text
        except NotFoundError:
            return found, False

    with Memory(location, audience="local") as owner:
        seen = {
            "writer": by_tools(memory.session("writer")),
            "same agent": by_tools(memory.session("second", agent="a")),
            "other agent": by_tools(memory.session("third", agent="b")),
            "group": by_tools(memory.session("group", agent="a", audience="shared")),
            "program as the agent": by_library(memory, agent="a"),
            "program": by_library(memory),
            "owner": by_library(owner),
        }
    assert seen == {reader: (reader in SEEN_BY[record],) * 2 for reader in seen}


DAMAGE = {
    "edited": lambda line: line.replace(b"2000", b"2500"),
    "cut": lambda line: line[:60] + b"\n",
    "zeroed": lambda line: bytes(len(line) - 1) + b"\n",
    "deleted": lambda line: b"",
}


def damaged_session(folder, damage="edited", line=0, messages=1, **settings):
    with Memory(folder, audience="local") as memory:
        memory.remember("My salary is 91000.")
        memory.session("s", window=2000, **settings).extend([talk.user("The wombat is ill.")] * messages)
    log = folder / "records/sessions/s.jsonl"
    lines = log.read_bytes().splitlines(keepends=True)
    lines[line] = DAMAGE[damage](lines[line])
    log.write_bytes(b"".join(lines))


def told(session):
    session.add(talk.user("What is the salary?"))
    return str(session.context()) + session.call("memory_search", {"query": "salary"}) + session.call("memory_resume")


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_group_with_damaged_settings_gets_no_private_note_and_the_cause_is_reported(folder, damage):
    damaged_session(folder, damage, audience="shared")
    for settings in ({}, {"window": 3000}, {}):  # Storing another setting does not make the guess certain.
        with Memory(folder) as memory:
            session = memory.session("s", **settings)
            assert "91000" not in told(session)
            assert any("settings of session s were damaged" in each for each in session.status().problems)


@pytest.mark.parametrize("length", [20, 200, -20])
def test_a_group_whose_log_is_cut_short_in_its_settings_gets_no_private_note(folder, length):
    with Memory(folder) as memory:
        memory.remember("The salary is 91000.", pin=True)
        memory.session("s", audience="shared")
    log = folder / "records/sessions/s.jsonl"
    log.write_bytes(log.read_bytes()[:length])
    with Memory(folder) as memory:
        session = memory.session("s")
        assert session.add(talk.user("Hello.")) == "s#1" and "91000" not in told(session)
        assert any("settings of session s were damaged" in each for each in session.status().problems)
        assert "91000" in told(memory.session("s", audience="private"))


def test_a_private_session_with_damaged_settings_shows_a_group_nothing_until_it_is_mended(folder):
    damaged_session(folder, audience="private")
    with Memory(folder) as memory, Memory(folder, audience="shared") as group:
        for path in ("topics/pets.md", "state/pets.json"):
            assert "Wrote" in memory.session("s").call("memory_write", {"path": path, "text": '"wombat"'})
            with pytest.raises(NotFoundError):
                group.get(path)
        assert not group.search("wombat")
        for settings in ({}, {"audience": "shared"}):
            with pytest.raises(EverlogError, match="would see more"):
                group.session("s", **settings)
        assert "91000" in told(memory.session("s", audience="private"))


def test_a_local_session_with_damaged_settings_stays_local(folder):
    damaged_session(folder, audience="local")
    with Memory(folder) as memory, Memory(folder, audience="local") as owner:
        owner.session("s").add(talk.user("The wombat is better."))
        assert not memory.search("wombat") and len(owner.search("wombat")) == 2
        with pytest.raises(EverlogError, match="would see more"):
            memory.session("s", audience="private")
        with pytest.raises(EverlogError, match="is fixed"):
            owner.session("s", audience="private")


def test_a_session_with_nothing_but_damaged_settings_asks_for_its_audience(folder):
    damaged_session(folder, messages=0, audience="local")
    with Memory(folder, audience="local") as owner:
        with pytest.raises(EverlogError, match="Open it with its `audience`"):
            owner.session("s").add(talk.user("The wombat is ill."))
        owner.session("s", audience="local").add(talk.user("The wombat is ill."))
        assert [hit.privacy for hit in owner.search("wombat")] == ["local"]


def test_an_agents_requests_are_not_opened_to_others_by_damage(folder, cli):
    damaged_session(folder, audience="private", agent="a")
    assert cli("explain", "s", "--store", folder, "--audience", "private")[0] == 1
    assert cli("explain", "s", "--store", folder)[0] == 0
