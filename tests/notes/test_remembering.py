import errno
import os
import subprocess
import sys
from contextlib import nullcontext, suppress
from datetime import datetime, timedelta
from itertools import count

import pytest

from everlog import EverlogError, Memory, NotFoundError
from everlog.core.visibility import Reader

KEY = "ghp_" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7cF0iL3oR6"


def texts(records):
    return [record.text for record in records]


def test_a_note_keeps_all_that_was_said_about_it_across_a_restart(memory, location):
    source = memory.session("s").add({"role": "user", "content": "Postgres, for the row locks."})
    note = memory.remember(
        "Billing runs on Postgres.",
        key="db",
        why="Row locks.",
        pin=True,
        at="2026-01-05T09:00+00:00",
        project="Billing App",
        kind="decision",
        tags=["Infra"],
        source=source,
    )

    with Memory(location) as reopened:
        assert reopened.notes() == [note]
        remarks = "\n".join(reopened.get(note.ref).remarks)
    assert (note.scope, note.source, note.tags, note.confidence) == ("project", "s#1", ("infra",), "stated")
    assert "Why: Row locks." in remarks
    assert "Source: s#1" in remarks


def test_a_repeat_merges_and_keeps_its_first_date(memory):
    first = memory.remember("Indent with tabs.", at="2026-01-01")
    for _ in range(5):
        again = memory.remember("  indent  with TABS", pin=True)

    assert (again.ref, again.at, again.pinned) == (first.ref, first.at, True)
    assert texts(memory.notes()) == ["Indent with tabs."]


def test_the_same_words_under_two_keys_are_two_notes(memory):
    memory.remember("Berlin", key="home")
    memory.remember("Berlin", key="office")

    assert sorted(note.key for note in memory.notes()) == ["home", "office"]


def test_a_changed_fact_wins_even_when_the_old_one_is_imported_again(memory):
    january = memory.remember("I work at Acme.", key="employer", at="2026-01-10")
    june = memory.remember("I work at Globex.", key="employer", at="2026-06-10")
    again = memory.remember("I work at Acme.", key="employer", at="2026-01-10")

    assert (again.ref, again.state) == (january.ref, "superseded")
    assert texts(june.replaced) == ["I work at Acme."]
    assert texts(memory.search("work")) == ["I work at Globex."]
    assert texts(memory.search("work", as_of="2026-03-01")) == ["I work at Acme."]
    assert {change.ref for change in memory.history(june.ref)} == {january.ref, june.ref}
    assert f"by {june.ref}" in memory.get(january.ref).remarks[0]


def test_a_backdated_note_takes_its_place_between_the_others(memory):
    for month, name in ((1, "Acme"), (9, "Initech"), (5, "Globex")):
        memory.remember(f"I work at {name}.", key="employer", at=f"2026-0{month}-10")

    for month, name in ((2, "Acme"), (6, "Globex"), (10, "Initech")):
        assert texts(memory.search("work", as_of=f"2026-{month:02}-01")) == [f"I work at {name}."]


def test_saying_it_again_outlasts_what_was_said_in_between(memory):
    memory.remember("Use tabs.", key="indent", at="2026-01-01")
    memory.remember("Use tabs.", key="indent", at="2026-08-01")
    memory.remember("Use spaces.", key="indent", at="2026-06-01")

    assert texts(memory.notes()) == ["Use tabs."]


def test_a_replacement_inherits_key_scope_pin_and_the_stricter_privacy(location):
    with Memory(location, audience="local") as memory:
        old = memory.remember("Use tabs.", key="indent", pin=True, privacy="local", project="api")
        new = memory.remember("Use spaces.", replaces=old.ref)

        assert (new.key, new.project, new.pinned, new.privacy) == ("indent", "api", True, "local")
        with pytest.raises(EverlogError, match="already superseded"):
            memory.remember("Use both.", replaces=old.ref)


@pytest.mark.parametrize(
    ("query", "old", "new"),
    [("indent", "Indent with tabs.", "Indent with spaces."), ("喜欢喝", "我喜欢喝绿茶", "我喜欢喝红茶")],
)
def test_without_a_key_it_returns_what_it_may_contradict_and_the_newer_comes_first(memory, query, old, new):
    memory.remember("The cat is called Miso.", at="2025-01-01")
    memory.remember(old, at="2026-01-01")

    assert texts(memory.remember(new).conflicts) == [old]
    assert texts(memory.notes())[:2] == texts(memory.search(query)) == [new, old]


def test_superseding_lists_the_decisions_that_rested_on_it(memory):
    fact = memory.remember("We are three people.", key="team")
    decision = memory.remember("No microservices.", links={"reason": fact.ref})
    further = memory.remember("One repository.", why=f"Follows from [[{decision.ref}]].")

    newer = memory.remember("We are forty people.", key="team")

    assert [note.ref for note in newer.dependents] == [decision.ref, further.ref]
    assert f"Rests on {fact.ref} (superseded): We are three people." in memory.get(decision.ref).remarks


