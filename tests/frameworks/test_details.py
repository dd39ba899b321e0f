"""What is particular to one framework."""

import asyncio
import base64
from itertools import pairwise

import pytest

from everlog import EverlogError, Memory
from everlog.store import open_store
from tests.frameworks import drivers
from tests.support import rules, talk


def test_popping_and_clearing_an_agents_session_lose_nothing(memory):
    from agents.memory import Session

    session = drivers.OpenAIAgents(memory).session
    one, two, three = map(talk.user, ("one", "two", "three"))

    async def run():
        assert await session.pop_item() is None
        await session.add_items([one, two, three])
        assert await session.get_items(2) == [two, three] and await session.pop_item() == three
        await session.add_items([one])
        assert [await session.pop_item(), await session.pop_item(), await session.get_items()] == [one, two, [one]]
        await session.clear_session()
        assert await session.get_items() == []

    assert isinstance(session, Session)
    asyncio.run(run())
    assert [memory.get(f"s#{n}").text for n in (1, 2, 3)] == ["one", "two", "three"]


def test_the_agents_filter_says_so_when_the_session_was_not_passed(memory):
    from agents import Agent, Runner
    from agents.testing import ScriptedModel

    config = drivers.OpenAIAgents(memory).session.run_config(tracing_disabled=True)
    with pytest.raises(EverlogError, match="session="):
        asyncio.run(Runner.run(Agent("A", model=ScriptedModel([])), "Hi", run_config=config))


def test_streamed_agents_runs_send_and_log_each_item_once(memory):
    from agents import Runner
    from agents.testing import ScriptedModel, assistant_message, function_call

    driver = drivers.OpenAIAgents(memory)
    replies = [assistant_message("Done.", item_id=id) for id in "ab"]
    model = ScriptedModel([[function_call("read", {"part": 2}, call_id="c")], replies[:1], replies[1:]])
    config = driver.session.run_config(model=model, tracing_disabled=True)

    async def run():
        async for _ in Runner.run_streamed(
            driver.agent, "ok", session=driver.session, run_config=config
        ).stream_events():
            pass

    for _ in range(2):
        asyncio.run(run())
    assert [len(call.input) for call in model.calls] == [1, 3, 5] and len(memory.session("s").messages()) == 6


def test_langchain_in_sync_code_takes_a_resent_history_and_an_edit(location, serve):
    from langchain.agents import create_agent

    from everlog.integrations.frameworks.langchain import EverlogMiddleware

    provider = serve(lambda messages: "Noted.")
    start = [talk.user("One"), {"role": "assistant", "content": "Noted."}]
    for messages in (start[:1], [*start, talk.user("Two")], [*start, talk.user("Two, edited")]):
        with Memory(location) as memory:
            agent = create_agent("openai:any", middleware=[EverlogMiddleware(memory, "s")])
            agent.invoke({"messages": messages})
            live = [message["content"] for message in memory.session("s").messages()]
    assert live == ["One", "Noted.", "Two, edited", "Noted."] and provider.requests[-1]["messages"] == messages
    with Memory(location) as memory, pytest.raises(EverlogError, match="no thread id"):
        create_agent("openai:any", middleware=[EverlogMiddleware(memory)]).invoke({"messages": start[:1]})


def test_pydantic_ai_keeps_its_system_prompt_and_pictures_and_drops_thinking_at_a_compaction(memory, serve):
    from pydantic_ai import Agent, ImageUrl, UsageLimits

    from everlog.integrations.frameworks.pydantic_ai import EverlogCapability

    replies = iter([*(("read", {"part": n}) for n in range(60)), "Done."])
    provider = serve(lambda messages: next(replies))
    capabilities = [EverlogCapability(memory, "s", window=7_000)]
    agent = Agent("anthropic:any", system_prompt="Be brief.", tools=[drivers.read], capabilities=capabilities)

    async def run():
        async with agent:
            await agent.run(
                ["What is this?", ImageUrl(f"{provider.url}/picture.png")],
                model_settings={"max_tokens": 99},
                usage_limits=UsageLimits(request_limit=99),
            )

    asyncio.run(run())
    assert not provider.refusals and memory.session("s").status().compactions > 0
    assert all("Be brief." in rules.text(request["system"]) for request in provider.requests)
    assert (
        rules.blocks(provider.requests[0]["messages"][0], "image")
        and memory.get("s#1").text == "What is this?\n[image]"
    )


def test_anthropics_memory_tool_keeps_its_files_in_topics(memory):
    from everlog.integrations.frameworks.anthropic import AsyncEverlogMemoryTool

    tool = AsyncEverlogMemoryTool(memory.session("s"))

    def run(command, **arguments):
        return asyncio.run(tool.call({"command": command, **arguments}))

    assert tool.to_dict()["name"] == "memory" and run("view", path="/memories") == "No files."
    run("create", path="/memories/work/progress.txt", file_text="one\nthree\n")
    run("insert", path="/memories/work/progress.txt", insert_line=1, insert_text="2\n")
    run("str_replace", path="/memories/work/progress.txt", old_str="2", new_str="two")
    assert run("view", path="/memories/work/progress.txt", view_range=[2, -1]) == "     2\ttwo\n     3\tthree"
    run("rename", old_path="/memories/work", new_path="/memories/done")
    assert run("view", path="/memories/").endswith("\n14\t/memories/done/progress.txt")
    assert [hit.path for hit in memory.search("three")] == ["topics/done/progress.txt.md"]
    run("delete", path="/memories/done/progress.txt")
    assert run("view", path="/memories") == "No files." and "two" in memory.get("topics/done/progress.txt.md").text


