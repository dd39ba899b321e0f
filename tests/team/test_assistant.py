"""The example assistants, each as its customers would use it, against a provider that enforces the API's rules."""

import os
import runpy
import shutil
import subprocess
import threading
from pathlib import Path

import pytest

from everlog import Memory
from tests.proxy.upstream import KEY, Say, Upstream
from tests.support import rules

EXAMPLES = Path(__file__).parents[2] / "examples"
DIET, DINNER = "I'm allergic to peanuts.", "Which snacks would you recommend, given that I'm allergic?"
REMEMBER = Say(None, [("memory_remember", {"text": "Deliver to the back door.", "quote": "deliver to the back door"})])


@pytest.fixture
def provider(monkeypatch, location):
    with Upstream() as upstream:
        monkeypatch.setenv("OPENAI_BASE_URL", upstream.url)
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        monkeypatch.setenv("EVERLOG_STORE", location)
        yield upstream
    assert not upstream.refusals


def spaces(location):
    with Memory(location) as memory:
        return memory.spaces()


def test_in_python(provider, serve, location):
    web = serve(app=runpy.run_path(str(EXAMPLES / "assistant.py"))["app"])
    ann, bob = ({"X-Customer": name} for name in ("41", "42"))
    has_read = threading.Event()
    provider.script += [Say("Noted, no peanuts.", midway=lambda _: not has_read.wait(30)), REMEMBER, Say("I will.")]
    with web.stream("POST", "/chats/diet", headers=ann, json={"text": DIET}) as streamed:
        pieces = [(piece, has_read.set())[0] for piece in streamed.iter_text()]  # The provider waits for the first.
    assert "".join(pieces) == "Noted, no peanuts."

    door = {"text": "Always deliver to the back door.", "id": "request-2"}
    assert [web.post("/chats/door", headers=ann, json=door).text for _ in range(2)] == ["I will."] * 2
    assert len(provider.requests) == 3
    for customer in (ann, bob):
        web.post("/chats/snacks", headers=customer, json={"text": DINNER})
        sent = rules.text(provider.last)
        assert (DIET in sent, "back door" in sent) == (customer is ann, customer is ann)

    assert [chat["title"] for chat in web.get("/chats", headers=ann).json()] == [DINNER, door["text"], DIET]
    known = web.get("/me", headers=ann).json()
    assert known["notes"] == ["Deliver to the back door."] and DIET in known["said"]
    assert web.delete("/me", headers=ann).json() == {"deleted": True} and spaces(location) == ["customer-42"]
    assert web.get("/me", headers=ann).json() == {"notes": [], "said": []} and not web.get("/chats", headers=ann).json()
    web.post("/chats/snacks", headers=ann, json={"text": DINNER})
    assert "peanuts" not in rules.text(provider.last) and web.get("/chats").status_code == 400


@pytest.mark.skipif(not shutil.which("node"), reason="Node is not installed.")
def test_in_node(provider, serve, token, location):
    environment = os.environ | {"EVERLOG_URL": str(serve().base_url), "EVERLOG_TOKEN": token("shop", "--app")}

    def run(customer, chat, *typed):
        command = ["node", EXAMPLES / "assistant.mjs", customer, chat]
        return subprocess.check_output(command, input="\n".join(typed), env=environment, encoding="utf-8").splitlines()

    provider.script += [Say("Noted."), REMEMBER, Say("I will.")]
    assert run("Zoë", "first", DIET, "Always deliver to the back door.") == ["Noted.", "I will."]
    for customer in ("Zoë", "42"):
        assert run(customer, "a/b", DINNER) == ["Fine."]
        assert (DIET in rules.text(provider.last)) == (customer == "Zoë")
    assert run("Zoë", "first", "/chats") == [f"a/b: {DINNER}", f"first: {DIET}"]
    assert {"- Deliver to the back door.", f"- {DIET}"} <= set(run("Zoë", "first", "/me"))
    assert run("Zoë", "first", "/delete", "/chats", "/me") == ["Your data is deleted.", "", ""]
    assert spaces(location) == ["customer-42"]
