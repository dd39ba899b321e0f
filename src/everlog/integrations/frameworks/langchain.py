"""LangChain: `create_agent(model, tools, middleware=[EverlogMiddleware(memory, window=32_000)])`."""

import asyncio
import json
import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from everlog import tools
from everlog.core.errors import needs_extra
from everlog.core.records import Json
from everlog.formats import openai, read
from everlog.integrations.frameworks import chat
from everlog.integrations.frameworks.history import Item
from everlog.integrations.frameworks.routing import SessionRouter
from everlog.memory import Memory

with needs_extra("langchain"):
    from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse, ToolCallRequest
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

_CHAT_BLOCKS = ("text", "reasoning", "tool_call", "invalid_tool_call")
"""The types of block that OpenAI Chat format has a field for."""
_SIGNATURE_KEYS = ("signature", "encrypted_content", "redacted_content")
_SIGNED_BLOCKS = ("thinking", "redacted_thinking", "reasoning_content")
_SIGNING_PROVIDERS = ("anthropic", "bedrock", "bedrock_converse")
"""Their blocks of the standard type `reasoning` are signed too."""
_AGENT_NODE = re.compile(r"model|tools|.*\.(?:before|after)_(?:agent|model)")
"""The names that `create_agent` gives to the nodes of its graph."""


class EverlogMiddleware(AgentMiddleware):
    """Logs a run and keeps each model call within the window. The graph's state is left whole.

    The session is `session`, or else the run's `thread_id`. `settings` are those of `Memory.session`.
    """

    def __init__(self, memory: Memory, session: str | None = None, **settings: Any) -> None:
        self._router = SessionRouter(memory, session, settings, _serialised)
        self.tools = [self._tool(tool) for tool in tools.chosen(settings.get("tools"))]

    def wrap_model_call(self, request: ModelRequest, handler: Callable[[ModelRequest], ModelResponse]) -> ModelResponse:
        with self._running(request.state):
            response = handler(self._prepared(request))
            self._record([*request.messages, *response.result])
        return response

    async def awrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], Awaitable[ModelResponse]]
    ) -> ModelResponse:
        with self._running(request.state):
            response = await handler(await asyncio.to_thread(self._prepared, request))
            await asyncio.to_thread(self._record, [*request.messages, *response.result])
        return response

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        with self._running(request.state):
            return handler(request)

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        with self._running(request.state):
            return await handler(request)

    def after_agent(self, state: Any, runtime: Any) -> None:
        """A run can end on a tool's result, which no model call follows."""
        with self._running(state):
            self._record(state["messages"])

    async def aafter_agent(self, state: Any, runtime: Any) -> None:
        await asyncio.to_thread(self.after_agent, state, runtime)

    def _running(self, state: Any) -> AbstractContextManager[None]:
        """A graph inherits the thread id of any graph around it, so a run is known by its place and first message."""
        config = get_config().get("configurable", {})
        outer_nodes = [step.partition(":")[0] for step in config.get("checkpoint_ns", "").split("|")[:-1]]
        key = "/".join([*outer_nodes, *(str(message.id) for message in state["messages"][:1])])
        if any(map(_AGENT_NODE.fullmatch, outer_nodes)):
            return self._router.running(config.get("thread_id"), key, "subagent")
        return self._router.running(config.get("thread_id"), key, "subgraph" if outer_nodes else "top")

    def _record(self, messages: Sequence[BaseMessage]) -> None:
        history = [_item(message) for message in messages]
        self._router.current(history).record(history)

    def _prepared(self, request: ModelRequest) -> ModelRequest:
        definitions = [tool if isinstance(tool, dict) else convert_to_openai_tool(tool) for tool in request.tools]
        instructions = request.system_message.text if request.system_message else ""
        history = [_item(message) for message in request.messages]
        items = self._router.current(history).request(history, [instructions, definitions])
        return request.override(messages=[_native(item) for item in items])

    def _tool(self, tool: tools.Tool) -> StructuredTool:
        def run(**arguments: object) -> str:
            return self._router.current().session.call(tool.name, arguments)

        return StructuredTool(name=tool.name, description=tool.description, args_schema=tool.schema, func=run)


