"""Reads OpenClaw's sessions. They have pi's entries, in an agent's database, or in older versions in a file each."""

import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Self

from everlog.core.errors import EverlogError
from everlog.core.records import Json
from everlog.formats.content import mapping, string
from everlog.integrations.importing.readers.pi import Pi
from everlog.integrations.importing.reading import MAX_JSON_BYTES, unpacked
from everlog.integrations.importing.source import Source
from everlog.log.events import Message

if TYPE_CHECKING:
    from sqlite3 import Row

_WINDOWS = "SELECT session_id, session_key FROM session_windows WHERE :id IN ('', session_id) ORDER BY created_at"
_EVENTS = "SELECT * FROM transcript_events WHERE session_id = ? ORDER BY seq"
_LATEST = "SELECT session_id FROM transcript_events ORDER BY rowid DESC LIMIT 1"
_FORGOTTEN, _COLD = "memory_session_tombstones", "session_transcript_cold_archives"

_NOTICE = (
    r"Read HEARTBEAT\.md|Follow the heartbeat|\[OpenClaw heartbeat|Pre-compaction memory flush|A new session was "
    r"started via /|\[cron:|\[Subagent (?:Context|Task)\]|\[Inter-session message\]|\[System Message\]"
    r"|A scheduled (?:reminder|cron event)|An async command|<<<BEGIN_OPENCLAW_INTERNAL_CONTEXT>>>"
)
"""How the prompts begin that OpenClaw writes itself. Newer versions also label them."""
_CONTEXT = (
    r"(?ms)(^[^\n]{1,80}(?:\(untrusted[^\n)]{0,60}\):|⟦openclaw:ctx⟧)\n(?:```json\n.*?^```|.*?(?=\n\n|\Z))"
    r"|^\[Chat messages since your last reply.*?^\[Current message[^\n]*|\A(?:System[^\n:]{0,20}: \[[^\n]*\n*)+"
    r"|^\[(?:message_id|media attached)[^\n]*\]$|^\[Queued messages while agent was busy\])"
)
"""What it puts around a person's message: who sent it, what others said before, and events since the last turn."""
_ENVELOPE = r"\A\[[^\]\n]{0,200}\d{4}-\d\d-\d\d[ T]\d\d:\d\d[^\]\n]{0,40}\] *"
_SENDER = r'(?m)^Sender [^\n]*\n```json\n[^`]*?"(?:name|label)": "([^"\n]+)"'


