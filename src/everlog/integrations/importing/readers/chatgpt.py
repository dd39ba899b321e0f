"""Reads an export of ChatGPT."""

import re
from collections.abc import Iterator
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

_CITATION = re.compile("\ue200(?:cite|filecite|navlist)\ue202[^\ue200\ue201]*\ue201")
"""A placeholder that the app turns into a link."""
_TEXT_KEYS = ("title", "url", "text", "result", "content")
"""Where the types of content that have no `parts` keep their words."""


class ChatGPT(TreeParser):
    HOST = "chatgpt"

    @classmethod
    def recognises(cls, source: Source) -> bool:
        return "mapping" in source.chat_keys and not source.chat_keys.isdisjoint({"current_node", "create_time"})

    @classmethod
    def conversations(cls, source: Source) -> Iterator[Self]:
        for where, chat in source.chats():
            session = string(chat.get("conversation_id")) or string(chat.get("id"))
            if not session or not isinstance(chat.get("mapping"), dict):
                source.report.unreadable(where, "it lacks its `id` or its `mapping`")
                continue
            tree = cls(source.path, session)
            tree.at = time_of(chat.get("create_time")) or tree.at
            tree.details["title"] = string(chat.get("title"))
            tree.is_unwanted = bool(chat.get("is_do_not_remember"))
            for id, node in chat["mapping"].items():
                is_link = isinstance(node, dict) and node.get("message") is None
                tree.add(id, None if is_link else mapping(node) | {"id": id}, f"{where}, message {id[:40]}")
                tree.link(id, mapping(node).get("parent", ""))
            tree.end_at(chat.get("current_node"))
            yield tree

    def read(self, node: Json) -> list[Message] | str:
        message = mapping(node.get("message"))
        role, at = mapping(message.get("author")).get("role"), message.get("create_time")
        body, metadata = mapping(message.get("content")), mapping(message.get("metadata"))
        if role not in ("user", "assistant", "tool", "system") or not body:
            raise EverlogError("it lacks its `content`, or the `role` of its `author`")
        kind, text = string(body.get("content_type")), _text(body)
        if metadata.get("is_visually_hidden_from_conversation") or kind.endswith("_editable_context"):
            return "hidden in the app"
        if role == "tool":
            return self._result(node, text, failed=kind == "system_error")
        if role == "assistant":
            return self.assistant(_answer(node, kind, text), at) or EMPTY
        is_typed = role == "user" and kind in ("text", "multimodal_text") and not metadata.get("is_user_system_message")
        files = [document_block(string(file.get("name")), "") for file in blocks(metadata.get("attachments"))]
        return self.user([text_block(text), *files], at, None if is_typed else "system") or EMPTY

    def _result(self, node: Json, text: str, *, failed: bool) -> list[Message] | str:
        """A tool may also speak with no call, or a second time, as when it gives the text of an uploaded file."""
        parent, at = self.nodes.get(string(node.get("parent"))), node["message"].get("create_time")
        if parent and parent.record and _tool_called(parent.record):
            return self.result(parent.record["id"], text, at, failed=failed)
        name = string(node["message"]["author"].get("name"))
        return self.user([document_block(name, text)], at, "system") if text else EMPTY


def _tool_called(node: Json) -> str:
    message = mapping(node.get("message"))
    is_call = mapping(message.get("author")).get("role") == "assistant" and message.get("recipient") != "all"
    return string(message.get("recipient")) if is_call else ""


def _answer(node: Json, kind: str, text: str) -> list[Json]:
    if tool := _tool_called(node):
        return [call_block(node["id"], tool, content.arguments(text))]
    if kind in ("thoughts", "reasoning_recap"):  # A recap only says how long the thinking took.
        thoughts = blocks(node["message"]["content"].get("thoughts"))
        return [thinking_block(string(each.get("content")) or string(each.get("summary"))) for each in thoughts]
    return [text_block(_CITATION.sub("", text))]


def _text(body: Json) -> str:
    """A part is a string, the transcription of speech, or a pointer to an image or a sound."""
    parts = body["parts"] if isinstance(body.get("parts"), list) else [body.get(key) for key in _TEXT_KEYS]
    labelled = ("[image]" if mapping(part).get("content_type") == "image_asset_pointer" else part for part in parts)
    return "\n".join(filter(None, (string(part) or string(mapping(part).get("text")) for part in labelled)))
