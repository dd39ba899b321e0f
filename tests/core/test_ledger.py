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
    assert "  edit (FAILED): f1.py (#5)\n" in text


@pytest.mark.parametrize(
    "output",
    [
        "Conflict: the record was updated by someone else. Reload and retry.",
        "Rate limit exceeded. Try again when the previous job is done.",
        "The file must be saved before it can be renamed.",
        "Insufficient funds. Balance last updated 3 May.",
        "The user doesn't want to proceed with this tool use.",
        "success=False message='the disk is full'",
        "ok: false",
        "Successfully connected, write blocked",
    ],
)
def test_a_refusal_that_has_a_word_of_success_in_it_is_quoted(memory, output):
    text = ledger(memory, talk.step("openai", *EDIT, output))
    assert f'edit app/money.py → "{output}"' in text and "money.py (changed" not in text


def test_a_commit_does_not_vouch_for_the_push_behind_it(memory):
    output = "[main 3f2a9c1] Round; rm nothing\n ! [rejected] main -> main (fetch first)"
    step = talk.step("openai", "bash", {"command": 'git commit -m "Round; rm nothing" && git push | cat'}, output)
    assert 'git commit "Round; rm nothing", and `git push | cat` → "! [rejected] main' in ledger(memory, step)


@pytest.mark.parametrize(
    ("name", "arguments", "is_change"),
    [
        ("run_query", {"sql": "DELETE FROM orders"}, True),
        ("run_query", {"sql": "SELECT 1 FROM orders"}, False),
        ("add_to_list", {"item": "orders"}, True),
        ("get_or_create", {"name": "orders"}, True),
        ("mcp__search__post_status", {"text": "orders"}, True),
        ("get_booking", {"name": "orders"}, False),
    ],
)
def test_a_change_is_told_by_its_verb(memory, name, arguments, is_change):
    assert (f"\n  {name} " in ledger(memory, talk.step("openai", name, arguments, "3 rows"))) == is_change


def test_a_call_that_happens_to_hold_a_process_id_is_not_a_poll(memory):
    steps = talk.step("openai", *COMMIT, RUNNING), talk.step("openai", "delete_user", {"id": 55480}, "User gone")
    text = ledger(memory, *steps)
    assert "started, end not seen" in text and 'delete_user 55480 → "User gone"' in text


def test_a_result_that_comes_after_its_call_was_dropped_still_ends_its_line(memory):
    ledger(memory, talk.turn("openai", None, [("slow", "send_payment", {"to": "acct_7"})]), [talk.user("Go on.")])
    assert 'send_payment acct_7 → FAILED: "Declined"' in ledger(memory, talk.results("openai", ("slow", "Declined")))


@pytest.mark.parametrize("format", ["anthropic", "responses"])
def test_a_call_that_the_provider_made_is_in_the_ledger(memory, format):
    use = {"type": "mcp_tool_use", "id": "m", "name": "delete_repo", "input": {"repo": "shop_v1"}}
    hosted = {
        "anthropic": {
            "role": "assistant",
            "content": [use, {"type": "mcp_tool_result", "tool_use_id": "m", "content": "Gone"}],
        },
        "responses": {"type": "mcp_call", "name": "delete_repo", "arguments": '{"repo": "shop_v1"}', "output": "Gone"},
    }
    assert 'delete_repo shop_v1 → "Gone"' in ledger(memory, [hosted[format]], format=format)


def test_a_secret_that_only_its_key_marks_stays_out_of_the_digest_and_the_journal(memory):
    secret = "Xk9fT2" + "qLm8Zr4w"
    text = ledger(memory, talk.step("openai", "create_user", {"user": "admin", "password": secret}, "Created"))
    assert "create_user" in text and "create_user" in memory.resume() and secret not in text + memory.resume()
