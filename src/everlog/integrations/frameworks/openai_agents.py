"""The OpenAI Agents SDK: a `Session`, and the filter that fits each model call."""

import asyncio
from contextlib import suppress
from itertools import islice
from typing import Any

from everlog import formats
from everlog import tools as memory_tools
from everlog.core.errors import EverlogError, needs_extra
from everlog.integrations.frameworks.mirror import allow_for
from everlog.log.events import Message
from everlog.memory import Memory

with needs_extra("openai-agents"):
    from agents import FunctionTool, RunConfig, SessionSettings, Tool
    from agents.run import CallModelData, ModelInputData

__all__ = ["EverlogSession"]


class EverlogSession:
    """Pass it to `Runner.run` as `session`, with its `run_config()`. `settings` are those of `Memory.session`."""

    session_settings: SessionSettings | None = None

    def __init__(self, memory: Memory, session: str, **settings: Any) -> None:
        self.session_id = session
        self._session = memory.session(session, format="responses", **settings)
        self._is_used = False
        self._history: list[Any] | None = None
        """What the runner has read, until it adds the new input."""
        self._early: list[Any] = []
        """Input that `fit` logged before the runner did."""

    def tools(self) -> list[Tool]:
        """The memory tools, for the agent's own list."""
        return [self._tool(tool) for tool in memory_tools.TOOLS]

    def run_config(self, **options: Any) -> RunConfig:
        """A `RunConfig` of these options, with `fit` as its model-input filter."""
        return RunConfig(call_model_input_filter=self.fit, **options)

    async def fit(self, data: CallModelData[Any]) -> ModelInputData:
        """The model-input filter. The log alone says what to send."""
        if not self._is_used:
            raise EverlogError("The run does not log to this session. Pass it to `Runner.run` as `session=` too.")
        if self._history is not None:  # A streamed run adds its input only after this filter.
            early = _after(self._history, data.model_data.input)
            await self.add_items(early)
            self._early = early
        return await asyncio.to_thread(self._fitted, data)

    async def get_items(self, limit: int | None = None) -> list[Any]:
        self._is_used = True
        self._history = [event.message for event in reversed(await asyncio.to_thread(self._latest, limit))]
        self._early = []
        return list(self._history)

    async def add_items(self, items: list[Any]) -> None:
        news = [item for item in items if item not in self._early]
        await asyncio.to_thread(self._session.extend, news)
        self._history, self._early = None, []

    async def pop_item(self) -> Any:
        """Take the last item out of the conversation. It stays in the log, and its ref still works."""
        return await asyncio.to_thread(self._pop)

    async def clear_session(self) -> None:
        """Start afresh. Everything stays in the log; only `erase` destroys."""
        await asyncio.to_thread(self._session.rewind, "#0")

    def _latest(self, limit: int | None) -> list[Message]:
        return list(islice(self._session._log.messages_back(), None if limit is None else max(limit, 0)))

    def _pop(self) -> Any:
        with self._session._locked():
            if not (latest := self._latest(2)):
                return None
            self._session.rewind(f"#{latest[1].number if latest[1:] else 0}")
            return latest[0].message

    def _fitted(self, data: CallModelData[Any]) -> ModelInputData:
        instructions = data.model_data.instructions
        definitions = [
            formats.responses.tool(tool.name, tool.description, tool.params_json_schema)
            for tool in data.agent.tools
            if isinstance(tool, FunctionTool)
        ]
        allow_for(self._session, [instructions, definitions])
        items: list[Any] = self._session.context()
        return ModelInputData(items, instructions)

    def _tool(self, tool: memory_tools.Tool) -> FunctionTool:
        async def run(context: object, arguments: str) -> str:
            return await asyncio.to_thread(self._session.call, tool.name, arguments)

        return FunctionTool(tool.name, tool.description, tool.schema, run, strict_json_schema=False)


def _after(history: list[Any], items: list[Any]) -> list[Any]:
    """The run's new input. The runner may have pruned or altered the history before it, but keeps its order."""
    passed = end = 0
    for at, item in enumerate(items[: len(history)]):
        with suppress(ValueError):
            passed, end = history.index(item, passed) + 1, at + 1
    return items[end:]
