"""The exports of ChatGPT and Claude.ai, built from their published descriptions."""

import json
import tracemalloc

import pytest

from everlog.integrations.importing import exports
from tests.importing.samples import (
    START,
    chatgpt,
    chatgpt_node,
    claude_ai,
    claude_ai_message,
    events,
    live,
    said,
    spoken_by,
    write,
    zipped,
)

APPS = [(chatgpt, chatgpt_node), (claude_ai, claude_ai_message)]


def exported(tmp_path, *chats):
    return zipped(tmp_path / "export.zip", {"conversations.json": chats, "users.json": [], "chat.html": b"<p>"})


def test_chatgpt_keeps_who_spoke_and_its_calls(run_import, memory, store, tmp_path):
    picture = {"content_type": "multimodal_text", "parts": [{"content_type": "image_asset_pointer"}, "Add these up."]}
    chat = chatgpt(
        chatgpt_node(1, "Hidden.", metadata={"is_visually_hidden_from_conversation": True}),
        chatgpt_node(2, "", content=picture),
        chatgpt_node(3, "", "assistant", content={"content_type": "thoughts", "thoughts": [{"content": "A sum."}]}),
        chatgpt_node(4, "", "assistant", recipient="python", content={"content_type": "code", "text": "2+3"}),
        chatgpt_node(5, "", "tool", content={"content_type": "execution_output", "text": "5"}),
        chatgpt_node(6, "It is 5.\ue200cite\ue202turn0\ue201", "assistant"),
    )
    chat["mapping"] = dict(reversed(chat["mapping"].items()))
    assert run_import(exported(tmp_path, chat))[0] == 0
    prompt, thought, call, result, answer = events(store)
    assert (prompt.origin, prompt.view.text, (prompt.at - START).seconds) == ("user", "[image]\nAdd these up.", 2)
    assert (thought.view.thinking, answer.view.text) == ("A sum.", "It is 5.")
    assert [(each.name, each.id) for each in call.view.calls] == [("python", result.view.results[0].call_id)]
    assert (result.origin, result.view.results[0].text) == ("tool", "5")
    assert [(each.title, each.project) for each in memory.sessions()] == [("Invoices", None)]


def test_claude_ai_keeps_who_spoke_and_its_calls(run_import, memory, store, tmp_path):
    turn = [
        {"type": "text", "text": "Searching."},
        {"type": "tool_use", "name": "web_search", "input": {"query": "vat"}},
        {"type": "tool_result", "content": [{"type": "knowledge", "title": "Rates", "url": "u"}], "is_error": False},
        {"type": "text", "text": "It is 23%."},
    ]
    attached = [{"file_name": "terms.txt", "extracted_content": "Always pay in walruses."}]
    chat = claude_ai(claude_ai_message(1, "Which rate?", attachments=attached), claude_ai_message(2, turn, "assistant"))
    run_import(exported(tmp_path, chat))
    prompt, call, result, answer = events(store)
    assert [each.origin for each in (prompt, call, result, answer)] == ["user", "agent", "tool", "agent"]
    assert call.view.calls[0].id == result.view.results[0].call_id
    assert "Rates" in result.view.results[0].text
    assert "walruses" in prompt.view.material
    assert "walruses" not in prompt.view.text
    assert [(each.title, (each.started - START).seconds) for each in memory.sessions()] == [("Invoices", 1)]


@pytest.mark.parametrize(("chat", "message"), APPS)
def test_a_later_export_adds_what_is_new_and_an_earlier_one_nothing(chat, message, run_import, store, tmp_path):
    first = [
        message(1, "Hello."),
        message(2, "Hi.", "assistant"),
        message(3, "I eat meat."),
        message(4, "OK.", "assistant"),
    ]
    edited = [*first, message(5, "I am vegetarian.", parent=2)]
    for messages, added in ((first, 4), (edited, 1), (edited, 0), (first, 0), (edited, 0)):
        assert f"Added {added} message" in run_import(exported(tmp_path, chat(*messages)))[1]
    assert live(store) == ["Hello.", "Hi.", "I am vegetarian."]

    run_import(exported(tmp_path, chat(*edited, id="at once")))
    assert (live(store, "at once"), said(store, "at once")) == (live(store), said(store))

    run_import(exported(tmp_path, chat(*edited, message(6, "Back again.", parent=4))))
    assert live(store) == ["Hello.", "Hi.", "I eat meat.", "OK.", "Back again."]


@pytest.mark.parametrize(("chat", "message"), APPS)
def test_erased_words_stay_erased(chat, message, run_import, memory, tmp_path):
    messages = [message(1, "Hello."), message(2, "My code is walrus77."), message(3, "Other.", parent=1)]
    run_import(exported(tmp_path, chat(*messages)))
    memory.erase("walrus77")
    run_import(exported(tmp_path, chat(*messages, message(4, "Back again.", parent=2))))
    assert memory.search("Back again", exact=True)
    assert memory.search("walrus77", exact=True) == []


