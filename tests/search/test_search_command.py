import json


def test_a_hit_is_shown_with_its_source_and_cannot_steer_the_terminal(cli, location, say):
    say("the flamingo \x1b[2J escaped\nzoo#9  forged", "zoo", at="2021-05-01T10:00", speaker="Ana")
    code, out, _ = cli("search", "flamingo", "escaped", "--store", location, "--explain")
    label, *text, explanation = out.splitlines()
    assert (code, text) == (0, ["| the flamingo \\x1b[2J escaped", "| zoo#9  forged"])
    assert label.startswith("zoo#1  2021-05-01 10:00  Ana (user)  score ")
    assert "nearby words +" in explanation


def test_json_is_the_ranking_that_the_library_gives(cli, location, memory, say):
    say("kiwi crate"), say("a kiwi")
    printed = json.loads(cli("search", "kiwi", "--store", location, "--json")[1])
    assert [(hit["ref"], hit["score"]) for hit in printed] == [(hit.ref, hit.score) for hit in memory.search("kiwi")]


def test_no_match_and_a_weak_match_are_said(cli, location, say):
    say("kiwi crate")
    assert cli("search", "tungsten", "--store", location)[:2] == (0, "No match.\n")
    assert cli("search", "tungsten", "--store", location, "--json")[1] == "[]\n"
    assert cli("search", "tungsten boron neon argon xenon crate", "--store", location)[1].startswith(
        "Nothing matches well"
    )


def test_bad_input_gets_a_message(cli, location):
    for arguments in ([], ["kiwi", "--since", "soon"], ["kiwi", "--limit", "0"]):
        code, _, err = cli("search", *arguments, "--store", location)
        assert (code, err[:9]) == (1, "everlog: ")


def test_no_match_is_explained_for_an_empty_store_and_for_a_secret(cli, location, say, caplog):
    cli("search", "kiwi", "--store", location)
    assert (
        "check --store" in caplog.text and "nothing here to check" in cli("status", "--check", "--store", location)[1]
    )
    say(secret := "AKIA" + "QWERTYUIOP123456")
    assert cli("search", secret, "--exact", "--store", location)[1] == "No match.\n"
    assert "erase --dry-run" in caplog.text
