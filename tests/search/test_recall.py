"""What memory says unasked."""

import logging
import re
from itertools import count

import pytest

from everlog import Memory, NotFoundError
from everlog.core.settings import SearchSettings
from tests.support import talk

ALLERGY, ASKS_FOR_IT = "I'm allergic to peanuts.", "Any snack without peanuts?"
_serial = count()


def told(memory, prompt, speaker=None, **settings):
    """The recalled lines in the first request of a new session."""
    session = memory.session(f"asking{next(_serial)}", **settings)
    session.add(talk.user(prompt), speaker=speaker)
    request = "\n".join(message["content"] for message in session.context())
    memory.erase(session=session.id)
    return re.findall(r"(?m)^\| (.*)", request.partition("<everlog-recall>")[2])


@pytest.fixture
def reopened(location):
    """Opens the store with the default embedder, as one short process after another would."""
    pytest.importorskip("onnxruntime", reason="The default model's runtime has no wheel for this Python or system.")
    return lambda: Memory(location, embedder=SearchSettings().embedder)


def test_statements_reach_the_requests_that_they_bear_on_and_no_others(reopened):
    said = ["I'm vegetarian. What's a good podcast?", "We indent with tabs in all our Python.", "I'm bored today."]
    for number, text in enumerate(said):
        with reopened() as memory:
            memory.session(f"s{number}").add(talk.user(text))
    with reopened() as memory:
        assert told(memory, "Book me a restaurant for tonight.") == ["I'm vegetarian."]
        assert told(memory, "Write a function that parses a date.") == [said[1]]
        for idle in ("What is the capital of Peru?", "fix the tests", "yes", "Thanks!"):
            assert told(memory, idle) == []


def test_a_changed_fact_is_shown_last(reopened):
    old, new = "I live in Lisbon.", "We finally settled in Porto last month."
    with reopened() as memory:
        memory.session("b").add(talk.user(new), at="2026-03-01")
        memory.session("a").add(talk.user(old), at="2026-01-01")
    with reopened() as memory:
        assert told(memory, "Which city do I live in?") == [old, new]


def test_with_no_embedder_a_statement_has_to_share_a_word_and_the_newer_comes_last(memory, say):
    say(ALLERGY)
    say("I live in Lisbon.", at="2026-01-01")
    say("I moved to Porto.", at="2026-03-01")
    assert told(memory, ASKS_FOR_IT) == [ALLERGY]
    assert told(memory, "Book me a restaurant.") == []
    assert told(memory, "Where do I live?") == ["I live in Lisbon.", "I moved to Porto."]


def test_a_statement_comes_with_its_ref_and_date_and_the_reason_is_logged(memory, say, caplog):
    ref = say(ALLERGY, at="2026-01-05T12:00")
    session = memory.session("later")
    session.add(talk.user(ASKS_FOR_IT))
    with caplog.at_level(logging.DEBUG, "everlog.recall"):
        assert f"{ref} (2026-01-05, user)\n| {ALLERGY}" in session.context()[-1]["content"]
    assert f"Recalled {ref}: " in caplog.text and "peanuts" not in caplog.text


def test_in_a_group_a_statement_belongs_to_its_speaker(memory, say):
    say(ALLERGY, speaker="Ada")
    assert told(memory, "Any peanuts?", speaker="Ada") == told(memory, "Peanuts for Ada?", speaker="Bo") == [ALLERGY]
    assert told(memory, "Buy some peanuts.", speaker="Bo") == []


def test_a_statement_stays_in_its_project_and_one_from_no_project_reaches_all(memory, say):
    say("We always use pnpm.", project="shop")
    say(ALLERGY)
    assert told(memory, "Install lodash with pnpm.", project="shop") == ["We always use pnpm."]
    assert told(memory, "Install lodash with pnpm.", project="blog") == []
    assert told(memory, ASKS_FOR_IT, project="blog") == [ALLERGY]
    assert [each.text for each in memory.about("blog")] == [ALLERGY] and len(memory.about()) == 2


