"""LangChain: `create_agent(model, tools, middleware=[EverlogMiddleware(memory, window=32_000)])`."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from everlog import tools
from everlog.core.errors import needs_extra
from everlog.core.records import Json
from everlog.formats import read
from everlog.integrations.frameworks.mirror import Item, Mirror, Mirrors, assistant, attachment, result
from everlog.memory import Memory

with needs_extra("langchain"):
    from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
    from langchain_core.messages import (
        AIMessage,
        BaseMessage,
        SystemMessage,
        ToolMessage,
        convert_to_messages,
        messages_from_dict,
    )
    from langchain_core.tools import StructuredTool
    from langchain_core.utils.function_calling import convert_to_openai_tool
    from langgraph.config import get_config

__all__ = ["EverlogMiddleware"]

_SHOWN_APART = ("text", "reasoning", "tool_call", "invalid_tool_call")


class EverlogMiddleware(AgentMiddleware):
    """Logs a run and fits each model call, leaving the graph's state whole.

    The session is `session`, or else the run's `thread_id`. `settings` are those of `Memory.session`.
    """

    def __init__(self, memory: Memory, session: str | None = None, **settings: Any) -> None:
        self._mirrors = Mirrors(memory, session, settings, _serialised)
        self.tools = [self._tool(tool) for tool in tools.TOOLS]

    def wrap_model_call(self, request: ModelRequest, handler: Callable[[ModelRequest], ModelResponse]) -> ModelResponse:
        response = handler(self._fitted(request))
        self._record([*request.messages, *response.result])
        return response

    async def awrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], Awaitable[ModelResponse]]
    ) -> ModelResponse:
        response = await handler(await asyncio.to_thread(self._fitted, request))
        await asyncio.to_thread(self._record, [*request.messages, *response.result])
        return response

    def after_agent(self, state: Any, runtime: Any) -> None:
        """A run can end on a tool's result, which no model call follows."""
        self._record(state["messages"])

    async def aafter_agent(self, state: Any, runtime: Any) -> None:
        await asyncio.to_thread(self._record, state["messages"])

    def _mirror(self) -> Mirror:
        return self._mirrors.of(get_config().get("configurable", {}).get("thread_id"))

    def _record(self, messages: Sequence[BaseMessage]) -> None:
        self._mirror().record([_item(message) for message in messages])

    def _fitted(self, request: ModelRequest) -> ModelRequest:
        definitions = [tool if isinstance(tool, dict) else convert_to_openai_tool(tool) for tool in request.tools]
        instructions = request.system_message.text if request.system_message else ""
        fitted = self._mirror().fit([_item(message) for message in request.messages], [instructions, definitions])
        return request.override(messages=[_native(item) for item in fitted])

    def _tool(self, tool: tools.Tool) -> StructuredTool:
        def run(**arguments: object) -> str:
            return self._mirror().session.call(tool.name, arguments)

        return StructuredTool(name=tool.name, description=tool.description, args_schema=tool.schema, func=run)


def _item(message: BaseMessage) -> Item[BaseMessage]:
    if isinstance(message, AIMessage):
        blocks: list[Json] = [dict(block) for block in message.content_blocks]
        thinking = "".join(block.get("reasoning", "") for block in blocks if block["type"] == "reasoning")
        calls = [(call["id"] or "", call["name"], call["args"]) for call in message.tool_calls]
        calls += [(c["id"] or "", c["name"] or "unnamed", {"input": c["args"]}) for c in message.invalid_tool_calls]
        others = [_block(block) for block in blocks if block["type"] not in _SHOWN_APART]
        plain = assistant(str(message.text), thinking, calls, others)
    elif isinstance(message, ToolMessage):
        plain = result(message.tool_call_id, _content(message), failed=_has_failed(message))
    else:
        plain = {"role": "system" if isinstance(message, SystemMessage) else "user", "content": _content(message)}
    return Item(plain, message, message.id)


def _content(message: BaseMessage) -> str | list[Json]:
    return message.content if isinstance(message.content, str) else [_block(dict(b)) for b in message.content_blocks]


def _block(block: Json) -> Json:
    if "base64" in block or "url" in block:
        url = block.get("url") or f"data:{block.get('mime_type')};base64,{block['base64']}"
        return attachment(url, is_image=block["type"] == "image")
    return {
        "type": "text",
        "text": block["text"] if "text" in block else json.dumps(block, ensure_ascii=False, default=str),
    }


def _serialised(message: BaseMessage) -> Json | None:
    if isinstance(message, AIMessage) or not isinstance(message.content, str) or _has_failed(message):
        return message.model_dump(mode="json", exclude={"usage_metadata", "artifact"}, fallback=str)
    return None


def _has_failed(message: BaseMessage) -> bool:
    return isinstance(message, ToolMessage) and message.status == "error"


def _native(item: Item[BaseMessage]) -> Any:
    native = messages_from_dict([{"type": item.stored["type"], "data": item.stored}])[0] if item.stored else item.native
    if native is None:
        is_models = item.message["role"] == "assistant"
        return convert_to_messages([item.message | ({"content": read(item.message).text} if is_models else {})])[0]
    if not item.is_moved or isinstance(native.content, str):
        return native
    is_anthropic = native.response_metadata.get("model_provider") == "anthropic"
    signed = ("thinking", "redacted_thinking", "reasoning" if is_anthropic else None)
    kept = [block for block in native.content if isinstance(block, str) or block.get("type", "") not in signed]
    return native.model_copy(update={"content": kept})
