import json

import pytest

from everlog.integrations.importing.files import read_runs
from tests.importing.samples import START, events, live, said, write

HELLO = [{"role": "user", "content": "Xin chào"}, {"role": "assistant", "content": "Hello"}]
RESULTS = {
    "openai": {"role": "tool", "tool_call_id": "c", "content": "42"},
    "anthropic": {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": "42"}]},
    "responses": {"type": "function_call_output", "call_id": "c", "output": "42"},
}
LAYOUTS = {
    "array": json.dumps,
    "pretty array": lambda messages: json.dumps(messages, indent=2, ensure_ascii=False),
    "array by lines": lambda messages: "[" + ",\n".join(map(json.dumps, messages)) + "\n]",
    "lines": lambda messages: "\n\n".join(map(json.dumps, messages)),
    "object": lambda messages: json.dumps({"messages": messages}),
    "pretty object": lambda messages: json.dumps({"messages": messages}, indent="\t"),
    "object by lines": lambda messages: '{"messages": [\n' + ",\n".join(map(json.dumps, messages)) + "\n]}",
}


def runs(path):
    return [(run.name, run.format, [event.body["message"] for event in run.events]) for run in read_runs(path)]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("format", RESULTS)
def test_every_layout_gives_the_same_run(tmp_path, layout, format):
    messages, path = [*HELLO, RESULTS[format]], tmp_path / "chat.json"
    for encoding, newline in [("utf-8", "\n"), ("utf-8-sig", "\r\n")]:
        path.write_text(LAYOUTS[layout](messages), encoding, newline=newline)
        assert runs(path) == [("chat", format, messages)]


@pytest.mark.parametrize("indent", [None, 2])
def test_a_file_may_hold_several_runs_and_requests(tmp_path, indent):
    bodies = [
        {"format": "responses", "messages": HELLO},
        {"system": "Be brief.", "messages": HELLO},
        {"model": "m", "instructions": "Be brief.", "input": "Xin chào"},
    ]
    (path := tmp_path / "runs.json").write_text("\n".join(json.dumps(body, indent=indent) for body in bodies))
    system = {"role": "system", "content": "Be brief."}
    assert runs(path) == [
        ("runs", "responses", HELLO),
        ("runs-2", "anthropic", [system, *HELLO]),
        ("runs-3", "responses", [system, HELLO[0]]),
    ]


def test_a_list_that_grew_adds_its_end_and_a_namesake_gets_its_own_session(run_import, store, memory, tmp_path):
    memory.session("chat").add({"role": "user", "content": "Mine"})
    run_import(write(tmp_path / "a/chat.jsonl", HELLO))
    run_import(write(tmp_path / "b/chat.jsonl", [HELLO[1], b"{\n", HELLO[1]]))
    out = run_import(write(tmp_path / "moved/chat.jsonl", [*HELLO, RESULTS["anthropic"]]), tmp_path / "b")[1]
    assert "Added 1 message;" in out
    assert "line 2: not valid JSON" in out
    assert [said(store, name) for name in ("chat", "chat_2", "chat_3")] == [
        ["Mine"],
        ["Xin chào", "Hello", "42"],
        ["Hello", "Hello"],
    ]


def test_a_message_keeps_its_own_time(run_import, store, tmp_path):
    run_import(write(tmp_path / "chat.jsonl", [HELLO[0] | {"timestamp": START.timestamp() * 1000}, HELLO[1]]))
    assert [event.at for event in events(store, "chat")] == [START, START]


def chat(*texts):
    return [{"role": ("user", "assistant")[number % 2], "content": text} for number, text in enumerate(texts)]


@pytest.mark.parametrize("target", [{"session": "run"}, {"ref": "run#1"}, {"text": "Xin chào"}, {"text": "chào"}])
def test_what_was_erased_does_not_come_back_and_hides_no_other_list(run_import, store, memory, tmp_path, target):
    run_import(path := write(tmp_path / "x/run.json", HELLO))
    memory.erase(**target)
    out = run_import(path)[1]
    assert "Added 0 messages" in out
    assert f"{'2 messages' if 'session' in target else '1 message'} erased in the store" in out

    other = write(tmp_path / "y/run.json", chat("a", "b", "c"))
    assert "Added 3 messages" in run_import(other)[1]
    assert "Added 0 messages" in run_import(other, path)[1]
    assert said(store, "run_2") == ["a", "b", "c"]


def test_a_new_conversation_in_the_file_of_an_erased_text_is_imported(run_import, store, memory, tmp_path):
    run_import(write(tmp_path / "run.json", chat("Use Zanzibar now.", "Zanzibar it is.")))
    memory.erase("Zanzibar")
    run_import(write(tmp_path / "run.json", chat("Use tabs.", "Done.")))
    assert said(store, "run_2") == ["Use tabs.", "Done."]


@pytest.mark.parametrize("text", ["7731", "Zanzibar", '"pin": 7731'])
def test_an_erased_text_does_not_come_back_from_a_copy_elsewhere(run_import, store, memory, tmp_path, text):
    thinking = {"type": "thinking", "thinking": "Zanzibar 7731", "signature": "c2ln"}
    call = {"type": "tool_use", "id": "c", "name": "Zanzibar", "input": {"pin": 7731, "to": "a\nZanzibar"}}
    result = {"type": "tool_result", "tool_use_id": "c", "content": '{"pin": 7731, "at": "\\u003cZanzibar\\/é"}'}
    messages = chat("Zanzibar has 7731.", [thinking, call], [result], [thinking, {"type": "text", "text": "Done."}])
    run_import(write(tmp_path / "x/run.json", messages))
    memory.erase(text)
    assert "Added 1 message." in run_import(write(tmp_path / "y/run.json", messages + chat("More.")))[1]
    assert said(store, "run_2") == []


def test_a_list_stays_with_its_own_session_after_a_namesake_is_erased(run_import, store, memory, tmp_path):
    paths = write(tmp_path / "x/run.json", chat("Hi", "a")), write(tmp_path / "y/run.json", chat("Hi", "b", "c"))
    run_import(*paths)
    memory.erase(ref="run#2")
    assert "Added 0 messages" in run_import(*paths)[1]


@pytest.mark.parametrize("time", ["0001-01-01T00:00:00Z", "9999-12-31T23:59:59Z", 253402300000000])
def test_a_time_at_the_end_of_the_calendar_gives_way_to_the_one_before(run_import, store, tmp_path, time):
    messages = [HELLO[0] | {"timestamp": START.isoformat()}, HELLO[1] | {"timestamp": time}]
    run_import(write(tmp_path / "chat.jsonl", messages))
    assert [event.at for event in events(store, "chat")] == [START, START]


def test_an_audience_is_refused_as_it_would_protect_nothing(run_import, store, tmp_path):
    assert run_import(write(tmp_path / "chat.jsonl", HELLO), "--audience", "local")[0] != 0
    assert said(store, "chat") == []


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.json", b"", "holds no messages"),
        ("a.json", b'{"name": "package"}', "holds no messages"),
        ("a.json", b'[\n{"role": "user", "content": "a"},\n{"role"', "line 3"),
        ("a.json", json.dumps(HELLO, indent=1).encode("utf-16"), "not UTF-8"),
        ("a.jsonl.zst", b"(\xb5/\xfd", "cannot be unpacked"),
        ("a.pdf", b"%PDF-1.7\n%\xe2\xe3\n1 0 obj\n", "not a kind of file that everlog imports"),
        ("a.rtf", b"{\\rtf1 Caf\xe9}", "not a kind of file that everlog imports"),
        ("a.json", b"\x89PNG\r\n\x1a\n\0\0", "not a kind of file that everlog imports"),
        ("a.zip", b"PK\x03\x04 and no more", "cannot be unpacked"),
    ],
)
def test_a_file_that_cannot_be_used_says_why(run_import, tmp_path, name, content, cause):
    code, _, err = run_import(write(tmp_path / name, [content]))
    assert code == 1
    assert cause in err


