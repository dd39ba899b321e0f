"""Reads an export of Claude.ai."""

from collections.abc import Iterator
from itertools import groupby
from typing import Self

from everlog.core.errors import EverlogError
from everlog.core.records import Json
from everlog.formats import content
from everlog.formats.content import blocks, mapping, string
from everlog.integrations.importing.parser import (
    EMPTY,
    TreeParser,
    call_block,
    document_block,
    text_block,
    thinking_block,
)
from everlog.integrations.importing.reading import time_of
from everlog.integrations.importing.source import Source
from everlog.log.events import Message

_ROOT = "00000000-0000-4000-8000-000000000000"


class ClaudeAI(TreeParser):
    HOST = "claude-ai"

    @classmethod
    def recognises(cls, source: Source) -> bool:
        return "chat_messages" in source.chat_keys

    @classmethod
    def conversations(cls, source: Source) -> Iterator[Self]:
        for where, chat in source.chats():
            if not string(chat.get("uuid")) or not isinstance(chat.get("chat_messages"), list):
                source.report.unreadable(where, "it lacks its `uuid` or its `chat_messages`")
                continue
            tree = cls(source.path, chat["uuid"])
            tree.at = time_of(chat.get("created_at")) or tree.at
            tree.details["title"] = string(chat.get("name"))
            messages = list(enumerate(map(mapping, chat["chat_messages"]), 1))
            # The newest message ends the live branch. Older exports name no parents, and have only that branch.
            if all("parent_message_uuid" in each and time_of(each.get("created_at")) for _, each in messages):
                messages.sort(key=lambda each: time_of(each[1]["created_at"]) or tree.at)
            for number, message in messages:
                id, parent = string(message.get("uuid")) or str(number), message.get("parent_message_uuid", tree.leaf)
                tree.add(id, message, f"{where}, message {number}")
                tree.link(id, None if parent == _ROOT else parent)
            tree.end_at(chat.get("current_leaf_message_uuid"))
            yield tree

    def read(self, message: Json) -> list[Message] | str:
        at = message.get("created_at")
        parts = blocks(message.get("content")) or [text_block(message.get("text") or "")]
        if message.get("sender") == "human":
            said = [_said(part) for part in parts if part.get("type") == "text" or "text" in part]
            return self.user(said + _attachments(message), at) or EMPTY
        if message.get("sender") != "assistant":
            raise EverlogError("its `sender` is neither human nor assistant")
        return self._answer(parts, at) or EMPTY

    def _answer(self, parts: list[Json], at: object) -> list[Message]:
        """One message holds a whole turn, with the results of its calls in it. Some calls have no ids."""
        found, call = [], ""
        for is_result, group in groupby(enumerate(parts), lambda each: each[1].get("type") == "tool_result"):
            said = []
            for place, part in group:
                if is_result:
                    id, output = (
                        string(part.get("tool_use_id")) or call or "unknown",
                        content.output(part.get("content")),
                    )
                    found += self.result(id, output, at, failed=part.get("is_error"))
                elif part.get("type") == "tool_use":
                    call = string(part.get("id")) or f"call_{place}"
                    said.append(call_block(call, part.get("name"), part.get("input")))
                elif part.get("type") == "thinking":
                    said.append(thinking_block(string(part.get("thinking"))))
                elif "text" in part:
                    said.append(text_block(part["text"]))
            found += self.assistant(said, at)
        return found


def _said(part: Json) -> Json:
    """Text of an unknown type may be the app's own, so it is kept as an attachment."""
    kind = string(part.get("type"))
    return (
        text_block(part.get("text")) if kind in ("text", "voice_note") else document_block(kind, string(part["text"]))
    )


def _attachments(message: Json) -> list[Json]:
    """A long text that was pasted is one too. Of an image or another binary file, the export has only the name."""
    files = [*blocks(message.get("attachments")), *blocks(message.get("files"))]
    return [document_block(string(file.get("file_name")), string(file.get("extracted_content"))) for file in files]
