"""The journal's entry for a window reads as what happened."""

import re

import pytest

from everlog.context.ledger.account import account
from everlog.core.times import local_day, now
from everlog.log.speakers import parse_all
from everlog.models.tokens import estimate
from tests.support import talk

WORK = [
    talk.user("Refunds in yen are one off. Please find out why."),
    *talk.step("openai", "bash", {"command": "pytest -x tests/test_refunds.py"}, "FAILED test_yen\nExit code 1"),
    *talk.turn("openai", "The cause is that `round_minor` assumes two decimals. Shall I look them up by currency?"),
    talk.user("yes"),
    *talk.step("openai", "edit", {"path": "billing/money.py"}, "Updated."),
    *talk.step("openai", "bash", {"command": "chmod +x check.sh"}, ""),
    *talk.step("openai", "edit", {"path": "billing/refunds.py"}, "Updated."),
    *talk.step("openai", "bash", {"command": "pytest tests"}, "41 passed"),
    *talk.step("openai", "bash", {"command": "mypy billing"}, "money.py:3: error: no such name\nExit code 1"),
    *talk.turn("openai", "Yen refunds are now exact, and 41 tests pass. Should invoices use the same rule?"),
]


def journal_after(memory, messages):
    session = memory.session("s")
    session.extend(messages)
    session.compact()
    text = memory.get(f"memory/{local_day(now())}.md").text
    return re.findall(r"\d\d:\d\d (.*?)(?: <!--.*)?$", text, re.M)


def test_work_is_told_without_its_chores_and_the_failures_that_were_put_right(memory):
    assert journal_after(memory, WORK) == [
        "asked (s#1): Refunds in yen are one off. Please find out why.",
        "concluded (s#4): The cause is that `round_minor` assumes two decimals.",
        "proposed (s#4): Shall I look them up by currency?",
        "decided (s#5): yes",
        "changed (s#7-11): money.py, refunds.py",
        'failed (s#15): `mypy billing` → "money.py:3: error: no such name"',
        "concluded (s#16): Yen refunds are now exact, and 41 tests pass.",
        "left open (s#16): Should invoices use the same rule?",
    ]


def test_of_a_chat_only_the_subject_and_what_the_user_told_are_kept(memory):
    said = ["Hi there!", "What can one see in Porto?", "Cool, thanks a lot!", "I am allergic to nuts.", "And by night?"]
    chat = [message for words in said for message in (talk.user(words), *talk.turn("openai", "Happy to help."))]
    assert journal_after(memory, chat) == [
        "asked (s#3): What can one see in Porto?",
        "said (s#7): I am allergic to nuts.",
    ]


def test_erasing_one_edit_takes_the_line_that_sums_it_up(memory):
    journal_after(memory, WORK)
    assert "money.py, refunds.py" in memory.resume()
    memory.erase(ref="s#7")
    assert "money.py, refunds.py" not in memory.resume()


@pytest.mark.parametrize(("budget", "kinds"), [(0, set()), (100, {"asked", "changed", "concluded", "left open"})])
def test_a_small_budget_is_kept_and_has_one_line_of_each_kind(memory, budget, kinds):
    session = memory.session("s")
    session.extend(WORK)
    log = session._log
    lines = account("s", parse_all(log, reversed(list(log.messages_back()))), budget, estimate)
    assert {line.kind for line in lines} == kinds and estimate("\n".join(map(str, lines))) <= budget
