"""The OpenAI Agents SDK: a `Session`, and the filter that keeps each model call within the window."""

import asyncio
from collections.abc import Iterable
from typing import Any

from everlog import formats
from everlog import tools as memory_tools
from everlog.core.errors import EverlogError, needs_extra
from everlog.core.records import Json
from everlog.formats.plain import copied, plain
from everlog.formats.weight import weigh
from everlog.integrations.frameworks.history import open_child, reserve_for
from everlog.log.sync import LiveMessages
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
        self._memory = memory
        self._session = memory.session(session, format="responses", **settings)
        self._live = LiveMessages(self._session._log)
        self._items: dict[int, Json] = {}
        """By number, the live items as the runner has them, which an erase during the run does not change."""
        self._is_used = False
        self._starting_task: asyncio.Task[Any] | None = None
        """The task of a run that has read the history, until that run adds its input or calls the model."""
        self._logged_early: list[Any] = []
        """Input that `fit` logged before the runner added it."""

    def tools(self) -> list[Tool]:
        """The memory tools, for the agent's own list."""
        return [self._tool(tool) for tool in memory_tools.chosen(self._session._settings.tools)]

    def run_config(self, **options: Any) -> RunConfig:
        """A `RunConfig` of these options, with `fit` as its model-input filter."""
        return RunConfig(call_model_input_filter=self.fit, **options)

    async def fit(self, data: CallModelData[Any]) -> ModelInputData:
        """The model-input filter. If the input is this session's conversation, the log's context replaces it.

        Any other input is a nested agent's, or what the application's own filter chose, and gets nothing from the log.
        """
        given, starting_task, self._starting_task = data.model_data, self._starting_task, None
        # A streamed run calls this filter before it adds its input.
        if asyncio.current_task() is starting_task and (new := await asyncio.to_thread(self._unlogged, given.input)):
            await self.add_items(new)
            self._logged_early = new
        return ModelInputData(await asyncio.to_thread(self._model_input, data), given.instructions)

    async def get_items(self, limit: int | None = None) -> list[Any]:
        self._is_used, self._starting_task, self._logged_early = True, asyncio.current_task(), []
        items = list((await asyncio.to_thread(self._read, afresh=True)).values())
        return list(map(copied, items if limit is None else items[max(len(items) - limit, 0) :]))

    async def add_items(self, items: list[Any]) -> None:
        await asyncio.to_thread(self._add, [item for item in items if item not in self._logged_early])
        self._is_used, self._starting_task, self._logged_early = True, None, []

    async def pop_item(self) -> Any:
        """Take the last item out of the conversation. It stays in the log, and its ref still works."""
        return await asyncio.to_thread(self._pop)

    async def clear_session(self) -> None:
        """Start afresh. Everything stays in the log; only `erase` destroys."""
        await asyncio.to_thread(self._session.rewind, "#0")

    def _read(self, *, afresh: bool = False) -> dict[int, Json]:
        with self._session._locked():
            known = {} if afresh else self._items
            self._items = {e.number: item for e in self._live.read() if (item := known.get(e.number, e.message))}
            return self._items

    def _add(self, items: list[Any]) -> None:
        self._session.extend(items)
        self._read()

    def _pop(self) -> Any:
        with self._session._locked():
            if not (items := self._read(afresh=True)):
                return None
            *_, previous, last = 0, *items
            self._session.rewind(f"#{previous}")
            return items[last]

    def _model_input(self, data: CallModelData[Any]) -> list[Any]:
        with self._session._locked():
            if self._unlogged(data.model_data.input) == []:
                reserve_for(self._session, _preamble(data))
                return self._session.context()
        if not self._is_used:
            raise EverlogError("The run does not log to this session. Pass it to `Runner.run` as `session=` too.")
        return self._own_input(data)

    def _unlogged(self, given: list[Any]) -> list[Any] | None:
        """What `given` has after this session's conversation, or None if it is not that conversation."""
        logged, sent = _by_identity(self._read().values()), _by_identity(given)
        answered = {item.get("call_id") for _, item in logged.values() if item.get("type", "").endswith("_output")}
        for key, (_, item) in logged.items():
            if key in sent:
                if item != sent[key][1] and item != plain(sent[key][1]):
                    return None
            elif not item.get("call_id") or item["call_id"] in answered:  # The runner drops a call with no output.
                return None
        end = max((at + 1 for key, (at, _) in sent.items() if key in logged), default=0)
        return given[end:] if all(key in logged or at >= end for key, (at, _) in sent.items()) else None

    def _own_input(self, data: CallModelData[Any]) -> list[Any]:
        """The input as it is. Once it outgrows the window, it is logged to a child session and compacted there."""
        given = [plain(item) for item in data.model_data.input]
        settings, count = self._session._settings, self._session._space.count
        tokens = count(str(_preamble(data))) + sum(weigh(item, count).tokens for item in given)
        if tokens <= settings.window - settings.reserve:
            return data.model_data.input
        child = open_child(self._memory, self._session, data.agent.name)
        with child._locked():
            reserve_for(child, _preamble(data))
            live = LiveMessages(child._log).read()
            changes = (at for at, event in enumerate(live) if given[at : at + 1] != [event.message])
            kept = next(changes, len(live))
            if kept < len(live):
                child.rewind(f"#{live[kept - 1].number if kept else 0}")
            child.extend(given[kept:])
            return child.context()

    def _tool(self, tool: memory_tools.Tool) -> FunctionTool:
        async def run(context: object, arguments: str) -> str:
            return await asyncio.to_thread(self._session.call, tool.name, arguments)

        return FunctionTool(tool.name, tool.description, tool.schema, run, strict_json_schema=False)


def _preamble(data: CallModelData[Any]) -> object:
    functions = (tool for tool in data.agent.tools if isinstance(tool, FunctionTool))
    definitions = [formats.responses.tool(tool.name, tool.description, tool.params_json_schema) for tool in functions]
    return [data.model_data.instructions, definitions]


def _by_identity(items: Iterable[Json]) -> dict[object, tuple[int, Json]]:
    """Each item with its index, less what the runner changes by itself between the session and the model.

    The runner drops its own metadata, may drop or alter reasoning, and keeps only the latest item with each id.
    """
    found: dict[object, tuple[int, Json]] = {}
    without_id = 0
    for at, item in enumerate(items):
        id = None if "role" in item else item.get("call_id") or item.get("id") or item.get("approval_request_id")
        if item.get("type") != "reasoning":
            without_id += not id
            fields = {key: value for key, value in item.items() if key != "created_by" and not key.startswith("_")}
            found[(item.get("type"), id) if id else without_id] = at, fields
    return found
