import json
import os
import shlex
import threading
from datetime import timedelta
from pathlib import Path

import pytest

from everlog.core.times import now
from everlog.integrations.hosts import doctor as doctor_module
from everlog.integrations.hosts.hooks import failure_log, handlers, hook
from everlog.integrations.hosts.setup.config_file import ConfigFile
from everlog.integrations.hosts.setup.hosts import host_named
from tests.hosts import mock_provider
from tests.importing.samples import claude, gemini, gemini_header, recorded, write


@pytest.fixture
def doctor(cli, folder):
    """What is not `ok`, as `{name: "level: message"}`."""

    def run():
        code, out, _ = cli("doctor", "--store", folder, "--json")
        found = json.loads(out)
        assert code == any(each["level"] == "failed" for each in found)
        return {each["name"]: f"{each['level']}: {each['message']}" for each in found if each["level"] != "ok"}

    return run


@pytest.fixture
def set_up(cli, folder, monkeypatch):
    """Sets a host up, a day ago. Its command is one that starts at once."""
    monkeypatch.setattr(doctor_module, "_program_in", lambda words: (words[0],))

    def run(name):
        assert cli("setup", name, "--store", folder)[0] == 0
        for path in Path.home().rglob("*.js*"):
            os.utime(path, ((now() - timedelta(days=1)).timestamp(),) * 2)
        return host_named(name)

    return run


@pytest.fixture
def fire(run_here, folder):
    def run(event, path, *options):
        given = {"session_id": "s1", "transcript_path": str(path), "prompt": "Hello."}
        return run_here([event, *options, "--store", str(folder)], json.dumps(given).encode())

    return run


def talked(minutes_ago):
    at = (now() - timedelta(minutes=minutes_ago)).isoformat()
    return write(Path.home() / ".claude/projects/billing/s1.jsonl", [claude(1, "Hello.", timestamp=at)])


def edit(path, key, value):
    file = ConfigFile(path)
    file.put(key, value)
    file.save()


def test_with_nothing_set_up_it_says_how_and_creates_no_store(doctor, folder):
    assert doctor() == {"setup": "warning: No coding agent is set up. `everlog setup HOST` connects one."}
    assert not folder.exists()


def test_a_chain_that_works_is_shown_link_by_link(cli, fire, folder):
    cli("setup", "claude-code", "--store", folder)
    fire("Stop", talked(1), "--host", "claude-code")
    code, out, _ = cli("doctor")
    rows = [line.split()[:2] for line in out.splitlines() if line.startswith(" ")]
    names = ["setup", "command", "trust", "hooks", "capture", "index", "embedder", "model"]
    assert (code, rows) == (0, [["ok", name] for name in names])


def test_hooks_that_never_fire_are_noticed_and_the_remedy_works(set_up, doctor, cli):
    set_up("claude-code")
    assert doctor()["hooks"].startswith("warning: No hook has run yet. Restart Claude Code")
    talked(30)
    found = doctor()
    assert found["hooks"].startswith("failed: No hook has run, though the host was used later.")
    assert found["capture"].startswith("failed")
    assert cli(*shlex.split(found["capture"].split("`")[1])[1:])[0] == 0
    assert "capture" not in doctor()


def test_a_command_that_is_gone_is_named(set_up, doctor):
    edit(set_up("cursor").servers_file, ("mcpServers", "everlog", "command"), "/gone/python")
    assert "`/gone/python` does not start" in doctor()["command"]
    set_up("cursor")
    assert doctor() == {}


@pytest.mark.parametrize(
    ("host", "key", "value", "name", "cause"),
    [
        ("claude-code", ("disableAllHooks",), True, "trust", "`disableAllHooks` turns all hooks off"),
        ("claude-code", ("hooks", "Stop"), [], "setup", "It lacks Stop. Run `everlog setup claude-code`."),
        ("codex", ("description",), "Mine.", "trust", "Type /hooks in Codex"),
        ("gemini-cli", ("hooksConfig", "enabled"), False, "trust", "`hooksConfig.enabled` turns all hooks off"),
        ("opencode", ("mcp", "everlog", "enabled"), False, "setup", "The MCP server is disabled"),
    ],
)
def test_a_setting_that_breaks_the_chain_is_named(host, key, value, name, cause, set_up, doctor):
    chosen = set_up(host)
    edit(chosen.hooks_file or chosen.servers_file, key, value)
    found = doctor()[name]
    assert found.startswith("failed") and cause in found