class OpenClaw(Pi):
    HOST = "openclaw"

    @classmethod
    def recognises(cls, source: Source) -> bool:
        if not super().recognises(source):
            return source.tables >= {"session_nodes", "session_windows", "transcript_events"}
        places = f"{source.path.absolute()} {source.header.get('cwd')}"
        has_marks = re.search(
            rb'"(?:__openclaw|openclaw[.:][\w.:-]+|model-snapshot)"|\(untrusted metadata\):', source.opening
        )
        return bool(has_marks or re.search(r"\.(?:openclaw|clawdbot)", places) or _listed(source.path))

    @classmethod
    def conversations(cls, source: Source) -> Iterator[Self]:
        if not source.tables:
            id, listed = source.header["id"], _listed(source.path)
            entry = next((each for each in map(mapping, listed.values()) if each.get("sessionId") == id), {})
            tree = cls._described(source.path, id, entry, listed)
            tree.add_entries(source.lines())
            yield tree
            return
        with source.database() as database:
            nodes = database.execute("SELECT session_key, entry_json FROM session_nodes")
            listed = {key: _without_bulk(source.decoded(f"session {key}", data)) for key, data in nodes}
            forgotten, cold = (
                {id for (id,) in database.execute(f"SELECT session_id FROM {table}")} if table in source.tables else ()
                for table in (_FORGOTTEN, _COLD)
            )
            for id, key in source.counted(database.execute(_WINDOWS, {"id": source.session}).fetchall()):
                tree = cls._described(source.path, str(id), listed.get(key, {}), listed)
                tree.is_unwanted = id in forgotten
                if id in cold:
                    source.report.unreadable(f"session {id}", "it is in cold storage. Open it in OpenClaw first")
                tree.add_entries(filter(None, (_entry(source, row) for row in database.execute(_EVENTS, [id]))))
                yield tree

    @classmethod
    def _described(cls, path: Path, id: str, entry: Json, listed: Json) -> Self:
        """It gets no project, since the folder is the assistant's workspace whatever the subject."""
        parent = mapping(listed.get(string(entry.get("spawnedBy"))))
        tree = cls(path, id, parent=string(parent.get("sessionId")))
        tree.is_subagent = bool(entry.get("spawnedBy"))
        tree.details |= {"name": string(entry.get("label")), "title": string(entry.get("displayName"))}
        return tree

    @classmethod
    def latest_in(cls, source: Source) -> str:
        return source.first_value(_LATEST)

    def read(self, entry: Json) -> list[Message] | str:
        """Most tools are reached through `tool_call`. The tool's own name and result are stored in place of that."""
        message = mapping(entry.get("message"))
        if message.get("customType") == "openclaw.nested-tool.v1":
            return "the host's second copies of messages"
        result = mapping(mapping(message.get("details")).get("result"))
        if message.get("toolName") == "tool_call" and isinstance(result.get("content"), list):
            message = message | {"content": result["content"], "details": result.get("details")}
        elif message.get("role") == "assistant" and isinstance(message.get("content"), list):
            message = message | {"content": list(map(_unwrapped, message["content"]))}
        return super().read(entry | {"message": message})

    def prompt(self, message: Json, text: str, at: object) -> list[Message]:
        pieces = re.split(_CONTEXT, re.sub(_ENVELOPE, "", text))
        own, added = re.sub(_ENVELOPE, "", "".join(pieces[::2]).strip()), "\n".join(pieces[1::2])
        kind, about = mapping(message.get("provenance")).get("kind"), mapping(message.get("__openclaw"))
        if kind == "inter_session" or self.is_subagent:
            return self.user(text, at, "agent")
        if kind == "internal_system" or message.get("display") is False or re.match(_NOTICE, own):
            return self.user(text, at, "system")
        sender = string(about.get("senderName") or about.get("senderId")) or "".join(re.findall(_SENDER, added)[:1])
        speaker = None if about.get("senderIsOwner") else sender[:200] or None
        return self.user(added, at, "system") + [replace(each, speaker=speaker) for each in self.user(own, at)]

    def answer(self, message: Json, at: object) -> list[Message]:
        """OpenClaw writes its own notices, and a copy of what it has delivered to a channel, as answers."""
        said = super().answer(message, at)
        is_own = message.get("model") in ("delivery-mirror", "gateway-injected")
        return [replace(each, origin="system") for each in said] if is_own else said


def _unwrapped(block: object) -> object:
    call = mapping(block)
    arguments = mapping(call.get("arguments"))
    name = string(arguments.get("id")).rpartition(":")[2] if call.get("name") == "tool_call" else ""
    return call | {"name": name, "arguments": arguments.get("args")} if name else block


def _entry(source: Source, row: "Row") -> tuple[str, Json] | None:
    where, data = f"session {row['session_id']}, event {row['seq']}", row["event_json"]
    if data is None and isinstance(packed := dict(row).get("event_zstd"), bytes):
        with suppress(EverlogError), unpacked(io.BytesIO(packed), where) as file:  # `decoded` reports it.
            data = file.read(MAX_JSON_BYTES)
    return (where, entry) if (entry := source.decoded(where, data)) else None


def _without_bulk(entry: Json) -> Json:
    return {key: entry.get(key) for key in ("sessionId", "spawnedBy", "label", "displayName")}


def _listed(transcript: Path) -> Json:
    """What sessions.json beside a transcript says of each session, by its key."""
    path = transcript.with_name("sessions.json")
    return _parsed_list(path, path.stat().st_mtime_ns) if path.is_file() else {}


@lru_cache(1)
def _parsed_list(path: Path, _version: int) -> Json:
    with suppress(OSError, ValueError, RecursionError):  # An import of the folder names the file's fault.
        return mapping(json.loads(path.read_bytes()))
    return {}
