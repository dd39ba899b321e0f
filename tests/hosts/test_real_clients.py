"""The real clients against a mock model. `make test-hosts` installs and isolates them."""

import html
import json
import os
import re
import socket
import subprocess
from pathlib import Path

import pytest

from everlog import Memory
from everlog.integrations.hosts.hooks.failure_log import failures
from everlog.store import open_store
from tests.hosts import mock_provider
from tests.importing.samples import write

pytestmark = pytest.mark.hosts

DECISION = "We decided that invoices are stored in Kraków on port 7741, never in the old cluster."
RULE = "From now on always sign each release with the amber key."
FACT = "Our staging database is called heron."
CODEX_CONFIG = """\
model = "mock-model"
model_provider = "mock"
model_auto_compact_token_limit = 50000

[model_providers.mock]
name = "mock"
base_url = "{}/v1"
env_key = "MOCK_KEY"
wire_api = "responses"
"""
GEMINI_CONFIG = {
    "security": {"auth": {"selectedType": "gemini-api-key"}},
    "model": {"name": "gemini-2.5-flash"},
    "privacy": {"usageStatisticsEnabled": False},
}


def opencode_config(url):
    return {"model": "anthropic/claude-sonnet-4-5", "provider": {"anthropic": {"options": {"baseURL": f"{url}/v1"}}}}


def openclaw_config(url):
    provider = {"baseUrl": url, "apiKey": "dummy", "api": "anthropic-messages", "models": [{"id": "m", "name": "m"}]}
    return {"models": {"providers": {"mock": provider}}, "agents": {"defaults": {"model": "mock/m"}}}


class Clients:
    """Each method runs one turn, and returns the last request that the model got."""

    def __init__(self, provider, project):
        self.provider, self.project = provider, project
        self.installed = Path(os.environ["EVERLOG_TEST_CLIENTS"])

    def claude(self, prompt, *options):
        program = next(self.installed.glob("@anthropic-ai/claude-code-linux-*/claude"))
        environment = {
            "ANTHROPIC_BASE_URL": self.provider.url,
            "ANTHROPIC_API_KEY": "dummy",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        }
        return self._run([program, "-p", prompt, *options, "--allowedTools", "mcp__everlog"], environment)

    def codex(self, prompt, *options, trust=("--dangerously-bypass-hook-trust",)):
        command = [self.installed / ".bin/codex", "exec", *trust, *options, prompt]
        return self._run(command, {"MOCK_KEY": "dummy"})

    def gemini(self, prompt, *options):
        environment = {"GOOGLE_GEMINI_BASE_URL": self.provider.url, "GEMINI_API_KEY": "dummy"}
        return self._run([self.installed / ".bin/gemini", "--yolo", *options, "-p", prompt], environment)

    def opencode(self, prompt, *options):
        """It would put quotation marks around an argument that has a space."""
        program = min(self.installed.glob("opencode-linux-*/bin/opencode"), key=lambda path: len(str(path)))
        environment = {"ANTHROPIC_API_KEY": "dummy", "OPENCODE_DISABLE_MODELS_FETCH": "1", "PWD": str(self.project)}
        environment["npm_config_fetch_retries"] = "0"  # With a plugin, it tries for a minute to fetch a package.
        return self._run([program, "run", *options, *prompt.split()], environment)

    def openclaw(self, prompt):
        return self._run([self.installed / ".bin/openclaw", "agent", "--local", "--agent", "main", "-m", prompt], {})

    def _run(self, command, environment):
        environment |= {name: os.environ[name] for name in ("HOME", "PATH")}
        before = len(self.provider.requests)
        subprocess.run(command, cwd=self.project, env=environment, stdin=subprocess.DEVNULL, timeout=180, check=True)
        assert len(self.provider.requests) > before
        assert not self.provider.calls
        return json.dumps(self.provider.requests[-1], ensure_ascii=False)


@pytest.fixture
def store(tmp_path):
    store = tmp_path / "my memory"
    store.mkdir()
    (store / "everlog.toml").write_text('[search]\nembedder = "none"\n')
    yield store
    assert failures(open_store(store)) == []


@pytest.fixture
def clients(cli, store, tmp_path):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "Run these with `make test-hosts`."
    project = tmp_path / "billing app"
    subprocess.run(["git", "init", "-q", project], check=True)
    with mock_provider.running() as provider:
        write(Path.home() / ".codex/config.toml", [CODEX_CONFIG.format(provider.url).encode()])
        write(Path.home() / ".gemini/settings.json", [GEMINI_CONFIG])
        write(Path.home() / ".gemini/trustedFolders.json", [{str(project): "TRUST_FOLDER"}])
        write(Path.home() / ".config/opencode/opencode.json", [opencode_config(provider.url)])
        write(Path.home() / ".openclaw/openclaw.json", [openclaw_config(provider.url)])
        for host in ("claude-code", "codex", "gemini-cli", "opencode", "openclaw"):
            assert cli("setup", host, "--store", store)[0] == 0
        yield Clients(provider, project)


def inside(kind, request):
    """Gemini CLI escapes what a hook gives it."""
    return "".join(re.findall(f"<everlog-{kind}>.*?</everlog-{kind}>", html.unescape(request)))


def check_stored_once(store):
    """However often the decision was restored, recalled and found."""
    with Memory(store) as memory:
        assert [hit.role for hit in memory.search("port 7741", exact=True)] == ["user"]


