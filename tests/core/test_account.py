"""The journal's entry for a window reads as what happened."""

import re
import subprocess
import sys
from datetime import date

import pytest

from everlog import Memory
from everlog.context.ledger.account import account
from everlog.core.times import local_day, now
from everlog.core.visibility import Reader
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


def journal(memory, day=None):
    entries = memory._space.notebook.journal(day or local_day(now()), Reader())
    return [entry.text for entry in entries]


def test_a_short_session_leaves_an_entry_when_the_memory_is_closed(location):
    with Memory(location) as memory:
        memory.session("s").extend(WORK)
        memory.session("idle").extend([talk.user("Hello!"), *talk.turn("openai", "Hi there!")])
    with Memory(location) as memory:
        kinds = [entry.partition(" (")[0] for entry in journal(memory)]
    assert kinds == ["asked", "concluded", "proposed", "decided", "changed", "failed", "concluded", "left open"]


def test_a_session_of_one_process_a_turn_is_told_once_and_keeps_what_was_agreed_to(location):
    for messages in (WORK[:4], WORK[4:], []):
        with Memory(location) as memory:
            memory.session("s").extend(messages)
            memory.session("s").context()
    with Memory(location) as memory:
        memory.session("s").compact()
        assert journal(memory)[:6] == [
            "asked (s#1): Refunds in yen are one off. Please find out why.",
            'failed (s#3): `pytest -x tests/test_refunds.py` → "FAILED test_yen"',
            "concluded (s#4): The cause is that `round_minor` assumes two decimals.",
            "left open (s#4): Shall I look them up by currency?",
            "proposed (s#4): Shall I look them up by currency?",
            "decided (s#5): yes",
        ]
        assert len(journal(memory)) == 10


@pytest.mark.parametrize(("ending", "is_written"), [("", True), ("os._exit(0)", False)])
def test_a_program_that_never_closes_is_told_at_its_exit_or_by_the_next_session(folder, ending, is_written):
    program = f"import os, everlog; everlog.Memory({str(folder)!r}).session('s').extend({WORK!r}); {ending}"
    subprocess.run([sys.executable, "-W", "error", "-c", program], check=True)
    with Memory(folder) as memory:
        assert bool(journal(memory)) == is_written
        memory.session("next").add(talk.user("Hello!"))
        memory.session("next").context()
        memory.sync()
        assert len(journal(memory)) == 8


def test_an_entry_has_the_day_of_its_messages_and_goes_with_an_erase(memory):
    memory.session("s").extend([talk.user("2+2?"), *talk.turn("openai", "It makes four.")], at="2024-03-05T12:00")
    memory.sync()
    assert journal(memory, date(2024, 3, 5)) == ["asked (s#1): 2+2?", "concluded (s#2): It makes four."]
    memory.erase(session="s")
    memory.sync()
    assert journal(memory, date(2024, 3, 5)) == []
