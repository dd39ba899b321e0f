"""A run that is not the session's conversation gets none of that conversation, and adds nothing to it."""

import asyncio
import itertools
import threading
from pathlib import Path

import pytest

from everlog import EverlogError, Memory, formats
from everlog.log.session_log import SessionLog, latest_sessions
from tests.frameworks import drivers
from tests.support import rules, talk

QUESTION, TASK = "My salary is 81,000. How do I greet the bank?", "Translate: hello"


def texts(messages):
    return [formats.text_of(formats.read(message)) for message in messages]


def children(memory):
    return [log for log in latest_sessions(memory._space.store) if log.settings().parent == "s"]


def delegating(messages):
    if TASK in rules.text(messages[0]):
        return "bonjour" if len(messages) > 1 else ("memory_search", {"query": "zebra"})
    return "Say bonjour." if len(messages) > 1 else ("translate", {"input": TASK})


def agents_session(memory, **settings):
    from everlog.integrations.frameworks.openai_agents import EverlogSession

    return EverlogSession(memory, "s", **settings)


async def run_agent(agent, text, session, *, streams=False, **options):
    from agents import Runner

    options = {"session": session, "run_config": session.run_config(**options), "max_turns": 99}
    if not streams:
        return await Runner.run(agent, text, **options)
    run = Runner.run_streamed(agent, text, **options)
    async for _ in run.stream_events():
        pass
    return run


def scripted(*replies):
    from agents.testing import ScriptedModel, assistant_message, function_call

    def item(reply):
        id = f"id_{next(talk._serial)}"
        return assistant_message(reply, item_id=id) if isinstance(reply, str) else function_call(*reply, call_id=id)

    return ScriptedModel([[item(reply)] for reply in replies])


@pytest.mark.parametrize("streams", [False, True])
def test_an_agent_used_as_a_tool_gets_only_its_own_input(memory, streams):
    from agents import Agent, function_tool

    memory.remember("Never touch prod.", pin=True)
    inner, outer = scripted(("read", {"part": 1}), "bonjour"), scripted(("translate", {"input": TASK}), "Say bonjour.")
    tool = Agent("Translator", model=inner, tools=[function_tool(drivers.read)]).as_tool("translate", "Translates.")
    asyncio.run(run_agent(Agent("A", model=outer, tools=[tool]), QUESTION, agents_session(memory), streams=streams))

    assert inner.calls[0].input == [talk.user(TASK)] and len(inner.calls[1].input) == 3
    assert all("Never touch prod." in rules.text(call.input) for call in outer.calls)
    assert texts(memory.session("s").messages()) == [QUESTION, f"translate\ninput: {TASK}", "bonjour", "Say bonjour."]


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("in_parallel", [False, True])
def test_a_guardrail_agent_with_the_same_config_gets_only_its_own_input(memory, streams, in_parallel):
    from agents import Agent, GuardrailFunctionOutput, Runner, input_guardrail

    session, judge, model = agents_session(memory), scripted("Safe."), scripted("Hello.")

    @input_guardrail(run_in_parallel=in_parallel)
    async def check(context, agent, input):
        await Runner.run(Agent("Judge", model=judge), "Is it safe?", run_config=session.run_config())
        return GuardrailFunctionOutput(None, False)

    asyncio.run(run_agent(Agent("A", model=model, input_guardrails=[check]), QUESTION, session, streams=streams))
    assert (texts(judge.calls[0].input), texts(model.calls[0].input)) == (["Is it safe?"], [QUESTION])
    assert texts(memory.session("s").messages()) == [QUESTION, "Hello."]


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("earlier_turns", [0, 60])
def test_a_handoffs_filter_holds_and_the_request_stays_within_the_window(memory, streams, earlier_turns):
    from agents import Agent, function_tool, handoff
    from agents.extensions.handoff_filters import remove_all_tools

    session, expert = agents_session(memory, window=3_000), scripted("One.", "Two.")
    memory.session("s").extend(talk.user(talk.listing(f"old{n}", 4)) for n in range(earlier_turns))
    triage = scripted(*[("read", {"part": 2}), ("transfer_to_expert", {})] * 2)
    handoffs = [handoff(Agent("Expert", model=expert), input_filter=remove_all_tools)]
    agent = Agent("Triage", model=triage, tools=[function_tool(drivers.read)], handoffs=handoffs)
    for question in ("Which port?", "And now?"):
        asyncio.run(run_agent(agent, question, session, streams=streams))
        sent = expert.calls[-1].input
        assert sent[-1] == talk.user(question) and "48213" not in rules.text(sent) and rules.size(sent) <= 3_000
    assert "48213" in rules.text(triage.calls[1].input) and texts(memory.session("s").messages())[-1] == "Two."
    assert [log.head().messages for log in children(memory)] == ([63] if earlier_turns else [])


