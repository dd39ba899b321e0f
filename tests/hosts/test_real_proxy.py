"""The real Claude Code, Codex and Node SDKs through the proxy. `make test-hosts` installs and isolates them."""

import json
import socket
import subprocess
from itertools import pairwise
from pathlib import Path

import pytest

from everlog.admin import AdminMemory
from everlog.server.proxy import access
from everlog.server.proxy.app import Proxy
from everlog.server.proxy.exchange import Options
from tests.hosts.test_real_clients import CODEX_CONFIG, DECISION, Clients
from tests.proxy.harness import serving
from tests.proxy.upstream import Say, Upstream, history

pytestmark = pytest.mark.hosts

WINDOW = 48_000
GET = ("memory_get", {"ref": "old#1"})
COMMAND = "seq 100000 101500"
RULES = "\n".join(f"- Module {n} is owned by team {n + 50}, which reviews each change to it." for n in range(150))


@pytest.fixture
def upstream(memory):
    """Its `url` is the proxy's, as that is what the clients are given."""
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "Run these with `make test-hosts`."
    memory.session("old").add({"role": "user", "content": DECISION})
    with Upstream() as upstream, AdminMemory(memory._space.store.location) as own:
        proxy = Proxy(upstream.url, access.on_loopback(own), Options(window=WINDOW, has_tools=True))
        with serving(proxy) as upstream.url:
            upstream.window, upstream.key, upstream.calls = WINDOW, "dummy", upstream.script
            yield upstream
    assert upstream.refusals == []


@pytest.fixture
def clients(upstream, tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path / "app"], check=True)
    (Path.home() / ".codex").mkdir()
    (Path.home() / ".codex/config.toml").write_text(CODEX_CONFIG.format(upstream.url))
    return Clients(upstream, tmp_path / "app")


def changes_of_prefix(requests):
    return sum(history(new)[: len(history(old))] != history(old) for old, new in pairwise(requests))


@pytest.mark.parametrize(
    ("client", "call", "again"),
    [
        ("claude", ("Bash", {"command": COMMAND}), ["--continue"]),
        ("codex", ("exec_command", {"cmd": COMMAND}), ["resume", "--last"]),
    ],
)
def test_a_coding_client_works_past_its_window_and_follows_refs(clients, upstream, memory, client, call, again):
    run = getattr(clients, client)
    for name in ("CLAUDE.md", "AGENTS.md"):
        (clients.project / name).write_text(RULES)
    upstream.script += [Say("One moment.", [GET]), Say(None, [GET, call]), *[Say("More.", [call])] * 11]
    run("Count for a while.", *["--allowedTools", "Bash(seq *)"] * (client == "claude"))
    assert DECISION in json.dumps(history(upstream.requests[1])[-1], ensure_ascii=False)
    request = run("Go on.", *again)
    assert "Count for a while." in request and "<everlog-history>" in request
    assert all(rule in request for rule in RULES.splitlines()), "The project's instructions outlast a compaction."
    assert str(clients.project) in request

    [id] = {each.id for each in memory.sessions()} - {"old"}
    session = memory.session(id)
    assert 0 < changes_of_prefix(upstream.requests) == session.status().compactions
    assert len(session.messages()) == session.status().messages, "Nothing was rewound."
    assert json.dumps(session.messages()).count("\\n101500") == 12


def test_codexs_own_provider_falls_back_from_websockets_and_keeps_its_tools(clients, upstream, memory):
    (Path.home() / ".codex/config.toml").write_text(f'model = "gpt-6.2-sol"\nopenai_base_url = "{upstream.url}/v1"\n')
    upstream.script += [Say("One moment.", [GET])]
    for again in ([], ["resume", "--last"]):
        command = [clients.installed / ".bin/codex", "exec", *again, "Which port?"]
        request = clients._run(command, {"CODEX_API_KEY": "dummy"})
    assert DECISION in request and "additional_tools" in request and changes_of_prefix(upstream.requests) == 0
    [id] = {each.id for each in memory.sessions()} - {"old"}
    assert id.endswith("-proxy")


def test_claude_codes_own_compaction_and_subagent_leave_the_session_whole(clients, upstream, memory):
    task = {"description": "Look", "prompt": "Look around.", "subagent_type": "general-purpose"}
    upstream.script += [Say(None, [("Agent", task)])]
    clients.claude("Keep the amber key.")
    clients.claude("/compact", "--continue")
    clients.claude("Go on.", "--continue")
    clients.claude("And on.", "--continue")
    [id] = {each.id for each in memory.sessions()} - {"old"}
    assert {hit.session for hit in memory.search("Keep the amber key.", exact=True)} == {id}
    kinds = sorted(log.removeprefix(f"sessions/{id}")[:6] for log in memory._space.store.changes().logs if id in log)
    assert kinds == ["", "-agent", "-side-"]


def test_the_node_sdks_get_one_reply_for_a_lookup(upstream, memory):
    upstream.script += [Say("One moment. ", [GET]), Say("7741."), Say("Welcome.")] * 6
    command = ["node", Path(__file__).with_name("sdks.mjs"), upstream.url, "dummy"]
    answers = subprocess.check_output(command, text=True, timeout=120).splitlines()
    assert answers == ["7741.", "Welcome.", "One moment. 7741.", "Welcome."] * 3
    assert len(memory.sessions()) == 1 + 6 and changes_of_prefix(upstream.requests) == 5
