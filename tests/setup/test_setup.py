import json
import os
import shlex
import subprocess
import sys
import tomllib
from collections import namedtuple
from pathlib import Path

import json5
import pytest
from hypothesis import given
from hypothesis import strategies as st

from everlog.integrations.hosts.setup import json_edit
from everlog.integrations.hosts.setup.hosts import host_named
from everlog.store import open_store
from tests.importing.samples import claude, said, write

FakeSystem = namedtuple("FakeSystem", ["platform", "executable"])
HOSTS = ["claude-code", "codex", "cursor", "gemini-cli", "claude-desktop", "openclaw"]
EVENTS = ["SessionStart", "UserPromptSubmit", "PostToolUse", "Stop", "SubagentStop", "PreCompact", "SessionEnd"]
JSON5 = """// Mine.
{
\tagent: {name: 'Zoë } // not a comment',},
\t/* servers */ mcp: {
\t\tservers: {
\t\t\tother: {env: {PIN: "only-mine"}}, // keep
\t\t},
\t},
}
"""
TOML = """# Mine.
model = "gpt"  # why

[mcp_servers.other]
env = { PIN = "only-mine" }

# About the next table.
[tui]
theme = 'dark'
"""
JSON = '{\n    "mcpServers": {\n        "other": {"env": {"PIN": "only-mine"}} // keep\n    },\n    "n": 1.50\n}'


def saved(relative, content):
    path = Path.home() / relative
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def everything():
    return {path: path.read_bytes() for path in Path.home().rglob("*") if path.is_file()}


def servers(name):
    host = host_named(name)
    data = (tomllib if name == "codex" else json5).loads(host.servers_file.read_text("utf-8-sig"))
    for key in host.servers_key:
        data = data[key]
    return data


@pytest.mark.parametrize("host", HOSTS)
def test_setup_can_be_previewed_repeated_and_undone(cli, host):
    code, out, _ = cli("setup", host, "--dry-run")
    assert (code, everything()) == (0, {})
    assert "Would change" in out

    assert cli("setup", host)[0] == 0
    assert servers(host)["everlog"]["args"][-1] == "mcp"
    written = everything()
    assert "Nothing to change" in cli("setup", host)[1]
    assert everything() == written

    assert cli("setup", host, "--remove")[0] == 0
    assert {content.strip() for content in everything().values()} <= {b"", b"{}"}


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize(
    ("host", "file", "text"),
    [
        ("openclaw", ".openclaw/openclaw.json", JSON5),
        ("codex", ".codex/config.toml", TOML),
        ("cursor", ".cursor/mcp.json", JSON),
    ],
    ids=["json5", "toml", "json"],
)
def test_the_rest_of_a_file_stays_and_is_not_shown(cli, host, file, text, encoding, newline):
    original = text.replace("\n", newline).encode(encoding)
    path = saved(file, original)
    _, added, _ = cli("setup", host)
    assert list(servers(host)) == ["other", "everlog"]
    assert path.read_bytes().count(b"\n") == path.read_bytes().count(newline.encode())
    _, removed, _ = cli("setup", host, "--remove")
    assert path.read_bytes() == original
    assert "only-mine" not in added + removed


@pytest.mark.parametrize(
    "text", ['mcp_servers = { other = { command = "x" } }\n', 'mcp_servers.other.command = "x"\nn = 1']
)
def test_toml_tables_of_every_style_take_the_server(cli, text):
    saved(".codex/config.toml", text)
    assert cli("setup", "codex")[0] == 0
    assert list(servers("codex")) == ["other", "everlog"]


def test_removing_keeps_the_comment_on_a_later_table(cli):
    cli("setup", "codex")
    path = host_named("codex").servers_file
    path.write_text(path.read_text() + '[mcp_servers.everlog.env]\nA = "1"\n\n# Mine.\n[tui]\n')
    cli("setup", "codex", "--remove")
    assert path.read_text() == "\n# Mine.\n[tui]\n"


@pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX shell and links")
def test_commands_work_without_a_path_and_with_spaces(cli, tmp_path, monkeypatch):
    (link := tmp_path / "my python").symlink_to(sys.prefix)
    monkeypatch.setattr(sys, "executable", str(link / Path(sys.executable).relative_to(sys.prefix)))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "everlog.py").write_text("raise SystemExit('a file of the project was run')")
    cli("setup", "claude-code", "--store", "Zoë's store", "--space", "work")

    hooks = json.loads(host_named("claude-code").hooks_file.read_bytes())["hooks"]
    assert list(hooks) == EVENTS
    program, _, arguments = hooks["Stop"][0]["hooks"][0]["command"].partition(" hook ")
    store = str(tmp_path / "Zoë's store")
    assert shlex.split(arguments) == ["Stop", "--host", "claude-code", "--store", store, "--space", "work"]
    ran = subprocess.run(f"{program} --help", shell=True, env={"PATH": ""}, capture_output=True, text=True)
    assert "Memory for AI agents" in ran.stdout


def test_a_new_store_replaces_the_old_and_keeps_what_the_user_added(cli, tmp_path, monkeypatch):
    theirs = {"type": "command", "command": "notify done"}
    old = {"type": "command", "command": "/old/everlog hook Stop", "timeout": 99}
    settings = saved(
        ".claude/settings.json", json.dumps({"hooks": {"Stop": [{"hooks": [old, theirs]}, {"hooks": [old]}]}})
    )
    saved(".claude.json", json.dumps({"mcpServers": {"everlog": {"command": "old", "env": {"PIN": "only-mine"}}}}))
    monkeypatch.setenv("EVERLOG_STORE", str(tmp_path))

    assert "only-mine" not in cli("setup", "claude-code")[1]
    assert servers("claude-code")["everlog"]["env"] == {"PIN": "only-mine"}
    assert servers("claude-code")["everlog"]["args"][-2:] == ["--store", str(tmp_path)]
    [group] = json.loads(settings.read_text())["hooks"]["Stop"]
    assert [(hook.get("timeout"), "--store" in hook["command"]) for hook in group["hooks"]] == [
        (99, True),
        (None, False),
    ]

    cli("setup", "claude-code", "--remove")
    assert json.loads(settings.read_text()) == {"hooks": {"Stop": [{"hooks": [theirs]}]}}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"hooks": {\n"Stop": ', "not valid JSON (line 2"),
        ("[]", "at its top level"),
        ('{"hooks": {"Stop": "x"}}', "a list at hooks.Stop"),
        ("{}".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_broken_file_is_named_and_nothing_is_written(cli, content, cause):
    path = saved(".claude/settings.json", content)
    before = everything()
    code, _, err = cli("setup", "claude-code")
    assert (code, everything()) == (1, before)
    assert str(path) in err
    assert cause in err


@pytest.mark.skipif(sys.platform == "win32", reason="needs links and modes")
def test_a_link_to_an_empty_file_stays_a_link(cli):
    real = saved("dotfiles/mcp.json", "")
    real.chmod(0o640)
    (link := Path.home() / ".cursor/mcp.json").parent.mkdir()
    link.symlink_to(real)
    cli("setup", "cursor")
    assert link.is_symlink()
    assert "everlog" in real.read_text()
    assert real.stat().st_mode & 0o777 == 0o640


def test_the_hosts_own_folders_are_respected(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path))
    monkeypatch.setenv("CODEX_HOME", str(tmp_path))
    cli("setup", "claude-code")
    assert "/hooks" in cli("setup", "codex")[1]
    assert sorted(os.listdir(tmp_path)) == [".claude.json", "config.toml", "hooks.json", "settings.json"]
    assert everything() == {}


@pytest.mark.parametrize(
    ("given", "written"),
    [
        ("me:hunter2@db/memory", "me@db/memory"),
        ("me:hun@t/e?r2@db:5432/memory", "me@db:5432/memory"),
        ("me@work:hunter2@db/memory", "me@work@db/memory"),
        ("me:123/hunter2=@db/memory", "me@db/memory"),
        ("db/memory?password=hunter2&sslmode=require", "db/memory?sslmode=require"),
        ("db:5432/memory?user=me@work&ssl%70assword=hunter2", "db:5432/memory?user=me@work"),
        ("me@db:5432/memory", "me@db:5432/memory"),
    ],
)
def test_a_password_in_the_store_url_is_neither_written_nor_shown(cli, given, written):
    code, out, _ = cli("setup", "codex", "--store", f"postgresql://{given}")
    assert (code, servers("codex")["everlog"]["args"][-1]) == (0, f"postgresql://{written}")
    assert "hun" not in out + str(list(everything().values())).replace(sys.executable, "")
    assert ("~/.pgpass" in out) == (given != written)


def test_a_connection_string_is_refused(cli):
    code, out, err = cli("setup", "codex", "--store", "host=db password=hunter2")
    assert (code, everything()) == (1, {}) and "hunter2" not in out + err


def as_first_released(store):
    """Claude Code's settings as the first release's setup wrote them."""
    program = [sys.executable, "-P", "-m", "everlog"]
    commands = {
        event: shlex.join([*program, "hook", event, "--host", "claude-code", "--store", store])
        for event in EVENTS
        if event != "SubagentStop"
    }
    hooks = {event: [{"hooks": [{"type": "command", "command": c, "timeout": 10}]}] for event, c in commands.items()}
    saved(".claude/settings.json", json.dumps({"hooks": hooks}))
    server = {"command": program[0], "args": [*program[1:], "mcp", "--store", store]}
    saved(".claude.json", json.dumps({"mcpServers": {"everlog": server}}))
    return commands


@pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX shell")
def test_the_first_releases_commands_still_run(tmp_path, folder):
    path = write(tmp_path / "s1.jsonl", [claude(1, "Hello")])
    given = json.dumps({"session_id": "s1", "transcript_path": str(path)})
    for command in as_first_released(str(folder)).values():
        ran = subprocess.run(command, shell=True, input=given, capture_output=True, text=True, check=True)
        assert "ran out of time" in ran.stdout or (said(open_store(folder)), ran.stdout) == (["Hello"], "")


@pytest.mark.parametrize("platform", ["linux", "win32"])
def test_a_second_setup_upgrades_the_first_releases_without_doubling(cli, monkeypatch, platform):
    as_first_released("postgresql://me:" + "hunter2@db/memory")
    monkeypatch.setattr("everlog.integrations.hosts.setup.registering.sys", FakeSystem(platform, sys.executable))
    assert "~/.pgpass" in cli("setup", "claude-code")[1]
    hooks = json.loads(host_named("claude-code").hooks_file.read_text())["hooks"]
    assert sorted(hooks) == sorted(EVENTS) and "hunter2" not in str(everything())
    for event, [group] in hooks.items():
        [handler] = group["hooks"]
        words = [handler["command"], *handler["args"]] if platform == "win32" else shlex.split(handler["command"])
        assert words[4:] == ["hook", event, "--host", "claude-code", "--store", "postgresql://me@db/memory"]
    assert "Nothing to change" in cli("setup", "claude-code")[1]
    cli("setup", "claude-code", "--remove")
    assert {content.strip() for content in everything().values()} == {b"{}"}


def test_hosts_that_hide_the_environment_are_given_the_names_of_keys(cli, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "only-mine")
    saved(".codex/config.toml", '[mcp_servers.everlog]\nenv_vars = ["MINE"]\n')
    saved(".gemini/settings.json", '{"mcpServers": {"everlog": {"env": {"PGPASSWORD": "$MINE"}}}}')
    cli("setup", "codex")
    cli("setup", "gemini-cli")
    assert {"MINE", "OPENAI_API_KEY", "PGPASSWORD"} <= set(servers("codex")["everlog"]["env_vars"])
    passed = servers("gemini-cli")["everlog"]["env"]
    assert (passed["OPENAI_API_KEY"], passed["PGPASSWORD"]) == ("$OPENAI_API_KEY", "$MINE")
    assert "only-mine" not in str(everything())


@pytest.mark.parametrize(
    ("host", "variable", "file"),
    [
        ("gemini-cli", "GEMINI_CLI_HOME", "x/.gemini/settings.json"),
        ("openclaw", "OPENCLAW_HOME", "x/.openclaw/openclaw.json"),
        ("openclaw", "OPENCLAW_STATE_DIR", "x/openclaw.json"),
        ("openclaw", "OPENCLAW_CONFIG_PATH", "x"),
    ],
)
def test_other_hosts_variables_are_respected(cli, tmp_path, monkeypatch, host, variable, file):
    monkeypatch.setenv(variable, str(tmp_path / "x"))
    cli("setup", host)
    assert "everlog" in (tmp_path / file).read_text() and everything() == {}


def test_claude_desktop_as_a_windows_package_has_its_own_folder(tmp_path, monkeypatch):
    monkeypatch.setattr("everlog.integrations.hosts.setup.hosts.sys", FakeSystem("win32", ""))
    monkeypatch.setenv("LOCALAPPDATA", str(tmp_path))
    assert host_named("claude-desktop").servers_file.parent == Path(os.environ["APPDATA"], "Claude")
    (package := tmp_path / "Packages/Claude_1a2b").mkdir(parents=True)
    assert host_named("claude-desktop").servers_file.parent == package / "LocalCache/Roaming/Claude"


@pytest.mark.parametrize("host", ["claude-code", "cursor"])
def test_a_store_and_a_space_stay_until_others_are_given(cli, host, tmp_path):
    cli("setup", host, "--store", tmp_path / "one", "--space", "work")
    assert "Nothing to change" in cli("setup", host)[1]
    cli("setup", host, "--store", tmp_path / "two")
    assert servers(host)["everlog"]["args"][-4:] == ["--store", str(tmp_path / "two"), "--space", "work"]


WORDS = st.text('a/*,:"\\{]\n', max_size=5)
VALUES = st.recursive(WORDS | st.integers(), lambda v: st.lists(v, max_size=3) | st.dictionaries(WORDS, v, max_size=3))


@given(st.dictionaries(WORDS, VALUES, max_size=4), VALUES, st.sampled_from([None, 1, "\t"]))
def test_putting_and_deleting_a_key_gives_back_the_text(data, value, indent):
    text = json.dumps({"outer": data}, indent=indent)
    changed = json_edit.put(text, ["outer", "new"], value)
    assert json.loads(changed) == {"outer": data | {"new": value}}
    assert json_edit.delete(changed, ["outer", "new"]) == text


def audiences(name):
    hooks = json.loads(host_named(name).hooks_file.read_text())["hooks"]
    commands = [shlex.split(hooks[event][0]["hooks"][0]["command"]) for event in EVENTS]
    return [words[-1] if words[-2] == "--audience" else None for words in [servers(name)["everlog"]["args"], *commands]]


@pytest.mark.parametrize("host", ["claude-code", "codex"])
def test_an_audience_stays_until_another_is_given(cli, host):
    cli("setup", host, "--audience", "shared")
    assert "Nothing to change" in cli("setup", host)[1]
    host_named(host).hooks_file.unlink()
    cli("setup", host)
    assert audiences(host) == ["shared"] * 8
    cli("setup", host, "--audience", "private")
    assert audiences(host) == ["private"] * 8


def test_an_audience_that_was_added_by_hand_stays_where_it_is(cli):
    cli("setup", "codex")
    path = host_named("codex").hooks_file
    path.write_text(path.read_text().replace("hook Stop", "hook Stop --audience=shared"))
    cli("setup", "codex")
    assert audiences("codex") == [None, *("shared" if event == "Stop" else None for event in EVENTS)]


def test_gemini_gets_its_own_events_with_timeouts_in_milliseconds(cli):
    cli("setup", "gemini-cli")
    hooks = json.loads(host_named("gemini-cli").hooks_file.read_text())["hooks"]
    assert list(hooks) == ["BeforeAgent", "AfterTool", "AfterAgent", "SessionEnd"]
    for event, [group] in hooks.items():
        [handler] = group["hooks"]
        assert handler["command"].endswith(f"hook {event} --host gemini-cli") and handler["timeout"] == 30_000


def test_opencode_gets_a_plugin_that_follows_the_store_and_goes_again(cli, tmp_path):
    plugin, store = host_named("opencode").plugin_file, str(tmp_path / "Zoë's store")
    assert "a plugin" in cli("setup", "opencode", "--dry-run")[1] and everything() == {}
    cli("setup", "opencode")
    cli("setup", "opencode", "--store", store)
    assert servers("opencode")["everlog"]["command"][-3:] == ["mcp", "--store", store]
    assert json.dumps(["hook", "--host", "opencode", "--store", store])[1:] in plugin.read_text()
    assert "Nothing to change" in cli("setup", "opencode")[1]
    cli("setup", "opencode", "--remove")
    assert [content.strip() for content in everything().values()] == [b"{}"]


def test_another_plugin_of_the_same_name_is_left_alone(cli):
    plugin = saved(".config/opencode/plugins/everlog.js", "// Mine.\n")
    code, _, err = cli("setup", "opencode")
    assert (code, everything()) == (1, {plugin: b"// Mine.\n"}) and "Rename it" in err


def test_a_store_that_was_written_with_an_equals_sign_stays(cli, tmp_path):
    cli("setup", "cursor")
    file = host_named("cursor").servers_file
    file.write_text(file.read_text().replace('"mcp"', f'"mcp", {json.dumps(f"--store={tmp_path}")}'))
    cli("setup", "cursor")
    assert servers("cursor")["everlog"]["args"][-2:] == ["--store", str(tmp_path)]