def test_a_plain_handoff_and_the_runners_own_pruning_keep_the_logs_context(memory):
    from agents import Agent

    session, expert = agents_session(memory), scripted("Done.")
    memory.remember("Never touch prod.", pin=True)
    repeated = [item for n in "12" for item in talk.step("responses", "read", {"part": n}, n, id="same", think=True)]
    memory.session("s").extend([talk.user("Go."), *repeated, *talk.turn("responses", calls=[("c", "read", {})])])
    agent = Agent("Triage", model=scripted(("transfer_to_expert", {})), handoffs=[Agent("Expert", model=expert)])
    asyncio.run(run_agent(agent, "Go on.", session, reasoning_item_id_policy="omit"))
    assert "Never touch prod." in rules.text(expert.calls[0].input)


@pytest.mark.parametrize("streams", [False, True])
def test_a_session_input_callback_chooses_what_is_sent(memory, streams):
    from agents import Agent

    session, model = agents_session(memory), scripted("Noted.", "Hello.")
    for text in (QUESTION, "Hi."):
        options = {"streams": streams, "session_input_callback": lambda history, new: new}
        asyncio.run(run_agent(Agent("A", model=model), text, session, **options))
    assert model.calls[1].input == [talk.user("Hi.")]
    assert texts(memory.session("s").messages()) == [QUESTION, "Noted.", "Hi.", "Hello."]


def test_words_erased_during_an_agents_run_are_not_sent_again(memory):
    from agents import Agent, function_tool

    @function_tool
    def wipe() -> str:
        memory.erase("81,000")
        return "Done."

    model = scripted(("wipe", {}), "Gone.")
    asyncio.run(run_agent(Agent("A", model=model, tools=[wipe]), QUESTION, agents_session(memory)))
    assert "My salary is [erased]" in rules.text(model.calls[1].input)


def test_an_agents_run_resumes_after_an_approval_in_a_new_session_object(memory):
    from agents import Agent, function_tool

    memory.remember("Never touch prod.", pin=True)
    model = scripted(("read", {"part": 2}), "It is 48213.")
    agent = Agent("A", model=model, tools=[function_tool(drivers.read, needs_approval=True)])
    paused = asyncio.run(run_agent(agent, "Which port?", agents_session(memory)))
    (state := paused.to_state()).approve(paused.interruptions[0])
    assert asyncio.run(run_agent(agent, state, agents_session(memory))).final_output == "It is 48213."
    assert "Never touch prod." in rules.text(model.calls[1].input) and len(memory.session("s").messages()) == 4


def langchain_nesting(memory, name):
    from langchain.agents import create_agent

    from everlog.integrations.frameworks.langchain import EverlogMiddleware

    inner = create_agent("openai:any", middleware=[EverlogMiddleware(memory, name)])

    def translate(input: str) -> str:
        """Translates."""
        return inner.invoke({"messages": [talk.user(input)]})["messages"][-1].text

    outer = create_agent("openai:any", [translate], middleware=[EverlogMiddleware(memory, name)])
    return outer.ainvoke({"messages": [talk.user(QUESTION)]}, {"configurable": {"thread_id": "s"}})


