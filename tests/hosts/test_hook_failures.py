import json
import os
import subprocess
import sys
import zlib
from pathlib import Path

import pytest

from everlog.core.refs import encode_name
from everlog.integrations.hosts.hooks import failure_log, handlers
from everlog.integrations.hosts.hooks.failure_log import failures
from everlog.integrations.hosts.sessions import Callers
from everlog.store import open_store
from tests.importing.samples import said

WORDS = "Tiếng Việt, кириллица, 🦉"


def recorded(host):
    return [(failure.event, failure.message) for failure in failures(open_store(host.store))]


def finished(process, data):
    output = process.communicate(data, timeout=60)[0]
    assert process.returncode == 0
    return json.loads(output or "{}")


@pytest.mark.parametrize(
    "data", [b"", b"[]", b"{}", b'{"session_id": 1}', b'{"prompt": "marigold', b"\xff", b"[" * 10**5]
)
def test_malformed_input_is_told_and_recorded_without_its_words(host, run_here, data):
    answer = run_here(["UserPromptSubmit", "--store", host.store], data)
    [(event, message)] = recorded(host)
    assert event == "UserPromptSubmit" and "not a JSON object" in message and "marigold" not in message
    assert message in answer["systemMessage"]


@pytest.mark.parametrize("event", handlers.HANDLERS)
def test_fields_of_the_wrong_type_count_as_absent(host, event):
    assert host.answer(event, transcript_path=7, cwd=[], prompt={}, source=None) == {}


@pytest.mark.parametrize("arguments", [["Stop", "--colour"], ["Halt"], [], ["Stop", "--audience", "all"]])
def test_a_wrong_command_does_not_block_the_prompt(host, arguments):
    assert "systemMessage" in finished(host.process(*arguments, deadline=False), host.given())
    assert len(recorded(host)) == 1


def test_a_locked_store_still_answers_and_loses_nothing(host, memory, folder):
    memory.remember("Indent with tabs.")
    host.says("Hello")
    with open_store(folder).lock(f"log-{zlib.crc32(encode_name('sessions/s1').encode()) % 64}"):
        answer = host.answer("SessionStart")
    assert "Indent with tabs." in answer["hookSpecificOutput"]["additionalContext"]
    assert "busy" in answer["systemMessage"] and "busy" in recorded(host)[0][1]
    host.hook("Stop")
    assert said(open_store(folder)) == ["Hello"]


def test_a_store_that_cannot_be_opened_is_recorded(host, folder):
    folder.write_text("a file")
    assert "is a file" in host.answer("Stop")["systemMessage"]
    folder.unlink()
    assert "is a file" in recorded(host)[0][1]


@pytest.mark.skipif(sys.platform == "win32", reason="needs a named pipe")
def test_a_read_that_hangs_is_given_up(host, folder):
    (folder / "records").mkdir(parents=True)
    os.mkfifo(folder / "records/format")
    assert "ran out of time" in finished(host.process("Stop"), host.given())["systemMessage"]


def test_a_bug_is_recorded_without_the_words_that_met_it(host, monkeypatch):
    monkeypatch.setitem(handlers.HANDLERS, "Stop", lambda call: int(call.input["prompt"]))
    assert "ValueError" in host.answer("Stop", prompt="marigold")["systemMessage"]
    assert "marigold" not in str(recorded(host))


def test_a_bad_line_is_told_and_the_rest_is_stored(host):
    host.says("one")
    host.path.write_bytes(host.path.read_bytes() + b'{"marigold\n')
    host.says("two")
    assert "cannot be read" in host.answer("Stop")["systemMessage"]
    assert said(open_store(host.store)) == ["one", "two"]
    assert host.answer("Stop") == {}


def test_a_bad_line_that_the_mcp_server_passes_is_told(host, caplog):
    host.says("one")
    host.hook("Stop")
    host.path.write_bytes(host.path.read_bytes() + b'{"marigold\n')
    host.says("two")
    Callers("private").reader(open_store(host.store), {"sessionId": host.session})
    assert "cannot be read at line 2" in caplog.text and "marigold" not in caplog.text


def test_a_bad_line_is_recorded_though_the_hook_then_fails(host, monkeypatch):
    stop = handlers.HANDLERS["Stop"]
    monkeypatch.setitem(handlers.HANDLERS, "Stop", lambda call: (stop(call), 1 / 0))
    host.says("one")
    host.path.write_bytes(host.path.read_bytes() + b'{"marigold\n')
    host.says("two")
    assert "ZeroDivisionError" in host.answer("Stop")["systemMessage"] and "cannot be read" in str(recorded(host))


def test_a_transcript_in_an_unknown_format_is_told(host):
    assert "nothing was stored" in host.answer("PreCompact")["systemMessage"]
    host.path.write_text('{"kind": "future"}\n')
    assert host.answer("SessionEnd") == {}
    assert "nothing was stored" in host.answer("Stop")["systemMessage"]


def test_precompact_stores_what_other_hooks_had_no_time_for(host, monkeypatch):
    monkeypatch.setattr(handlers, "_CAPTURE_SECONDS", 0)
    host.says(*(f"{number:<9000}" for number in range(300)))
    host.hook("Stop")
    assert 0 < len(said(open_store(host.store))) < 300
    host.hook("PreCompact")
    assert len(said(open_store(host.store))) == 300


def test_the_record_is_bounded_masked_and_for_one_store(host):
    for number in range(80):
        failure_log.record(host.store, "codex", "Stop", f"{number} postgresql://ann:s3cr3tPassw0rd@db/x {'x' * 999}")
    assert len(list(Path.home().rglob("*.json"))) == 50
    assert all("s3cr3t" not in message and len(message) <= 400 for _, message in recorded(host))
    assert failures(open_store(host.store, "another")) == []


@pytest.mark.parametrize("encoding", ["cp1252", "cp950"])
def test_text_survives_a_legacy_console_and_a_colon_in_the_session_id(new_host, encoding):
    host, environment = new_host("s1"), os.environ | {"PYTHONIOENCODING": encoding, "PYTHONUTF8": "0"}
    host.session, host.path = "chat:1", host.path.with_name(f"{WORDS}.jsonl")
    host.says(WORDS)
    answer = finished(host.process("SessionStart", deadline=False, env=environment), host.given(source="compact"))
    assert WORDS in answer["hookSpecificOutput"]["additionalContext"]
    assert said(open_store(host.store), "chat:1") == [WORDS]


@pytest.mark.parametrize(
    ("event", "spared"),
    [("Stop", {"numpy", "sqlite3", "re2"}), ("SessionStart", {"numpy"}), ("UserPromptSubmit", set())],
)
def test_a_hook_loads_no_model_and_no_framework(host, event, spared):
    host.says("The staging database is called heron.")
    command = [sys.executable, "-X", "importtime", "-m", "everlog", "hook", event, "--store", host.store]
    environment = {name: value for name, value in os.environ.items() if name != "EVERLOG_EMBEDDER"}
    run = subprocess.run(command, input=host.given(prompt="database"), env=environment, capture_output=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in run.stderr.decode().splitlines()}
    assert "everlog.integrations.hosts.hooks.handlers" in loaded
    assert not loaded & (spared | {"cyclopts", "mcp", "tiktoken", "onnxruntime", "tokenizers", "everlog.memory"})
