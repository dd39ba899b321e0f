"""Reads OpenCode's database, and what `opencode export` prints."""

import re
from collections.abc import Iterator
from datetime import datetime
from typing import Self

from everlog.core.errors import EverlogError
from everlog.core.records import Json
from everlog.formats import content
from everlog.formats.content import blocks, mapping, string
from everlog.integrations.importing.parser import EMPTY, TreeParser, call_block, text_block, thinking_block
from everlog.integrations.importing.reading import time_of
from everlog.integrations.importing.source import Source
from everlog.log.events import Message
from everlog.log.speakers import speakers_in

_SESSIONS = """
    SELECT id, parent_id AS parentID, directory, title, revert, time_created, time_updated FROM session
    WHERE :id IN ('', id) ORDER BY time_created
"""
_MESSAGES = "SELECT id, data FROM message WHERE session_id = ? ORDER BY time_created, id"
_PARTS = "SELECT id, data FROM part WHERE message_id = ? ORDER BY id"
_LATEST = "SELECT session_id FROM message ORDER BY time_created DESC LIMIT 1"
_NEWER = "SELECT 1 FROM session_message WHERE session_id = ? AND type = 'user'"
_EXPORT = rb'\{\s*(?:"messages"\s*:\s*\[\s*\{\s*)?"(?:info|parts)"\s*:'
_UNTITLED = r"(?:New|Child) session - \d{4}-"
_BUILT_IN_COMMAND = r"Create or update `AGENTS\.md`|Please analyze this codebase and create|You are a code reviewer\."
"""How the prompts of /init and /review begin. OpenCode stores a command's text as if the user had typed it."""
_REJECTED = "The user rejected permission to use this specific tool call with the following feedback: "
_OWN_TOOLS = ("bash", "edit", "write", "apply_patch")
"""Only OpenCode words the errors of these. Any other tool could claim that the user had rejected its call."""


