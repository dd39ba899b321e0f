"""The JSON API of `everlog serve`, on a real socket."""

import io
import json
import logging
import re
import zipfile
from pathlib import Path
from urllib.parse import quote

import jsonschema
import pytest

from everlog import Memory
from everlog.server.api import OPERATIONS
from everlog.store import is_empty, open_server_records, open_store
from tests.support import rules, talk

HELLO = {"messages": [talk.user("Hello")]}


@pytest.fixture
def connect(serve):
    """A caller of a new copy. Every answer is checked against the server's own description."""

    def connected(token, space=None):
        client = serve()
        description = client.get("/openapi.json").json()
        usual = {"authorization": f"Bearer {token}"} | ({"x-everlog-space": quote(space)} if space else {})

        def ask(request, body=None, status=200, headers=()):
            method, path = request.split()
            content = body if isinstance(body, bytes | None) else json.dumps(body)
            answer = client.request(method, f"/v1/{path}", content=content, headers=[*usual.items(), *headers])
            assert answer.status_code == status, (request, answer.text)
            if answer.headers["content-type"] == "application/zip":
                return answer.content
            schema = {"$ref": "#/components/schemas/Error"}
            if status == 200:
                described = description["paths"]["/v1/" + re.sub(r"(?<=sessions/)[^/?]+|\?.*", _template, path)]
                schema = described[method.lower()]["responses"]["200"]["content"]["application/json"]["schema"]
            jsonschema.validate(answer.json(), schema | {"components": description["components"]})
            return answer.json() if status == 200 else answer.json()["error"]["message"]

        return ask

    return connected


def _template(found):
    return "" if found[0].startswith("?") else "{id}"


@pytest.mark.parametrize("format", rules.FORMATS)
def test_a_conversation_that_goes_to_two_copies_by_turns_is_the_librarys(connect, token, location, format):
    bearer, name = token("--app"), "a/b é"
    one, two = (connect(bearer, "Änn") for _ in range(2))
    chat = f"sessions/{quote(name, safe='')}"
    one(f"PATCH {chat}", {"format": format, "window": 2_000, "title": "Parts", "tools": ["memory_get"]})
    two(f"PUT {chat}/system", {"text": "Be brief."})
    first = {"messages": [talk.user("Read the parts. \ud83d")], "id": "r1", "speaker": None}
    assert one(f"POST {chat}/messages", first) == two(f"POST {chat}/messages", first) == {"refs": [f"{name}#2"]}
    for n, ask in enumerate([one, two] * 2):
        ask(f"POST {chat}/messages", {"messages": talk.step(format, "read", {}, talk.listing(f"part{n}"))})
        context = ask(f"POST {chat}/context")
    with Memory(location, "Änn") as memory:
        session = memory.session(name)
        assert list(context.values()) == list(session.request().values()) and session.status().compactions
        assert one(f"GET {chat}/tools") == {"tools": session.tools()}
    assert "part0_step_9" in one(f"POST {chat}/call", {"name": "memory_get", "arguments": '{"ref": "#4"}'})["text"]
    assert one(f"POST {chat}/call", {"name": "memory_forget"})["text"].startswith("Error: There is no tool")
    two(f"POST {chat}/rewind", {"ref": "#2"})
    assert [each["message"] for each in one(f"GET {chat}/messages?limit=1")["messages"]] == first["messages"]
    assert one("GET sessions") == {"sessions": [two(f"GET {chat}")]} and two(f"GET {chat}")["title"] == "Parts"


def test_usage_is_of_the_last_request_whichever_copy_built_it(connect, token, location):
    one, two = (connect(token("--app"), "ann") for _ in range(2))
    for ask, text in ((one, "Hello"), (two, talk.listing("long"))):
        ask("POST sessions/s/messages", {"messages": [talk.user(text)]})
        ask("POST sessions/s/context", {})
        with Memory(location, "ann") as memory:
            tokens = memory.session("s").status().tokens
        ask("POST sessions/s/messages", {"messages": talk.turn("openai", "Yes.")})
    one("POST sessions/s/usage", {"usage": {"prompt_tokens": tokens}})
    with Memory(location, "ann") as memory:
        assert tokens < memory.session("s").status().tokens < tokens + 20


