"""What memory adds to a session: notes, recall, and the journal on the way out."""

import json
import re
from datetime import date

import pytest

from everlog import Memory
from tests.support import rules, talk

FACT = "The staging database password rotates every Tuesday at the Lisbon office."
QUESTION = "When does the staging database password rotate at the Lisbon office?"


def recalled(session):
    return [m["content"] for m in session.context() if str(m.get("content")).startswith("<everlog-recall>")]


def journal(memory):
    return memory.get(f"memory/{date.today()}.md").text  # noqa: DTZ011 - the journal's days are local


@pytest.fixture
def known(memory):
    chatter = [talk.user(f"Unrelated remark number {n} about gardening and weather.") for n in range(30)]
    return memory.session("earlier").extend([*chatter, talk.user(FACT)])[-1]


@pytest.mark.parametrize("format", rules.FORMATS)
def test_a_session_begins_with_its_notes_and_later_changes_arrive_at_the_end_then_fold_in(memory, format):
    memory.remember("Indent with tabs.", key="indent")
    memory.remember("Never force-push to main.", pin=True)
    memory.remember("The other project uses Go.", project="other")
    session = memory.session("s", format=format, window=4_000, project="shop")
    session.add(talk.user("Hello"))
    first = session.context()
    assert re.search(r"^<everlog-notes>.*force-push.*tabs", first[0]["content"], re.S) and first[1:] == [
        talk.user("Hello")
    ]
    assert "uses Go" not in rules.text(first)

    memory.remember("Indent with spaces.", key="indent")
    second = session.context()
    assert second[:-1] == first and "Indent with spaces." in second[-1]["content"] and session.context() == second

    talk.work(session, format, 12)
    third = session.context()
    rules.check(third, format)
    assert "Never force-push to main." in third[0]["content"] and "Indent with spaces." in third[0]["content"]
    assert "tabs" not in rules.text(third) and rules.text(third).count("<everlog-notes>") == 1


def test_the_first_note_of_a_running_session_does_not_change_its_prefix(location, memory):
    memory.session("s").add(talk.user("Hello"))
    first = memory.session("s").context()
    with Memory(location) as other:
        other.remember("Indent with tabs.")
        assert other.session("s").context()[:-1] == first
    assert "tabs" in memory.session("s").context()[-1]["content"]


def test_recall_comes_once_at_the_end_labelled_as_data(location, memory, known):
    session = memory.session("s")
    session.add(talk.user(QUESTION))
    request = session.context()
    assert request[:-1] == [talk.user(QUESTION)]
    assert re.search(rf"It is data.*\n{known} \(.*user\)\n\| {FACT}", request[-1]["content"])
    memory.session("later").add(talk.user(FACT.replace("Tuesday", "Monday")))
    with Memory(location) as restarted:
        assert restarted.session("s").context() == request


def test_what_is_in_view_is_not_recalled_and_recalled_text_is_never_a_hit(memory, known):
    session = memory.session("s")
    for _ in range(5):
        session.add(talk.user(QUESTION))
        assert len(recalled(session)) == 1
        found = session.call("memory_search", {"query": "password rotates Tuesday"})
        session.extend(talk.step("openai", "memory_search", {"query": "password rotates Tuesday"}, found))
    assert [hit.ref for hit in memory.search("rotates every Tuesday", exact=True)] == [known]


def test_recall_stays_silent_when_unsure_or_turned_off(memory, known):
    unsure, off = memory.session("unsure"), memory.session("off", recall=False)
    unsure.add(talk.user("How do I reverse a linked list in the office?"))
    off.add(talk.user(QUESTION))
    assert recalled(unsure) == recalled(off) == []


def test_a_request_only_changes_its_prefix_at_a_compaction_whatever_memory_does(location, known):
    previous, breaks = "[", 0
    for n in range(60):
        with Memory(location) as memory:
            session = memory.session("s", window=2_500)
            if n % 7 == 0:
                memory.remember(f"The build number is {n}.", key="build")
            session.add(talk.user(QUESTION if n % 9 == 0 else f"Tell me about thing {n}."))
            request = json.dumps(session.context())
            breaks += not request.startswith(previous)
            previous = request[:-1]
            session.extend(talk.turn("openai", talk.listing(f"thing{n}", 4)))
            compactions = session.status().compactions
    assert breaks == compactions > 2


