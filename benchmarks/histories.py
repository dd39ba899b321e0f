"""Writes made-up histories in each host's format, for benchmarks.importing.

A chat has 8 messages and an agent's session 100. Short chats cost the most, as each is a new file that is flushed to
the disk. The exports have the fields that every message of theirs has, and the other records only what is read.
"""

import json
import random
import sqlite3
import zipfile
from contextlib import closing
from functools import partial
from itertools import count

from tests.importing import samples
from tests.importing.samples import START, stamp, write

WORDS = ["".join(random.Random(n).choices("bcdfghklmnprstvaeiou", k=2 + n % 7)) for n in range(5_000)]


def conversations(megabytes, turns, calls):
    """Each is an id and its steps, until they have this much text. A step is a kind and a text."""
    choose, left = random.Random(0).choices, megabytes * 1e6
    lengths = [("prompt", 40), *[("call", 10), ("result", 250)] * calls, ("answer", 250)] * turns
    for number in count():
        steps = [(kind, " ".join(choose(WORDS, k=length))) for kind, length in lengths]
        yield f"ses_{number}", list(enumerate(steps, 1))
        if (left := left - sum(len(text) for _, text in steps)) <= 0:
            return


chats, sessions = partial(conversations, turns=4, calls=0), partial(conversations, turns=10, calls=4)


def chatgpt(folder, megabytes):
    def node(number, kind, text):
        id, role = _uuid(number), "user" if kind == "prompt" else "assistant"
        fields = {"id": id, "author": {"role": role, "name": None, "metadata": {}}, "update_time": None, "weight": 1.0}
        fields |= {"status": "finished_successfully", "end_turn": None, "metadata": {}, "channel": None}
        return samples.chatgpt_node(number, text, **fields) | {"id": id, "children": [_uuid(number + 1)]}

    _export(folder, (samples.chatgpt(*(node(n, *step) for n, step in steps), id=id) for id, steps in chats(megabytes)))


def claude_ai(folder, megabytes):
    def message(number, kind, text):
        at, sender = stamp(number), "human" if kind == "prompt" else "assistant"
        block = {"type": "text", "text": text, "citations": [], "start_timestamp": at, "stop_timestamp": at}
        fields = {"uuid": _uuid(number), "parent_message_uuid": _uuid(number - 1), "text": text, "updated_at": at}
        return samples.claude_ai_message(number, [block], sender, attachments=[], files=[], **fields)

    _export(folder, (samples.claude_ai(*(message(n, *s) for n, s in steps), id=id) for id, steps in chats(megabytes)))


def _uuid(number):
    return f"00000000-0000-4000-8000-{number:012}"


def _export(folder, chats):
    with zipfile.ZipFile(folder / "export.zip", "w") as archive, archive.open("conversations.json", "w") as file:
        for number, chat in enumerate(chats):  # Not compressed, so that the file's size is that of the JSON.
            file.write(f"{',' if number else '['}{json.dumps(chat)}".encode())
        file.write(b"]")


def claude_code(folder, megabytes):
    def line(id, n, kind, text):
        content = {
            "call": [{"type": "tool_use", "id": f"c{n}", "name": "Bash", "input": {"command": text}}],
            "result": [{"type": "tool_result", "tool_use_id": f"c{n - 1}", "content": text}],
        }.get(kind, text)
        role = "user" if kind in ("prompt", "result") else "assistant"
        return samples.claude(n, content, role, sessionId=id, parentUuid=f"u{n - 1}")

    for id, steps in sessions(megabytes):
        write(folder / f"{id}.jsonl", [line(id, n, *step) for n, step in steps])


def codex(folder, megabytes):
    def line(n, kind, text):
        item = {
            "call": {"type": "function_call", "call_id": f"c{n}", "name": "shell", "arguments": json.dumps([text])},
            "result": {"type": "function_call_output", "call_id": f"c{n - 1}", "output": text},
        }.get(kind)
        message = samples.codex(n, text, role="user" if kind == "prompt" else "assistant")
        return message | {"payload": item} if item else message

    for id, steps in sessions(megabytes):
        write(folder / f"{id}.jsonl", [samples.codex_header(id=id), *(line(n, *step) for n, step in steps)])