async def pydantic_ai_nesting(memory, name):
    from pydantic_ai import Agent, RunContext

    from everlog.integrations.frameworks.pydantic_ai import EverlogCapability

    async def translate(ctx: RunContext, input: str) -> str:
        return (await agent.run(input, conversation_id=ctx.conversation_id)).output

    async with Agent("openai-chat:any", tools=[translate], capabilities=[EverlogCapability(memory, name)]) as agent:
        await agent.run(QUESTION, conversation_id="s")


@pytest.mark.parametrize("name", [None, "s"])
@pytest.mark.parametrize("start", [langchain_nesting, pydantic_ai_nesting])
def test_a_nested_run_gets_a_child_session(memory, serve, start, name):
    provider = serve(delegating)
    asyncio.run(start(memory, name))

    assert ["81,000" in rules.text(request["messages"]) for request in provider.requests] == [True, False, False, True]
    assert texts(memory.session("s").messages()) == [QUESTION, f"translate\ninput: {TASK}", "bonjour", "Say bonjour."]
    (child,) = children(memory)
    assert (child.message(1).origin, child.message(4).view.text) == ("agent", "bonjour")
    assert SessionLog(child.store, "s").head().messages == 4


def test_no_child_session_is_opened_from_damaged_settings(folder, serve):
    serve(lambda messages: ("translate", {"input": TASK}))
    with Memory(folder) as memory:
        memory.session("s", agent="payroll").add(talk.user("Hello."))
    log = Path(folder, "records/sessions/s.jsonl")
    log.write_text(log.read_text().replace("payroll", "payrole"))
    with Memory(folder) as memory, pytest.raises(EverlogError, match="cannot inherit its privacy"):
        asyncio.run(pydantic_ai_nesting(memory, "s"))


@pytest.mark.parametrize("driver", [drivers.OpenAIAgents, drivers.LangChain, drivers.PydanticAI])
def test_parallel_runs_each_answer_their_own_question(memory, serve, driver):
    def echo(messages):
        questions = [m["content"] for m in messages if m.get("role") == "user" and "Question" in rules.text(m)]
        if "part1_step" in rules.text(messages[-1]):
            return rules.text(questions[-1])
        all_have_asked.wait(60)
        return "read", {"part": 1}

    async def run():
        return await asyncio.gather(*(driver(memory, recall=False).say(question) for question in questions))

    all_have_asked = threading.Barrier(3)
    provider, questions = serve(echo), ["Question A", "Question B", "Question C"]
    assert asyncio.run(run()) == questions and not provider.refusals
    logged = [
        text for log in latest_sessions(memory._space.store) for text in texts(memory.session(log.session).messages())
    ]
    assert [sum(question in text for text in logged) for question in questions] == [2, 2, 2]


def test_graph_nodes_share_the_threads_session_only_if_they_share_its_messages(memory, serve):
    from langchain.agents import create_agent
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.graph import MessagesState, StateGraph

    from everlog.integrations.frameworks.langchain import EverlogMiddleware

    def worker(state):
        agent.invoke({"messages": [talk.user(TASK)]})

    numbers = itertools.count(1)
    provider = serve(lambda messages: f"Reply {next(numbers)}.")
    agent = create_agent("openai:any", middleware=[EverlogMiddleware(memory)])
    graph = StateGraph(MessagesState).add_sequence([("chat", agent), ("worker", worker)]).set_entry_point("chat")
    graph = graph.compile(InMemorySaver())
    for text in (QUESTION, "Thanks."):
        graph.invoke({"messages": [talk.user(text)]}, {"configurable": {"thread_id": "s"}})

    assert [request["messages"] for request in provider.requests[1::2]] == [[talk.user(TASK)]] * 2
    assert texts(memory.session("s").messages()) == [QUESTION, "Reply 1.", "Thanks.", "Reply 3."]
    assert len(children(memory)) == 2