def _item(message: BaseMessage) -> Item[BaseMessage]:
    if isinstance(message, AIMessage):
        return Item(_assistant(message), message, message.id)
    if isinstance(message, ToolMessage):
        result = chat.tool_result(message.tool_call_id, _content(message), failed=_has_failed(message))
        return Item(result, message, message.id)
    role = "system" if isinstance(message, SystemMessage) else "user"
    is_summary = message.additional_kwargs.get("lc_source") == "summarization"  # A model wrote it in the user's role.
    return Item({"role": role, "content": _content(message)}, message, message.id, "system" if is_summary else None)


def _assistant(message: AIMessage) -> Json:
    blocks: list[Json] = [dict(block) for block in message.content_blocks]
    reasoning = [block | block.get("extras", {}) for block in blocks if block["type"] == "reasoning"]
    thinking = "".join(block.get("reasoning", "") for block in reasoning)
    calls = [(call["id"] or "", call["name"], call["args"]) for call in message.tool_calls]
    calls += [(c["id"] or "", c["name"] or "unnamed", {"input": c["args"]}) for c in message.invalid_tool_calls]
    others = [
        _attachment(block) or json.loads(json.dumps(block, default=str))
        for block in blocks
        if block["type"] not in _CHAT_BLOCKS
    ]
    signatures = "".join(str(block.get(key) or "") for block in reasoning for key in _SIGNATURE_KEYS)
    return chat.assistant(str(message.text), thinking, calls, others + chat.encrypted_reasoning(signatures, thinking))


def _content(message: BaseMessage) -> str | list[Json]:
    return message.content if isinstance(message.content, str) else [_block(dict(b)) for b in message.content_blocks]


def _block(block: Json) -> Json:
    return _attachment(block) or {
        "type": "text",
        "text": block["text"] if "text" in block else json.dumps(block, ensure_ascii=False, default=str),
    }


def _attachment(block: Json) -> Json | None:
    if "base64" not in block and "url" not in block:
        return None
    url = block.get("url") or f"data:{block.get('mime_type')};base64,{block['base64']}"
    return chat.attachment(url, is_image=block["type"] == "image")


def _serialised(message: BaseMessage) -> Json | None:
    if isinstance(message, AIMessage) or not isinstance(message.content, str) or _has_failed(message):
        return message.model_dump(mode="json", exclude={"usage_metadata", "artifact"}, fallback=str)
    return None


def _has_failed(message: BaseMessage) -> bool:
    return isinstance(message, ToolMessage) and message.status == "error"


def _native(item: Item[BaseMessage]) -> Any:
    native = messages_from_dict([{"type": item.stored["type"], "data": item.stored}])[0] if item.stored else item.native
    if native is None:
        is_assistant = item.message["role"] == "assistant"
        return convert_to_messages([item.message | ({"content": read(item.message).text} if is_assistant else {})])[0]
    return _without_thinking(native) if item.drops_thinking else native


def _without_thinking(native: BaseMessage) -> BaseMessage:
    """A router's thinking is among `additional_kwargs`, in the fields that it has in OpenAI Chat format."""
    native = native.model_copy(update={"additional_kwargs": openai.without_thinking(native.additional_kwargs)})
    if isinstance(native.content, str):
        return native
    signs_reasoning = native.response_metadata.get("model_provider") in _SIGNING_PROVIDERS
    signed = (*_SIGNED_BLOCKS, "reasoning") if signs_reasoning else _SIGNED_BLOCKS
    kept = [block for block in native.content if isinstance(block, str) or block.get("type", "") not in signed]
    return native.model_copy(update={"content": kept})
