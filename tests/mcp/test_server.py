import json
import os
import subprocess
import sys
import time

import anyio
import pytest
from mcp import Client, MCPError, StdioServerParameters

from everlog import Memory
from everlog.admin import AdminMemory
from everlog.core.visibility import Reader
from everlog.integrations.hosts.sessions import Callers
from everlog.integrations.importing.capture import capture
from everlog.models import tokens
from everlog.server.mcp import build
from tests.importing.samples import claude, codex, codex_header, write

RULE = "Always sign each release with the amber key."
WORDS = "Tiếng Việt, кириллица, 🦉"
NOISY = """
import atexit, os, sys
from everlog.server.mcp import serve_stdio
from everlog.admin import AdminMemory
from everlog.store import open_store

def embed(texts):
    print("noise from Python")
    os.write(1, b"noise on the descriptor")
    return [[1.0, len(text)] for text in texts]

atexit.register(embed, [])
serve_stdio(lambda: AdminMemory(sys.argv[1], embedder=embed), "private")
"""


@pytest.fixture(autouse=True)
def outside_any_host(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name in ("CLAUDE_CODE_SESSION_ID", "CLAUDE_PROJECT_DIR"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def space(location):
    with AdminMemory(location) as opened:
        yield opened


@pytest.fixture
def server(space):
    callers = Callers("private")
    return build(lambda request, *call: space.call_tool(*call, callers.reader(space.store, request.meta or {}), 2_000))


def using(server, action):
    async def connected():
        async with Client(server) as client:
            return await action(client)

    return anyio.run(connected)


def call(server, name, arguments, meta=None):
    result = using(server, lambda client: client.call_tool(name, arguments, meta=meta))
    assert result.structured_content is None
    return ("Failed: " if result.is_error else "") + result.content[0].text


def test_the_tools_fit_the_limit_and_can_be_approved_unasked(server):
    listed = using(server, lambda client: client.list_tools()).tools
    sent = [tool.model_dump(by_alias=True, exclude_none=True) for tool in listed]
    assert len(sent) == 8
    assert tokens.count(json.dumps(sent)) < 1_200
    hints = {tool["name"]: tool["annotations"] for tool in sent}
    assert [name for name in hints if hints[name].get("readOnlyHint")] == [
        "memory_search",
        "memory_get",
        "memory_sessions",
        "memory_resume",
    ]
    assert all(h.get("readOnlyHint") or h["destructiveHint"] is h["openWorldHint"] is False for h in hints.values())


def test_openclaws_arguments_are_accepted(server):
    call(server, "memory_write", {"path": "topics/birds.md", "text": "heron\n\nplover\n"})
    assert "plover" in call(server, "memory_search", {"query": "plover", "maxResults": 2, "minScore": 0.1})
    assert "heron" not in call(server, "memory_get", {"path": "topics/birds.md", "from": 3, "lines": 1})


@pytest.mark.parametrize(("name", "arguments"), [("memory_get", {"ref": "x#1"}), ("memory_search", {})])
def test_an_error_names_the_next_call(server, name, arguments):
    answer = call(server, name, arguments)
    assert answer.startswith("Failed: ") and "memory_search" in answer.partition("Call")[2]


def test_an_unknown_tool_is_a_protocol_error(server):
    async def refusal(client):
        with pytest.raises(MCPError, match="Call one of: memory_search") as raised:
            await client.call_tool("memory_find", {"query": "x"})
        return raised.value.code

    assert using(server, refusal) == -32602


def test_each_request_can_have_its_own_rights(space, memory):
    memory.remember("The door code is 1234.")

    def is_owner(request):
        return (request.meta or {}).get("who") == "owner"

    server = build(
        lambda request, *call: space.call_tool(*call, Reader("private" if is_owner(request) else "shared"), 2_000),
        is_owner,
    )
    assert len(using(server, lambda client: client.list_tools()).tools) == 4
    assert "may only read" in call(server, "memory_remember", {"text": RULE})
    assert "1234" not in call(server, "memory_search", {"query": "door code"})
    assert "1234" in call(server, "memory_search", {"query": "door code"}, {"who": "owner"})
    assert len(memory.notes()) == 1


def test_a_quotation_is_found_in_a_codex_prompt_that_no_hook_has_stored(server, space, memory, tmp_path):
    lines = [codex_header(), codex(1, "Hello")]
    capture(space.store, write(tmp_path / "rollout.jsonl", lines))
    write(tmp_path / "rollout.jsonl", [*lines, codex(2, RULE)])
    call(server, "memory_remember", {"text": RULE, "quote": RULE}, {"sessionId": "s1"})
    [note] = memory.notes()
    assert (note.confidence, note.source, note.project) == ("stated", "s1#2", "billing")


def test_claude_codes_session_is_followed_past_a_clear(space, tmp_path, monkeypatch):
    monkeypatch.setenv("CLAUDE_CODE_SESSION_ID", "s1")
    monkeypatch.setenv("CLAUDE_PROJECT_DIR", "/srv/billing")
    for session in ("s1", "cleared", "beside"):
        capture(space.store, write(tmp_path / f"{session}.jsonl", [claude(1, "Hello", sessionId=session)]))
    callers = Callers("private")
    assert callers.reader(space.store, {}) == Reader("private", "s1", "billing")
    used = [{"type": "tool_use", "id": "toolu_1", "name": "mcp__everlog__memory_resume", "input": {}}]
    write(tmp_path / "cleared.jsonl", [claude(1, "Hello", sessionId="cleared"), claude(2, used, "assistant")])
    assert callers.reader(space.store, {"claudecode/toolUseId": "toolu_1"}).session == "cleared"


def test_with_no_session_only_a_git_checkout_is_a_project(space, tmp_path):
    assert Callers("private").reader(space.store, {}) == Reader()
    (tmp_path / ".git").mkdir()
    assert Callers("private").reader(space.store, {}) == Reader(project=tmp_path.name)


def test_two_servers_outlive_a_bad_setting_and_share_a_store_under_legacy_consoles(tmp_path):
    store = tmp_path / "my memory"
    with Memory(store) as memory:
        memory.remember("кириллица is the password.", privacy="local")
    (store / "everlog.toml").write_text("[serch]")

    def started(encoding, mode):
        arguments, environment = ["-m", "everlog", "mcp", "--store", str(store)], {"PYTHONIOENCODING": encoding}
        return Client(
            StdioServerParameters(command=sys.executable, args=arguments, env=os.environ | environment), mode=mode
        )

    async def both():
        async with started("cp1252", "legacy") as one, started("cp950", "auto") as other:
            assert "Did you mean `search`" in (await one.call_tool("memory_resume")).content[0].text
            (store / "everlog.toml").unlink()
            await one.call_tool("memory_remember", {"text": WORDS})
            return (await other.call_tool("memory_search", {"query": "кириллица"})).content[0].text

    found = anyio.run(both)
    assert WORDS in found and "password" not in found


def test_the_server_indexes_unasked_and_prints_only_json_rpc(folder, memory):
    memory.session("s").add({"role": "user", "content": RULE})
    client = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    searches = [{"name": "memory_search", "arguments": arguments} for arguments in ({"query": "amber"}, {"query": 1})]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", NOISY, folder], **pipes) as process:

        def ask(method, params):
            process.stdin.write(
                json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode() + b"\n"
            )
            process.stdin.flush()
            return json.loads(process.stdout.readline())["result"]

        assert ask("initialize", client)["instructions"]
        deadline = time.monotonic() + 60
        while not any(b"amber" in index.read_bytes() for index in folder.glob(".index/*.sqlite")):
            assert time.monotonic() < deadline
            time.sleep(0.05)
        assert [ask("tools/call", search)["isError"] for search in searches] == [False, True]
        rest, errors = process.communicate(timeout=60)
    assert (process.returncode, rest) == (0, b"")
    assert b"noise from Python" in errors and b"noise on the descriptor" in errors


def test_the_learn_prompt_hands_over_what_the_user_keeps_saying(space):
    for number in range(3):
        space.session(f"s{number}").add({"role": "user", "content": RULE})
    server = build(lambda *_: "", learn=lambda _: space.learning_prompt(Reader()))

    assert [prompt.name for prompt in using(server, lambda client: client.list_prompts()).prompts] == ["learn"]
    text = using(server, lambda client: client.get_prompt("learn")).messages[0].content.text
    assert RULE in text and f"id {space.suggestions()[0].id}" in text and "memory_remember" in text