def check_rule_is_the_users(store):
    with Memory(store) as memory:
        [note] = memory.notes(project="billing app")
        assert (note.confidence, note.project) == ("stated", "billing app")
        assert memory.get(note.source).text == RULE


def test_a_decision_in_claude_code_survives_compaction_and_reaches_codex(clients, store):
    clients.provider.calls = [("memory_remember", {"text": "Sign each release with the amber key.", "quote": RULE})]
    clients.claude(RULE)
    check_rule_is_the_users(store)
    clients.claude(DECISION, "--continue")
    clients.claude("/compact", "--continue")
    request = clients.claude("Go on.", "--continue")
    assert DECISION in inside("history", request)
    assert "amber key" in inside("notes", request)

    clients.provider.calls = [("memory_search", {"query": "where are invoices stored"})]
    request = clients.codex("Hello.")
    assert DECISION in inside("found", request)
    assert "amber key" in inside("notes", request)
    check_stored_once(store)


def test_a_decision_in_codex_survives_compaction_and_reaches_claude_code(clients, store):
    clients.provider.input_tokens = 60_000  # Over the limit, so the next turn begins with a compaction.
    clients.codex(DECISION)
    clients.provider.input_tokens = 100
    clients.provider.calls = [("memory_remember", {"text": "Sign each release with the amber key.", "quote": RULE})]
    request = clients.codex(RULE, "resume", "--last")
    assert DECISION in inside("history", request)
    check_rule_is_the_users(store)

    clients.provider.calls = [("memory_search", {"query": "where are invoices stored"})]
    assert DECISION in inside("found", clients.claude("Hello."))
    check_stored_once(store)


def check_doctor(cli, host, *names):
    found = {each["name"]: each["level"] for each in json.loads(cli("doctor", "--json")[1]) if each["subject"] == host}
    assert found == dict.fromkeys(names, "ok")


def test_doctor_agrees_with_codex_on_which_hooks_are_trusted(clients, store, cli):
    assert "Codex silently skips SessionStart" in cli("doctor")[1]
    calls = [("initialize", {"clientInfo": {"name": "test", "version": "1"}}), ("hooks/list", {})]
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": clients.project}
    environment = {name: os.environ[name] for name in ("HOME", "PATH")}
    with subprocess.Popen([clients.installed / ".bin/codex", "app-server"], env=environment, **options) as codex:
        for id, (method, params) in enumerate(calls):
            print(json.dumps({"id": id, "method": method, "params": params}), file=codex.stdin, flush=True)
            answer = next(each for each in map(json.loads, codex.stdout) if each.get("id") == id)
    with (Path.home() / ".codex/config.toml").open("a") as config:  # As its /hooks does.
        for hook in answer["result"]["data"][0]["hooks"]:
            config.write(f'\n[hooks.state."{hook["key"]}"]\ntrusted_hash = "{hook["currentHash"]}"\n')
    clients.codex(DECISION, trust=())
    check_doctor(cli, "codex", "setup", "command", "trust", "hooks", "capture")


@pytest.mark.parametrize(
    ("host", "resume", "nearly_full"),
    [("gemini-cli", ["--resume", "latest"], 900_000), ("opencode", ["--continue"], 990_000)],
)
def test_a_decision_survives_compaction_and_is_recalled_in_a_later_session(
    host, resume, nearly_full, clients, store, cli
):
    with Memory(store) as memory:
        memory.session("old", project="billing app").extend(
            [{"role": "user", "content": text} for text in ("Hello.", FACT, "Thanks.", "Goodbye.")]
        )
    run = clients.gemini if host == "gemini-cli" else clients.opencode
    clients.provider.calls = [("memory_remember", {"text": "Sign each release with the amber key.", "quote": RULE})]
    run(RULE)
    check_rule_is_the_users(store)
    run(DECISION, *resume)
    clients.provider.calls, clients.provider.tokens_at_calls = [("memory_sessions", {})], nearly_full
    run("List the sessions.", *resume)
    clients.provider.tokens_at_calls = None
    assert DECISION in inside("history", run("Go on.", *resume))

    request = run("What is the staging database called?")
    assert "amber key" in inside("notes", request)
    assert FACT in inside("recall", request)
    check_stored_once(store)
    check_doctor(cli, host, "setup", "command", "trust", "hooks", "capture")
    assert "Added 0 messages" in cli("import", "--yes", "--store", store)[1]


def test_openclaw_finds_a_decision_and_its_session_is_imported(clients, store, cli):
    version = subprocess.run(["node", "--version"], capture_output=True, text=True, check=True).stdout
    if tuple(map(int, re.findall(r"\d+", version))) < (24, 16):
        pytest.skip("OpenClaw needs Node 24.16 or later.")
    with Memory(store) as memory:
        memory.session("old").add({"role": "user", "content": DECISION})
    # It lists an MCP server's tools in a catalogue, and not in the request.
    clients.provider.calls = [("tool_call", {"id": "everlog__memory_search", "args": {"query": "invoices stored"}})]
    assert DECISION in inside("found", clients.openclaw(FACT))

    assert cli("import", "--yes", "--store", store)[0] == 0
    with Memory(store) as memory:
        assert [hit.role for hit in memory.search(FACT, exact=True)] == ["user"]
    check_stored_once(store)
    check_doctor(cli, "openclaw", "setup", "command", "capture")
