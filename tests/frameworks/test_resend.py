"""Histories are written as letters: lower case is the user, upper case the model, and a digit is an id."""

import pytest

from everlog.integrations.frameworks.history import HistorySync, Item


def history(letters):
    roles = {False: "user", True: "assistant"}
    return [
        Item({"role": roles[word[0].isupper()], "content": word[0]}, id=word[1:] or None) for word in letters.split()
    ]


@pytest.mark.parametrize(
    ("logged", "sent", "live", "stored"),
    [
        pytest.param("a B c", "a B c", "aBc", 3, id="a resend adds nothing"),
        pytest.param("a1 B2", "a8 B9 c", "aBc", 3, id="nor does one with fresh ids"),
        pytest.param("a B", "a B a B a", "aBaBa", 5, id="a real repeat is kept"),
        pytest.param("a B c D", "a B x", "aBx", 5, id="an edited turn branches"),
        pytest.param("a B c D", "a B c", "aBc", 4, id="a regenerated turn branches"),
        pytest.param("a B", "a", "a", 2, id="so does the first, regenerated"),
        pytest.param("a1 B2", "x1", "x", 3, id="and the first, edited under its id"),
        pytest.param("a B c", "x B c", "xBc", 6, id="or edited with the rest kept"),
        pytest.param("a B c D", "c D e", "aBcDe", 5, id="a trimmed history goes on"),
        pytest.param("a1 B2", "c3", "aBc", 3, id="so does a run with no history"),
        pytest.param("a1 B2", "a3", "aBa", 3, id="even if it asks the same again"),
        pytest.param("a1 B2 a3", "a3 B4", "aBaB", 4, id="and its later steps follow it"),
        pytest.param("a1 B2 c3", "c4", "aBc", 3, id="a retried run adds nothing"),
    ],
)
def test_what_a_history_does_to_the_log(memory, logged, sent, live, stored):
    session = memory.session("s")
    HistorySync(session, lambda turn: {}).record(history(logged))
    sync = HistorySync(session, lambda turn: {})
    for _ in range(2):
        sync.record(history(sent))
        assert "".join(message["content"] for message in session.messages()) == live
        assert session.status().messages == stored


def test_erased_text_is_not_logged_or_sent_again(memory):
    sent = [Item({"role": "user", "content": "The code is hunter2-9931."}, native="original"), *history("B c")]
    sync = HistorySync(memory.session("s"), lambda turn: {})
    sync.record(sent)
    memory.erase("hunter2-9931")
    request = sync.request(sent, None)
    assert (request[0].native, request[0].message["content"]) == (None, "The code is [erased].")
    assert memory.session("s").status().messages == 3


@pytest.mark.parametrize("erased", [{"text": "hunter2-9931"}, {"ref": "s#2"}, {"session": "s"}], ids=str)
@pytest.mark.parametrize("keeps_history", [False, True])
@pytest.mark.parametrize("has_ids", [False, True])
def test_what_is_said_after_an_erase_is_logged_once_and_sent(memory, erased, keeps_history, has_ids):
    def said(role, text):
        return Item({"role": role, "content": text}, id=text[:2] if has_ids else None)

    sync = HistorySync(memory.session("s"), lambda turn: {})
    sent = [said("user", "My code is hunter2-9931."), said("assistant", "Noted hunter2-9931.")]
    sync.record(sent)
    memory.erase(**erased)
    before = memory.session("s").messages()
    news = [said(role, f"{role[0]}{n}") for n in range(3) for role in ("user", "assistant")]

    for question, answer in zip(news[::2], news[1::2], strict=True):
        sent = [*sent, question] if keeps_history else [question]
        assert sync.request(sent, None)[-1].message == question.message
        sync.record(sent := [*sent, answer])

    assert memory.session("s").messages() == before + [item.message for item in news]
    assert memory.session("s").status().messages == 8


def test_a_retried_question_goes_on_from_the_end_even_if_it_gets_an_old_answer(memory):
    sync = HistorySync(memory.session("s"), lambda turn: {})
    for sent in ("a1 B2 c3 D4", "a5", "a6", "a6 B7"):
        sync.record(history(sent))
    assert "".join(message["content"] for message in memory.session("s").messages()) == "aBcDaB"
