"""`everlog import` with no path."""

import io
import json
import sys
from pathlib import Path

import pytest

from tests.importing import samples
from tests.importing.samples import recorded, write, zipped

HOSTS = ["claude-code", "codex", "gemini-cli", "opencode", "openclaw", "pi", "chatgpt", "claude-ai"]


@pytest.fixture
def home():
    home = Path.home()
    write(home / ".claude/projects/billing/s1.jsonl", samples.conversation("claude-code", 2))
    write(home / ".codex/sessions/2026/a.jsonl", [samples.codex_header(id="s2"), samples.codex(1, "Hello.")])
    write(home / ".gemini/tmp/a/chats/a.jsonl", [samples.gemini_header(sessionId="s3"), samples.gemini(1, "Hello.")])
    recorded("opencode.sql", home / ".local/share/opencode/opencode.db")
    recorded("openclaw.sql", home / ".openclaw/agents/main/agent/openclaw-agent.sqlite")
    write(home / ".openclaw/workspace/memory/2026-03-01.md", [b"- Saw a walrus.\n"])
    recorded("pi.jsonl", home / ".pi/agent/sessions/billing/a.jsonl")
    zipped(home / "Downloads/a.zip", {"conversations.json": [samples.chatgpt(samples.chatgpt_node(1, "a"), id="s4")]})
    chat = samples.claude_ai(samples.claude_ai_message(1, "b"), id="s5")
    write(home / "Downloads/data/conversations.json", [[chat]])
    zipped(home / "Downloads/photos.zip", {"a.jpg": b"x"})
    write(home / "Downloads/unfinished.zip", [b"PK\x03\x04"])
    return home


@pytest.fixture
def answer(run_import, home, monkeypatch):
    def run(typed, *options):
        monkeypatch.setattr(sys, "stdin", io.StringIO(typed))
        return run_import(*options)

    return run


def test_it_lists_every_host_and_imports_on_a_yes(answer, run_import):
    code, out, err = answer("Y\n", "--json")
    assert [line.split()[1] for line in err.splitlines()[:-1]] == HOSTS
    assert (code, {each["kind"] for each in json.loads(out) if each["added"]}) == (0, {*HOSTS, "markdown"})
    _, out, err = run_import("--yes")
    assert "Added 0 messages" in out and "?" not in err


def test_numbers_choose_from_the_list(answer, memory):
    assert answer("7, 2\n")[0] == 0
    assert sorted(each.id for each in memory.sessions()) == ["s2", "s4"]


@pytest.mark.parametrize(("typed", "code"), [("\n", 0), ("no\n", 0), ("", 1), ("1 9\n", 1), ("maybe\n", 1)])
def test_anything_else_imports_nothing(typed, code, answer, folder):
    found, out, err = answer(typed, "--json")
    assert (found, folder.exists()) == (code, False)
    assert "Nothing was imported" in err and ("--yes" in err if code else json.loads(out) == [])


def test_with_nothing_to_find_it_asks_for_a_path(run_import):
    code, _, err = run_import()
    assert code == 1 and "Name a file or a folder" in err


@pytest.mark.parametrize("name", ["report.pdf", "report.json"])
def test_a_file_of_another_kind_gets_no_advice_on_encodings(name, run_import, tmp_path):
    samples.execute(database := tmp_path / "state.db", "CREATE TABLE a (b)")
    code, out, err = run_import(write(tmp_path / name, [b"%PDF-1.4\n%\xe2\xe3\xcf\xd3\n"]), database)
    assert (code, out, err.count("is not a kind of file that everlog imports")) == (1, "", 2)
