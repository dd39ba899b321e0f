"""Claude's own memory tool, kept in everlog. It needs the anthropic extra and ANTHROPIC_API_KEY."""

from anthropic import Anthropic
from anthropic.lib.tools import ToolError

from everlog import Memory
from everlog.integrations.frameworks.anthropic import EverlogMemoryTool


def answer(client, model, session, text):
    files = EverlogMemoryTool(session)
    tools = [files.to_dict(), *session.tools()]
    session.add({"role": "user", "content": text})
    while True:
        reply = client.beta.messages.create(model=model, max_tokens=2_000, tools=tools, **session.request())
        session.add(reply)
        if not (calls := [block for block in reply.content if block.type == "tool_use"]):
            return reply.content[-1].text
        session.add({"role": "user", "content": [run(call, session, files) for call in calls]})


def run(call, session, files):
    result = {"type": "tool_result", "tool_use_id": call.id}
    try:
        return result | {
            "content": files.call(call.input) if call.name == "memory" else session.call(call.name, call.input)
        }
    except ToolError as error:
        return result | {"content": error.content, "is_error": True}


def main(model="claude-sonnet-5"):
    with Memory() as memory, Anthropic() as client:
        session = memory.session("billing", format="anthropic", window=32_000, reserve=4_000)
        for text in ("Our fiscal year starts in April.", "When does our fiscal year start?"):
            print(answer(client, model, session, text))


if __name__ == "__main__":
    main()
