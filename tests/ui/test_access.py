import socket

import pytest
from starlette.testclient import TestClient

from everlog import Memory
from tests.support import talk
from tests.ui.pages import ODD_ID, ORIGIN, Page, crawl, fill

SECRET = "ghp_" + "x7Kq2mVb9Lr4Tn8Wc3Zd6Fh1Js5Py0AeGuBi"


def test_the_token_works_once_and_leaves_the_address(start):
    client = start()
    assert client.get("/").status_code == client.get("/?token=wrong-é").status_code == 403
    welcome = client.get("/?token=once")
    assert (welcome.status_code, welcome.url) == (200, f"{ORIGIN}/")
    cookie = welcome.history[0].headers["set-cookie"]
    assert "HttpOnly" in cookie and "SameSite" in cookie and "once" not in cookie
    assert client.get("/?token=once").status_code == 200  # The same browser may open its link again.
    refused = Page(TestClient(client.app, ORIGIN).get("/?token=once"))
    assert refused.status == 403 and "It works once" in refused.text


@pytest.mark.parametrize("host", ["example.test", "127.0.0.1.example.test:8000", "localhost:8000@example.test", ""])
def test_another_host_name_is_refused_and_does_not_use_up_the_token(start, host):
    client = start()
    assert client.get("/?token=once", headers={"host": host}).status_code == 400
    assert client.get("/?token=once").status_code == 200


@pytest.mark.parametrize("origin", [None, "null", "http://example.test", "http://127.0.0.1:8001"])
def test_a_change_from_another_origin_is_refused(client, memory, origin):
    note = memory.remember("Indent with tabs.")
    headers = {"origin": origin} if origin else {}
    assert client.post("/forget", data={"ref": note.ref}, headers=headers).status_code == 403
    assert [each.ref for each in memory.notes()] == [note.ref]


def test_a_change_needs_a_post_and_the_cookie(client, memory):
    note = memory.remember("Indent with tabs.")
    assert client.get("/forget", params={"ref": note.ref}).status_code == 405
    client.cookies.clear()
    assert client.post("/forget", data={"ref": note.ref}, headers={"origin": ORIGIN}).status_code == 403
    assert [each.ref for each in memory.notes()] == [note.ref]


@pytest.mark.parametrize("path", ["/", "/missing", "/static/style.css"])
def test_every_answer_has_a_strict_policy_and_is_not_cached(client, path):
    headers = client.get(path).headers
    assert "default-src 'none'" in headers["content-security-policy"]
    assert "unsafe" not in headers["content-security-policy"] and headers["cache-control"] == "no-store"


def test_every_link_works_and_stored_text_stays_text(visit, memory, location):
    fill(memory, location)
    pages = list(crawl(visit))
    assert {page.status for page in pages} == {200} and len(pages) > 30
    for page in (page for page in pages if "/session/request" not in page.url):
        assert not [tag for tag, attributes in page.tags if attributes.get("class") == "planted"], page.url
        assert [attributes for tag, attributes in page.tags if tag == "script"] == [
            {"src": "/static/inspector.js", "type": "module"}
        ]
        assert all(link[0] in "/#" for link in page.links) and "\u202e" not in page.text
    assert "<script>window.ran=1</script>" in visit("/ref", ref=f"{ODD_ID}#1").text


def test_viewing_changes_nothing_but_the_index(start, folder):
    def files():
        paths = (path for path in folder.rglob("*") if path.is_file() and ".index" not in path.parts)
        return {path: path.read_bytes() for path in paths}

    with Memory(folder) as memory:
        fill(memory, folder, "Plain words about a script.", "billing")
    with (folder / "MEMORY.md").open("a", encoding="utf-8") as file:
        file.write("- Typed by hand, and not in the history yet.\n")
    before, client = files(), start(store=folder)
    client.get("/?token=once")
    pages = list(crawl(lambda link: Page(client.get(link)), each=6))
    assert any("/note?" in page.url and "Typed by hand" in page.text for page in pages)
    assert client.get("/session/step?id=unfitted&window=1000").status_code == 200 and files() == before


def test_an_empty_store_says_what_to_do_and_is_not_created(start, folder):
    client = start(store=folder)
    client.get("/?token=once")
    pages = {page.url.removeprefix(ORIGIN): page for page in crawl(lambda link: Page(client.get(link)))}
    assert {page.status for page in pages.values()} == {200} and not folder.exists()
    assert "everlog import" in pages["/"].text and "everlog remember" in pages["/notes"].text


def test_secrets_are_masked_on_every_page(visit, memory, location):
    fill(memory, location, f"The script's token is {SECRET}", "billing")
    pages = [*crawl(visit), visit("/session/request", id="unfitted", window=1000)]
    assert sum("[secret" in page.text for page in pages) > 10 and not [p.url for p in pages if SECRET in p.text]


def test_an_audience_sees_nothing_that_is_closed_to_it(start, location):
    with Memory(location, audience="local") as memory:
        note = memory.remember("The zebra script is local.", privacy="local")
        memory.session("diary", audience="local").add(talk.user("A zebra script."))
        memory.remember("This script is private.")
    client = start("private")
    client.get("/?token=once")
    seen = " ".join(page.text for page in crawl(lambda link: Page(client.get(link))))
    assert "This script is private" in seen and "zebra" not in seen and "diary" not in seen
    sessions = [f"/session{view}?id=diary" for view in ("", "/step", "/request", "/version")]
    for address in (*sessions, "/session?id=diary&window=1000", "/ref?ref=diary%231", f"/note?ref={note.ref}"):
        assert client.get(address).status_code == 404
    assert client.post("/forget", data={"ref": note.ref}, headers={"origin": ORIGIN}).status_code == 404


def test_a_wrong_address_gets_a_page_that_names_the_cause(visit, memory):
    memory.session("s").extend([talk.user("Hello."), *talk.turn("openai", "Hi.")])
    for address, status, cause in [
        ("/nowhere", 404, "no such page"),
        ("/static/nothing%00.css", 404, "no such page"),
        ("/session", 400, "needs a value for id"),
        ("/session?id=", 400, "is empty"),
        ("/session?id=%00", 400, "control character"),
        ("/session?id=other", 404, "no session 'other'"),
        ("/session?id=s&at=9", 404, "from 1 to 2"),
        ("/session?id=s&at=0", 404, "from 1 to 2"),
        ("/session/step?id=s&at=-1", 400, "whole number"),
        ("/session/step?id=s&at=²", 400, "whole number"),
        ("/session/step?id=s&window=0", 400, "leaves no room"),
        ("/session/step?id=s&window=1", 400, "too small"),
        ("/session/request?id=s", 404, "offers a replay"),
        ("/ref?ref=nonsense", 400, "is not a ref"),
        ("/ref?ref=s%230", 404, "no message"),
        ("/ref?ref=s%23o1", 404, "no observation"),
        ("/ref?ref=s%231&offset=99", 400, "offset from 0"),
        ("/ref?ref=../outside.md", 400, "leaves the store"),
        ("/note?ref=note:missing", 404, "no note"),
        ("/notes?page=2", 404, "last is page 1"),
        ("/journal?day=never", 404, "no day"),
        ("/search?q=x&role=boss", 400, "is not a role"),
    ]:
        page = visit(address)
        assert page.status == status and cause in page.text, (address, page.text)


def test_a_port_that_cannot_be_used_is_named(cli, location):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        code, out, err = cli("ui", "--port", port, "--store", location)
    assert (code, out) == (1, "") and f"Port {port} cannot be used" in err
    assert "There is no port 70000" in cli("ui", "--port", 70_000, "--store", location)[2]
