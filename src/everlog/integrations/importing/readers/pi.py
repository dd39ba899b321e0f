"""Reads pi's sessions: a header, and then an entry on each line."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Self

from everlog.core.errors import EverlogError
from everlog.core.records import Json
from everlog.formats import content
from everlog.formats.content import blocks, mapping, string
from everlog.integrations.importing.parser import EMPTY, TreeParser, call_block, text_block, thinking_block
from everlog.integrations.importing.reading import time_of
from everlog.integrations.importing.source import Source
from everlog.log.events import Message

_EXPANDED = r'(?s)(?:<skill name="[^\n]*>\n.*?\n</skill>\s*|<file name="[^\n]*?">.*?</file>\s*)*'
"""The skill and the files that pi puts before what the user typed."""
_NOTICES = ("compaction", "branch_summary", "custom_message")


class Pi(TreeParser):
    HOST = "pi"

    @classmethod
    def recognises(cls, source: Source) -> bool:
        return source.header.get("type") == "session" and bool(string(source.header.get("id")))

    @classmethod
    def conversations(cls, source: Source) -> Iterator[Self]:
        tree = cls(source.path, source.header["id"], string(source.header.get("cwd")))
        tree.add_entries(source.lines())
        yield tree

    def add_entries(self, entries: Iterable[tuple[str, Json]]) -> None:
        """Nodes are named by their times: the first version had no ids, and pi adds some on opening such a file."""
        names: dict[str, str] = {}
        seen: Counter[str] = Counter()
        for where, entry in entries:
            if entry.get("type") == "session":
                self.at = time_of(entry.get("timestamp")) or self.at
                self.is_fork = bool(entry.get("parentSession") or entry.get("branchedFrom"))
                continue
            if entry.get("type") == "session_info":
                self.details["name"] = string(entry.get("name"))
            seen[time := str(entry.get("timestamp"))[:40]] += 1
            name, before = f"{time}#{seen[time]}", self.leaf
            self.add(name, entry, where)
            # OpenClaw has an entry that only moves the leaf, and entries that do not move it.
            parent = entry.get("targetId" if entry.get("type") == "leaf" else "parentId", "")
            if parent is None or string(parent) in names:
                self.link(name, parent and names[parent])
            if entry.get("appendMode") == "side" and entry.get("type") != "leaf":
                self.leaf = before
            if id := string(entry.get("id")):
                names[id] = name

    def read(self, entry: Json) -> list[Message] | str:
        kind, at, message = string(entry.get("type")), entry.get("timestamp"), mapping(entry.get("message"))
        if kind in _NOTICES:
            return self.user(string(entry.get("summary")) or content.text(entry.get("content")), at, "system") or EMPTY
        if kind != "message":
            return f"{kind[:40] or 'untyped'} (not a message)"
        role = string(message.get("role"))
        if not role or (role in ("user", "assistant") and not isinstance(message.get("content"), str | list)):
            raise EverlogError("its message lacks its `role` or its `content`")
        if role == "assistant":
            return self.answer(message, at) or EMPTY
        text = content.text(message.get("content"))
        if role == "toolResult":
            failed = message.get("isError") or mapping(message.get("details")).get("exitCode")
            return self.result(message.get("toolCallId"), text, at, failed=failed)
        if message.get("excludeFromContext"):  # The user ran it with `!!`.
            return "a command that was kept from the model"
        if role == "bashExecution":
            text = f"$ {string(message.get('command'))}\n{string(message.get('output'))}"
        if role == "user":
            return self.prompt(message, text, at) or EMPTY
        return self.user(text or string(message.get("summary")), at, "system") or EMPTY

    def prompt(self, message: Json, text: str, at: object) -> list[Message]:
        end = found.end() if (found := re.match(_EXPANDED, text)) else 0
        return self.user(text[:end], at, "system") + self.user(text[end:], at)

    def answer(self, message: Json, at: object) -> list[Message]:
        said = []
        for block in blocks(message["content"]):
            if block.get("type") == "toolCall":
                said.append(call_block(block.get("id"), block.get("name"), block.get("arguments")))
            elif block.get("type") == "text":
                said.append(text_block(block.get("text")))
            elif string(block.get("thinking")):
                said.append(thinking_block(block["thinking"]))
        return self.assistant(said, at) + self.assistant(string(message.get("errorMessage")), at, "system")