def gemini_cli(folder, megabytes):
    def lines(steps):
        for n, (kind, text) in steps:
            if kind == "call":
                call = {"id": f"c{n}", "name": "run_shell_command", "args": {"command": text}, "status": "success"}
            elif kind == "result":
                result = [{"functionResponse": {"id": call["id"], "response": {"output": text}}}]
                yield samples.gemini(n, "", "gemini", toolCalls=[call | {"result": result}])
            else:
                yield samples.gemini(n, text, "user" if kind == "prompt" else "gemini")

    for id, steps in sessions(megabytes):
        write(folder / f"{id}.jsonl", [samples.gemini_header(sessionId=id), *lines(steps)])


def pi(folder, megabytes):
    for id, steps in sessions(megabytes):
        write(folder / f"{id}.jsonl", _pi_entries(id, steps))


def _pi_entries(id, steps):
    yield samples.pi_header(id=id)
    for n, (kind, text) in steps:
        call = {"type": "toolCall", "id": f"c{n}", "name": "bash", "arguments": {"command": text}}
        role = {"prompt": "user", "result": "toolResult"}.get(kind, "assistant")
        fields = {"toolCallId": f"c{n - 1}"} if kind == "result" else {}
        yield samples.pi(n, [call if kind == "call" else {"type": "text", "text": text}], role, **fields)


def openclaw(folder, megabytes):
    with closing(sqlite3.connect(folder / "openclaw-agent.sqlite")) as database, database:
        database.executescript("""
            CREATE TABLE session_nodes (session_key, entry_json);
            CREATE TABLE session_windows (session_id, session_key, created_at);
            CREATE TABLE transcript_events (session_id, seq, event_json, PRIMARY KEY (session_id, seq));
        """)
        for id, steps in sessions(megabytes):
            database.execute("INSERT INTO session_windows VALUES (?, ?, 0)", [id, id])
            rows = ((id, n, json.dumps(entry)) for n, entry in enumerate(_pi_entries(id, steps)))
            database.executemany("INSERT INTO transcript_events VALUES (?, ?, ?)", rows)


def opencode(folder, megabytes):
    with closing(sqlite3.connect(folder / "opencode.db")) as database, database:
        database.executescript("""
            CREATE TABLE session (id, parent_id, directory, title, revert, time_created, time_updated);
            CREATE TABLE message (id, session_id, time_created, data);
            CREATE TABLE part (id, message_id, data);
            CREATE INDEX message_session ON message (session_id);
            CREATE INDEX part_message ON part (message_id);
        """)
        for id, steps in sessions(megabytes):
            database.execute("INSERT INTO session VALUES (?, NULL, '/srv/billing', 'Invoices', NULL, 0, 0)", [id])
            for n, (kind, text) in steps:
                at, part = 1000 * (int(START.timestamp()) + n), {"type": "text", "text": text}
                if kind == "call":
                    state = {"status": "completed", "input": {"command": text}}
                    continue
                if kind == "result":
                    part = {"type": "tool", "tool": "bash", "callID": f"c{n}", "state": state | {"output": text}}
                info = {"role": "user" if kind == "prompt" else "assistant", "time": {"created": at, "completed": at}}
                database.execute("INSERT INTO message VALUES (?, ?, ?, ?)", [f"{id}-{n}", id, at, json.dumps(info)])
                database.execute("INSERT INTO part VALUES (?, ?, ?)", [stamp(n), f"{id}-{n}", json.dumps(part)])


WRITERS = {
    each.__name__.replace("_", "-"): each
    for each in (chatgpt, claude_ai, claude_code, codex, gemini_cli, openclaw, opencode, pi)
}
