"""A session as turns, and the to-do lists that an agent keeps in them."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from everlog.formats import Call, values
from everlog.log.speakers import ParsedMessage

_TODO_TOOL = r"(?<![a-z])(?:todos?|plan)(?![a-z])|(?<![A-Z])(?:Todos?|Plan)(?![a-z])|todowrite"
_TODO_LISTS = ("todos", "plan", "tasks")
_TODO_TEXTS = ("content", "step", "description", "title", "text", "task")


class Turn(NamedTuple):
    """What the user said, and all that followed until they spoke again."""

    messages: list[ParsedMessage]

    @property
    def request(self) -> ParsedMessage | None:
        """None for what came before the user first spoke."""
        return self.messages[0] if self.messages[0].user_words else None

    @property
    def answer(self) -> ParsedMessage | None:
        """The agent's closing words. None if it has not spoken, or went on to call a tool."""
        last = next((each for each in reversed(self.messages) if each.agent_words or each.view.calls), None)
        return None if last is None or last.view.calls else last


class Todo(NamedTuple):
    text: str
    status: str

    @property
    def is_open(self) -> bool:
        return self.status not in ("completed", "done", "cancelled")


def turns(messages: Iterable[ParsedMessage], *, at_commands: bool = False) -> Iterator[Turn]:
    """With `at_commands`, a slash command starts a turn even if the user added no words to it."""
    turn: list[ParsedMessage] = []
    for message in messages:
        if turn and (message.user_words or (at_commands and message.command)):
            yield Turn(turn)
            turn = []
        turn.append(message)
    if turn:
        yield Turn(turn)


def todos(call: Call) -> list[Todo] | None:
    """The list that `call` sets, if it sets one: the tool's name says so, or the list's name and its statuses."""
    for name, items in call.arguments.items():
        if isinstance(items, list):
            has_statuses = all(isinstance(item, dict) and "status" in item for item in items)
            if (name in _TODO_LISTS and has_statuses) or re.search(_TODO_TOOL, call.name.rpartition("__")[2]):
                return list(map(_todo, items))
    return None


def _todo(item: object) -> Todo:
    fields = item if isinstance(item, dict) else {"text": item}
    others = [value for name, value in fields.items() if name not in ("id", "status")]
    text = next((fields[name] for name in _TODO_TEXTS if fields.get(name)), others)
    return Todo(values(text), str(fields.get("status", "")))
