"""A LangChain agent with memory. It needs the langchain extra, langchain-openai and OPENAI_API_KEY."""

from langchain.agents import create_agent

from everlog import Memory
from everlog.integrations.frameworks.langchain import EverlogMiddleware


def main(model="openai:gpt-5"):
    with Memory() as memory:
        agent = create_agent(model, middleware=[EverlogMiddleware(memory, "billing", window=32_000)])
        for text in ("Our fiscal year starts in April.", "When does our fiscal year start?"):
            print(agent.invoke({"messages": [{"role": "user", "content": text}]})["messages"][-1].text)


if __name__ == "__main__":
    main()