def test_privacy_rewind_and_erase_reach_a_statement(memory, location, say):
    say(ALLERGY, "health")
    assert told(memory, ASKS_FOR_IT, audience="shared") == []
    with Memory(location, audience="shared") as group:
        assert group.about() == []
    memory.session("health").rewind("#0")
    assert told(memory, ASKS_FOR_IT) == memory.about() == []
    say(ALLERGY)
    assert told(memory, ASKS_FOR_IT) == [ALLERGY]
    memory.erase("allergic to peanuts")
    assert told(memory, ASKS_FOR_IT) == [] and "peanuts" not in str(memory.about())


def test_what_do_you_know_about_me_has_an_answer_everywhere(memory, say, cli, location):
    say(f"{ALLERGY} What time is it?")
    say("Proofread this: I live in Oslo.")
    assert told(memory, "What do you know about me?") == [ALLERGY]
    for shown in (memory.resume(), memory.session("s").call("memory_resume"), cli("about", "--store", location)[1]):
        assert ALLERGY in shown and "Oslo" not in shown.partition("<everlog-handoff>")[0]


def test_a_dismissal_lasts_through_a_new_index_and_an_export(memory, say, cli, location, tmp_path):
    ref = say(f"{ALLERGY} I live in Porto.")
    say(ALLERGY)
    wrong = next(each for each in memory.about() if each.text == ALLERGY)
    assert cli("about", "--dismiss", wrong.id, "--store", location)[0] == 0
    assert cli("reindex", "--store", location)[0] == 0
    memory.export(tmp_path / "all.zip")
    assert cli("import", tmp_path / "all.zip", "--store", tmp_path / "copy")[0] == 0
    with Memory(tmp_path / "copy") as copy:
        for each in (memory, copy):
            assert [statement.text for statement in each.about()] == ["I live in Porto."]
            assert "peanuts" not in str(told(each, "Am I allergic to peanuts?"))
            assert ref in [hit.ref for hit in each.search("peanuts")]


def test_the_agent_dismisses_by_ref_and_a_wrong_id_names_the_remedy(memory, say):
    ref = say(ALLERGY)
    assert not memory.session("s").call("memory_forget", {"ref": ref}).startswith("Error")
    assert memory.about() == []
    for id in ("nowhere#1", f"{ref}~0000", "12345678"):
        with pytest.raises(NotFoundError, match="lists those"):
            memory.dismiss(id)


@pytest.fixture
def coded(memory, say):
    """Past coding sessions: chatter, and one with a request, narration, a call and a conclusion."""
    for number in range(30):
        say(f"Tidy module{number} and explain its layout.")
    session = memory.session("past")
    session.add(talk.user("Delete the invoice exporter's cache folder."))
    session.extend(talk.turn("openai", "Let me look at the invoice exporter's cache folder."))
    session.extend(talk.step("openai", "bash", {"command": "ls invoice/exporter/cache"}, "a.tmp"))
    session.extend(talk.turn("openai", cause := "The invoice exporter hangs because its cache folder holds a lock."))
    return cause


def test_a_conclusion_is_recalled_and_an_old_request_narration_and_a_call_are_not(memory, coded):
    assert told(memory, "Speed up the invoice exporter and its cache folder.") == [coded]


def test_the_usual_wording_of_an_instruction_comes_up_when_it_is_left_out(memory, say):
    for text in ("push and open a draft PR", "commit, push, draft PR please", "push it and make a draft PR"):
        assert told(memory, "push and create a PR") == []
        say(text)
    assert told(memory, "push and create a PR") == ["push and open a draft PR"]
    assert told(memory, "push, and raise a draft PR") == []


def test_remarks_on_the_task_at_hand_are_not_kept_as_facts_about_the_user(reopened):
    rules = ["Always rebase before you push.", "We use Poetry for packaging."]
    remarks = ["ruff is unhappy", "our nightly job fell over", "load_rows now replaces read_table in the exporter"]
    with reopened() as memory:
        memory.session("s", project="shop").extend(map(talk.user, remarks + rules))
        memory.sync()
        assert sorted(each.text for each in memory.about(project="shop")) == rules