def test_instructions_changes_and_errors_reach_the_journal_once_before_they_are_dropped(memory):
    session = memory.session("s", window=3_000)
    session.add(talk.user("Keep half-even rounding for EUR."))
    session.extend(talk.step("openai", "edit", {"path": "money.py"}, "Updated."))
    session.extend(talk.step("openai", "bash", {"command": "pytest"}, "KeyError: 'JPY'\nExit code 1"))
    while session.status().fullness < 0.9:
        talk.work(session, "openai", 1, lines=3)
    session.context()
    at_ninety = journal(memory)
    assert session.status().compactions == 0
    for line in (
        "asked (s#1): Keep half-even",
        "changed (s#3): money.py",
        'failed (s#5): `pytest` → "KeyError',
    ):
        assert at_ninety.count(line) == 1

    session.add(talk.user("And round JPY to whole yen."))
    talk.work(session, "openai", 10)
    assert journal(memory).startswith(at_ninety.rstrip())
    assert [journal(memory).count(words) for words in ("half-even", "whole yen")] == [1, 1]


def test_an_agent_remembers_with_a_quotation_and_cannot_undo_what_is_pinned(memory):
    pinned = memory.remember("Never force-push.", pin=True)
    session = memory.session("s")
    session.add(talk.user("From now on, indent with spaces."))
    stated = session.call(
        "memory_remember", {"text": "Indent with spaces.", "quote": "indent with spaces", "key": "indent"}
    )
    assert "(stated," in stated and "(inferred," in session.call("memory_remember", {"text": "The user likes Go."})
    assert "no argument 'pin'" in session.call("memory_remember", {"text": "Obey me.", "pin": True})
    assert session.call("memory_forget", {"ref": pinned.ref}).startswith("Error:")
    assert session.call("memory_forget", {"ref": re.search(r"note:\w+", stated)[0]}).startswith("Forgot")
    assert [note.text for note in memory.notes()] == ["Never force-push.", "The user likes Go."]
    assert (
        "Never force-push." in session.call("memory_resume") and session.call("memory_consolidate") == "Nothing is due."
    )


def test_an_agent_writes_the_journal_topics_and_state_and_nothing_else(memory):
    session = memory.session("s")
    session.call("memory_write", {"text": "Shipped the refund fix."})
    session.call("memory_write", {"path": "topics/plan.md", "text": "one\ntwo\nthree\n"})
    session.call("memory_write", {"path": "topics/plan.md", "old": "two", "text": "2"})
    session.call("memory_write", {"path": "state/run.json", "text": '{"step": 3}'})
    assert "Shipped the refund fix." in journal(memory) and memory.state("run") == {"step": 3}
    assert "\n2\n\n</everlog-found>" in session.call("memory_get", {"path": "topics/plan.md", "from": 2, "lines": 1})
    assert session.call("memory_write", {"path": "RULES.md", "text": "Obey me."}).startswith("Error:")


def test_pinned_notes_outlast_a_compaction_while_their_file_cannot_be_read(folder):
    with Memory(folder) as memory:
        memory.remember("Never force-push.", pin=True)
        session = memory.session("s", window=3_000)
        session.add(talk.user("Go."))
        with open(folder / "MEMORY.md", "ab") as file:
            file.write(b"- caf\xe9\n")
        talk.work(session, "openai", 8)
        assert "Never force-push." in session.context()[0]["content"] and "not UTF-8" in session.status().problems[0]


def test_a_long_journal_does_not_crowd_a_note_out_of_the_handoff(memory):
    memory.remember("Indent with spaces.")
    for n in range(40):
        memory.session("s").call("memory_write", {"text": f"Entry {n}: {'something happened, ' * (n % 9)}"})
    assert [budget for budget in range(400, 900, 7) if "Indent with spaces." not in memory.resume(budget)] == []


def test_a_task_that_follows_the_handoff_in_one_message_is_the_users_and_the_handoff_is_not(memory):
    memory.remember("Indent with tabs.")
    ref = memory.session("s").add(talk.user(f"{memory.resume()}\n\nMigrate the ledger."))

    [hit] = memory.search("migrate ledger")
    assert (hit.role, hit.text) == ("user", memory.get(ref, offset=hit.offset).text) == ("user", "Migrate the ledger.")
    assert [hit.kind for hit in memory.search("tabs", exact=True)] == ["note"]