@pytest.mark.parametrize("path", ["/etc/passwd", "/memories/../RULES.md", "/memoriesX/a.md", "/memories", None])
def test_anthropics_memory_tool_reaches_nothing_else(memory, path):
    from anthropic.lib.tools import ToolError

    from everlog.integrations.frameworks.anthropic import EverlogMemoryTool

    for command in ({"command": "create", "file_text": "x"}, {"command": "delete"}):
        with pytest.raises(ToolError):
            EverlogMemoryTool(memory.session("s")).call(command | {"path": path})


def test_what_a_provider_fetched_inside_a_langchain_reply_is_counted_and_found(memory):
    from langchain.agents import create_agent
    from langchain_core.language_models import GenericFakeChatModel
    from langchain_core.messages import AIMessage

    from everlog.integrations.frameworks.langchain import EverlogMiddleware

    class Model(GenericFakeChatModel):
        def bind_tools(self, tools, **options):
            return self

    page = {"type": "web_fetch_tool_result", "tool_use_id": "w", "content": {"text": talk.listing("page", 100)}}
    model = Model(messages=iter([AIMessage([page, {"type": "text", "text": "Read."}]), "Again."]))
    agent = create_agent(model, middleware=[EverlogMiddleware(memory, "s")])
    for text in ("Fetch it.", "And now?"):
        agent.invoke({"messages": [talk.user(text)]})
    assert memory.session("s").status().tokens > 2_000 and memory.search("page_step_57")[0].ref == "s#2"


def test_pydantic_ai_with_no_history_goes_on_from_the_log_with_the_same_prefix(location, serve):
    from pydantic_ai import Agent

    from everlog.integrations.frameworks.pydantic_ai import EverlogCapability

    replies = iter([("read", {"part": 1}), "First.", "Second."])
    provider = serve(lambda messages: next(replies))

    async def run(text):
        with Memory(location) as memory:
            async with Agent(
                "anthropic:any", tools=[drivers.read], capabilities=[EverlogCapability(memory, "s")]
            ) as agent:
                await agent.run(text, model_settings={"max_tokens": 99})

    asyncio.run(run("One"))
    asyncio.run(run("Two"))
    _, before, after = (request["messages"] for request in provider.requests)
    assert after[:3] == before and len(after) == 5 and rules.blocks(after[1], "thinking")


GIF = b"GIF89a\1\0\1\0\0\0\0;"


def langchain_with_no_history(memory):
    from langchain.agents import create_agent

    from everlog.integrations.frameworks.langchain import EverlogMiddleware

    agent = create_agent("anthropic:claude-sonnet-5", [drivers.read], middleware=[EverlogMiddleware(memory, "s")])
    picture = {"type": "image", "base64": base64.b64encode(GIF).decode(), "mime_type": "image/gif"}
    return lambda content: agent.ainvoke({"messages": [talk.user(content)]}), [picture]


def pydantic_ai_with_no_history(memory):
    from pydantic_ai import Agent, BinaryContent

    from everlog.integrations.frameworks.pydantic_ai import EverlogCapability

    agent = Agent("anthropic:any", tools=[drivers.read], capabilities=[EverlogCapability(memory, "s")])

    async def say(content):
        async with agent:
            await agent.run(content, model_settings={"max_tokens": 99})

    return say, [BinaryContent(GIF, media_type="image/gif")]


@pytest.mark.parametrize("start", [langchain_with_no_history, pydantic_ai_with_no_history])
def test_turns_that_only_the_log_has_are_sent_as_they_were(memory, location, serve, start):
    provider = serve(lambda messages: ("read", {"part": "no number"}) if len(messages) == 1 else "Noted.")

    async def run():
        say, picture = start(memory)
        for content in (picture, "Two", "Three", "Four", "Five"):
            await say(content)

    asyncio.run(run())
    sent = [request["messages"] for request in provider.requests]
    assert not provider.refusals and len(sent) == 6 and rules.blocks(sent[-1][0], "image")
    assert all(later[: len(earlier)] == earlier for earlier, later in pairwise(sent))
    stored = str([event.body for event in open_store(location).read("sessions/s")])
    assert stored.count(base64.b64encode(GIF).decode()) == 1


def test_langchain_may_answer_a_call_whose_arguments_it_could_not_read(memory, serve):
    from langchain.agents import create_agent
    from langchain_core.messages import AIMessage, ToolMessage

    from everlog.integrations.frameworks.langchain import EverlogMiddleware

    provider = serve(lambda messages: "Noted.")
    broken = AIMessage("", invalid_tool_calls=[{"id": "c", "name": "read", "args": "[1]", "error": None}])
    agent = create_agent("openai:any", middleware=[EverlogMiddleware(memory, "s")])
    agent.invoke({"messages": [talk.user("Go."), broken, ToolMessage("That is no object.", tool_call_id="c")]})
    assert [message["role"] for message in provider.requests[0]["messages"]] == ["user", "assistant", "tool"]
    assert memory.get("s#2").text == "read\ninput: [1]"


def test_a_streamed_run_after_an_interrupted_one_sends_a_repeated_message(memory):
    from agents import Runner
    from agents.testing import ScriptedModel, assistant_message

    driver, model = drivers.OpenAIAgents(memory), ScriptedModel([[assistant_message("Done.", item_id="a")]])
    memory.session("s").extend([talk.user("Go on."), *talk.turn("responses", calls=[("c", "read", {})])])
    config = driver.session.run_config(model=model, tracing_disabled=True)

    async def run():
        streamed = Runner.run_streamed(driver.agent, "Go on.", session=driver.session, run_config=config)
        async for _ in streamed.stream_events():
            pass

    asyncio.run(run())
    assert model.calls[0].input[-1] == talk.user("Go on.")
