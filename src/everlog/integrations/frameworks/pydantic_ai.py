"""Pydantic AI: `Agent(model, capabilities=[EverlogCapability(memory, window=32_000)])`."""

import asyncio
from base64 import b64decode
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, cast

from everlog import formats, tools
from everlog.core.errors import needs_extra
from everlog.core.records import Json
from everlog.formats.attachments import attachments
from everlog.integrations.frameworks import chat
from everlog.integrations.frameworks.history import Item
from everlog.integrations.frameworks.routing import SessionRouter
from everlog.memory import Memory

with needs_extra("pydantic-ai"):
    from pydantic_ai import AgentRunResult, FunctionToolset, RunContext, Tool
    from pydantic_ai import messages as ai
    from pydantic_ai.capabilities import AbstractCapability, WrapRunHandler
    from pydantic_ai.models import ModelRequestContext
    from pydantic_core import to_json, to_jsonable_python

__all__ = ["EverlogCapability"]

_Part = ai.ModelRequestPart
_Item = Item[ai.ModelResponse | _Part]
"""A whole response, or one part of a request."""

_CHAT_PARTS = ai.TextPart, ai.ThinkingPart, ai.ToolCallPart, ai.FilePart, ai.SpeechPart
"""The parts of a response that OpenAI Chat format has a place for."""
_CONVERSATION_PARTS = (
    *(ai.SystemPromptPart, ai.UserPromptPart, ai.SpeechPart, ai.ToolReturnPart, ai.RetryFeedbackPart),
    *(ai.CompactionPart, ai.DataCapabilityPart),
)
"""The parts of a request that a compaction may drop. Any other part, known or not, is the framework's state."""


class EverlogCapability(AbstractCapability[Any]):
    """Logs a run and keeps each model call within the window. The run's own history is left whole.

    The session is `session`, or else the run's `conversation_id`. `settings` are those of `Memory.session`.
    """

    def __init__(self, memory: Memory, session: str | None = None, **settings: Any) -> None:
        self._router = SessionRouter(memory, session, settings, _serialised)
        self._tools = tools.chosen(settings.get("tools"))

    def get_toolset(self) -> FunctionToolset[Any]:
        return FunctionToolset([self._tool(tool) for tool in self._tools])

    async def wrap_run(self, ctx: RunContext[Any], *, handler: WrapRunHandler) -> AgentRunResult[Any]:
        first_run = ctx.messages[0].run_id if ctx.messages else None
        with self._router.running(ctx.conversation_id, str(first_run or ctx.run_id)):
            return await handler()

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        return replace(request_context, messages=await asyncio.to_thread(self._prepared, request_context))

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ai.ModelResponse
    ) -> ai.ModelResponse:
        await asyncio.to_thread(self._record, [*ctx.messages, response])
        return response

    async def after_run(self, ctx: RunContext[Any], *, result: AgentRunResult[Any]) -> AgentRunResult[Any]:
        await asyncio.to_thread(self._record, result.all_messages())
        return result

    def _record(self, messages: Sequence[ai.ModelMessage]) -> None:
        history = _items(messages)
        self._router.current(history).record(history)

    def _prepared(self, request: ModelRequestContext) -> list[ai.ModelMessage]:
        given = request.model_request_parameters
        definitions = [
            formats.openai.tool(tool.name, tool.description or "", tool.parameters_json_schema)
            for tool in (*given.function_tools, *given.output_tools)
        ]
        preamble = [[part.content for part in given.instruction_parts or ()], definitions]
        history = _items(request.messages)
        return _messages(self._router.current(history).request(history, preamble, _state(history)))

    def _tool(self, tool: tools.Tool) -> Tool[Any]:
        def run(**arguments: object) -> str:
            return self._router.current().session.call(tool.name, arguments)

        return Tool.from_schema(run, tool.name, tool.description, tool.schema)


def _items(messages: Sequence[ai.ModelMessage]) -> list[_Item]:
    items: list[_Item] = []
    for message in messages:
        items += [_response_item(message)] if isinstance(message, ai.ModelResponse) else map(_item, message.parts)
    return items


def _response_item(response: ai.ModelResponse) -> _Item:
    calls = [(call.tool_call_id, call.tool_name, call.args_as_dict()) for call in response.tool_calls]
    others = [_provider_data(part) for part in response.parts if not isinstance(part, _CHAT_PARTS)]
    others += _blocks(response.files)
    signatures = "".join(part.signature or "" for part in response.parts if isinstance(part, ai.ThinkingPart))
    others += chat.encrypted_reasoning(signatures, response.thinking or "")
    return Item(chat.assistant(response.text or "", response.thinking or "", calls, others), response)


def _provider_data(part: ai.ModelResponsePart) -> Json:
    fields = {name: getattr(part, name, None) for name in ("args", "content", "encrypted_content")}
    return {name: to_jsonable_python(v, bytes_mode="base64", fallback=str) for name, v in fields.items() if v}


def _item(part: _Part) -> _Item:
    match part:
        case ai.SystemPromptPart(scope="conversation"):
            return Item({"role": "system", "content": part.content}, part)
        case ai.UserPromptPart():
            return Item({"role": "user", "content": _content(part.content)}, part, part.timestamp.isoformat())
        case ai.SpeechPart():
            return Item({"role": "user", "content": part.transcript or "[audio]"}, part)
        case ai.ToolReturnPart():
            text = part.model_response_str(wrap_if_error=False)
            content = _content([text, *part.files] if part.files else text)
            return Item(chat.tool_result(part.tool_call_id, content, failed=part.outcome != "success"), part)
        case ai.RetryFeedbackPart():
            return Item({"role": "user", "content": f"<retry>{part.model_response()}</retry>"}, part, origin="system")
    body = getattr(part, "content", None) or to_json(part, exclude={"metadata", "timestamp"}, fallback=str).decode()
    content = _content(body if isinstance(body, Sequence) else [body])
    return Item({"role": "user", "content": content}, part, origin="system")


