"""Transcript lines in the shapes that the hosts write."""

import json
from datetime import UTC, datetime, timedelta

from everlog.formats import text_of
from everlog.log.events import Message
from everlog.log.session_log import SessionLog

START = datetime(2026, 2, 8, 5, 30, tzinfo=UTC)
REJECTED = (
    "The user doesn't want to proceed with this tool use. The tool use was rejected (eg. if it was a file edit, "
    "the new_string was NOT written to the file). To tell you how to proceed, the user said:\n"
)


def stamp(second):
    return (START + timedelta(seconds=second)).isoformat()


def claude(number, content, role="user", **fields):
    line = {"type": role, "sessionId": "s1", "uuid": f"u{number}", "timestamp": stamp(number), "version": "2.1.36"}
    return line | {"cwd": "/srv/billing", "message": {"role": role, "content": content}} | fields


def codex_header(**fields):
    return {"timestamp": stamp(0), "type": "session_meta", "payload": {"id": "s1", "cwd": "C:\\work\\billing"} | fields}


def codex(second, *texts, role="user", **fields):
    content = [{"type": "input_text", "text": text} for text in texts]
    payload = {"type": "message", "role": role, "content": content} | fields
    return {"timestamp": stamp(second), "type": "response_item", "payload": payload}


def conversation(host, count):
    """A header, then messages that say 0, 1, 2 and so on. Codex gives several the same time."""
    if host == "codex":
        return [codex_header(), *(codex(number // 3, str(number)) for number in range(count))]
    return [{"type": "summary", "summary": "x"}, *(claude(number, str(number)) for number in range(count))]


def as_bytes(lines):
    return b"".join(line if isinstance(line, bytes) else json.dumps(line).encode() + b"\n" for line in lines)


def write(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(as_bytes(lines))
    return path


def events(store, session="s1"):
    return [event for event in SessionLog(store, session).read() if isinstance(event, Message)]


def said(store, session="s1"):
    return [text_of(event.view) for event in events(store, session)]


def live(store, session="s1"):
    """What was said, less what a rewind abandoned."""
    return [text_of(event.view) for event in SessionLog(store, session).messages_back()][::-1]