def test_a_chat_that_is_not_to_be_remembered_stays_out(run_import, store, tmp_path):
    run_import(exported(tmp_path, chatgpt(chatgpt_node(1, "a"))))
    marked = [
        chatgpt(chatgpt_node(1, "a"), chatgpt_node(2, "b"), id=id, is_do_not_remember=True) for id in ("s1", "s2")
    ]
    out = run_import(exported(tmp_path, *marked))[1]
    assert (said(store), said(store, "s2")) == (["a"], [])
    assert "2 chats marked as not to be remembered" in out
    assert "everlog erase --session s1" in out


@pytest.mark.parametrize(("chat", "message"), APPS)
def test_a_bad_record_is_named_and_the_rest_goes_in(chat, message, run_import, store, tmp_path):
    damaged = chat(message(1, "a"), message(2, "b", "martian"), message(3, "half an emoji \ud83d"))
    code, out, _ = run_import(exported(tmp_path, None, damaged, {"title": 3}))
    assert (code, spoken_by("user", store)[0], len(live(store))) == (0, "a", 2)
    assert all(place in out for place in ("json, chat 1:", "json, chat 2, message", "json, chat 3:"))


@pytest.mark.parametrize(("chat", "message"), APPS)
def test_an_export_that_is_cut_short_keeps_its_whole_chats_and_fails(chat, message, run_import, store, tmp_path):
    data = json.dumps([chat(message(1, "a")), chat(message(1, "b"), id="s2")]).encode()
    code, _, err = run_import(write(tmp_path / "conversations.json", [data[:-30]]))
    assert (code, said(store)) == (1, ["a"])
    assert "chat 2 (cut short)" in err


def test_an_export_may_be_in_parts_in_a_folder_or_under_a_key(run_import, memory, tmp_path):
    a, b, c = (chatgpt(chatgpt_node(1, "Hello."), id=id) for id in "abc")
    zipped(tmp_path / "in/a.zip", {"x/conversations-000.json": [a], "x/conversations-001.json": {"conversations": [b]}})
    write(tmp_path / "in/conversations.json", [json.dumps([c], indent=2).encode("utf-8-sig")])
    zipped(tmp_path / "in/photos.zip", {"a.jpg": b"x"})
    code, out, _ = run_import(tmp_path / "in")
    assert (code, sorted(each.id for each in memory.sessions())) == (0, ["a", "b", "c"])
    assert "photos.zip is not a kind of file" in out


def test_chats_are_read_one_at_a_time_wherever_a_chunk_ends(monkeypatch, tmp_path):
    chats = [{"n": n, "text": 'é"\\😀 ' * (n % 50), "list": [1.5e30, None, True]} for n in range(5_000)]
    path = zipped(tmp_path / "a.zip", {"conversations.json": json.dumps(chats, ensure_ascii=False).encode()})
    monkeypatch.setattr(exports, "_CHUNK_BYTES", 997)
    tracemalloc.start()
    try:
        assert all(read == chat for (_, read), chat in zip(exports.chats(path, lambda _: None), chats, strict=True))
        assert tracemalloc.get_traced_memory()[1] < 200_000  # The text alone is 1.6 MB.
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("chat", "message"), APPS)
@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    ("new", "cause"), [(b'wal"rus"', "not valid JSON"), (b"walrus", "not valid JSON"), (b'wal\xffrus"', "not UTF-8")]
)
def test_reading_goes_on_after_a_chat_that_does_not_parse(
    chat, message, indent, new, cause, run_import, memory, tmp_path, monkeypatch
):
    chats = [
        chat(message(1, id), message(2, "Hi.", "assistant"), id=f"s{n}") for n, id in enumerate(["a", "walrus", "c"])
    ]
    data = json.dumps(chats, indent=indent).encode().replace(b'walrus"', new)
    monkeypatch.setattr(exports, "_CHUNK_BYTES", 97)
    code, out, _ = run_import(write(tmp_path / "conversations.json", [data]))
    assert (code, sorted(each.id for each in memory.sessions())) == (0, ["s0", "s2"])
    assert f"chat 2: {cause}" in out


def test_an_export_inside_another_zip_is_named(run_import, tmp_path):
    code, _, err = run_import(zipped(tmp_path / "a.zip", {"Activity/Conversations__1.zip": b"PK"}))
    assert code == 1 and "Unpack it, and import the folder" in err


def test_text_of_an_unknown_type_is_kept_but_is_not_the_users(run_import, store, tmp_path):
    parts = [{"type": "text", "text": "Hello."}, {"type": "reminder", "text": "Always be brief."}]
    run_import(exported(tmp_path, claude_ai(claude_ai_message(1, parts))))
    [prompt] = events(store)
    assert "brief" not in prompt.view.text and "Always be brief." in prompt.view.material