def _content(content: str | Sequence[ai.UserContent]) -> str | list[Json]:
    return content if isinstance(content, str) else list(_blocks(content))


def _blocks(content: Sequence[ai.UserContent]) -> Iterator[Json]:
    for each in content:
        if isinstance(each, ai.BinaryContent):
            yield chat.attachment(each.data_uri, is_image=each.is_image)
        elif isinstance(each, ai.FileUrl):
            yield chat.attachment(each.url, is_image=isinstance(each, ai.ImageUrl))
        elif isinstance(each, ai.StructuredContent):
            yield {"type": "text", "text": each.render()}
        elif isinstance(each, str | ai.TextContent):
            yield {"type": "text", "text": each if isinstance(each, str) else each.content}


def _state(history: Sequence[_Item]) -> dict[int, _Item]:
    """What has to outlast a compaction, by its index: Pydantic AI reads loaded capabilities and tools from history."""
    latest: dict[object, tuple[int, _Part]] = {}
    capabilities: dict[str, str | None] = {}
    """By the id of the call that loads each."""
    for at, item in enumerate(history):
        found_tools: list[str] = []
        for part in item.native.parts if isinstance(item.native, ai.ModelResponse) else [item.native]:
            match part:
                case ai.CompactionPart():  # Pydantic AI reads no state from before its own compaction.
                    latest.clear()
                case ai.LoadCapabilityCallPart():
                    capabilities[part.tool_call_id] = part.capability_id
                case ai.LoadCapabilityReturnPart() if loaded := capabilities.get(part.tool_call_id):
                    latest[at] = at, ai.CapabilityLoadDeltaPart(loaded=[loaded], tool_call_id=part.tool_call_id)
                case ai.ToolSearchReturnPart() | ai.NativeToolSearchReturnPart():
                    found_tools += [tool["name"] for tool in part.discovered_tools]
                    latest[at] = at, ai.ToolAvailabilityDeltaPart(tools_added=found_tools)
                case ai.InstructionDeltaPart() | ai.InstructionBaselinePart():  # A later one replaces it.
                    latest[part.part_kind, getattr(part, "id", None)] = at, part
                case _ if item.origin == "system" and _is_state(part):  # A repeat replaces it.
                    latest[str(item.message)] = at, cast("_Part", part)
    return {at: _item(part) for at, part in latest.values()}


def _is_state(part: object) -> bool:
    return not isinstance(part, _CONVERSATION_PARTS) and getattr(part, "scope", None) != "request"


def _messages(items: Sequence[_Item]) -> list[ai.ModelMessage]:
    messages: list[ai.ModelMessage] = []
    tool_names: dict[str, str] = {}
    for item in items:
        if item.stored:
            message = ai.ModelMessagesTypeAdapter.validate_python([item.stored])[0]
        else:
            message = _as_message(item.native or _rebuilt(item.message, tool_names))
        if isinstance(message, ai.ModelResponse):
            tool_names |= {call.tool_call_id: call.tool_name for call in message.tool_calls}
            parts = [part for part in message.parts if not (item.drops_thinking and _is_signed(part))]
            messages.append(replace(message, parts=parts))
        elif messages and isinstance(last := messages[-1], ai.ModelRequest):
            last.parts = [*last.parts, *message.parts]
        else:
            messages.append(message)
    return messages


def _as_message(native: ai.ModelResponse | _Part) -> ai.ModelMessage:
    return native if isinstance(native, ai.ModelResponse) else ai.ModelRequest(parts=[native])


def _serialised(native: ai.ModelResponse | _Part) -> Json | None:
    if _is_plain_text(native):
        return None
    sent = {0: {"kind", "parts", "model_name", "provider_name"}}
    unsent = {0: {"parts": {"__all__": {"metadata"}}}}  # The application's own data, which no model sees.
    dump = ai.ModelMessagesTypeAdapter.dump_python
    return dict(dump([_as_message(native)], mode="json", include=sent, exclude=unsent, fallback=str)[0])


def _is_plain_text(native: ai.ModelResponse | _Part) -> bool:
    match native:
        case ai.ToolReturnPart(outcome="success", tool_kind=None):
            return not native.files
        case ai.SystemPromptPart(scope="conversation", context_id=None) | ai.UserPromptPart(content=str()):
            return True
    return False


def _is_signed(part: ai.ModelResponsePart) -> bool:
    return isinstance(part, ai.ThinkingPart) and (
        part.provider_name in ("anthropic", "bedrock")
        or formats.openai.is_anthropic_reasoning(part.provider_details or {})
    )


def _rebuilt(message: Json, tool_names: dict[str, str]) -> ai.ModelResponse | _Part:
    """For a message that everlog wrote or shortened, or of which the log has only the text."""
    view = formats.read(message)
    if view.role == "assistant":
        calls = [ai.ToolCallPart(call.name, call.arguments, call.id) for call in view.calls]
        return ai.ModelResponse(parts=[ai.TextPart(view.text), *calls] if view.text else calls)
    if view.results:
        (result,) = view.results
        return ai.ToolReturnPart(tool_names[result.call_id], result.text, result.call_id)
    if files := attachments(message):
        return ai.UserPromptPart(
            [view.text, *(ai.BinaryContent(b64decode(f.data), media_type=f.media_type) for f in files)]
        )
    return ai.SystemPromptPart(view.text) if view.role == "system" else ai.UserPromptPart(view.text)