def test_bad_json_in_a_folder_fails_the_import_and_the_rest_goes_in(run_import, store, tmp_path):
    write(tmp_path / "in/broken.json", [b'[{"role": "user", "content": "a"}'])
    write(tmp_path / "in/chat.jsonl", HELLO)
    code, _, err = run_import(tmp_path / "in")
    assert (code, len(said(store, "chat"))) == (1, 2)
    assert "broken.json is not valid JSON" in err


@pytest.mark.parametrize("before", ["a b X d", "X b c d", "a X Y Z", "a c d"])
def test_a_corrected_list_stays_one_session(run_import, store, tmp_path, before):
    versions = ([HELLO[0] | {"content": word} for word in words.split()] for words in (before, "a b c d", "a b c d"))
    _, corrected, out = (run_import(write(tmp_path / "run.jsonl", version))[1] for version in versions)
    assert "marked abandoned" in corrected
    assert (live(store, "run"), said(store, "run_2")) == (["a", "b", "c", "d"], [])
    assert "Added 0 messages" in out


def test_a_file_that_is_reused_with_the_same_system_prompt_is_another_session(run_import, store, tmp_path):
    for words in ("ab", "cd"):
        run_import(write(tmp_path / "run.jsonl", [{"role": "system", "content": "Be brief."}, *chat(*words)]))
    assert [live(store, name)[1:] for name in ("run", "run_2")] == [["a", "b"], ["c", "d"]]


def test_a_bad_line_of_a_reused_file_is_counted_once(run_import, tmp_path):
    run_import(write(tmp_path / "run.jsonl", chat("a", "b")))
    out = run_import(write(tmp_path / "run.jsonl", [*chat("c", "d"), b"[broken\n"]), "--json")[1]
    assert '"unreadable": 1' in out


def test_correcting_one_run_of_a_file_doubles_no_other(run_import, store, tmp_path):
    for second in (b"[broken\n", chat("b")):
        run_import(write(tmp_path / "runs.jsonl", [chat("a"), second, chat("c")]))
    assert [said(store, name) for name in ("runs", "runs-2", "runs-3", "runs-2_2")] == [["a"], ["b"], ["c"], []]


@pytest.mark.parametrize("target", [{"ref": "run#3"}, {"text": "Zanzibar"}], ids=list)
@pytest.mark.parametrize("third", ["Go to Zanzibar.", "Fly to Zanzibar."])
def test_a_correction_brings_back_nothing_that_was_erased(run_import, store, memory, tmp_path, target, third):
    run_import(write(tmp_path / "run.jsonl", chat("a", "typo", "Go to Zanzibar.", "d")))
    memory.erase(**target)
    for _ in range(2):
        run_import(write(tmp_path / "run.jsonl", chat("a", "b", third, "d")))
    assert "Zanzibar" not in str(said(store, "run")) and said(store, "run_2") == []
    assert [words for words in live(store, "run") if "[erased]" not in words] == ["a", "b", "d"]
