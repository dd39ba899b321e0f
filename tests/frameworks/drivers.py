"""Each framework with its real provider client, aimed at a loopback server."""

import asyncio
import runpy
from pathlib import Path

from tests.support import talk

EXAMPLES = Path(__file__).parents[2] / "examples"
INSTRUCTIONS = "You audit the billing service."


def read(part: int) -> str:
    """Read one part of the service."""
    return talk.listing(f"part{part}", 4) + "\nthe gateway listens on port 48213" * (part == 2)


class OpenAIAgents:
    example = "with_openai_agents.py"

    def __init__(self, memory, **settings):
        from agents import Agent, function_tool

        from everlog.integrations.frameworks.openai_agents import EverlogSession

        self.session = EverlogSession(memory, "s", **settings)
        self.agent = Agent("Auditor", instructions=INSTRUCTIONS, tools=[function_tool(read), *self.session.tools()])

    async def say(self, text):
        from agents import OpenAIResponsesModel, Runner
        from openai import AsyncOpenAI

        async with AsyncOpenAI() as client:
            config = self.session.run_config(model=OpenAIResponsesModel("any", client))
            run = await Runner.run(self.agent, text, session=self.session, run_config=config, max_turns=999)
        return run.final_output


class LangChain:
    """Its state is kept in this process alone, so a restart loses the framework's history."""

    example = "with_langchain.py"

    def __init__(self, memory, **settings):
        from langchain.agents import create_agent
        from langgraph.checkpoint.memory import InMemorySaver

        from everlog.integrations.frameworks.langchain import EverlogMiddleware

        middleware = [EverlogMiddleware(memory, **settings)]
        self.agent = create_agent(
            "anthropic:claude-sonnet-5",
            [read],
            system_prompt=INSTRUCTIONS,
            middleware=middleware,
            checkpointer=InMemorySaver(),
        )

    async def say(self, text):
        config = {"configurable": {"thread_id": "s"}, "recursion_limit": 999}
        self.history = (await self.agent.ainvoke({"messages": [talk.user(text)]}, config, durability="exit"))[
            "messages"
        ]
        return self.history[-1].text


class PydanticAI:
    example = "with_pydantic_ai.py"

    def __init__(self, memory, **settings):
        from pydantic_ai import Agent

        from everlog.integrations.frameworks.pydantic_ai import EverlogCapability

        capabilities = [EverlogCapability(memory, "s", **settings)]
        self.agent = Agent("openai-chat:any", instructions=INSTRUCTIONS, tools=[read], capabilities=capabilities)
        self.history = []

    async def say(self, text):
        from pydantic_ai import UsageLimits

        async with self.agent:
            run = await self.agent.run(text, message_history=self.history, usage_limits=UsageLimits(request_limit=999))
        self.history = run.all_messages()
        return run.output


class AnthropicMemoryTool:
    """The example's own loop, in which the parts are files that the memory tool views."""

    example = "with_anthropic_memory_tool.py"

    def __init__(self, memory, **settings):
        self.session = memory.session("s", format="anthropic", reserve=1_200, **settings)
        self.answer = runpy.run_path(str(EXAMPLES / self.example))["answer"]

    async def say(self, text):
        from anthropic import Anthropic

        with Anthropic() as client:
            return await asyncio.to_thread(self.answer, client, "any", self.session, text)
