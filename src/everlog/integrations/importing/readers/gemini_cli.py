"""Reads Gemini CLI's chats: one JSON object in older versions, and in newer ones a line for each change."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import Self

from everlog.core.errors import EverlogError
from everlog.core.records import Json
from everlog.formats import content
from everlog.formats.content import blocks, mapping, string
from everlog.integrations.importing.parser import EMPTY, TreeParser, call_block, text_block, thinking_block
from everlog.integrations.importing.reading import time_of
from everlog.integrations.importing.source import Source
from everlog.log.events import Message

_NOTICE = (
    r"<state_snapshot>|<scratchpad>|This is the Gemini CLI\.|System: (?:Please continue|Potential loop)"
    r"|I ran the following shell command:\n|Background execution update:\n|Here is (?:a summary of changes in )?the "
    r"user's (?:current )?editor context|\[Function Response: "
)
"""How the texts begin that the host writes in the user's role."""
_ADDED = r"(<hook_context>[^<]*</hook_context>|\n--- Content from referenced .*)"
"""What it adds to a prompt: the output of hooks, and the files that the prompt names."""
_OUR_HOOK = r"<hook_context>&lt;everlog-[^<]*</hook_context>"
_HINT = r"(?:User steering update|User hints):\n<user_input>\n(.*)\n</user_input>"
_AFTER_SUMMARY = "Got it. Thanks for the additional context!"
_FINISHED = ("success", "error", "cancelled")


