"""What other providers add to Chat Completions: Gemini's signatures, and Anthropic's thinking behind a router."""

import base64
import random

import pytest
from openai.types.chat import ChatCompletionMessage

from tests.support import rules, talk


def signature(seed):
    return {"google": {"thought_signature": base64.b64encode(random.Random(seed).randbytes(600)).decode()}}


def thinking(text, seal):
    return {"reasoning_content": text, "thinking_blocks": [{"type": "thinking", "thinking": text, "signature": seal}]}


def test_geminis_signatures_stay_on_their_calls_through_compactions_and_are_not_taken_for_text(memory):
    session, issued = memory.session("s", window=3_000), {}
    session.add(talk.user("Go."))
    for n in range(12):
        call, result = talk.step("openai", "read", {"path": f"part{n}.py"}, talk.listing(f"p{n}", 20), id=f"c{n}")
        call["tool_calls"][0]["extra_content"] = issued[f"c{n}"] = signature(n)
        before = session.status().tokens
        session.add(ChatCompletionMessage.model_validate(call))
        assert session.status().tokens - before < 100
        session.add(result)
        rules.check_signatures(session.context(), issued)
    assert session.status().compactions > 1

    for word in ("google", "thought", "extra"):
        memory.erase(word)
    assert session.context()[-2]["tool_calls"][0]["extra_content"] == issued["c11"]


def test_a_routers_thinking_is_sent_only_behind_the_messages_that_it_followed(memory):
    session, rule = memory.session("s", window=3_000), rules.Thinking()
    session.add(talk.user("Go."))
    sent_with_thinking = 0
    for n in range(12):
        request = session.context()
        rules.check(request, "openai")
        rule.check(request)
        sent_with_thinking += any("thinking_blocks" in message for message in request)
        call, result = talk.step("openai", "read", {"path": f"part{n}.py"}, talk.listing(f"p{n}", 20))
        call |= thinking("Let me see.", f"seal{n}")
        rule.written(call, request)
        session.extend([call, result])
    assert session.status().compactions > 1 and sent_with_thinking > 5


def test_an_erase_takes_a_routers_thinking_block_whole(memory):
    session = memory.session("s")
    session.extend([talk.user("Go."), {"role": "assistant", "content": "Done."} | thinking("It is quokka.", "seal")])
    memory.erase("quokka")
    assert session.messages()[1]["thinking_blocks"] == []


def details(text, format="anthropic-claude-v1"):
    detail = {"type": "reasoning.text", "text": text, "signature": "seal", "format": format}
    return {"reasoning": text, "reasoning_details": [detail]}


@pytest.mark.parametrize(("format", "kept"), [("anthropic-claude-v1", False), ("google-gemini-v1", True)])
def test_a_compaction_strips_only_anthropics_reasoning_details(memory, format, kept):
    session, reply = memory.session("s"), {"role": "assistant", "content": "Done."}
    session.extend([talk.user("Go."), whole := reply | details("Let me see.", format), talk.user("More.")])
    assert whole in session.context()
    session.compact()
    assert (whole if kept else reply) in session.context()


def test_an_erase_takes_a_signed_reasoning_detail_whole(memory):
    session = memory.session("s")
    session.extend([talk.user("Go."), {"role": "assistant", "content": "Done."} | details("It is quokka.")])
    memory.erase("quokka")
    assert session.messages()[1]["reasoning_details"] == []