def test_a_customers_notes_export_and_erase(connect, token, location):
    bearer = token("--app")
    ann, bob = connect(bearer, "ann"), connect(bearer, "bob")
    bob("POST sessions/s/messages", HELLO)
    old = ann("POST notes", {"text": "The plan is Free.", "key": "plan"})
    new = ann("POST notes", {"text": "The plan is Pro.", "key": "plan", "tags": ["billing"]})
    assert (new["confidence"], new["replaced"][0]["ref"]) == ("stated", old["ref"])
    assert [hit["ref"] for hit in ann("POST search", {"query": "plan"})["hits"]] == [new["ref"]]
    assert "Pro" in ann("POST get", {"ref": new["ref"]})["text"] and bob("POST get", {"ref": new["ref"]}, 404)
    for _ in range(2):
        ann("POST sessions/s/call", {"name": "memory_write", "arguments": {"text": "marigold"}})
    with zipfile.ZipFile(io.BytesIO(ann("GET export"))) as archive:
        assert sum(archive.read(name).count(b"marigold") for name in archive.namelist() if name.endswith(".md")) == 1
    ann("POST forget", {"ref": new["ref"]})
    assert ann("GET notes") == {"notes": []} and len(ann("GET notes?archived=true")["notes"]) == 2
    assert ann("POST erase", {"everything": True})["kept"] == ["every other space", f"the token {bearer[4:16]}"]
    assert "holds nothing" in ann("GET export", status=404) and ann("POST search", {"query": "plan"}) == {"hits": []}
    assert open_store(location).spaces() == ["bob"]


def test_an_ordinary_token_gains_no_power(connect, token, location):
    with Memory(location, "ann") as memory:
        memory.remember("The marigold is the agent's.", agent="helper")
    ask = connect(token("--space", "ann", "--write"))
    reads = {"GET /v1/sessions", "GET /v1/notes", "POST /v1/search", "POST /v1/get"}
    for request in {f"{each.method} {each.path}" for each in OPERATIONS} - reads:
        assert "--app" in ask(request.replace("/v1/", "").replace("{id}", "s"), status=403)
    assert ask("POST search", {"query": "marigold"}) == {"hits": []}
    ask("POST search", {"query": "marigold", "agent": "helper"}, 403), ask("GET notes?agent=helper", status=403)
    for bearer in (token(), token("--space", "bob"), token("--space", "bob", "--app")):
        assert "does not open that space" in connect(bearer, "ann")("GET notes", status=403)


def test_only_an_app_token_is_stored_so_that_an_earlier_server_refuses_it(token, location):
    stored = (open_server_records(location).document(f"tokens/{each[4:16]}.json") for each in (token(), token("--app")))
    assert ["is_app" in document.text for document in stored] == [False, True]


def test_an_app_token_keeps_to_its_audience(connect, token, location):
    for level in ("local", "private", "shared"):
        with Memory(location, "ann", audience=level) as memory:
            memory.session(level).add(talk.user("Hello"))
            memory.remember(f"The {level} marigold.", key=level, privacy=level)
    for audience, levels in (("private", ["private", "shared"]), ("shared", ["shared"])):
        ask = connect(token("--app", "--audience", audience), "ann")
        assert sorted(note["privacy"] for note in ask("GET notes")["notes"]) == levels
        for level in ("local", "private", "shared"):
            ask(f"GET sessions/{level}/messages", status=200 if level in levels else 400)
        ask("POST erase", {"text": "marigold", "dry_run": True}, 200 if audience == "private" else 403)
        ask("PATCH sessions/new", {"audience": "local"}, 400), ask("POST notes", {"text": "x", "privacy": "local"}, 400)