def test_a_folder_that_gemini_does_not_trust_is_named(set_up, doctor, tmp_path):
    set_up("gemini-cli")
    home, project = Path.home() / ".gemini", tmp_path / "work/billing"
    write(home / "tmp/billing/.project_root", [str(project).encode()])
    write(home / "tmp/billing/chats/a.jsonl", [gemini_header(), gemini(1, "Hello.")])
    assert f"{project}, is not trusted" in doctor()["trust"]
    write(home / "trustedFolders.json", [{str(tmp_path / "work/a"): "TRUST_PARENT"}])
    assert "trust" not in doctor()
    edit(home / "trustedFolders.json", (str(project),), "DO_NOT_TRUST")
    assert "trust" in doctor()


@pytest.mark.parametrize(("host", "name"), [("opencode", "opencode.sql"), ("openclaw", "openclaw.sql")])
def test_the_latest_session_in_a_database_is_checked(host, name, set_up, doctor, cli, folder):
    set_up(host)
    place = {"opencode": ".local/share/opencode/opencode.db"}.get(
        host, ".openclaw/agents/a/agent/openclaw-agent.sqlite"
    )
    path = recorded(name, Path.home() / place)
    assert "is not stored" in doctor()["capture"]
    cli("import", path, "--store", folder)
    assert "capture" not in doctor()
    path.write_bytes(path.read_bytes()[:200])
    assert doctor()["capture"].startswith("failed: Cannot read the database")


@pytest.mark.parametrize(
    ("event", "options"),
    [("UserPromptSubmit", ["--host", "claude-code"]), ("BeforeAgent", [])],
    ids=["set up", "by hand"],
)
def test_a_prompt_hook_that_runs_out_of_time_stays_quiet_and_is_reported(
    event, options, set_up, doctor, fire, monkeypatch
):
    set_up("claude-code")
    began, released, start_thread = threading.Event(), threading.Event(), hook._start_thread
    monkeypatch.setitem(handlers.HANDLERS, event, lambda call: (began.set(), released.wait()))
    monkeypatch.setattr(hook, "_start_thread", lambda work: (start_thread(work), began.wait())[0])
    monkeypatch.setattr(hook, "_WORK_SECONDS", 0)
    monkeypatch.setattr(hook, "_RECORD_SECONDS", 60)
    try:
        assert fire(event, talked(1), *options) == {}
    finally:
        released.set()
    assert doctor()["time"].startswith(f"warning: {event}, last at")


def test_a_failure_counts_until_its_hook_has_run_again(set_up, doctor, fire, folder):
    set_up("claude-code")
    failure_log.record(str(folder), "claude-code", "Stop", "The disk is full.")
    assert doctor()["hooks"].startswith("failed: Stop")
    fire("Stop", talked(1), "--host", "claude-code")
    assert doctor()["hooks"].endswith("The disk is full. It has run again since.")


def test_a_model_with_no_key_is_named(doctor, folder, monkeypatch):
    monkeypatch.delenv("EVERLOG_MODEL_KEY", raising=False)
    write(folder / "everlog.toml", [b'[model]\nname = "anthropic:claude-haiku-4-5"\n'])
    assert "ANTHROPIC_API_KEY" in doctor()["model"]
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy")
    assert "model" not in doctor()


def test_an_embedder_that_fails_is_named(doctor, folder, monkeypatch):
    monkeypatch.delenv("EVERLOG_EMBEDDER")
    with mock_provider.running() as provider:  # It has no embeddings.
        write(folder / "everlog.toml", [f'[search]\nembedder = "openai:m"\nembedder_url = "{provider.url}"'.encode()])
        assert "404" in doctor()["embedder"]


def test_a_mistake_in_the_settings_is_named(doctor, folder):
    write(folder / "everlog.toml", [b"[serach]\nrecency = 1\n"])
    assert "Did you mean `search`" in doctor()["store"]
