"""Pydantic AI: `Agent(model, capabilities=[EverlogCapability(memory, window=32_000)])`."""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from everlog import formats, tools
from everlog.core.errors import needs_extra
from everlog.core.records import Json
from everlog.integrations.frameworks.mirror import Item, Mirrors, assistant, attachment, result
from everlog.memory import Memory

with needs_extra("pydantic-ai"):
    from pydantic_ai import AgentRunResult, FunctionToolset, RunContext, Tool
    from pydantic_ai import messages as ai
    from pydantic_ai.capabilities import AbstractCapability
    from pydantic_ai.models import ModelRequestContext

__all__ = ["EverlogCapability"]

_HOSTED = ai.NativeToolCallPart, ai.NativeToolReturnPart
_Item = Item[ai.ModelResponse | list[ai.ModelRequestPart]]
"""A response, or one part of a request together with the bookkeeping parts that follow it."""


class EverlogCapability(AbstractCapability[Any]):
    """Logs a run and fits each model call, leaving the run's own history whole.

    The session is `session`, or else the run's `conversation_id`. `settings` are those of `Memory.session`.
    """

    def __init__(self, memory: Memory, session: str | None = None, **settings: Any) -> None:
        self._mirrors = Mirrors(memory, session, settings, _serialised)

    def get_toolset(self) -> FunctionToolset[Any]:
        return FunctionToolset([self._tool(tool) for tool in tools.TOOLS])

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        return replace(request_context, messages=await asyncio.to_thread(self._fitted, ctx, request_context))

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ai.ModelResponse
    ) -> ai.ModelResponse:
        await asyncio.to_thread(self._record, ctx, [*ctx.messages, response])
        return response

    async def after_run(self, ctx: RunContext[Any], *, result: AgentRunResult[Any]) -> AgentRunResult[Any]:
        await asyncio.to_thread(self._record, ctx, result.all_messages())
        return result

    def _record(self, ctx: RunContext[Any], messages: Sequence[ai.ModelMessage]) -> None:
        self._mirrors.of(ctx.conversation_id).record(_items(messages))

    def _fitted(self, ctx: RunContext[Any], request: ModelRequestContext) -> list[ai.ModelMessage]:
        given = request.model_request_parameters
        definitions = [
            formats.openai.tool(tool.name, tool.description or "", tool.parameters_json_schema)
            for tool in (*given.function_tools, *given.output_tools)
        ]
        preamble = [[part.content for part in given.instruction_parts or ()], definitions]
        return _messages(self._mirrors.of(ctx.conversation_id).fit(_items(request.messages), preamble))

    def _tool(self, tool: tools.Tool) -> Tool[Any]:
        def run(ctx: RunContext[Any], **arguments: object) -> str:
            return self._mirrors.of(ctx.conversation_id).session.call(tool.name, arguments)

        return Tool.from_schema(run, tool.name, tool.description, tool.schema, takes_ctx=True)


def _items(messages: Sequence[ai.ModelMessage]) -> list[_Item]:
    items: list[_Item] = []
    for message in messages:
        if isinstance(message, ai.ModelResponse):
            calls = [(call.tool_call_id, call.tool_name, call.args_as_dict()) for call in message.tool_calls]
            others = [{"text": _text(part)} for part in message.parts if isinstance(part, _HOSTED)]
            others += _blocks(message.files)
            items.append(Item(assistant(message.text or "", message.thinking or "", calls, others), message))
            continue
        parts: list[ai.ModelRequestPart] = []
        is_claimed = False
        for part in message.parts:
            if plain := _plain(part):
                parts, is_claimed = [] if is_claimed else parts, True
                asked_at = part.timestamp.isoformat() if isinstance(part, ai.UserPromptPart) else None
                is_frameworks = isinstance(part, ai.RetryFeedbackPart)
                items.append(Item(plain, parts, asked_at, origin="system" if is_frameworks else None))
            parts.append(part)
    return items


