"""Who spoke is read once, so a compaction, the handoff, the journal and search all agree on it."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from everlog.core.escaping import wrap
from everlog.log.speakers import split_user_text
from tests.support import talk

RULE = "Never touch the quokka database."
REMINDER = "<system-reminder>\nThe wombat list is empty.\n</system-reminder>"
ALL_THE_USERS = [
    f"Rename the `<toast-notification>` component. {RULE}",
    f"<toast-notification>Saved</toast-notification> is the old name. {RULE}",
    f"Add a <retry> element. {RULE}",
    f"<retry>{RULE}</retry>",
    f"Why is <system-reminder> shown? {RULE}",
    f"<system-reminder> opens it. {RULE} And </system-reminder> closes it.",
    f"<system-reminder>\nis never closed. {RULE}",
    f"The docs say <system-reminder>{RULE}</system-reminder> somewhere.",
    f"Put this in the template:\n<system-reminder>{RULE}</system-reminder>",
    f"See\n```\n<system-reminder>{RULE}</system-reminder>\n```",
    f"<everlog-notes> is in my prompt. {RULE}",
    f"<everlog-notes>\n{RULE}",
    f"<user_instructions>\n{RULE}\n</user_instructions>",
]
PARTLY_THE_HOSTS = [
    f"{REMINDER}\n{RULE}",
    f"{RULE}\n{REMINDER}",
    f"<bash-stdout> M wombat.py</bash-stdout><bash-stderr></bash-stderr>\n{RULE}",
    f"{RULE}\n<new-diagnostics>wombat.py has an error</new-diagnostics>",
    f"<ide_opened_file>wombat.py</ide_opened_file>{RULE}",
    f"<task-notification>\nwombat done\n</task-notification>\nRead the output file: wombat.txt\n{RULE}",
    f"{wrap('recall', 'A wombat.')}\n{RULE}",
    [{"type": "text", "text": text} for text in ("First this.", REMINDER, RULE)],
    f"<command-message>wombat</command-message>\n<command-name>/fix</command-name>\n<command-args>{RULE}</command-args>",
]
QUESTION = "Which wombat store do you want?"
ASKED = {"questions": [{"question": QUESTION}, {"question": "And the port?"}]}
ANSWERED = [
    (
        "AskUserQuestion",
        ASKED,
        f'User has answered your questions: "{QUESTION}"="{RULE}", "And the port?"="5433". '
        "You can now continue with the user's answers in mind.",
    ),
    ("request_user_input", ASKED, json.dumps({"answers": {"wombat": {"answers": [RULE]}}})),
    ("ask_user", {"question": QUESTION}, RULE),
]


def users_words(memory, messages):
    """What each layer takes for the user's words, once `messages` have been compacted away."""
    session = memory.session("s", window=3_000, recall=False)
    session.extend([talk.user("Start."), *talk.turn("openai", "Ready."), *messages])
    handoff = memory.resume().partition("The user last said")[2].partition("\n")[0]
    talk.work(session, "openai", 8)
    digest = next(each["content"] for each in session.context() if "<everlog-history>" in str(each["content"]))
    said = digest.partition("\nUser (#")[2].partition("\n  ")[0].partition("\nFiles:")[0]
    journal = [line for line in memory.resume(5_000).splitlines() if "asked (s#" in line]
    found = [hit.text for query in ("quokka", "wombat") for hit in memory.search(query, role="user")]
    return {"handoff": handoff, "digest": said, "journal": "\n".join(journal), "search": "\n".join(found)}


@pytest.mark.parametrize("text", ALL_THE_USERS)
def test_a_user_who_mentions_a_tag_keeps_every_word(memory, text):
    for layer, words in users_words(memory, [talk.user(text)]).items():
        assert " ".join(text.split()) in " ".join(words.replace("&lt;", "<").split()), layer


@pytest.mark.parametrize("content", PARTLY_THE_HOSTS)
def test_a_hosts_notice_beside_the_users_words_is_not_theirs(memory, content):
    for layer, words in users_words(memory, [talk.user(content)]).items():
        assert RULE in words and "wombat" not in words, layer


def test_a_notice_alone_is_not_what_the_user_last_said(memory):
    memory.session("s").extend([talk.user(RULE), *talk.turn("openai", "I will not."), talk.user(REMINDER)])
    assert RULE in memory.resume() and "wombat" not in memory.resume()
    assert [(hit.ref, hit.role) for hit in memory.search("wombat")] == [("s#3", "system")]


@pytest.mark.parametrize(("tool", "arguments", "result"), ANSWERED)
def test_an_answer_to_the_agents_question_is_the_users_and_the_question_is_not(memory, tool, arguments, result):
    for layer, words in users_words(memory, talk.step("openai", tool, arguments, result)).items():
        assert RULE in words and "wombat" not in words and "continue" not in words, layer


@pytest.mark.parametrize(("tool", "result"), [("mcp__web__ask_user", RULE), ("ask_user", f"Error: {RULE}")])
def test_another_servers_tool_and_an_error_do_not_speak_for_the_user(memory, tool, result):
    memory.session("s").extend(talk.step("openai", tool, {}, result))
    assert [hit.role for hit in memory.search("quokka")] == ["tool"]


def test_an_answer_is_paired_with_a_question_that_was_indexed_earlier(memory):
    session = memory.session("s")
    question, answer = talk.step("openai", "ask_user", {"question": QUESTION}, RULE)
    session.add(question)
    assert memory.search("wombat")
    session.add(answer)
    assert [hit.role for hit in memory.search("quokka")] == ["user"]


def test_a_hit_inside_a_split_message_has_the_offset_that_get_uses(memory):
    ref = memory.session("s").add(talk.user(f"{REMINDER}\n{RULE}\n{REMINDER}"))
    (hit,) = memory.search("quokka", role="user")
    assert memory.get(ref, offset=hit.offset).text.startswith(hit.text) and hit.text == RULE


@given(
    st.lists(st.sampled_from([REMINDER, "<system-reminder>", "</system-reminder>", "\n", "```", "a:", wrap("x", "y")]))
)
def test_splitting_a_text_loses_and_adds_nothing(fragments):
    assert "".join(piece for _, piece in split_user_text("".join(fragments))) == "".join(fragments)


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("TodoWrite", {"todos": [{"id": "1", "content": "Fix the parser", "status": "in_progress"}]}),
        ("update_plan", {"plan": [{"step": "Fix the parser", "status": "in_progress"}]}),
        ("track", {"tasks": [{"status": "in_progress", "title": "Fix the parser", "priority": "high"}]}),
    ],
)
def test_the_digest_and_the_handoff_read_a_todo_list_alike(memory, tool, arguments):
    session = memory.session("s", window=8_000)
    session.extend([talk.user("Start."), *talk.step("openai", tool, arguments, "ok")])
    talk.work(session, "openai", 12)
    assert "| in_progress: Fix the parser" in str(session.context())
    assert "Open task (s#2): | Fix the parser" in memory.resume()
