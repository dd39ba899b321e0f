"""A Pydantic AI agent with memory. It needs the pydantic-ai extra, openai and OPENAI_API_KEY."""

from pydantic_ai import Agent

from everlog import Memory
from everlog.integrations.frameworks.pydantic_ai import EverlogCapability


def main(model="openai:gpt-5"):
    with Memory() as memory:
        agent = Agent(model, capabilities=[EverlogCapability(memory, "billing", window=32_000)])
        for text in ("Our fiscal year starts in April.", "When does our fiscal year start?"):
            print(agent.run_sync(text).output)


if __name__ == "__main__":
    main()