class GeminiCLI(TreeParser):
    HOST = "gemini-cli"

    @classmethod
    def recognises(cls, source: Source) -> bool:
        if source.header:
            return source.header.keys() >= {"sessionId", "projectHash"}
        return (
            source.opening.startswith(b"{")
            and re.search(rb'"projectHash":|"type": "gemini"', source.opening) is not None
        )

    @classmethod
    def conversations(cls, source: Source) -> Iterator[Self]:
        records = source.records()
        where, header = next(records, ("", {}))
        if not string(header.get("sessionId")):
            raise EverlogError(f"{source.path} does not begin with its `sessionId`. Import a whole copy of it.")
        folder = source.path.absolute().parent
        parent = folder.name if folder.parent.name == "chats" else ""  # A subagent's chat is in its parent's folder.
        cwd = _project_root(folder.parent.parent if parent else folder.parent, header.get("projectHash"))
        tree = cls(source.path, header["sessionId"], cwd, parent)
        tree.is_subagent |= header.get("kind") == "subagent"
        tree.at = time_of(header.get("startTime")) or tree.at
        tree.complete_at = time_of(header.get("lastUpdated")) if "messages" in header else None
        tree._apply({"$set": header}, where)
        for where, record in records:
            tree._apply(record, where)
        calls = blocks(mapping(tree.nodes[tree.leaf].record).get("toolCalls")) if tree.leaf else []
        if any(call.get("name") == "invoke_agent" and call.get("status") not in _FINISHED for call in calls):
            tree.compacted_at = None  # A subagent's hooks name this chat too, and must not be given its history.
        yield tree

    def subagent_files(self) -> Iterable[Path]:
        return (self.path.parent / self.session).glob("*.jsonl")

    def _apply(self, record: Json, where: str) -> None:
        """Only a rewind takes back what was said. The other changes shorten the history that the model is sent."""
        changed = mapping(record.get("$set"))
        if (summary := string(changed.get("summary"))) and not self.is_subagent:
            self.details["title"] = summary
        if target := self.nodes.get(string(record.get("$rewindTo"))):
            self.leaf = self.nodes.get(string(mapping(target.record).get("copy_of")), target).parent
        elif mapping(record.get("$patch")).get("removeIds"):
            self._mark_copies()
        elif isinstance(changed.get("messages"), list):
            is_first = not self.nodes
            for number, message in enumerate(map(mapping, changed["messages"]), 1):
                if string(message.get("id")) not in self.nodes:
                    self._add_message(message, f"{where}, message {number}")
            if not is_first:
                self._mark_copies()
        elif not record.keys() & {"$set", "$patch", "$rewindTo", "sessionId"}:
            self._add_message(record, where)

    def _add_message(self, message: Json, where: str) -> None:
        """A message is written again whenever it gains a call or a result, so each finished call is its own node."""
        id = string(message.get("id")) or where
        if message.get("type") == "gemini" and _words(message) == _AFTER_SUMMARY and self.leaf:
            summary = self.nodes[self.leaf]
            self.add(self.leaf, mapping(summary.record) | {"type": "summary"}, summary.where)
            self.compacted_at, message = time_of(message.get("timestamp")), {"copy_of": ""}
        self.add(id, message, where)
        for number, call in enumerate(blocks(message.get("toolCalls"))):
            if call.get("status", "success") in _FINISHED:
                made = {"type": "call", "call": call, "timestamp": message.get("timestamp"), "model": ""}
                self.add(f"{id}:{number}", made, where)

    def _mark_copies(self) -> None:
        """The host has just written out the messages that it keeps, under new ids and with no model's name."""
        records = [(id, mapping(node.record)) for id, node in self.nodes.items()]
        latest = dict(takewhile(lambda each: "model" not in each[1], reversed(records)))
        earlier = {_words(record): id for id, record in records if id not in latest} if latest else {}
        for id, record in latest.items():
            if record.get("type") in ("user", "gemini") and _words(record) and _words(record) in earlier:
                self.add(id, {"copy_of": earlier[_words(record)]}, self.nodes[id].where)

    def read(self, record: Json) -> list[Message] | str:
        kind, at, text = record.get("type"), record.get("timestamp"), _words(record)
        if "copy_of" in record:
            return "the host's second copies of messages"
        if not isinstance(kind, str) or (kind == "user" and not isinstance(record.get("content"), str | list | dict)):
            raise EverlogError("it lacks its `type` or its `content`")
        if kind == "call":
            return self._call(mapping(record.get("call")), at)
        if kind == "gemini":
            thoughts = (
                content.readable([t.get("subject"), t.get("description")]) for t in blocks(record.get("thoughts"))
            )
            return self.assistant([*map(thinking_block, thoughts), *[text_block(text)] * bool(text)], at) or EMPTY
        if kind not in ("user", "summary", "error") or text.startswith("<session_context>"):
            return f"{kind[:40] if kind != 'user' else 'session_context'} (not a message)"
        if kind != "user" or re.match(_NOTICE, text):
            return self.user(text, at, "system") or EMPTY
        return self._prompt(text, _text(record.get("displayContent")), at) or EMPTY

    def _prompt(self, sent: str, shown: str, at: object) -> list[Message]:
        """What is `shown` to the user differs from what is `sent` if they typed a command, which the host expands."""
        pieces = re.split(_ADDED, sent, flags=re.S)
        own, added = "".join(pieces[::2]).strip(), pieces[1::2]
        if (typed := re.sub(_ADDED, "", shown, flags=re.S).strip()).startswith("/") and typed != own:
            own, added = typed, [own, *added]
        hint = re.match(_HINT, own, re.S)
        by_host = re.sub(_OUR_HOOK, "", "\n".join(added)).strip()
        return self.user(hint[1] if hint else own, at) + self.user(by_host, at, "system")

    def _call(self, call: Json, at: object) -> list[Message]:
        result = call.get("result")
        parts = blocks([result] if isinstance(result, dict) else result)
        responses = [mapping(part["functionResponse"]) for part in parts if "functionResponse" in part]
        own = [each for each in responses if each.get("id", call.get("id")) == call.get("id")] or responses
        output = content.readable([each.get("response") for each in own]) or _text(result)
        output = re.sub(rf"</?untrusted_context>|{_OUR_HOOK}", "", output).strip()
        has_exit_code = call.get("name") == "run_shell_command" and re.search(r"(?m)^Exit Code: [1-9]", output[-300:])
        failed = call.get("status", "success") != "success" or has_exit_code
        made = self.assistant([call_block(call.get("id"), call.get("name"), call.get("args"))], at)
        return made + self.result(call.get("id"), output, call.get("timestamp"), failed=failed)


def _words(message: Json) -> str:
    return _text(message.get("content")).strip()


def _text(parts: object) -> str:
    """Without thoughts, calls and results, which a message also has under keys of their own."""
    listed = (
        part if isinstance(part, dict) else {"text": part} for part in (parts if isinstance(parts, list) else [parts])
    )
    said = (
        "[attachment]" if "inlineData" in part else string(part.get("text"))
        for part in listed
        if not part.get("thought")
    )
    return "\n".join(filter(None, said))


def _project_root(folder: Path, project_hash: object) -> str:
    """A chat has only the hash of its project's path. The path is beside the chats, or in a list of all projects."""
    with suppress(OSError, ValueError):  # Older versions keep neither.
        return (folder / ".project_root").read_text("utf-8").strip()
    with suppress(OSError, ValueError):
        from hashlib import sha256

        listed = mapping(mapping(json.loads((folder.parent.parent / "projects.json").read_bytes())).get("projects"))
        for path, name in listed.items():
            if name == folder.name or sha256(path.encode()).hexdigest() == project_hash:
                return path
    return ""
