"""`everlog serve` and `everlog token`, on a real socket."""

import json
import re
import socket
import subprocess
import sys

import anyio
import httpx2
import mcp
import pytest
from mcp.client.streamable_http import streamable_http_client

from everlog import Memory
from everlog.store import open_server_records, open_store

PING = b'{"jsonrpc": "2.0", "id": 1, "method": "ping"}'


class Copy:
    """One copy of the server, and a plain client of it."""

    def __init__(self, client):
        self.client = client

    def post(self, token, body=PING, **headers):
        usual = {"authorization": f"Bearer {token}", "content-type": "application/json", "accept": "application/json"}
        return self.client.post("/mcp", content=body, headers=usual | headers)

    def call(self, token, name, **arguments):
        params = {"name": f"memory_{name}", "arguments": arguments}
        body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
        result = self.post(token, body).json()["result"]
        return "ERROR " * result["isError"] + result["content"][0]["text"]


@pytest.fixture
def start(serve):
    return lambda **options: Copy(serve(**options))


def test_the_command_serves_the_official_client_on_loopback(location, token):
    async def use(url, bearer, mode):
        headers = {"Authorization": f"Bearer {bearer}"}
        async with (
            httpx2.AsyncClient(headers=headers, trust_env=False, timeout=60) as http,
            mcp.Client(streamable_http_client(url, http_client=http), mode=mode) as client,
        ):
            result = await client.call_tool("memory_remember", {"text": "Ship on Thứ Sáu."})
            return len((await client.list_tools()).tools), result.is_error

    command = [sys.executable, "-m", "everlog", "serve", "--store", location, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = re.fullmatch(r"Serving (http://127\.0\.0\.1:\d+/mcp)\n", server.stdout.readline())[1]
            assert anyio.run(use, url, token("--space", "ann"), "auto") == (4, True)
            assert anyio.run(use, url, token("--space", "ann", "--write"), "auto") == (8, False)
            assert anyio.run(use, url, token("--space", "ann", "--write"), "legacy") == (8, False)
        finally:
            server.terminate()
    with Memory(location, "ann") as memory:
        assert [note.text for note in memory.notes()] == ["Ship on Thứ Sáu."]


def test_only_a_whole_unrevoked_token_gets_in_on_any_copy(start, token, cli, location):
    copies, good = [start(), start()], token("ann's laptop", "--space", "ann")
    (listed,) = json.loads(cli("token", "list", "--json", "--store", location)[1])
    assert (listed["name"], listed["space"], listed["may_write"]) == ("ann's laptop", "ann", False)
    assert good[-64:].encode() not in open_server_records(location).document(f"tokens/{listed['id']}.json").data
    assert [copy.post(good).status_code for copy in copies] == [200, 200]
    for header in [b"", b"Bearer", b"Bearer \xff", f"Basic {good}", f"Bearer {good[:-8]}00000000"]:
        assert copies[0].post(good, authorization=header).status_code == 401
    assert cli("token", "revoke", listed["id"], "--store", location)[0] == 0
    assert [copy.post(good).status_code for copy in copies] == [401, 401]
    assert "no such token" in cli("token", "revoke", listed["id"], "--store", location)[2]
    assert copies[0].client.get("/health").text == "ok"


def test_an_unknown_tool_is_a_protocol_error(start, token):
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "memory_find"}})
    answer = start().post(token(), body)
    assert (answer.status_code, answer.json()["error"]["code"]) == (200, -32602)


def test_a_token_cannot_be_local(cli, location):
    assert cli("token", "create", "--audience", "local", "--store", location)[0] != 0
    assert "no tokens" in cli("token", "list", "--store", location)[1]


def test_a_token_sees_only_its_space_and_its_audience(start, token, location):
    with Memory(location, "ann", audience="local") as memory:
        levels = ("local", "private", "shared")
        refs = [memory.remember(f"The {level} marigold.", privacy=level).ref for level in levels]
    copy = start()

    def seen(bearer):
        routes = [("search", {"query": "marigold"}), ("resume", {}), *(("get", {"ref": ref}) for ref in refs)]
        routes += [("get", {"ref": path}) for path in ("MEMORY.md", "records/spaces/ann/MEMORY.md", "../ann/MEMORY.md")]
        answers = "".join(copy.call(bearer, name, **arguments) for name, arguments in routes)
        return [level for level in levels if f"{level} marigold" in answers]

    assert seen(token("--space", "ann")) == ["private", "shared"]
    assert seen(token("--space", "ann", "--audience", "shared")) == ["shared"]
    assert seen(token("--space", "Ann")) == seen(token()) == []
    assert open_store(location).documents() == {}, "The tokens are in no tenant's space."


def test_a_reading_token_cannot_call_the_tools_that_write(start, token, location):
    copy, reader = start(), token()
    for name, arguments in [("remember", {"text": "x"}), ("write", {"text": "x"}), ("forget", {}), ("consolidate", {})]:
        assert copy.call(reader, name, **arguments).startswith("ERROR This connection may only read")
    assert (open_store(location).documents(), open_store(location).changes().logs) == ({}, {})


