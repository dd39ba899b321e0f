"""Each reader on a damaged copy of a sample. EVERLOG_FUZZ sets the number of copies, for a long run."""

import json
import os
import random
import sqlite3
from contextlib import closing

import pytest

from everlog.formats import text_of
from everlog.integrations.importing.files import import_files
from everlog.log.session_log import SessionLog
from everlog.store import open_store
from tests.importing import samples
from tests.importing.samples import RECORDED, as_bytes, recorded

COPIES = int(os.environ.get("EVERLOG_FUZZ", "8"))
ODD = [
    None,
    True,
    0,
    -1,
    1e308,
    10**30,
    float("nan"),
    "",
    " ",
    "\0",
    "\ud83d",
    "../x",
    "a/1",
    "x" * 2_000,
    "9999-12-31",
]
ODD += ["0001-01-01T00:00:00+14:00", [], {}, [None], [[]], [{}], {"text": []}, [{"type": "text", "text": 7}]]
CHATGPT = samples.chatgpt(
    samples.chatgpt_node(1, "Add.", metadata={"attachments": [{"name": "a.csv"}]}),
    samples.chatgpt_node(2, "", "assistant", content={"content_type": "thoughts", "thoughts": [{"content": "Hm."}]}),
    samples.chatgpt_node(3, "2+3", "assistant", recipient="python"),
    samples.chatgpt_node(4, "5", "tool"),
    samples.chatgpt_node(5, "Stop.", parent=2),
)
TURN = [
    {"type": "thinking", "thinking": "Hm."},
    {"type": "tool_use", "name": "search", "input": {"query": "vat"}},
    {"type": "tool_result", "content": [{"type": "text", "text": "23%"}]},
]
CLAUDE_AI = samples.claude_ai(
    samples.claude_ai_message(1, "Which rate?", attachments=[{"file_name": "a.txt", "extracted_content": "Pay."}]),
    samples.claude_ai_message(2, TURN, "assistant"),
    samples.claude_ai_message(3, "No.", "assistant", parent=1),
)


def lines_of(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


LINES = {
    "chatgpt": [[CHATGPT, CHATGPT | {"id": "s2"}]],
    "claude-ai": [[CLAUDE_AI, CLAUDE_AI | {"uuid": "s2"}]],
    "claude-code": samples.conversation("claude-code", 4),
    "codex": samples.conversation("codex", 4),
    "gemini-cli": lines_of(next(RECORDED.rglob("session-*"))),
    "opencode": [json.loads((RECORDED / "opencode-export.json").read_bytes())],
    "pi": lines_of(RECORDED / "pi.jsonl"),
}


def places(value):
    for key in value.keys() if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


def changed(value, chance):
    """A copy in which some values are gone, odd, or taken from elsewhere in it."""
    copy = json.loads(json.dumps(value))
    for _ in range(chance.randint(1, 6)):
        if found := list(places(copy)):
            (holder, key), (other, other_key) = chance.choices(found, k=2)
            holder[key] = json.loads(json.dumps(chance.choice([chance.choice(ODD), other[other_key]])))
            if chance.random() < 0.2:
                del holder[key]
    return copy


def spliced(data, chance):
    at = chance.randrange(len(data) + 1)
    return data[:at] + chance.choice([b"", b'"', b"}", b"\n", b"\xff"]) + data[at + chance.choice([0, 1, 50, 10**6]) :]


def change_rows(path, chance):
    with closing(sqlite3.connect(path)) as database, database:
        tables = [name for (name,) in database.execute("SELECT name FROM sqlite_master")]
        rows = [(table, row) for table in tables for (row,) in database.execute(f"SELECT rowid FROM {table}")]
        for table, row in chance.sample(rows, 5):
            found = database.execute(f"SELECT * FROM {table} WHERE rowid = ?", [row])
            (column, *_), old = chance.choice(list(zip(found.description, found.fetchone(), strict=True)))
            is_json = isinstance(old, str) and old.startswith("{") and chance.random() < 0.8
            new = (
                json.dumps(changed(json.loads(old), chance)) if is_json else chance.choice([None, 7, "", "{", b"\xff"])
            )
            database.execute(f"UPDATE {table} SET {column} = ? WHERE rowid = ?", [new, row])


@pytest.mark.parametrize("name", [*LINES, "opencode.sql", "openclaw.sql"])
def test_damage_never_crashes_and_a_second_import_adds_nothing(name, tmp_path):
    added = 0
    for seed in range(COPIES):
        chance, path = random.Random(seed), tmp_path / f"{seed}.json"
        if name in LINES:
            data = as_bytes(changed(LINES[name], chance))
            path.write_bytes(spliced(data, chance) if seed % 3 == 0 else data)
        else:
            change_rows(recorded(name, path), chance)
        with closing(open_store(tmp_path / str(seed))) as store:
            [first] = import_files(store, {path: [path]}, lambda _: None)
            logs = [SessionLog(store, session) for session in first.sessions]
            heads = [log.head() for log in logs]
            [second] = import_files(store, {path: [path]}, lambda _: None)
            assert (second.added, [log.head() for log in logs]) == (0, heads), path
            assert all(isinstance(text_of(event.view), str) for log in logs for event in log.messages_back()), path
            assert not store.problems, path
        added += first.added
    assert added
