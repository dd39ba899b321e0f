"""What a framework keeps in its history besides the conversation: state, summaries, and a provider's own blocks."""

import asyncio
from itertools import pairwise

import pytest

from tests.frameworks import drivers
from tests.support import rules, talk

RULE = "Never refund over 100 EUR."
READS = [("read", {"part": n}) for n in range(30)]


def refund(amount: int) -> str:
    """Refund an order."""
    return f"Refunded {amount}."


def run_pydantic_ai(memory, *prompts, model="openai-chat:any", history=None, tools=(), capabilities=(), **options):
    from pydantic_ai import Agent, UsageLimits

    from everlog.integrations.frameworks.pydantic_ai import EverlogCapability

    capabilities = [*capabilities, EverlogCapability(memory, "s", window=3_500)]
    agent = Agent(model, tools=[drivers.read, *tools], capabilities=capabilities, **options)
    options = {"model_settings": {"max_tokens": 99}, "usage_limits": UsageLimits(request_limit=99)}

    async def run():
        async with agent:
            return [await agent.run(prompt, message_history=history, **options) for prompt in prompts][-1]

    return asyncio.run(run())


def refunds():
    from pydantic_ai.capabilities import Capability

    return Capability(id="refunds", description="Refunds.", defer_loading=True, instructions=RULE, tools=[refund])


@pytest.mark.parametrize("model", ["openai-chat:any", "anthropic:any"])
def test_a_loaded_capability_outlasts_compactions(memory, serve, model):
    replies = iter([("load_capability", {"id": "refunds"}), *READS, ("refund", {"amount": 5}), "Done."])
    provider = serve(lambda messages: next(replies), 3_500)
    run_pydantic_ai(memory, "Audit.", model=model, capabilities=[refunds()])

    sent, status = [request["messages"] for request in provider.requests], memory.session("s").status()
    assert [rules.text(messages).count(f"{RULE}\n</pyai:context>") for messages in sent] == [0] + [1] * 32
    assert all("Refund an order." in rules.text(request["tools"]) for request in provider.requests[1:])
    assert "Refunded 5." in rules.text(sent[-1][-1]) and not provider.refusals
    assert sum(after[: len(before)] != before for before, after in pairwise(sent)) == status.compactions > 1
    assert status.messages == len(memory.session("s").messages()), "a message was logged twice"


def test_a_run_with_no_history_can_load_a_capability_again(memory, serve):
    replies = iter([("load_capability", {"id": "refunds"}), ("refund", {"amount": 5}), "Done."] * 2)
    provider = serve(lambda messages: next(replies))
    run_pydantic_ai(memory, "Refund one.", "And another.", capabilities=[refunds()])
    last = provider.requests[-1]["messages"]
    assert RULE in rules.text(last) and rules.text(last).count("Refunded 5.") == 2


def test_a_tool_that_was_found_by_search_outlasts_compactions(memory, serve):
    from pydantic_ai import Tool

    replies = iter([("search_tools", {"queries": ["refund"]}), *READS, "Done."])
    provider = serve(lambda messages: next(replies))
    run_pydantic_ai(memory, "Audit.", tools=[Tool(refund, defer_loading=True)])
    assert ["Refund an order." in rules.text(request["tools"]) for request in provider.requests] == [False] + [
        True
    ] * 31
    assert memory.session("s").status().compactions > 0


def test_the_latest_change_to_an_instruction_outlasts_compactions(memory, serve):
    from pydantic_ai.capabilities import Capability

    replies = iter([*READS, "Done."])
    provider, limits = serve(lambda messages: next(replies)), Capability(id="limits")

    @limits.instructions(name="limit", on_change="append")
    def limit() -> str:
        return f"The limit is {min(len(provider.requests), 3)}00 EUR."

    run_pydantic_ai(memory, "Audit.", capabilities=[limits])
    for request in provider.requests[3:]:
        assert rules.text(request["messages"]).rpartition("The limit is ")[2].startswith("300 EUR")
    assert memory.session("s").status().compactions > 0


def test_every_kind_of_request_part_is_sent_logged_and_found(memory, serve):
    from pydantic_ai import messages as ai

    provider = serve(lambda messages: "Noted.")
    history = [
        ai.ModelRequest([ai.CompactionPart("They chose the walnut desk.")]),
        ai.ModelResponse([ai.TextPart("Understood.")]),
        ai.ModelRequest([ai.SpeechPart(speaker="user", transcript="Deliver it on Tuesday.")]),
        ai.ModelResponse([ai.SpeechPart(speaker="assistant", transcript="I will.")]),
    ]
    run_pydantic_ai(memory, "Go on.", history=history)
    assert all(words in rules.text(provider.requests[0]["messages"]) for words in ("walnut", "Tuesday", "I will."))
    assert [(memory.search(word)[0].ref, memory.search(word)[0].origin) for word in ("walnut", "Tuesday")] == [
        ("s#1", "system"),
        ("s#3", "user"),
    ]


def test_a_prompt_for_one_request_is_sent_with_each_request_that_has_it(memory, serve):
    from pydantic_ai import SystemPromptPart
    from pydantic_ai.capabilities import Hooks

    def remind(ctx, request):
        ctx.enqueue(SystemPromptPart("Be brief now.", scope="request"))
        return request

    replies = iter([*READS[:3], "Done."])
    provider = serve(lambda messages: next(replies))
    run_pydantic_ai(memory, "Audit.", capabilities=[Hooks(before_model_request=remind)])
    assert [rules.text(request["messages"]).count("Be brief now.") for request in provider.requests] == [1] * 4


