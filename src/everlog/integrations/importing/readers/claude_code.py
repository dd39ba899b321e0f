"""Parses Claude Code's transcripts, and those of its subagents."""

import os
import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Self

from everlog.core.records import Json, Origin
from everlog.formats import content
from everlog.formats.content import blocks, mapping, string
from everlog.integrations.importing.parser import INJECTED, LineParser, Original, Undo, texts, without_injections
from everlog.integrations.importing.readers.branches import MAX_LINES, Branches
from everlog.integrations.importing.reading import FileReport, JsonLine, json_lines_back, opened
from everlog.log.events import Message
from everlog.log.speakers import host_origin

SUBAGENTS, SAVED_OUTPUT = "subagents", "tool-results"
"""The folders in a session's own folder, which is beside its transcript and has the same name."""
MAX_OUTPUT_BYTES = 16 * 2**20

_LOOK_BACK_BYTES = 32 * 2**20
"""What a hook has time to read again, to find where a new branch starts."""
_SAVED_TO = r"(?:<persisted-output>\n|Error: result \()[^\n]{0,200}? saved to:? ([^\n]{1,1000}?)\.?(?:\n|\Z)"
_PEOPLE = (None, "human", "channel", "unclassified")
"""The values of a line's `origin.kind` with which a person may be speaking."""
_TITLES = {"custom-title": ("name", "customTitle"), "ai-title": ("title", "aiTitle")}
"""For each type of line, the detail that it gives and the key that has it."""
_REJECTED = "The user doesn't want to proceed with this tool use."
_REASON_FOLLOWS = "the user said:\n"
_MAX_QUEUE_WAIT = 100
"""A prompt that is still queued after this many messages was lost when Claude Code exited."""
_DENIAL_KIND_SINCE = (2, 1, 358)
"""From this version on, a line is known to say who denied a tool call."""


