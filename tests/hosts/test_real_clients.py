"""The real Claude Code and Codex against a mock model. `make test-hosts` installs and isolates them."""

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

pytestmark = pytest.mark.hosts

DECISION = "We decided that invoices are stored in Kraków on port 7741, never in the old cluster."
RULE = "From now on always sign each release with the amber key."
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

    def codex(self, prompt, *options):
        command = [self.installed / ".bin/codex", "exec", "--dangerously-bypass-hook-trust", *options, prompt]
        return self._run(command, {"MOCK_KEY": "dummy"})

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
        (Path.home() / ".codex").mkdir()
        (Path.home() / ".codex/config.toml").write_text(CODEX_CONFIG.format(provider.url))
        for host in ("claude-code", "codex"):
            assert cli("setup", host, "--store", store)[0] == 0
        yield Clients(provider, project)


def inside(kind, request):
    return "".join(re.findall(f"<everlog-{kind}>.*?</everlog-{kind}>", request))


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
