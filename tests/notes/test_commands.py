import json
import re

import pytest


@pytest.fixture
def run(cli, location):
    def invoke(*arguments):
        code, out, err = cli(*arguments, "--store", location)
        assert (code, err) == (0, "")
        return out

    return invoke


def test_remember_says_what_it_replaced_and_what_to_check(run):
    fact = json.loads(run("remember", "We are three.", "--key", "team", "--json"))["ref"]
    run("remember", "No microservices.", "--reason", fact, "--tag", "design", "--tag", "team")

    out = run("remember", "We are forty.", "--key", "team")

    assert re.search(f"It replaces:\n  {fact}  We are three.*check them:.*No microservices", out, re.S)
    assert "in the history only" in run("remember", "We are two.", "--key", "team", "--at", "2020-01-01")
    assert "It may contradict" in run("remember", "Some microservices.")


def test_forget_names_the_command_that_undoes_it(run):
    ref = json.loads(run("remember", "Ring the \x1b[31m bell.", "--json"))["ref"]

    out = run("forget", ref)

    assert "\x1b" not in out
    assert "bell" not in run("resume")
    run(*out.splitlines()[-1].partition("everlog ")[2].split())
    assert "bell" in json.loads(run("resume", "--json"))["text"]


def test_consolidate_explains_itself(run):
    run("remember", "The lift is out of order.", "--at", "2020-01-01")

    assert re.search("Would retire note:.*lift.*\n  It went unused", run("consolidate", "--dry-run"))
    assert len(json.loads(run("consolidate", "--json"))["retired"]) == 1
    assert run("consolidate") == "Nothing is due.\n"


def test_state_is_listed_and_printed(run, cli, put, location):
    put("state/tasks.json", '\ufeff{"open": 2}\r\n')

    assert run("state") == "tasks\n"
    assert json.loads(run("state", "tasks")) == {"open": 2}
    code, _, err = cli("state", "nope", "--store", location)
    assert code == 1
    assert "no state named 'nope'" in err