def _plain(part: ai.ModelRequestPart) -> Json | None:
    if isinstance(part, ai.SystemPromptPart):
        return {"role": "system", "content": part.content}
    if isinstance(part, ai.UserPromptPart):
        return {
            "role": "user",
            "content": part.content if isinstance(part.content, str) else list(_blocks(part.content)),
        }
    if isinstance(part, ai.ToolReturnPart):
        text = part.model_response_str(wrap_if_error=False)
        content = [{"type": "text", "text": text}, *_blocks(part.files)] if part.files else text
        return result(part.tool_call_id, content, failed=part.outcome != "success")
    if isinstance(part, ai.RetryFeedbackPart):
        return {"role": "user", "content": f"<retry>{part.model_response()}</retry>"}
    return None


def _text(part: ai.NativeToolCallPart | ai.NativeToolReturnPart) -> str:
    return part.args_as_json_str() if isinstance(part, ai.NativeToolCallPart) else part.model_response_str()


def _blocks(content: Sequence[ai.UserContent]) -> Iterator[Json]:
    for each in content:
        if isinstance(each, ai.BinaryContent):
            yield attachment(each.data_uri, is_image=each.is_image)
        elif isinstance(each, ai.FileUrl):
            yield attachment(each.url, is_image=isinstance(each, ai.ImageUrl))
        elif isinstance(each, ai.StructuredContent):
            yield {"type": "text", "text": each.render()}
        elif isinstance(each, str | ai.TextContent):
            yield {"type": "text", "text": each if isinstance(each, str) else each.content}


def _messages(items: Sequence[_Item]) -> list[ai.ModelMessage]:
    messages: list[ai.ModelMessage] = []
    names: dict[str, str] = {}
    for item in items:
        native = _restored(item) or item.native or _rebuilt(item.message, names)
        if isinstance(native, ai.ModelResponse):
            names |= {call.tool_call_id: call.tool_name for call in native.tool_calls}
            messages.append(replace(native, parts=[p for p in native.parts if not (item.is_moved and _is_signed(p))]))
        elif messages and isinstance(last := messages[-1], ai.ModelRequest):
            last.parts = [*last.parts, *native]
        else:
            messages.append(ai.ModelRequest(parts=list(native)))
    return messages


def _serialised(native: ai.ModelResponse | list[ai.ModelRequestPart]) -> Json | None:
    if isinstance(native, list) and len(native) == 1 and _is_text_alone(native[0]):
        return None
    message = ai.ModelRequest(parts=native) if isinstance(native, list) else native
    unsent = {0: {"parts": {"__all__": {"metadata"}}}}  # That is the application's own.
    sent = {0: {"kind", "parts", "model_name", "provider_name"}}
    dumped = ai.ModelMessagesTypeAdapter.dump_python([message], mode="json", include=sent, exclude=unsent, fallback=str)
    return dict(dumped[0])


def _restored(item: _Item) -> ai.ModelResponse | list[ai.ModelRequestPart] | None:
    message = ai.ModelMessagesTypeAdapter.validate_python([item.stored])[0] if item.stored else None
    return list(message.parts) if isinstance(message, ai.ModelRequest) else message


def _is_text_alone(part: ai.ModelRequestPart) -> bool:
    if isinstance(part, ai.ToolReturnPart):
        return part.outcome == "success" and not part.files
    return isinstance(part, ai.SystemPromptPart | ai.UserPromptPart) and isinstance(part.content, str)


def _is_signed(part: ai.ModelResponsePart) -> bool:
    return isinstance(part, ai.ThinkingPart) and part.provider_name in ("anthropic", "bedrock")


def _rebuilt(message: Json, tool_names: dict[str, str]) -> ai.ModelResponse | list[ai.ModelRequestPart]:
    view = formats.read(message)
    if view.role == "assistant":
        calls = [ai.ToolCallPart(call.name, call.arguments, call.id) for call in view.calls]
        return ai.ModelResponse(parts=[ai.TextPart(view.text), *calls] if view.text else calls)
    if view.results:
        return [ai.ToolReturnPart(tool_names[each.call_id], each.text, each.call_id) for each in view.results]
    return [ai.SystemPromptPart(view.text) if view.role == "system" else ai.UserPromptPart(view.text)]
