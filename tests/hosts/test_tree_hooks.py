"""The hooks of Gemini CLI and OpenCode, whose transcripts are read whole."""

import html
import json
import os
from pathlib import Path

import pytest

from everlog.integrations.hosts.hooks import hook
from everlog.integrations.hosts.sessions import Callers
from everlog.store import open_store
from tests.importing.samples import (
    GEMINI_SESSION,
    OPENCODE_SESSION,
    events,
    gemini,
    gemini_header,
    recorded,
    said,
    spoken_by,
    write,
)

FACT = "Our staging database is called heron."


@pytest.fixture
def run(run_here, location, tmp_path, monkeypatch):
    """Runs a hook, in a project that is also the current folder, and returns its answer."""
    (project := tmp_path / "billing").joinpath(".git").mkdir(parents=True)
    monkeypatch.chdir(project)
    for name in ("CLAUDE_CODE_SESSION_ID", "CLAUDE_PROJECT_DIR"):
        monkeypatch.delenv(name, raising=False)

    def answer(event, path, session="s1", host="gemini-cli", **fields):
        given = {"session_id": session, "transcript_path": str(path), "cwd": str(project)} | fields
        return run_here([event, "--host", host, "--store", location], json.dumps(given).encode())

    return answer


@pytest.fixture
def chat(tmp_path):
    return lambda *lines: write(tmp_path / "chats/a.jsonl", [gemini_header(), *lines])


def context(answer):
    assert "systemMessage" not in answer
    return answer.get("hookSpecificOutput", {}).get("additionalContext", "")


def test_the_first_prompt_gets_the_notes_and_a_later_one_recall_that_is_not_stored_again(run, chat, memory, location):
    memory.remember("Indent with tabs.")
    memory.session("old", project="billing").extend(
        [{"role": "user", "content": text} for text in ("Hello.", FACT, "Thanks.", "Goodbye.")]
    )
    memory.session("newer", project="billing").add({"role": "user", "content": "Good morning."})
    assert "Indent with tabs." in context(run("BeforeAgent", chat(), prompt="Hi."))
    turn, prompt = [gemini(1, "Hi."), gemini(2, "Hello.", "gemini")], "What is the staging database called?"
    recalled = context(run("BeforeAgent", chat(*turn), prompt=prompt))
    assert FACT in recalled and "tabs" not in recalled

    sent = gemini(3, [{"text": prompt}, {"text": f"<hook_context>{html.escape(recalled, quote=False)}</hook_context>"}])
    assert run("AfterAgent", chat(*turn, sent, gemini(4, "A bird.", "gemini"))) == {}
    assert said(open_store(location)) == ["Hi.", "Hello.", prompt, "A bird."]


@pytest.mark.parametrize("event", ["BeforeAgent", "AfterTool"])
def test_the_first_hook_after_a_compression_restores_the_users_words(event, run, chat):
    summary = [gemini(3, "A summary."), gemini(4, "Got it. Thanks for the additional context!", "gemini")]
    path = chat(gemini(1, FACT), gemini(2, "Noted.", "gemini"), *summary)
    assert FACT in context(run(event, path, prompt="Go on."))
    assert run(event, path, prompt="Go on.") == {}


@pytest.mark.parametrize(
    ("host", "name", "session"),
    [("gemini-cli", "gemini-cli", GEMINI_SESSION), ("opencode", "opencode.sql", OPENCODE_SESSION)],
)
def test_a_hook_stores_its_own_session_as_an_import_does(host, name, session, run, cli, location, memory, tmp_path):
    source = recorded(name, tmp_path / "host")
    assert run("AfterAgent", next(source.rglob("session-*"), source), session, host) == {}
    assert [each.id for each in memory.sessions()] == [session]
    cli("import", source, "--store", tmp_path / "imported")
    assert said(open_store(location), session) == said(open_store(tmp_path / "imported"), session)


def test_the_mcp_server_knows_the_session_of_the_last_prompt(run, chat, location, tmp_path, monkeypatch):
    store, callers = open_store(location), Callers("private")
    assert callers.reader(store, {}).session is None
    run("BeforeAgent", chat(), prompt=FACT)
    chat(gemini(1, FACT))
    assert callers.reader(store, {}).session == "s1"
    assert spoken_by("user", store) == [FACT]

    with monkeypatch.context() as patch:
        patch.chdir(tmp_path)
        assert callers.reader(store, {}).session is None
    [note] = (Path.home() / ".cache/everlog/prompts").iterdir()
    os.utime(note, (0, 0))
    assert callers.reader(store, {}).session is None


def test_a_bad_line_is_told_once(run, chat, location):
    lines = [gemini(1, "a"), b'{"marigold\n', gemini(2, "b", "gemini")]
    told = run("AfterAgent", chat(*lines))["systemMessage"]
    assert "line 3" in told and "marigold" not in told
    assert run("AfterAgent", chat(*lines, gemini(3, "c"))) == {}
    assert "line 5" in run("AfterAgent", chat(*lines, b"{\n"))["systemMessage"]
    assert said(open_store(location)) == ["a", "b", "c"]


def test_a_hook_puts_off_its_deadline_for_a_backlog_alone(run, chat, location, monkeypatch):
    put_off, extend = [], hook._Hook._extend
    monkeypatch.setattr(hook._Hook, "_extend", lambda self: put_off.append(extend(self)))
    lines = [gemini(number, f"Line {number}.") for number in range(250)]
    run("AfterTool", chat(*lines))
    assert len(put_off) > 2 and len(events(open_store(location))) == 250
    put_off.clear()
    run("AfterTool", chat(*lines, gemini(250, "One more.")))
    assert len(put_off) == 1
