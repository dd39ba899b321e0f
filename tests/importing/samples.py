"""Transcript lines in the shapes that the hosts write."""

import json
import shutil
import sqlite3
import zipfile
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

from everlog.formats import text_of
from everlog.log.events import Message
from everlog.log.session_log import SessionLog

RECORDED = Path(__file__).with_name("recorded")
GEMINI_SESSION, OPENCODE_SESSION = "9c2d9439-0a07-4342-ac86-6cdf143e9640", "ses_d3c542802ffeooPmCxkHRsidow"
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


def chatgpt(*nodes, id="s1", **fields):
    """A chat of nodes that each follow the one before, unless they name a parent. The last is the current one."""
    found, last = {"root": {"id": "root", "message": None, "parent": None}}, "root"
    for node in nodes:
        found[node["id"]], last = {"parent": last} | node, node["id"]
    chat = {"title": "Invoices", "create_time": START.timestamp(), "mapping": found, "current_node": last, "id": id}
    return chat | fields


def chatgpt_node(number, text, role="user", parent=None, **fields):
    message = {"author": {"role": role}, "create_time": START.timestamp() + number, "recipient": "all"}
    message |= {"content": {"content_type": "text", "parts": [text]}} | fields
    return {"id": f"n{number}", "message": message} | ({"parent": f"n{parent}"} if parent else {})


def claude_ai(*messages, id="s1"):
    return {"uuid": id, "name": "Invoices", "created_at": stamp(0), "chat_messages": list(messages)}


def claude_ai_message(number, content, sender="human", parent=None, **fields):
    content = [{"type": "text", "text": content}] if isinstance(content, str) else content
    message = {"uuid": f"m{number}", "sender": sender, "text": "", "content": content, "created_at": stamp(number)}
    parent = number - 1 if parent is None else parent
    return (
        message | {"parent_message_uuid": f"m{parent}" if parent else "00000000-0000-4000-8000-000000000000"} | fields
    )


def gemini(number, content, type="user", **fields):
    model = {"model": "gemini"} if type == "gemini" else {}
    return {"id": f"g{number}", "timestamp": stamp(number), "type": type, "content": content} | model | fields


def gemini_header(**fields):
    return {"sessionId": "s1", "projectHash": "0", "startTime": stamp(0)} | fields


def pi(number, content, role="user", parent=None, **fields):
    entry = {"type": "message", "id": f"e{number}", "parentId": f"e{parent or number - 1}", "timestamp": stamp(number)}
    return entry | {"message": {"role": role, "content": content} | fields}


def pi_header(**fields):
    return {"type": "session", "version": 3, "id": "s1", "timestamp": stamp(0), "cwd": "/srv/billing"} | fields


def zipped(path, members):
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, value in members.items():
            archive.writestr(name, value if isinstance(value, bytes) else json.dumps(value))
    return path


def recorded(name, path):
    """A copy at `path` of what a real host wrote. A dump becomes a database again."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if name.endswith(".sql"):
        execute(path, (RECORDED / name).read_text("utf-8"))
    else:
        (shutil.copytree if (RECORDED / name).is_dir() else shutil.copy)(RECORDED / name, path)
    return path


def execute(path, script):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(f"BEGIN; {script}; COMMIT")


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


def spoken_by(origin, store, session="s1"):
    return [text_of(event.view) for event in events(store, session) if event.origin == origin]
