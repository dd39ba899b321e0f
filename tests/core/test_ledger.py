"""No line of the ledger may claim a success that the result does not show."""

import json

import pytest

from tests.support import rules, talk

EDIT = "edit", {"path": "app/money.py", "old": "a", "new": "b"}
COMMIT = "bash", {"command": 'cd /srv/shop && git commit -am "Round by minor unit" | tail -3'}
RUNNING = "Chunk ID: 0525c0\nProcess running with session ID 55480\nOutput:\n"


def ledger(memory, *steps, format="openai"):
    session = memory.session("s", format=format, window=6_000)
    session.extend([talk.user("Go."), *(message for step in steps for message in step)])
    talk.work(session, format, 12)
    session.compact()
    return rules.text(session.context())


@pytest.mark.parametrize(
    ("call", "output", "line"),
    [
        (EDIT, "Successfully replaced text in app/errors.py.", "edit app/money.py → ok (#3)"),
        (EDIT, "The file app/money.py has been updated.", "edit app/money.py → ok (#3)"),
        (EDIT, "Could not find the exact text.", '→ FAILED: "Could not find the exact text."'),
        (EDIT, "Error: old text not found", '→ FAILED: "Error: old text not found"'),
        (EDIT, "The file was not updated.", '→ "The file was not updated."'),
        (EDIT, "Updated 0 files", '→ "Updated 0 files"'),
        (EDIT, "Updated 2 files, but one failed", '→ "Updated 2 files, but one failed"'),
        (EDIT, "Saved.\nError: the disk is full", '→ "Saved. Error: the disk is full"'),
        (EDIT, "Der Zugriff wurde verweigert", '→ "Der Zugriff wurde verweigert"'),
        (EDIT, "", "edit app/money.py → no output"),
        (EDIT, '{"success": false, "message": "updated nothing"}', "edit app/money.py → FAILED"),
        (EDIT, json.dumps({"output": "Success. Updated:\nM a", "metadata": {"exit_code": 0}}), "→ ok"),
        (
            COMMIT,
            "[main 3f2a9c1] Round by minor unit\n 1 file changed",
            'git commit "Round by minor unit" → ok: "3f2a9c1"',
        ),
        (COMMIT, "nothing to commit, working tree clean", '→ "nothing to commit, working tree clean"'),
        (COMMIT, "hook says no\n\nCommand exited with code 1", '→ FAILED: "hook says no"'),
        (COMMIT, RUNNING, "→ started, end not seen"),
        (("bash", {"command": "mv old.py new.py"}), "", "bash `mv old.py new.py` → no output"),
        (
            ("bash", {"command": "pytest | tail"}),
            "FAILED test_a.py\nDone in 2s",
            '`pytest | tail` → "FAILED test_a.py"',
        ),
        (
            ("charge_card", {"note": "for shoes", "card": "card_7480"}),
            "Declined",
            "charge_card card_7480 for shoes → FAILED",
        ),
    ],
)
def test_a_line_says_what_the_result_showed(memory, call, output, line):
    assert line in ledger(memory, talk.step("openai", *call, output))


def test_the_formats_own_error_flag_outweighs_the_words(memory):
    step = talk.step("anthropic", *EDIT, "Updated successfully")
    step[1]["content"][0]["is_error"] = True
    assert "edit app/money.py → FAILED" in ledger(memory, step, format="anthropic")


def test_a_running_process_ends_as_a_later_poll_shows(memory):
    ended = "Process exited with code 0\nOutput:\n[main 3f2a9c1] Round by minor unit"
    polls = [talk.step("openai", "write_stdin", {"session_id": 55480}, output) for output in (RUNNING, ended)]
    assert '"Round by minor unit" → ok: "3f2a9c1" (#7)' in ledger(memory, talk.step("openai", *COMMIT, RUNNING), *polls)


def test_a_reused_call_id_gives_each_call_its_own_outcome(memory):
    first = talk.step("openai", "edit", {"path": "a.py"}, "Error: no", id="same")
    second = talk.step("openai", "edit", {"path": "b.py"}, "Updated.", id="same")
    text = ledger(memory, first, second)
    assert "edit a.py → FAILED" in text and "edit b.py → ok" in text


def test_repeats_merge_without_hiding_a_failure(memory):
    steps = [talk.step("openai", *EDIT, output) for output in ("Updated.", "Error: no", "Updated.")]
    assert "edit app/money.py ×3 (1 failed) → ok (#7)" in ledger(memory, *steps)


def test_a_call_that_was_never_answered_says_so(memory):
    assert "edit app/money.py → no result recorded" in ledger(
        memory, talk.turn("openai", None, [("x", *EDIT)]), [talk.user("Stop")]
    )


def test_old_changes_roll_up_and_keep_failures_apart(memory):
    steps = [
        talk.step("openai", "edit", {"path": f"src/f{n}.py"}, "Error: no" if n == 1 else "Updated.") for n in range(80)
    ]
    text = ledger(memory, *steps)
    assert all(f"f{n}.py" in text for n in range(80))
    assert "Earlier, edit (FAILED): f1.py\n" in text