def test_pydantic_ai_streams_and_uses_a_memory_tool(memory):
    from pydantic_ai import Agent
    from pydantic_ai.models.test import TestModel

    from everlog.integrations.frameworks.pydantic_ai import EverlogCapability

    agent = Agent(TestModel(call_tools=["memory_resume"]), capabilities=[EverlogCapability(memory, "s")])

    async def run():
        for text in ("One.", "Two."):
            async with agent.run_stream(text) as stream:
                await stream.get_output()

    asyncio.run(run())
    roles = [message["role"] for message in memory.session("s").messages()]
    assert roles == ["user", "assistant", "tool", "assistant", "user", "assistant"]


def langchain_replying(memory, *replies):
    """An agent, and the messages of each call that its model gets."""
    from langchain.agents import create_agent
    from langchain_core.language_models import GenericFakeChatModel

    from everlog.integrations.frameworks.langchain import EverlogMiddleware

    calls = []

    class Model(GenericFakeChatModel):
        def bind_tools(self, tools, **options):
            return self

        def _generate(self, messages, *arguments, **options):
            calls.append(messages)
            return super()._generate(messages, *arguments, **options)

    return create_agent(Model(messages=iter(replies)), middleware=[EverlogMiddleware(memory, "s")]), calls


def test_bedrocks_signed_reasoning_is_dropped_at_a_compaction(memory):
    from langchain_core.messages import AIMessage

    blocks = [{"type": "reasoning_content", "reasoning_content": {"text": "Hm.", "signature": "x"}}]
    blocks += [{"type": "text", "text": "Yes."}]
    reply = AIMessage(blocks, response_metadata={"model_provider": "bedrock_converse"})
    agent, calls = langchain_replying(memory, reply, "Two.", "Three.")
    for text in ("One?", "Two?"):
        agent.invoke({"messages": [talk.user(text)]})
    memory.session("s").compact()
    agent.invoke({"messages": [talk.user("Three?")]})
    assert (calls[1][1].content, calls[2][1].content) == (blocks, blocks[1:])


GEMINIS = {"type": "reasoning.encrypted", "data": "x", "format": "google-gemini-v1"}
CLAUDES = {"type": "reasoning.text", "text": "Hm.", "signature": "x", "format": "anthropic-claude-v1"}


@pytest.mark.parametrize(
    ("fields", "kept"),
    [
        ({"thinking_blocks": [{"type": "thinking", "thinking": "Hm.", "signature": "x"}]}, False),
        ({"reasoning_details": [CLAUDES], "reasoning_content": "Hm."}, False),
        ({"reasoning_details": [GEMINIS]}, True),
    ],
)
def test_langchain_drops_anthropics_thinking_behind_a_router_at_a_compaction(memory, fields, kept):
    from langchain_core.messages import AIMessage

    agent, calls = langchain_replying(memory, AIMessage("Yes.", additional_kwargs=fields), "Two.", "Three.")
    for text in ("One?", "Two?"):
        agent.invoke({"messages": [talk.user(text)]})
    memory.session("s").compact()
    agent.invoke({"messages": [talk.user("Three?")]})
    assert (calls[1][1].additional_kwargs, calls[2][1].additional_kwargs) == (fields, fields if kept else {})


@pytest.mark.parametrize(("detail", "kept"), [(CLAUDES, False), (GEMINIS, True)])
def test_pydantic_ai_drops_anthropics_thinking_behind_a_router_at_a_compaction(memory, detail, kept):
    from pydantic_ai.messages import ModelResponse, TextPart, ThinkingPart
    from pydantic_ai.models.function import FunctionModel

    thinking, sent = ThinkingPart("Hm.", signature="x", provider_name="openrouter", provider_details=detail), []

    def answer(messages, info):
        sent.append(any(thinking in message.parts for message in messages))
        return ModelResponse([thinking, TextPart("Yes.")])

    run_pydantic_ai(memory, "One?", "Two?", model=FunctionModel(answer))
    memory.session("s").compact()
    run_pydantic_ai(memory, "Three?", model=FunctionModel(answer))
    assert sent == [False, True, kept]


CIPHERTEXT = "gAAAAABo" * 5_000
RESULT = {"type": "web_search_result", "title": "Walnut desks", "url": "u", "encrypted_content": CIPHERTEXT}


@pytest.mark.parametrize(
    ("provider", "block"),
    [
        ("anthropic", {"type": "web_search_tool_result", "tool_use_id": "w", "content": [RESULT]}),
        ("anthropic", {"type": "redacted_thinking", "data": CIPHERTEXT}),
        ("openai", {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": CIPHERTEXT}),
    ],
)
def test_what_a_provider_encrypted_is_counted_and_sent_back_but_is_not_text(memory, provider, block):
    from langchain_core.messages import AIMessage

    reply = AIMessage([block, {"type": "text", "text": "Yes."}], response_metadata={"model_provider": provider})
    agent, calls = langchain_replying(memory, reply, "Two.")
    for text in ("One?", "Two?"):
        agent.invoke({"messages": [talk.user(text)]})
    assert calls[1][1].content == reply.content and "gAAAAABo" not in memory.get("s#2").text
    assert 6_000 < memory.session("s").status().tokens < 9_000