class ClaudeCode(LineParser):
    HOST = "claude-code"
    REPEATS_LINES = True

    def __init__(self, path: Path, session: str, cwd: str = "", parent: str | None = None) -> None:
        super().__init__(path, session, cwd, parent)
        self._branches = Branches()
        self._summaries: dict[str, str] = {}
        """By the id of the last line that each covers, until that line is read."""
        self._queue: list[Json] = []
        self._taken = 0
        """How many of the queued prompts have joined the running turn."""
        self._messages_since_queued = 0

    @classmethod
    def opened_by(cls, line: Json, path: Path) -> Self | None:
        session = string(line.get("sessionId"))
        if line.get("type") not in ("user", "assistant") or not session or "message" not in line:
            return None
        if line.get("isSidechain"):
            agent = string(line.get("agentId")) or string(line.get("uuid"))
            return cls(path, f"{session}-agent-{agent}", string(line.get("cwd")), parent=session)
        return cls(path, session, string(line.get("cwd")))

    @property
    def can_resume(self) -> bool:
        return not self._queue or self._messages_since_queued > _MAX_QUEUE_WAIT

    def resume_after(self, line: JsonLine, message: Message) -> None:
        super().resume_after(line, message)
        self._branches = Branches(map(mapping, json_lines_back(self.path, line.offset, _LOOK_BACK_BYTES)))
        self._branches.add(mapping(line.value))

    def read(self, line: Json) -> list[Message | Undo] | str:
        withdrawn, read = self._branches.add(line), self._messages(line)
        self._read_details(line)
        messages = [] if isinstance(read, str) else read
        if messages and (fork := mapping(line.get("forkedFrom"))):
            self.originals[self.source] = Original(string(fork.get("sessionId")), string(fork.get("messageUuid")))
        if withdrawn:
            undo = Undo(self.at, lambda live: next((m for m in islice(live, MAX_LINES) if m.source == withdrawn), None))
            return [undo, *messages]
        return read if isinstance(read, str) else [*read]

    def subagent_files(self) -> Iterable[Path]:
        return (self.path.with_suffix("") / SUBAGENTS).rglob("*.jsonl")  # A workflow's are in folders of their own.

    def with_saved_output(self, message: Message, report: FileReport) -> tuple[Message, int]:
        """Of a large result, the transcript has only a preview and the path of the whole."""
        parts, length = blocks(message.message.get("content")) if message.origin == "tool" else [], 0
        whole = []
        for block in parts:
            is_result = block.get("type") == "tool_result"
            saved = re.match(_SAVED_TO, content.output(block.get("content"))) if is_result else None
            output = self._saved_output(saved[1]) if saved else None
            if saved and not output:
                report.skip("the rest of a large tool result (its file is gone, elsewhere or too large)")
            whole.append(block | {"content": output} if output else block)
            length += len(output or "")
        return (replace(message, message=message.message | {"content": whole}) if length else message), length

    def _saved_output(self, named: str) -> str | None:
        """Any tool can print such a path, so only a file in this session's own folder is read, and never a link."""
        above = (folder.parent for folder in self.path.parents if self.parent and folder.name == SUBAGENTS)
        session = next(above, self.path.with_suffix(""))
        last = re.split(r"[\\/]", named)[-3:]  # The transcripts may have been moved since.
        if last[:2] != [session.name, SAVED_OUTPUT] or not named.isprintable():
            return None
        path = Path(os.path.realpath(session.parent), *last)
        is_own = os.path.isfile(path) and os.path.realpath(path) == str(path) and os.access(path, os.R_OK)
        if not is_own or path.stat().st_size > MAX_OUTPUT_BYTES:
            return None
        with opened(path) as file:
            return file.read(MAX_OUTPUT_BYTES).decode("utf-8", "replace")

    def _read_details(self, line: Json) -> None:
        kind = string(line.get("type"))
        if (branch := string(line.get("gitBranch"))) not in ("", "HEAD"):
            self.details["branch"] = branch
        if kind in _TITLES and line.get("sessionId", self.session) == self.session:
            name, key = _TITLES[kind]
            self.details[name] = string(line.get(key))
        # A summary may be of another session in the same folder. Only the line that it names tells.
        leaf = string(line.get("leafUuid" if kind == "summary" else "uuid"))
        if kind == "summary":
            self._summaries[leaf] = string(line.get("summary"))
        if leaf in self._summaries and (not leaf or self._branches.has(leaf)):
            self.details["summary"] = self._summaries.pop(leaf)

    def _messages(self, line: Json) -> list[Message] | str:
        kind, attachment = string(line.get("type")), mapping(line.get("attachment"))
        self._messages_since_queued += kind in ("user", "assistant")
        if kind == "queue-operation":
            self._follow_queue(line)
        if kind == "attachment" and attachment.get("type") == "queued_command":
            message = {"role": "user", "content": attachment.get("prompt")}
            self._leave_queue(message)
            is_prompt = attachment.get("commandMode", "prompt") == "prompt"
            return self._user_message(line | attachment | ({} if is_prompt else {"isMeta": True}), message)
        if kind not in ("user", "assistant"):
            return f"{kind[:40] or 'untyped'} (not a message)"
        message = {"role": kind, "content": mapping(line.get("message")).get("content")}
        if kind == "user":
            return self._user_message(line, message)
        is_hosts = line.get("isApiErrorMessage") or mapping(line.get("message")).get("model") == "<synthetic>"
        origin: Origin | None = "system" if is_hosts else None
        return [*self._typed_meanwhile(), self.event(message, self._id(line), line.get("timestamp"), origin)]

    def _user_message(self, line: Json, message: Json) -> list[Message] | str:
        kept = without_injections(message)
        if kept is None:
            return INJECTED
        origin, reason = _origin(line, kept), _rejection_reason(line, kept)
        return [self.event(kept, self._id(line), line.get("timestamp"), origin, reason)]

    def _id(self, line: Json) -> str:
        return string(line.get("uuid")) or self.numbered(string(line.get("timestamp")))

    def _follow_queue(self, line: Json) -> None:
        """What the user types while the agent works is queued. Older versions record it nowhere else."""
        operation = line.get("operation")
        if operation == "enqueue":
            self._queue.append(line)
            self._messages_since_queued = 0
        elif operation == "remove":  # It joined the running turn.
            self._taken += 1
        elif operation == "dequeue":  # It starts the next turn, as a line of its own.
            del self._queue[self._taken : self._taken + 1]
        else:
            del self._queue[self._taken :]

    def _leave_queue(self, message: Json) -> None:
        said = "\n".join(texts(message))
        if self._queue:
            self._queue.remove(next((q for q in self._queue if q.get("content") == said), self._queue[0]))
        self._taken -= 1

    def _typed_meanwhile(self) -> list[Message]:
        """The queued prompts that joined the turn, and got no line of their own."""
        count, self._taken = max(self._taken, 0), 0
        taken, self._queue = self._queue[:count], self._queue[count:]
        read = (self._user_message(q, {"role": "user", "content": q["content"]}) for q in taken if q.get("content"))
        return [event for events in read if not isinstance(events, str) for event in events]


def _origin(line: Json, message: Json) -> Origin | None:
    """Who really speaks in a line that has the user's role. None leaves it to the message."""
    if any(block.get("type") == "tool_result" for block in blocks(message["content"])):
        return None
    speaker = mapping(line.get("origin")).get("kind")
    is_labelled = line.get("isMeta") or line.get("isCompactSummary") or line.get("promptSource") == "system"
    if is_labelled or speaker not in _PEOPLE:
        return "system"
    is_submitted = speaker == "human" or "promptSource" in line or "permissionMode" in line
    origin = host_origin(texts(message), is_submitted=is_submitted)
    is_brief = line.get("isSidechain") or ("planContent" in line and "\nUser feedback" not in "".join(texts(message)))
    return origin or ("agent" if is_brief else None)  # An agent wrote a subagent's task, and a plan.


def _rejection_reason(line: Json, message: Json) -> str | None:
    """What the user said on rejecting a tool call. A tool can print the same sentence, so the host has to agree."""
    for block in blocks(message["content"]):
        text = content.output(block.get("content")) if block.get("is_error") else ""
        if text.startswith(_REJECTED) and _REASON_FOLLOWS in text and _confirms_rejection(line, text):
            return string(line.get("userFeedback")) or text.partition(_REASON_FOLLOWS)[2]
    return None


def _confirms_rejection(line: Json, text: str) -> bool:
    version = tuple(map(int, re.findall(r"[0-9]{1,6}", string(line.get("version")))))
    if "toolDenialKind" in line or version >= _DENIAL_KIND_SINCE:
        return line.get("toolDenialKind") == "user-rejected"
    return line.get("toolUseResult") == f"Error: {text}"
