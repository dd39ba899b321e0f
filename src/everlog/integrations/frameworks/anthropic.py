"""Anthropic's memory tool, with /memories kept in the store's topics/."""

import asyncio
from typing import Any

from everlog.core.errors import EverlogError, needs_extra
from everlog.core.escaping import escape_for_model
from everlog.notes.topics import Topics
from everlog.session import Session

with needs_extra("anthropic"):
    from anthropic.lib.tools import BetaAsyncBuiltinFunctionTool, ToolError
    from anthropic.tools.memory import BetaAbstractMemoryTool
    from anthropic.types import beta

__all__ = ["AsyncEverlogMemoryTool", "EverlogMemoryTool"]

_ROOT, _TOPICS = "/memories", "topics"
_MAX_VIEW_CHARACTERS = 16_000


class EverlogMemoryTool(BetaAbstractMemoryTool):
    """It reads and writes with the rights of `session`. A deleted file goes to the archive."""

    def __init__(self, session: Session, **options: Any) -> None:
        super().__init__(**options)
        self._session = session

    def execute(self, command: beta.BetaMemoryTool20250818Command) -> Any:
        try:
            return escape_for_model(str(super().execute(command)))
        except EverlogError as error:  # Only a ToolError's text reaches the model.
            raise ToolError(escape_for_model(str(error)).replace(f"{_TOPICS}/", f"{_ROOT}/")) from error

    def view(self, command: beta.BetaMemoryTool20250818ViewCommand) -> str:
        path = self._existing(command.path)
        if not path.endswith(".md"):
            rows = [f"{size}\t{_tool_path(file)}" for file, size in self._topics.sizes(path).items()]
            return "\n".join([f"Files in {command.path}, with their sizes in bytes:", *rows]) if rows else "No files."
        lines = self._topics.view(path).removesuffix("\n").split("\n")
        first, last = command.view_range or (1, -1)
        text = "\n".join(f"{n:6}\t{line}" for n, line in enumerate(lines, 1) if first <= n and (n <= last or last < 0))
        if len(text) > _MAX_VIEW_CHARACTERS:
            return f"{text[:_MAX_VIEW_CHARACTERS]}\n[cut: the file has {len(lines)} lines; use view_range for the rest]"
        return text

    def create(self, command: beta.BetaMemoryTool20250818CreateCommand) -> str:
        return f"Wrote {_tool_path(self._topics.create(_store_file(command.path), command.file_text))}."

    def str_replace(self, command: beta.BetaMemoryTool20250818StrReplaceCommand) -> str:
        edited = self._topics.replace(_store_file(command.path), command.old_str, command.new_str or "")
        return f"Edited {_tool_path(edited)}."

    def insert(self, command: beta.BetaMemoryTool20250818InsertCommand) -> str:
        edited = self._topics.insert(_store_file(command.path), command.insert_line, command.insert_text)
        return f"Edited {_tool_path(edited)}."

    def delete(self, command: beta.BetaMemoryTool20250818DeleteCommand) -> str:
        if (path := self._existing(command.path)) == _TOPICS:
            raise EverlogError(f"{_ROOT} itself cannot be deleted. Name a file or a folder in it.")
        self._topics.delete(path)
        return f"Deleted {command.path}."

    def rename(self, command: beta.BetaMemoryTool20250818RenameCommand) -> str:
        old = self._existing(command.old_path)
        self._topics.rename(
            old, _store_file(command.new_path) if old.endswith(".md") else _store_path(command.new_path)
        )
        return f"Renamed {command.old_path} to {command.new_path}."

    @property
    def _topics(self) -> Topics:
        return self._session._space.notebook.topics(self._session._reader)

    def _existing(self, path: str) -> str:
        """The store's path for `path`: the folder of that name if there is one, or else the file."""
        found = _store_path(path)
        return found if found == _TOPICS or self._topics.sizes(found) else _store_file(path)


class AsyncEverlogMemoryTool(BetaAsyncBuiltinFunctionTool):
    """The same tool, for the async client's tool runner."""

    def __init__(self, session: Session, **options: Any) -> None:
        self._tool = EverlogMemoryTool(session, **options)

    def to_dict(self) -> Any:
        return self._tool.to_dict()

    async def call(self, input: object) -> Any:
        return await asyncio.to_thread(self._tool.call, input)


def _store_path(path: str) -> str:
    if not isinstance(path, str) or not f"{path}/".startswith(f"{_ROOT}/"):
        raise EverlogError(f"{path!r} is outside {_ROOT}. Use a path such as {_ROOT}/plan.md.")
    return _TOPICS + path.removeprefix(_ROOT).rstrip("/")


def _store_file(path: str) -> str:
    """A store holds Markdown, so the model's progress.txt is kept as progress.txt.md."""
    return _store_path(path).removesuffix(".md") + ".md"


def _tool_path(path: str) -> str:
    name = _ROOT + path.removeprefix(_TOPICS)
    return name.removesuffix(".md") if "." in name.removesuffix(".md").rpartition("/")[2] else name
