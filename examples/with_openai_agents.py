"""An OpenAI Agents SDK agent with memory. It needs the openai-agents extra and OPENAI_API_KEY."""

from agents import Agent, Runner

from everlog import Memory
from everlog.integrations.frameworks.openai_agents import EverlogSession


def main(model="gpt-5"):
    with Memory() as memory:
        session = EverlogSession(memory, "billing", window=32_000)
        agent = Agent("Assistant", model=model, tools=session.tools())
        for text in ("Our fiscal year starts in April.", "When does our fiscal year start?"):
            print(Runner.run_sync(agent, text, session=session, run_config=session.run_config()).final_output)


if __name__ == "__main__":
    main()