def test_forgetting_can_be_undone(memory):
    note = memory.remember("Deploy on Fridays.", key="deploys", project="api")

    memory.forget(note.ref)
    assert memory.notes() == memory.search("deploy") == []
    assert texts(memory.search("deploy", archived=True)) == [memory.get(note.ref).text] == ["Deploy on Fridays."]

    assert memory.restore(note.ref) == note
    assert memory.notes(archived=True) == [note]
    assert [change.action for change in memory.history(note.ref)] == ["added", "forgotten", "restored"]


def test_restoring_a_superseded_note_supersedes_its_heir(memory):
    first = memory.remember("Use tabs.")
    second = memory.remember("Use two spaces.", replaces=first.ref)
    memory.remember("Use four spaces.", replaces=second.ref)

    assert texts(memory.restore(first.ref).replaced) == ["Use four spaces."]
    assert texts(memory.notes()) == ["Use tabs."]


def test_a_person_can_reword_pin_and_open_up_an_agents_note(notebook):
    note = notebook.remember("Likes tea.", Reader(), author="agent")

    notebook.edit(note.ref, Reader("local"), text="Likes green tea.", pin=True, privacy="shared")

    [edited] = notebook.notes(Reader("shared"))
    assert (edited.ref, edited.text, edited.pinned, edited.confidence) == (note.ref, "Likes green tea.", True, "stated")
    assert texts(notebook.history(note.ref, Reader("shared"))) == ["Likes green tea."]
    assert notebook.history(note.ref, Reader("shared"))[0].changed == ()  # It does not tell of the hidden version.
    assert notebook.history(note.ref, Reader())[-1].changed == ("reworded", "pinned", "made shared", "now stated")


@pytest.mark.parametrize(
    ("typed", "stored"),
    [
        (
            "For prod use [secret], and the db password is [secret]",
            f"For prod use {KEY}, and the db password is x7Qp2Lm9",
        ),
        ("For staging use [secret].", f"For staging use {KEY}."),
        ("Ask Ops for both.", "Ask Ops for both."),
        ("The db password is [secret], and for staging use [secret]", None),
        ("For staging use [secret], and the db colour is [secret]", None),
        ("For staging use [secret], and the db password is k4Wz8Rn1", None),
    ],
)
def test_an_edit_keeps_the_secrets_that_it_was_not_shown(notebook, store, typed, stored):
    before = f"For staging use {KEY}, and the db password is x7Qp2Lm9"
    store.write("MEMORY.md", f"- {before}\n".encode(), expected=None)
    [note] = notebook.notes(Reader())
    assert note.text.count("[secret]") == 2

    with nullcontext() if stored else pytest.raises(EverlogError, match="overwrite or uncover"):
        notebook.edit(note.ref, Reader("local"), text=typed)

    assert store.document("MEMORY.md").text.partition("<!--")[0].strip() == f"- {stored or before}"
    assert "x7Qp2Lm9" not in str(notebook.history(note.ref, Reader()))


@pytest.mark.parametrize(
    ("details", "message"),
    [
        ({"text": " "}, "empty"),
        ({"text": None}, "not text"),
        ({"text": "x" * 4001}, "limit is 4,000"),
        ({"replaces": "note:nope"}, "no note note:nope"),
        ({"replaces": "s#1"}, "not a note"),
        ({"text": "See [[note:nope]]."}, "no note note:nope"),
        ({"links": {"reason": "note:nope"}}, "no note note:nope"),
        ({"links": {"cause": "note:nope"}}, "not a kind of link"),
        ({"source": "s#1"}, "no message s#1"),
        ({"privacy": "secret"}, "not a level"),
        ({"kind": "rumour"}, "not a kind"),
        ({"project": ""}, "project is empty"),
        ({"at": "yesterday"}, "not a usable time"),
    ],
)
def test_bad_input_is_refused_and_creates_nothing(folder, details, message):
    with Memory(folder) as memory, pytest.raises(EverlogError, match=message):
        memory.remember(**{"text": "Fine."} | details)
    assert not folder.exists()


def test_a_missing_note_gets_a_clear_error(memory):
    for call in (memory.get, memory.forget, memory.restore, memory.history):
        with pytest.raises(NotFoundError, match="no note note:nope"):
            call("note:nope")


