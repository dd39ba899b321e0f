"""Finds rewinds in a Claude Code transcript.

The file is a tree: each line names its parent, and a rewind only starts a new branch. Parallel tool calls, retries and
compactions branch too, so a branch counts as a rewind only if it leaves behind a prompt.
"""

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from itertools import count, takewhile
from math import inf
from typing import NamedTuple

from everlog.core.records import Json
from everlog.formats.content import blocks, mapping, string

MAX_LINES = 20_000
"""How far back a rewind is followed. It bounds both the memory of an import and the time of a hook."""
_ROOT = ""
"""The parent of a line whose `parentUuid` is null."""


class _Node(NamedTuple):
    parent: str | None
    """None if the line does not say."""
    is_prompt: bool
    is_compaction: bool
    position: float
    """It rises through the file."""


class Branches:
    def __init__(self, earlier: Iterable[Json] = ()) -> None:
        """`earlier` is the lines before the first that is added, last first. They are read only when needed."""
        self._earlier = filter(_is_node, earlier)
        self._nodes: OrderedDict[str, _Node] = OrderedDict()
        self._positions = count(1)
        self._leaf = ""
        """The latest message."""

    def add(self, line: Json) -> str | None:
        """The id of the first prompt that this line withdraws, if it does."""
        if line.get("type") == "last-prompt" and line.get("rewound") and "leafUuid" in line:
            return self._left_behind(string(line["leafUuid"]))  # Newer versions record the rewind itself.
        if not _is_node(line):
            return None
        node = _node(line, next(self._positions))
        may_rewind = _is_typed(line) and not node.is_compaction and line["uuid"] not in self._nodes
        withdrawn = self._left_behind(node.parent) if may_rewind else None
        if line["uuid"] in self._nodes:  # The host has written it before, which looking back may only now have shown.
            return None
        self._nodes[line["uuid"]] = node
        if len(self._nodes) > MAX_LINES:
            self._nodes.popitem(last=False)
        if line.get("type") in ("user", "assistant"):
            self._leaf = line["uuid"]
        return withdrawn

    def has(self, id: str) -> bool:
        return self._find(id) is not None

    def _left_behind(self, parent: str | None) -> str | None:
        """The first prompt on the current branch that is no ancestor of a new child of `parent`."""
        shared: dict[str, float] = {}
        for id, node in self._ancestors(parent):
            if id == self._leaf:
                return None
            shared[id] = node.position
            if node.is_prompt:  # If the branches part before a prompt of each, two terminals share the session.
                break
        first, earliest = None, min(shared.values(), default=inf)
        for id, node in takewhile(lambda each: each[1].position >= earliest, self._ancestors(self._leaf)):
            if id in shared:
                return None if id == _ROOT and first == self._leaf else first  # The file may have no links at all.
            # What follows a compaction may go on from a message before it, and so leave only the summary behind.
            first = None if node.is_compaction else id if node.is_prompt else first
        return None

    def _ancestors(self, id: str | None) -> Iterator[tuple[str, _Node]]:
        """From `id` itself to the root, or to a line that cannot be found."""
        seen = set()
        while id and id not in seen and (node := self._find(id)):
            seen.add(id)
            yield id, node
            id = node.parent
        if id == _ROOT:
            yield _ROOT, _Node(None, False, False, -inf)

    def _find(self, id: str) -> _Node | None:
        while id not in self._nodes and len(self._nodes) < MAX_LINES and (line := next(self._earlier, None)):
            self._nodes[line["uuid"]] = _node(line, -next(self._positions))
            self._nodes.move_to_end(line["uuid"], last=False)
        return self._nodes.get(id)


def _is_node(line: Json) -> bool:
    """Older versions wrote a subagent's lines, which have a root of their own, into the session's file."""
    return bool(string(line.get("uuid"))) and not line.get("isSidechain")


def _is_typed(line: Json) -> bool:
    """Whether it is in the user's role, and is no tool result."""
    content = mapping(line.get("message")).get("content")
    return line.get("type") == "user" and all(block.get("type") != "tool_result" for block in blocks(content))


def _node(line: Json, position: int) -> _Node:
    is_compaction = line.get("subtype") == "compact_boundary" or bool(line.get("isCompactSummary"))
    parent = string(line["parentUuid"]) if "parentUuid" in line else None
    if is_compaction:
        return _Node(parent or string(line.get("logicalParentUuid")) or None, False, True, position)
    return _Node(parent, _is_typed(line) and not line.get("isMeta"), False, position)
