import json
import os
import select
import subprocess
import sys

import pytest

from everlog import Memory
from tests.support import talk

DRAFTS = ("push and draft PR please", "commit this, then open a draft PR", "no, make it a draft PR")


@pytest.fixture
def repeated(memory, say):
    """Three sessions with one habit, one command that works and one that does not, and tasks of their own."""
    refs = []
    for number, (text, task) in enumerate(zip(DRAFTS, ("invoices", "retries", "avatars"), strict=True)):
        session = memory.session(f"day{number}", project="shop")
        session.add(talk.user(f"Refactor {task}."))
        session.extend(talk.step("openai", "bash", {"command": "cd app && just check"}, "All passed."))
        session.extend(talk.step("openai", "bash", {"command": "npm test"}, "Error: no package.json"))
        refs.append(session.add(talk.user(text)))
    return refs


def of_kind(memory, kind):
    return [each for each in memory.suggestions() if each.kind == kind]


def test_a_repeated_instruction_and_a_working_command_are_suggested_with_their_sources(memory, repeated):
    [habit], [command] = of_kind(memory, "instruction"), of_kind(memory, "command")
    assert dict(zip(habit.quotes, habit.refs, strict=True)) == dict(zip(DRAFTS, repeated, strict=True))
    assert (habit.sessions, habit.project, command.sessions, command.quotes) == (3, "shop", 3, ("just check",))
    assert memory.suggestions("blog") == []


def test_one_session_pasted_text_and_a_narrower_audience_give_none(memory, location, say, repeated):
    with Memory(location, audience="shared") as group:
        assert group.suggestions() == []
    for _ in range(3):
        say("use tabs in the stylesheet", "one")
        say("Proofread this: use spaces in the manifest")
    assert not any(word in str(memory.suggestions()) for word in ("tabs", "spaces"))


def test_accepting_makes_a_stated_note_of_the_project(memory, repeated):
    [habit] = of_kind(memory, "instruction")
    note = memory.accept(habit.id, "Open pull requests as drafts.")
    assert (note.project, note.source, note.confidence) == ("shop", habit.refs[0], "stated")
    assert of_kind(memory, "instruction") == [] and note.text in memory.resume(project="shop")


def test_a_dismissal_lasts_when_the_words_come_again(memory, say, repeated, cli, location):
    [habit] = of_kind(memory, "instruction")
    assert cli("learn", "--dismiss", habit.id, "--store", location)[0] == 0
    say("a draft PR please", project="shop")
    cli("reindex", "--store", location)
    assert of_kind(memory, "instruction") == [] and memory.notes(project="shop") == []


def test_erasing_the_words_takes_the_suggestion_away(memory, repeated, cli, location):
    cli("learn", "--store", location)
    memory.erase("draft PR")
    assert "draft" not in str(memory.suggestions())
    memory.erase(everything=True)
    assert memory.suggestions() == []


def test_scripts_list_and_accept(memory, repeated, cli, location):
    listed = json.loads(cli("learn", "--json", "--store", location)[1])
    assert [each["id"] for each in listed] == [each.id for each in memory.suggestions()]
    assert {"id", "text", "quotes", "refs", "sessions"} <= listed[0].keys()
    assert cli("learn", "--accept", listed[0]["id"], "--text", "Drafts.", "--store", location)[0] == 0
    assert [note.text for note in memory.notes(project="shop")] == ["Drafts."]
    code, _, error = cli("learn", "--accept", listed[0]["id"], "--store", location)
    assert code and "`everlog learn` lists those that wait" in error


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no pseudo-terminal.")
def test_in_a_terminal_one_key_edits_or_dismisses(memory, repeated, folder):
    import termios

    ours, theirs = os.openpty()
    command = [sys.executable, "-m", "everlog", "learn", "--store", folder]
    process = subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs)
    for prompt, keys in ((b"[q]uit", b"e"), (b"skip): ", b"Open drafts.\n"), (b"[q]uit", b"d")):
        shown = b""
        while prompt not in shown:
            assert select.select([ours], [], [], 30)[0], shown
            shown += os.read(ours, 4096)
        while len(keys) == 1 and termios.tcgetattr(theirs)[3] & termios.ICANON:  # An earlier key would be flushed.
            assert process.poll() is None
        os.write(ours, keys)
    assert process.wait(30) == 0
    os.close(ours), os.close(theirs)
    assert [note.text for note in memory.notes(project="shop")] == ["Open drafts."] and memory.suggestions() == []


def test_the_handoff_says_when_new_suggestions_wait_until_they_are_seen(memory, repeated, cli, location, tmp_path):
    (empty := tmp_path / "messages.json").write_text(json.dumps([talk.user("Hello.")]))
    cli("import", empty, "--store", location)
    assert "everlog learn" in memory.resume(project="shop") and "everlog learn" not in memory.resume(project="blog")
    cli("learn", "--store", location)
    assert "everlog learn" not in memory.resume(project="shop")