class OpenCode(TreeParser):
    HOST = "opencode"

    @classmethod
    def recognises(cls, source: Source) -> bool:
        is_export = re.match(_EXPORT, source.opening) and b'"ses_' in source.opening
        return bool(is_export) or source.tables >= {"session", "message", "part"}

    @classmethod
    def conversations(cls, source: Source) -> Iterator[Self]:
        sessions = _in_database(source) if source.tables else _in_export(source)
        for where, info, messages in sessions:
            if not string(info.get("id")):
                source.report.unreadable(where, "the session lacks its `id`")
                continue
            tree = cls(source.path, info["id"], string(info.get("directory")), string(info.get("parentID")))
            if not re.match(_UNTITLED, title := string(info.get("title"))):
                tree.details["title"] = title
            tree.complete_at = time_of(mapping(info.get("time")).get("updated"))
            tree._add_messages(messages, time_of(mapping(info.get("time")).get("created")))
            # What was undone stays until the next prompt, and is then deleted.
            if undone := tree.nodes.get(string(mapping(info.get("revert")).get("messageID"))):
                tree.leaf = undone.parent
            yield tree

    @classmethod
    def latest_in(cls, source: Source) -> str:
        return source.first_value(_LATEST)

    def _add_messages(self, messages: list[Json], started: datetime | None) -> None:
        answers = [n for n, each in enumerate(messages, 1) if mapping(each.get("info")).get("role") == "assistant"]
        for number, message in enumerate(messages, 1):
            info = mapping(message.get("info"))
            id, times = string(message.get("id") or info.get("id")) or str(number), mapping(info.get("time"))
            at = time_of(times.get("created"))
            self.is_fork |= bool(at and started and at < started)
            self.compacted_at = at if info.get("summary") is True else self.compacted_at
            is_open = [number] == answers[-1:] and not (times.get("completed") or info.get("error"))
            where = f"session {self.session}, message {id[:40]}"
            self.add(id, message | {"is_open": is_open} if info else None, where)

    def read(self, message: Json) -> list[Message] | str:
        info, parts = message["info"], blocks(message.get("parts"))
        at = mapping(info.get("time")).get("created")
        if message["is_open"]:  # Its parts are still changing, so it waits for a later import.
            return "an answer that is not finished"
        if info.get("role") == "user":
            return self._prompt(parts, at) or EMPTY
        if info.get("role") != "assistant":
            raise EverlogError("its `role` is neither user nor assistant")
        said = [block for part in parts if (block := _block(part))]
        found = self.assistant(said, at, "system" if info.get("summary") else "agent")
        found += [each for part in parts if part.get("type") == "tool" for each in self._result(part)]
        error = string(mapping(mapping(info.get("error")).get("data")).get("message"))
        return found + self.assistant(error, None, "system") or EMPTY

    def _prompt(self, parts: list[Json], at: object) -> list[Message]:
        """OpenCode marks what it adds as `synthetic`, such as an attached file. everlog's plugin marks a command."""
        typed: list[str] = []
        added: list[str] = []
        for part in parts:
            text, command = string(part.get("text")), string(mapping(part.get("metadata")).get("everlog_command"))
            if part.get("type") == "file":
                added.append(f"[file: {string(part.get('filename'))}]")
            elif part.get("type") == "text":
                if not isinstance(part.get("text"), str):
                    raise EverlogError("one of its parts lacks its `text`")
                is_added = part.get("synthetic") or part.get("ignored") or re.match(_BUILT_IN_COMMAND, text)
                (added if is_added or command else typed).append(text)
                typed += [command] if command and command not in typed else []
        by_host = [text for text in added if speakers_in(text) != {"everlog"}]
        return self.user("\n".join(typed), at) + self.user("\n".join(by_host), at, "system")

    def _result(self, part: Json) -> list[Message]:
        state = mapping(part.get("state"))
        if state.get("status") not in ("completed", "error"):
            return []
        metadata, error = mapping(state.get("metadata")), string(state.get("error"))
        typed = content.values(metadata.get("answers") or "") if part.get("tool") == "question" else ""
        if part.get("tool") in _OWN_TOOLS and error.startswith(_REJECTED):
            typed = error.removeprefix(_REJECTED)
        output, at = error or string(state.get("output")), mapping(state.get("time")).get("end")
        return self.result(part.get("callID"), output, at, failed=error or metadata.get("exit"), typed=typed)


def _block(part: Json) -> Json | None:
    """None for bookkeeping, such as the start of a step or a patch."""
    match part.get("type"):
        case "text":
            return text_block(part.get("text"))
        case "reasoning":
            return thinking_block(string(part.get("text")))
        case "tool":
            return call_block(part.get("callID"), part.get("tool"), mapping(part.get("state")).get("input"))
    return None


def _in_export(source: Source) -> Iterator[tuple[str, Json, list[Json]]]:
    for where, export in source.records():
        messages = export["messages"] if isinstance(export.get("messages"), list) else []
        for number in (n for n, each in enumerate(messages, 1) if not mapping(mapping(each).get("info"))):
            source.report.unreadable(f"{where}, message {number}", "it lacks its `info`")
        yield where, mapping(export.get("info")), list(map(mapping, messages))


def _in_database(source: Source) -> Iterator[tuple[str, Json, list[Json]]]:
    """Each session in the shape of an export."""
    with source.database() as database:
        for row in source.counted(database.execute(_SESSIONS, {"id": source.session}).fetchall()):
            where, messages = f"session {row['id']}", []
            for id, data in database.execute(_MESSAGES, [row["id"]]).fetchall():
                info = source.decoded(f"{where}, message {id}", data)
                parts = [source.decoded(f"{where}, part {n}", each) for n, each in database.execute(_PARTS, [id])]
                messages.append({"id": id, "info": info, "parts": parts})
            if not messages and "session_message" in source.tables and database.execute(_NEWER, [row["id"]]).fetchone():
                source.report.unreadable(where, "it is in a newer layout than everlog reads")
            times = {"created": row["time_created"], "updated": row["time_updated"]}
            yield where, dict(row) | {"time": times, "revert": source.decoded(where, row["revert"] or "{}")}, messages