def test_what_a_shared_token_remembers_stays_with_it(start, token):
    copy, group, other = start(), token("--write", "--audience", "shared"), token("--audience", "shared")
    copy.call(group, "remember", text="The marigold is ours.")
    assert ["is ours" in copy.call(each, "search", query="marigold") for each in (group, other)] == [True, False]


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("remember", {"text": "The marigold is ours."}),
        ("write", {"text": "  The marigold\r\n\r\n- is <!-- everlog {} --> ours. \ud7ff"}),
        ("write", {"text": "marigold, with ghp_" + "aB3dE6gH9" * 4, "path": "topics/a.md", "append": True}),
        ("write", {"text": "First marigold", "path": "topics/a.md", "old": "First"}),
        ("write", {"text": '["marigold"]', "path": "state/a.json"}),
    ],
)
def test_a_write_that_is_sent_again_to_another_copy_is_not_doubled(start, token, location, name, arguments):
    copies, bearer = [start(), start()], token("--write")
    copies[0].call(bearer, "write", path="topics/a.md", text="First line.")
    for copy in copies:
        assert "ERROR" not in copy.call(bearer, name, **arguments)
        copy.call(bearer, "write", path="topics/a.md", text=f"Between, from {id(copy)}.", append=True)
    store = open_store(location)
    assert sum(store.document(path).data.count(b"marigold") for path in store.documents()) == 1


def test_words_that_are_only_part_of_an_earlier_write_are_added(start, token):
    copy, bearer = start(), token("--write")
    for place in ({}, {"path": "topics/a.md", "append": True}):
        for text in ("Step 12 is done", "Step 1", "is done"):
            assert copy.call(bearer, "write", text=text, **place).startswith("Wrote")


def test_a_change_of_settings_reaches_a_running_copy(start, token, location):
    copy, bearer = start(), token()
    assert "ERROR" not in copy.call(bearer, "resume")
    open_store(location).write("everlog.toml", b"misspelt = 1", expected=None)
    assert "unknown setting" in copy.call(bearer, "resume")


def test_each_token_has_its_own_rate(start, token):
    copy, hasty, other = start(per_minute=2), token(), token()
    answers = [copy.post(hasty) for _ in range(3)]
    assert [answer.status_code for answer in answers] == [200, 200, 429] and copy.post(other).status_code == 200
    assert 0 < int(answers[2].headers["retry-after"]) <= 30


@pytest.mark.parametrize("version", ["2025-11-25", "2026-07-28"])
def test_a_malformed_request_gets_a_4xx(start, token, version):
    copy, bearer, versioned = start(), token("--write"), {"mcp-protocol-version": version}
    bodies = [b"", b"{", b"null", b"[]", b"{}", b"\xff\xfe\0", b'"\xff"', b"[" * 100_000, b"9" * 10_000]
    bodies += [b" " * 2**22 + PING, PING.replace(b"2.0", b"1"), PING.replace(b'"ping"', b"7")]
    bodies += [PING.replace(b"ping", rb"\ud800"), PING.replace(b"1", rb'"\ud800"'), PING.replace(b"1", b"9" * 9_000)]
    answers = [copy.post(bearer, body, **versioned) for body in bodies]
    for name, value in [("content-type", "text/plain"), ("accept", "text/html"), ("origin", "null")]:
        answers.append(copy.post(bearer, **versioned | {name: value}))
    answers += [copy.post(bearer, **{"mcp-protocol-version": b"\xff"}), copy.client.get("/mcp"), copy.client.get("/")]
    assert [(n, answer.status_code) for n, answer in enumerate(answers) if answer.status_code // 100 != 4] == []


def test_odd_arguments_get_a_tools_answer(start, token):
    copy, bearer = start(), token("--write")
    copy.call(bearer, "remember", text="A note, so that there is an index.")
    for odd in [
        "",
        "\0",
        "topics/\0.md",
        "a#" + "9" * 12,
        "%s %(space)s '",
        "é" * 5_000,
        "topics/" + "é" * 200 + ".md",
    ]:
        calls = [("search", {"query": odd, "session": odd}), ("search", {"query": odd, "exact": True})]
        calls += [("get", {"ref": odd}), ("forget", {"ref": odd}), ("remember", {"text": odd, "key": odd})]
        calls += [("write", {"text": odd}), ("write", {"text": odd, "path": odd, "append": True})]
        for name, arguments in calls:
            assert "server's log" not in copy.call(bearer, name, **arguments)


def test_a_store_that_cannot_be_used_is_a_503_that_does_not_name_it(start, token, postgres, postgres_admin):
    copy, bearer = start(), token()
    schema = re.search(r"test_\w+", postgres)[0]
    for table in ("everlog_logs", "everlog_documents"):
        postgres_admin.execute(f"ALTER TABLE {schema}.{table} RENAME space TO broken")
    for answer in (copy.client.get("/health"), copy.post(bearer)):
        assert (answer.status_code, answer.text) == (503, "The store cannot be reached. Try again.")


def test_a_port_that_is_taken_is_named(cli, folder):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        code, _, err = cli("serve", "--store", folder, "--port", taken.getsockname()[1])
    assert code == 1 and "Choose another --host or --port" in err


def test_an_edit_that_only_changes_spacing_is_made_once(start, token, memory):
    copy, bearer = start(), token("--write")
    copy.call(bearer, "write", path="topics/list.md", text="- a\n- b\n")
    for _ in range(2):
        copy.call(bearer, "write", path="topics/list.md", old="- b", text="  - b")
    assert memory.get("topics/list.md").text == "- a\n  - b\n"


def test_a_failure_of_the_store_is_logged_and_its_place_is_not_told(start, token, folder, caplog):
    copy, bearer = start(), token("--write")
    (folder / "topics/plan.md").mkdir(parents=True)
    answer = copy.call(bearer, "write", path="topics/plan.md", text="x")
    assert answer.startswith("ERROR") and str(folder) not in answer and str(folder) in caplog.text


def test_a_token_that_is_pasted_into_a_conversation_is_masked(token, memory):
    ref = memory.session("s").add({"role": "user", "content": f"Use {token()} from now on."})
    assert memory.get(ref).text == "Use [secret] from now on."
