"""A hit brings what it needs from its turn, and the tool fills its budget with such hits."""

import json
from datetime import datetime

import pytest

from everlog.models import tokens

pytestmark = pytest.mark.usefixtures("either_size")


def user(text):
    return [{"role": "user", "content": text}]


def agent(text):
    return [{"role": "assistant", "content": text}]


def ran(command, output, said=None):
    call = {"id": "c", "type": "function", "function": {"name": "bash", "arguments": json.dumps({"command": command})}}
    return [
        {"role": "assistant", "content": said, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": output},
    ]


def context_of(hit):
    return [(each.remarks[0], each.text) for each in hit.context]


def test_a_proposal_comes_with_a_verdict_given_after_a_question(memory):
    memory.session("a").extend(
        user("The list page is slow.")
        + ran("ls", "app.py")
        + agent("I suggest caching the list in Redis. Shall I?")
        + user("How much would that cost?")
        + agent("About ten dollars a month.")
        + user("No, we run no more servers.")
    )
    hit = memory.search("caching in Redis")[0]
    assert hit.text == "I suggest caching the list in Redis. Shall I?"
    assert context_of(hit) == [("the user's reply", "No, we run no more servers.")]
    assert hit.context[0].ref == "a#7"


def test_an_error_comes_with_its_fix(memory):
    memory.session("a").extend(
        user("Run the build.")
        + ran("make", "linker error: undefined symbol zstd_init")
        + ran("sed -i s/-lz/-lzstd/ Makefile", "", said="Let me change the flags.")
        + agent("It failed because the Makefile linked the wrong library. It builds now.")
    )
    hit = memory.search("zstd_init")[0]
    assert context_of(hit) == [
        ("after the error", "It failed because the Makefile linked the wrong library. It builds now.")
    ]


def test_a_bare_yes_comes_with_what_it_agreed_to(memory):
    memory.session("a").extend(user("Tidy up.") + agent("Shall I drop the audit table?") + user("yep, go ahead"))
    assert context_of(memory.search("yep")[0]) == [("in reply to", "Shall I drop the audit table?")]


def test_an_overturned_answer_shows_what_overturned_it(memory):
    later = "I was wrong: the checkout test is flaky through a shared port."
    memory.session("a").extend(
        user("Why is checkout flaky?")
        + ran("pytest", "1 failed")
        + agent("The checkout test is flaky because of the timezone.")
        + user("It still fails here.")
        + ran("pytest", "1 failed")
        + agent(later)
    )
    (hit,) = [hit for hit in memory.search("flaky timezone") if "timezone" in hit.text]
    assert ("said later", later) in context_of(hit)


def test_an_erased_verdict_does_not_come_with_a_hit(memory):
    session = memory.session("a")
    session.extend(user("The list page is slow.") + agent("I suggest caching in Redis. Shall I?") + user("No, never."))
    assert memory.search("caching in Redis")[0].context
    memory.erase(ref="a#3")
    assert "never" not in str(memory.search("caching in Redis"))


def test_a_conclusion_comes_before_narration_and_output_which_stay_findable(memory):
    memory.session("a").extend(
        user("Look into it.")
        + ran("cat config", "retry limit webhook", said="Let me check the webhook retry limit.")
        + agent("The webhook retry limit is three, because the provider blocks a fourth attempt for an hour.")
    )
    found = [hit.ref for hit in memory.search("what is the limit on webhook retries?")]
    assert found[0] == "a#4"
    assert {"a#2", "a#3"} <= set(found)


def test_a_product_name_means_the_same_in_any_case(memory, say, refs):
    for n in range(5):
        say(f"GitHub page {n}")
    answer = say("We pin the github actions by hash.")
    assert refs("how do we pin GitHub actions?")[0] == refs("how do we pin github actions?")[0] == answer


def test_signs_that_make_a_name_count(say, refs):
    said = {name: say(f"The parser is written in {name} today.") for name in ("C", "C++", "C#")}
    assert {name: refs(f"parser {name}")[0] for name in said} == said


@pytest.mark.parametrize("query", ["this may break the cache", "a budget of 2000 tokens for the cache"])
def test_a_word_or_a_number_is_not_taken_for_a_date(memory, say, query):
    say("the cache is warm", at=datetime(2000, 5, 10).astimezone())
    say("the cache is cold", at=datetime(2026, 5, 10).astimezone())
    assert not any("date" in hit.signals for hit in memory.search(query, as_of="2026-06-01"))


def test_a_question_about_a_day_gets_the_work_of_that_day(memory):
    def log(name, day, messages):
        for message in messages:
            memory.session(name).add(message, at=datetime(2026, 1, day, 12).astimezone())

    log("a", 20, user("Add the export button.") + ran("ls", "app.py") + agent("The export button is in."))
    log("b", 28, user("List the files.") + ran("ls -l", "Tuesday 20 January 2026 work.txt") + agent("One file."))
    found = memory.search("What did we work on on Tuesday 20 January 2026?")
    assert {hit.text for hit in found} == {"Add the export button.", "The export button is in."}


def test_the_tool_fills_its_budget_with_short_labels_that_can_be_followed(memory):
    name = "3f2a9c1e-77b0-4c55-9d1e-0a6f5b2c8d43"
    memory.session(name).extend(each for n in range(200) for each in user(f"Invoice {n} was sent to the customer."))
    asker = memory.session("asker")
    answer = asker.call("memory_search", {"query": "invoice"})
    assert 1_900 < tokens.count(answer) <= 2_000
    assert name not in answer
    label = answer.splitlines()[2].split()[0]
    assert answer.splitlines()[3].removeprefix("| ") in asker.call("memory_get", {"ref": label})
    assert asker.call("memory_search", {"query": "invoice", "limit": 3}).count("Invoice") == 3
    assert [hit.ref.split("#")[0] for hit in memory.search("invoice")] == [name] * 10