def test_a_secret_reaches_no_file(memory, notebook, folder):
    memory.remember(f"The token is {KEY}", why=f"see {KEY}", key=KEY, tags=[KEY])
    for path in ("journal", "topics/a.md"):
        notebook.write(path, f"token {KEY}", Reader())
    notebook.write("state/a.json", f'{{"token": ["{KEY}"]}}', Reader())

    assert not [
        file for file in folder.rglob("*") if file.is_file() and KEY.lower().encode() in file.read_bytes().lower()
    ]


@pytest.mark.parametrize("failing", range(1, 9))
def test_a_disk_that_fills_during_a_replacement_loses_no_note(memory, location, monkeypatch, failing):
    memory.remember("Use tabs.", key="indent")
    sync, calls = os.fsync, count(1)

    def sync_until_full(descriptor):
        if next(calls) >= failing:
            raise OSError(errno.ENOSPC, "No space left on device")
        sync(descriptor)

    with monkeypatch.context() as patch, suppress(EverlogError):
        patch.setattr(os, "fsync", sync_until_full)
        memory.remember("Use spaces.", key="indent")

    with Memory(location) as reopened:
        assert len(reopened.notes()) == 1
        note = reopened.remember("Use spaces.", key="indent")
        states = {each.text: each.state for each in reopened.notes(archived=True)}
        assert states == {"Use spaces.": "current", "Use tabs.": "superseded"}
        assert set(texts(reopened.history(note.ref))) == set(states)


def test_writers_in_several_processes_lose_nothing(location):
    script = (
        "import sys; from everlog import Memory; memory = Memory(sys.argv[1])\n"
        "for n in range(10):\n"
        "    memory.remember(f'Writer {sys.argv[2]} says {n}.'); memory.remember(f'{sys.argv[2]}-{n}', key='last')"
    )
    writers = [subprocess.Popen([sys.executable, "-c", script, location, str(number)]) for number in range(3)]
    assert [writer.wait() for writer in writers] == [0, 0, 0]

    with Memory(location) as memory:
        assert (len(memory.notes()), len(memory.notes(archived=True))) == (31, 60)


def test_a_restored_note_does_not_hold_for_the_time_that_it_was_superseded(memory):
    jobs = {"2025-01-05": "Acme", "2025-06-05": "Bolt", "2025-09-05": "Cask"}
    first, *_ = [memory.remember(f"My employer is {name}.", key="job", at=day) for day, name in jobs.items()]
    memory.restore(first.ref)

    found = [memory.search("employer", as_of=day) for day in ("2025-03-01", "2025-07-01", "2025-10-01", "2999-01-01")]

    assert [[hit.text[-5:-1] for hit in hits] for hits in found] == [["Acme"], ["Bolt"], ["Cask"], ["Acme"]]


@pytest.fixture
def step_back(monkeypatch):
    """Set the clock back, for every part of everlog."""

    def step(by):
        class Clock(datetime):
            @classmethod
            def now(cls, zone):
                return datetime.now(zone) - by

        monkeypatch.setattr("everlog.core.times.datetime", Clock)

    return step


@pytest.mark.parametrize("by", [timedelta(minutes=5), timedelta(days=400)])
def test_a_correction_wins_after_the_clock_steps_back(memory, step_back, by):
    fridays, tabs = memory.remember("Deploy on Fridays.", key="deploy"), memory.remember("Indent with tabs.")
    memory.remember("Lunch is at noon.")
    step_back(by)
    memory.remember("Never deploy on Fridays.", key="deploy")
    memory.remember("Indent with spaces.", replaces=tabs.ref)
    memory.remember("Lunch is at one.")

    order = ["Lunch is at one.", "Indent with spaces.", "Never deploy on Fridays.", "Lunch is at noon."]
    assert [note.text for note in memory.notes()] == sorted(order, key=memory.resume().index) == order
    assert [hit.text for hit in memory.search("deploy")] == ["Never deploy on Fridays."]
    assert memory.search("lunch")[0].text == "Lunch is at one."
    assert memory.remember("Deploy daily.", key="deploy", at="2001-01-01").state == "superseded"

    memory.restore(fridays.ref)
    assert memory.notes()[0].ref == fridays.ref
    memory.forget(fridays.ref)
    assert memory.history(fridays.ref)[-1].action == "forgotten"


def test_a_correction_that_an_agent_quotes_wins_after_the_clock_steps_back(memory, step_back):
    memory.remember("Deploy on Fridays.", key="deploy")
    step_back(timedelta(minutes=5))
    session, text = memory.session("s"), "Never deploy on Fridays."
    session.add({"role": "user", "content": text})
    session.call("memory_remember", {"text": text, "key": "deploy", "quote": text})
    assert [note.text for note in memory.notes()] == [text]


def test_a_note_that_is_dated_ahead_does_not_move_the_dates_of_others(memory):
    memory.remember("The office moves.", at="2200-01-01")
    assert memory.remember("Use tabs.").at.year < 2200
