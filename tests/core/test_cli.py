import json
import re

import pytest

from tests.support import rules, talk


@pytest.fixture
def run(tmp_path):
    steps = [m for n in range(12) for m in talk.step("anthropic", "read", {"path": f"p{n}.py"}, talk.listing(f"p{n}"))]
    edit = talk.step("anthropic", "edit", {"path": "money.py"}, "Updated.")
    messages = [talk.user("Fix it."), *edit, *steps, *talk.turn("anthropic", "Done.")]
    (tmp_path / "run.json").write_text(json.dumps({"format": "anthropic", "messages": messages}))
    return tmp_path / "run.json"


def test_replay_shows_size_compactions_cache_and_cost(cli, run):
    code, out, _ = cli("replay", run, "--window", 4_000)
    (result,) = json.loads(cli("replay", run, "--window", 4_000, "--json")[1])
    assert code == 0 and "28 anthropic messages and 14 model calls" in out
    assert out.count("▲") - 1 == result["compactions"] > 1 and f"{result['cost']:.0%} of sending everything" in out
    assert result["largest"] <= 4_000 < result["requests"][-1]["whole_history"]


def test_a_replay_that_never_compacts_costs_what_sending_everything_does(cli, run):
    (result,) = json.loads(cli("replay", run, "--window", 100_000, "--json")[1])
    assert result["compactions"] == 0 and result["cost"] == pytest.approx(1, abs=0.01)


def test_explain_says_why_each_part_is_there_and_what_replaced_the_rest(cli, run, location):
    cli("replay", run, "--window", 4_000, "--store", location)
    code, out, _ = cli("explain", "replay-1", "--at", 27, "--store", location)
    assert code == 0 and re.search(r"replay-1#1 +task .* the opening task", out)
    left_out = r"Left out: replay-1#2-\d+\. Of the digest's lines, these cite a ref among them:"
    assert re.search(left_out + r"\n  edit money.py → ok \(#3\)", out)
    rules.check(
        json.loads(cli("explain", "replay-1", "--at", 27, "--json", "--store", location)[1])["request"]["messages"],
        "anthropic",
    )
    assert "from 1 to 28" in cli("explain", "replay-1", "--at", 99, "--store", location)[2]


def test_get_prints_the_text_alone_and_cannot_steer_the_terminal(cli, memory, location):
    memory.session("s").extend([talk.user("before"), talk.user("red \x1b[31m é")])
    assert cli("get", "s#2", "--store", location)[:2] == (0, "red \\x1b[31m é\n")
    assert cli("get", "s#2", "--around", 1, "--store", location)[1].startswith("before\nred")
    assert json.loads(cli("get", "s#2", "--json", "--store", location)[1])["text"] == "red \x1b[31m é"


def test_get_history_reaches_a_notes_earlier_texts(cli, memory, location):
    memory.remember("Indent with tabs.", key="indent")
    note = memory.remember("Indent with spaces.", key="indent")
    assert re.search("tabs.*spaces", cli("get", note.ref, "--history", "--store", location)[1], re.S)


@pytest.mark.parametrize(
    "arguments", [("get", "nonsense"), ("get", "s#1"), ("explain", "s"), ("replay", "missing.json")]
)
def test_a_failure_is_one_message_and_a_non_zero_exit(cli, location, arguments):
    code, out, err = cli(*arguments, "--store", location)
    assert (code, out) == (1, "") and re.fullmatch(r"everlog: .+\n", err)


def test_a_command_s_help_says_more_than_its_summary(cli):
    assert "cannot be undone" in " ".join(cli("erase", "--help")[1].split())


def test_an_argument_that_could_not_be_decoded_is_not_stored(cli, memory, location):
    code, _, err = cli("remember", "caf\udcc3\udca9", "--store", location)
    assert code == 1 and "UTF-8" in err and memory.notes() == []
