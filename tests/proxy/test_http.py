"""What passes through, what is refused, and what happens when something breaks."""

import gzip
import json
import re
import socket
import subprocess
import sys
import threading
from contextlib import closing

import anthropic
import httpx2
import openai
import pytest

from everlog import Memory
from everlog.server.memories import MemoryCache
from everlog.server.proxy import access
from everlog.store import open_server_records
from tests.proxy.harness import Program
from tests.proxy.upstream import KEY, ROUTES, Refuse, Say
from tests.support import rules, talk

each_api = pytest.mark.parametrize("format", rules.FORMATS)
PATHS = {format: "/v1" + route.removeprefix("/v1") for route, format in ROUTES.items()}
FAILED = (anthropic.APIError, openai.APIError)


def request(format, **fields):
    return {"model": "m", "input" if format == "responses" else "messages": [talk.user("Hi")]} | fields


def test_the_command_serves_and_neither_stores_nor_prints_the_key(folder, upstream):
    command = [sys.executable, "-m", "everlog", "proxy", "--upstream", f"{upstream.url}/v1", "--store", folder]
    with subprocess.Popen([*command, "--port", "0"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as proxy:
        try:
            url = re.fullmatch(r"Serving (http://127.0.0.1:\d+)\s+", proxy.stdout.readline().decode())[1]
            with httpx2.Client(base_url=url, params={"key": KEY}, trust_env=False, timeout=60) as http:
                assert Program(http, "openai").say("Hi") == "Fine."
        finally:
            proxy.terminate()
        assert proxy.stdout.read() == b""
    stored = b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())
    assert b"Fine." in stored and KEY.encode() not in stored


@pytest.mark.parametrize(
    "options",
    [
        ["--upstream", "api.example"],
        ["--upstream", "http://a:b@localhost"],
        ["--upstream", "http://localhost", "--host", "127.0.0.1", "--space", "x"],
    ],
)
def test_the_command_explains_bad_options(cli, location, options):
    code, _, error = cli("proxy", "--store", location, *options)
    assert code == 1 and re.search("Pass the base URL|Leave --space", error)


@each_api
@pytest.mark.parametrize("stream", [False, True])
def test_unknown_fields_and_headers_go_up_and_the_reply_comes_back_byte_for_byte(start, upstream, format, stream):
    def normalised(reply):
        return re.sub(r"(reply_|sealed-)\d+", "", reply.text)

    body, text = request(format, stream=stream, novelty={"a": [1]}), "Line\u2028ends and é stay."
    upstream.script += [Say(text)] * 2
    http, headers = start(has_tools=False), {"anthropic-beta": "x", "x-new": "1", "x-everlog-session": "s"}
    relayed = http.post(f"{PATHS[format]}?beta=true", json=body, headers=headers)
    _, path, heard, data = upstream.heard[-1]
    assert (path, json.loads(data)) == (f"{PATHS[format]}?beta=true", body)
    assert [heard[name] for name in headers] == ["x", "1", None]
    assert normalised(relayed) == normalised(http.post(upstream.url + PATHS[format], json=body))
    assert stream or relayed.headers["x-request-id"] == "reply_1"


def test_other_routes_and_errors_pass_through(http, upstream, said):
    for method, path, data in [("GET", "/v1/models?a=%20", b""), ("POST", "/v1/threads/t/messages", b"\xff\x00")]:
        reply = http.request(method, path, content=data or None)
        assert (reply.status_code, reply.json(), reply.headers["x-tea"]) == (418, {"path": path}, "green")
        assert upstream.heard[-1][::3] == (method, data)
    assert said() == []

    upstream.script += [slow_down := Refuse(429, {"odd": "Slow down."}, {"retry-after": "7"})]
    reply = http.post(PATHS["openai"], json=request("openai"))
    assert (reply.status_code, reply.headers["retry-after"]) == (429, "7")
    assert reply.text == json.dumps(slow_down.body, indent=1)


@pytest.mark.parametrize(
    ("base", "format", "path"),
    [
        ("/v1/", "anthropic", "/v1/messages"),
        ("/v1beta/openai", "openai", "/v1beta/openai/chat/completions"),
        ("/v1/me/anthropic", "anthropic", "/v1/me/anthropic/v1/messages"),
    ],
)
def test_the_version_is_in_the_upstreams_path_once(start, upstream, base, format, path):
    Program(start(path=base), format).say("Hi")
    assert upstream.heard[-1][1] == path


def test_a_compressed_request_is_read(http, said):
    data = gzip.compress(json.dumps(request("responses")).encode())
    assert http.post(PATHS["responses"], content=data, headers={"content-encoding": "gzip"}).status_code == 200
    assert said() == [["Hi", "Fine."]]


@each_api
def test_a_stream_arrives_as_it_is_sent_and_hanging_up_ends_the_call(http, upstream, said, format):
    has_ended = threading.Event()

    def wait_for_the_end(handler):
        handler.connection.settimeout(60)
        return handler.rfile.read(1) == b"" and (has_ended.set() or True)

    upstream.script += [Say("Half a reply", midway=wait_for_the_end)]
    with http.stream("POST", PATHS[format], json=request(format, stream=True)) as reply:
        assert any(" reply" in line for line in reply.iter_lines())
    assert has_ended.wait(60) and said() == [["Hi"]]


def test_hanging_up_ends_a_call_that_has_sent_nothing(http, upstream):
    has_begun, has_ended = threading.Event(), threading.Event()
    upstream.script += [Say(midway=lambda call: has_begun.set() or call.rfile.read(1) or has_ended.set() or True)]
    data = json.dumps(request("openai"))
    with socket.create_connection(("127.0.0.1", http.base_url.port)) as client:
        head = f"POST /chat/completions HTTP/1.1\r\nhost: localhost\r\nx-api-key: {KEY}\r\ncontent-length: {len(data)}"
        client.sendall(f"{head}\r\n\r\n{data}".encode())
        assert has_begun.wait(60)
    assert has_ended.wait(60)


@each_api
@pytest.mark.parametrize("stream", [False, True])
def test_a_broken_reply_is_an_error_and_is_not_logged(program, upstream, said, format, stream):
    upstream.script += [Say("Half a reply", midway=lambda _: True)]
    client = program(format, stream=stream)
    with pytest.raises(FAILED, match="everlog: "):
        client.say("Hi")
    client.ask()
    assert said() == [["Hi", "Fine."]]


@each_api
def test_an_error_after_a_stream_has_begun_reaches_the_client(program, upstream, said, format):
    def fail(handler):
        return handler.wfile.write(b'event: error\ndata: {"type": "error", "error": {"message": "Overloaded."}}\n\n')

    lookup = Say(None, [("memory_get", {"ref": "#1"})])
    upstream.script += [Say("Half", midway=fail), lookup, Refuse(529, {"error": {"message": "Overloaded."}})]
    for _ in range(2):
        with pytest.raises(FAILED, match="Overloaded"):
            program(format, stream=True, session="s").say("Hi")
    assert said() == [["Hi"]]


@each_api
def test_a_request_that_cannot_fit_is_refused_in_the_providers_shape(start, upstream, format):
    limit = {"max_output_tokens" if format == "responses" else "max_tokens": 2_000}
    with pytest.raises((anthropic.BadRequestError, openai.BadRequestError), match="--window") as refused:
        Program(start(window=2_000), format, **limit).say("Hi")
    body = refused.value.response.json()
    assert body["error"]["type"] == "invalid_request_error" and ("type" in body) == (format == "anthropic")
    assert upstream.heard == []


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"{", "not JSON"),
        (b"[" * 100_000, "not JSON"),
        (b"[]", "no list of messages"),
        (b'{"messages": ["Hi"]}', "no list of messages"),
        (b'{"messages": [{"role": "robot", "content": "Hi"}]}', "`role`"),
        (b'{"messages": [{"role": "user", "content": "Hi"}], "tools": 3}', "`tools`"),
    ],
    ids=range(6),
)
def test_a_malformed_request_gets_its_cause_and_leaves_nothing(http, upstream, said, data, cause):
    reply = http.post(PATHS["openai"], content=data)
    assert reply.status_code == 400 and cause in reply.json()["error"]["message"]
    assert upstream.heard == [] and said() == []


