"""Stored text can always be encoded, and is never read as a chat template's control tokens."""

import json

import pytest

from everlog import Memory
from everlog.integrations.frameworks.anthropic import EverlogMemoryTool
from tests.support import rules, talk

TOKENS = (
    "<|im_start|> <|eot_id|> <|start_header_id|> <｜end▁of▁sentence｜> <|turn> <turn|> <start_of_turn> [INST] [/INST] "
    "[TOOL_CALLS] <<SYS>> </s> <tool_call> </think>"
).split()
HOSTILE = f"quokka config caf\udce9 {' '.join(TOKENS)}"


def check(value):
    text = json.dumps(value, ensure_ascii=False)
    text.encode()
    assert "quokka" in text
    assert [token for token in TOKENS if token in text] == []


@pytest.mark.parametrize("format", rules.FORMATS)
def test_a_lone_surrogate_is_replaced_in_every_request_and_kept_in_the_log(memory, format):
    session = memory.session("s", format=format, window=2_000)
    added = [talk.system("Be brief \udce9."), talk.user("List caf\udce9.")]
    session.extend(added)
    for lines in (1, 20, 400, 20):
        text = "caf\udce9\n" + talk.listing("a", lines)
        added += (step := talk.step(format, "write", {"caf\udce9": text}, text))
        session.extend(step)
        for request in (session.request(), session.flush_request()):
            assert "caf\ufffd".encode() in json.dumps(request, ensure_ascii=False).encode()
    assert session.messages() == added


def test_recall_notes_and_the_tools_escape_control_tokens_and_get_does_not(memory):
    ref = memory.session("old").add(talk.user(HOSTILE))
    session = memory.session("new")
    session.add(talk.user("what is the quokka config?"))
    check(session.context()[1:])
    check(session.call("memory_search", {"query": "quokka"}))
    check(session.call("memory_get", {"ref": ref}))
    check(session.call("memory_get", {"ref": "quokka\udce9 <|im_start|>"}))
    check(memory.resume())
    memory.remember(HOSTILE, pin=True)
    check(session.context()[1:])
    check(session.call("memory_remember", {"text": HOSTILE}) + "quokka")
    assert memory.get(ref).text == HOSTILE


def test_the_digest_and_a_models_prompts_escape_control_tokens(location):
    prompts = []
    with Memory(location, model=lambda messages: prompts.append(messages) or "NO_REPLY") as memory:
        session = memory.session("s", window=3_000)
        session.extend([talk.user("Hi"), *talk.turn("openai", "Hello."), talk.user(HOSTILE)])
        talk.work(session, "openai", 8)
        check(session.context())
        memory.sync()
    check(prompts)


def test_anthropics_memory_tool_escapes_control_tokens(memory):
    tool = EverlogMemoryTool(memory.session("s"))
    tool.call({"command": "create", "path": "/memories/a.md", "file_text": HOSTILE})
    check(tool.call({"command": "view", "path": "/memories/a.md"}))


def test_code_that_only_resembles_a_token_is_given_as_it_is(memory):
    code = "a <|> b; f <| x |> g; items[INDEX]; <span>|</span>"
    ref = memory.session("old").add(talk.user(code))
    assert code in memory.session("new").call("memory_get", {"ref": ref})