def test_bad_input_is_refused_with_its_cause_and_nothing_is_written(connect, token, location):
    ask, add = connect(token("--app"), "ann"), "POST sessions/s/messages"
    for request, body, status, cause in [
        (add, b"{", 400, "not JSON"),
        (add, b'"\xff"', 400, "not JSON"),
        (add, b"[" * 100_000, 400, "not JSON"),
        (add, HELLO["messages"], 400, "not a JSON object"),
        (add, None, 400, "`messages`: Field required"),
        (add, HELLO | {"ID": "1"}, 400, "`ID`.*the fields are: messages, id"),
        (add, HELLO | {"\ud800": "1"}, 400, "the fields are"),
        (add, HELLO | {"at": "noon"}, 400, "not a usable time"),
        (add, {"messages": [talk.user("Fine"), {"role": "robot"}]}, 400, "`role`"),
        (add, {"messages": [talk.user("x") | {"n": float("nan")}]}, 400, "finite"),
        (add, {"messages": [talk.user("x" * 2**22)]}, 413, "over 4 MB"),
        (f"{add}?id=1", HELLO, 400, "no query"),
        ("POST sessions/%ff/messages", HELLO, 400, "not UTF-8"),
        ("POST sessions/%00/messages", HELLO, 400, "control character"),
        ("PATCH sessions/s", {"title": "Fine", "window": 0}, 400, "no room"),
        ("POST sessions/s/usage", {"usage": 5}, 400, "no request"),
        ("POST erase", {"everything": "false"}, 400, "`everything`"),
        ("POST erase", {}, 400, "erase"),
        ("GET sessions?limit=many", None, 400, "`limit`"),
        ("GET sessions/s", None, 404, "no messages"),
        ("GET nothing", None, 404, "openapi.json"),
        ("DELETE notes", None, 405, "openapi.json"),
    ]:
        assert re.search(cause, ask(request, body, status), re.I), (request, cause)
    assert "single X-Everlog-Space" in ask(add, HELLO, 400, [("x-everlog-space", "bob")])
    assert "single X-Everlog-Space" in connect(token("--app"))(add, HELLO, 400)
    assert "space at one end" in connect(token("--app"), " server")(add, HELLO, 400)
    assert "revoked" in connect("wrong")(add, HELLO, 401)
    assert open_store(location).spaces() == [] and is_empty(open_store(location))


def test_a_failure_of_the_store_is_a_503_that_only_the_log_explains(connect, token, folder, caplog):
    ask = connect(token("--app"), "ann")
    (folder / "records/spaces/ann/topics/plan.md").mkdir(parents=True)
    call = {"name": "memory_write", "arguments": {"path": "topics/plan.md", "text": "x"}}
    assert str(folder) not in ask("POST sessions/s/call", call, 503) and str(folder) in caplog.text


def test_a_failure_of_the_database_is_not_told_to_a_space(connect, token, postgres, postgres_admin):
    ask = connect(token("--app"), "ann")
    postgres_admin.execute(f"ALTER TABLE {re.search('test_[0-9a-f]+', postgres)[0]}.everlog_logs RENAME seq TO gone")
    assert ask("POST sessions/s/messages", HELLO, 503).startswith("The store failed")


def test_the_access_log_says_who_and_not_what(connect, token, caplog):
    caplog.set_level(logging.INFO, "everlog.access")
    ask = connect(bearer := token("--app"), "a b")
    ask("GET sessions/s/messages?before=marigold", status=400), ask("GET notes")
    (line,) = (line for line in caplog.messages if "/messages" in line)
    assert re.fullmatch(rf"127.0.0.1 GET /v1/sessions/s/messages 400 \d+ms token={bearer[4:16]} space=a%20b", line)


def test_the_manual_has_every_operation_with_its_token():
    page = (Path(__file__).parents[2] / "docs/http.md").read_text(encoding="utf-8")
    assert re.findall(r"^\| `([A-Z]+) (\S+)` .* (any|app) \|$", page, re.M) == [
        (each.method, each.path.removeprefix("/v1/"), "app" if each.needs_app else "any") for each in OPERATIONS
    ]