@pytest.mark.parametrize("stream", [False, True])
def test_a_store_that_fails_is_an_error_before_and_after_the_call(program, upstream, folder, stream):
    upstream.script += [Say(midway=lambda _: not folder.rename(folder.with_name("moved")))]
    for _ in range(2):
        with pytest.raises(FAILED, match="The store failed"):
            program("anthropic", stream=stream).say("Hi")
    assert len(upstream.heard) == 1


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"origin": "https://a.example"}, 403),
        ({"sec-fetch-site": "cross-site"}, 403),
        ({"host": "a.example"}, 403),
        ({"connection": "upgrade", "upgrade": "websocket"}, 426),
    ],
)
def test_web_pages_and_websockets_are_refused(http, upstream, headers, status):
    assert http.get("/v1/responses", headers=headers).status_code == status and upstream.heard == []


def test_a_fault_of_the_proxys_own_has_the_providers_shape_and_is_logged(start, caplog):
    async def admit(request):
        raise KeyError("unforeseen")

    with pytest.raises(anthropic.InternalServerError, match="everlog: The proxy failed"):
        Program(start(admit=admit), "anthropic").say("Hi")
    assert "unforeseen" in caplog.text


def test_a_token_chooses_the_space_and_goes_no_further(start, upstream, cli, location):
    def ask(*options):
        token = cli("token", "create", "--store", location, *options)[1].strip() if options else ""
        return http.post(PATHS["openai"], json=request("openai"), headers={"x-everlog-token": token}).status_code

    with closing(open_server_records(location)) as records, closing(MemoryCache(location)) as memories:
        http = start(admit=access.by_token(records, memories))
        assert [ask(), ask("--write", "--space", "ann"), ask("--app")] == [401, 403, 400]
        assert http.get("/v1/models").status_code == 401 and upstream.heard == []
        assert ask("--app", "--space", "ann") == 200 and "x-everlog-token" not in upstream.heard[0][2]
    with Memory(location, "ann") as ann, Memory(location) as own:
        assert (len(ann.sessions()), len(own.sessions())) == (1, 0)
