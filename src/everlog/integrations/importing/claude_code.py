"""Claude Code's transcripts, and those of its subagents."""

import re
from datetime import datetime
from typing import Self

from everlog.core.records import Json, Origin
from everlog.formats import content
from everlog.formats.content import blocks, mapping, string
from everlog.integrations.importing.parser import OUR_OWN, TranscriptParser, is_from_host, texts, without_injections
from everlog.log.events import (
    Message,
)

_INTERRUPTED = r"\[Request interrupted by user[^\]]*\]\s*\Z"
_REJECTED = "The user doesn't want to proceed with this tool use."
_SAID = "the user said:\n"
_LONGEST_WAIT = 100
"""Messages after which a prompt that is still queued was lost with its process."""
_NAMES_DENIALS = (2, 1, 358)
"""From this version on, a line is known to say who denied a tool call."""


class ClaudeCode(TranscriptParser):
    HOST = "claude-code"
    FORMAT = "anthropic"
    REPEATS_LINES = True

    def __init__(self, session: str, cwd: str, start: datetime, parent: str | None = None) -> None:
        super().__init__(session, cwd, start, parent)
        self._queue: list[Json] = []
        self._taken = 0
        self._lines_queued = 0

    @property
    def is_settled(self) -> bool:
        return not self._queue or self._lines_queued > _LONGEST_WAIT

    @classmethod
    def opened_by(cls, line: Json, fallback: datetime) -> Self | None:
        session = string(line.get("sessionId"))
        if line.get("type") not in ("user", "assistant") or not session or "message" not in line:
            return None
        if line.get("isSidechain"):
            agent = string(line.get("agentId")) or string(line.get("uuid"))
            return cls(f"{session}-agent-{agent}", string(line.get("cwd")), fallback, parent=session)
        return cls(session, string(line.get("cwd")), fallback)

    def read(self, line: Json) -> list[Message] | str:
        kind, attachment = string(line.get("type")), mapping(line.get("attachment"))
        self._lines_queued += kind in ("user", "assistant")
        if kind == "queue-operation":
            self._follow_queue(line)
        if kind == "attachment" and attachment.get("type") == "queued_command":
            message = {"role": "user", "content": attachment.get("prompt")}
            self._leave_queue(message)
            is_prompt = attachment.get("commandMode", "prompt") == "prompt"
            return self._said(line | attachment | ({} if is_prompt else {"isMeta": True}), message)
        if kind not in ("user", "assistant"):
            return f"{kind[:40] or 'untyped'} (not a message)"
        message = {"role": kind, "content": mapping(line.get("message")).get("content")}
        if kind == "user":
            return self._said(line, message)
        origin: Origin | None = "system" if line.get("isApiErrorMessage") else None
        return [*self._typed_meanwhile(), self.event(message, self._id(line), line.get("timestamp"), origin)]

    def _said(self, line: Json, message: Json) -> list[Message] | str:
        kept = without_injections(message)
        if kept is None:
            return OUR_OWN
        return [self.event(kept, self._id(line), line.get("timestamp"), _origin(line, kept), _typed(line, kept))]

    def _id(self, line: Json) -> str:
        return string(line.get("uuid")) or self.numbered(string(line.get("timestamp")))

    def _follow_queue(self, line: Json) -> None:
        """What the user types while the agent works is queued. Older versions record it nowhere else."""
        operation = line.get("operation")
        if operation == "enqueue":
            self._queue.append(line)
            self._lines_queued = 0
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
        count, self._taken = max(self._taken, 0), 0
        taken, self._queue = self._queue[:count], self._queue[count:]
        read = (self._said(q, {"role": "user", "content": q["content"]}) for q in taken if q.get("content"))
        return [event for events in read if not isinstance(events, str) for event in events]


def _origin(line: Json, message: Json) -> Origin | None:
    """Who really speaks in a line that has the user's role. None leaves it to the message."""
    if any(block.get("type") == "tool_result" for block in blocks(message["content"])):
        return None
    is_flagged = line.get("isMeta") or line.get("isCompactSummary") or line.get("promptSource") == "system"
    if is_flagged or is_from_host(message, _INTERRUPTED):
        return "system"
    return "agent" if line.get("isSidechain") else None  # A subagent is briefed by the agent that started it.


def _typed(line: Json, message: Json) -> str | None:
    """What the user said on rejecting a tool call. A tool can print the same sentence, so the host has to agree."""
    for block in blocks(message["content"]):
        text = content.output(block.get("content")) if block.get("is_error") else ""
        if text.startswith(_REJECTED) and _SAID in text and _confirms_rejection(line, text):
            return string(line.get("userFeedback")) or text.partition(_SAID)[2]
    return None


def _confirms_rejection(line: Json, text: str) -> bool:
    version = tuple(map(int, re.findall(r"[0-9]{1,6}", string(line.get("version")))))
    if "toolDenialKind" in line or version >= _NAMES_DENIALS:
        return line.get("toolDenialKind") == "user-rejected"
    return line.get("toolUseResult") == f"Error: {text}"
