"""The real SDKs, against a loopback server."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from everlog import EverlogError, Memory
from everlog.store import open_store
from tests.condense.scripted import Scripted, configure, exchange, observe, summaries, wait
from tests.support import talk

STOPS = {
    "length": "openai",
    "content_filter": "openai",
    "max_tokens": "anthropic",
    "refusal": "anthropic",
    "model_context_window_exceeded": "anthropic",
}


class Endpoint(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append((self.headers, body))
        trouble = self.server.troubles.pop(0) if self.server.troubles else None
        if trouble == "hang":
            self.rfile.read(1)  # Until the client gives up.
            return None
        if self.path.endswith("/embeddings"):
            return self.reply(
                200, {"data": [{"index": n, "embedding": [1, len(text)]} for n, text in enumerate(body["input"])]}
            )
        stop = trouble if trouble in STOPS else None
        text = observe(body["messages"][-1]["content"]) + "\n- [high] Cut off in the midd (#1)" * bool(stop)
        if trouble == "reasons too long":
            text, stop = "", "length"
        if self.path.endswith("/messages"):
            reply = {"content": [{"type": "text", "text": text}], "usage": {"input_tokens": 900, "output_tokens": 11}}
            reply["stop_reason"] = stop or "end_turn"
        else:
            choice = {"message": {"content": text}, "finish_reason": stop or "stop"}
            reply = {
                "choices": [choice],
                "usage": {"total_tokens": 911, "prompt_tokens": 2_048 if trouble == "small window" else 900},
            }
        return self.reply(429, {"error": {"message": "Slow down"}}) if trouble == 429 else self.reply(200, reply)

    def reply(self, status, body):
        data = json.dumps(body).encode()
        self.send_response(status)
        for header in [("content-type", "application/json"), ("content-length", len(data)), ("retry-after-ms", 1)]:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Endpoint) as server:
        server.requests, server.troubles, server.url = [], [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def observed(start, model=None, **settings):
    memory, session = start(model, **settings)
    session.extend(message for n in range(12) for message in exchange(n))
    session.context()
    wait(memory)
    return session.status()


@pytest.mark.parametrize("provider", ["openai", "anthropic", "gemini", "ollama"])
@pytest.mark.parametrize("authorization", ["Authorization", "authorization", "X-Api-Key"])
def test_a_429_is_retried_and_an_address_in_the_settings_gets_nothing_meant_for_a_provider(
    start, location, server, monkeypatch, provider, authorization
):
    for name in ("API_KEY", "AUTH_TOKEN", "ADMIN_KEY", "ORG_ID", "PROJECT_ID", "WORKSPACE_ID"):
        for owner in ("OPENAI", "ANTHROPIC", "GEMINI"):
            monkeypatch.setenv(f"{owner}_{name}", "meant-for-the-provider")
    gateway = "\n".join(f"{name}: meant-for-the-gateway" for name in (authorization, "X-Gateway-Key", "user-agent"))
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", gateway)
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", gateway)
    monkeypatch.setenv("EVERLOG_MODEL_KEY", "for-my-own-server")
    configure(location, name=f"{provider}:small:7b", url=server.url, distil=False)
    server.troubles += [429]

    spend = observed(start).spend

    assert len(summaries(location, "s", "observation")) == 1
    assert (spend.tokens, spend.calls, spend.paused) == (911, 1, None)
    assert [body["model"] for _, body in server.requests] == ["small:7b"] * 2
    assert "meant-for" not in "".join(str(headers) for headers, _ in server.requests)
    assert server.requests[0][0]["authorization"] == "Bearer for-my-own-server"


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_a_gateway_that_the_environment_names_gets_its_headers(start, server, monkeypatch, provider):
    monkeypatch.setenv(f"{provider.upper()}_API_KEY", "made-up")
    monkeypatch.setenv(f"{provider.upper()}_BASE_URL", server.url)
    monkeypatch.setenv(f"{provider.upper()}_CUSTOM_HEADERS", "X-Gateway-Key: for-the-gateway")

    observed(start, f"{provider}:small")

    assert server.requests[0][0]["x-gateway-key"] == "for-the-gateway"


def test_an_embedding_request_is_within_openais_limits_and_has_nothing_meant_for_openai(folder, server, monkeypatch):
    monkeypatch.delenv("EVERLOG_EMBEDDER")
    for name in ("API_KEY", "ORG_ID", "PROJECT_ID", "CUSTOM_HEADERS"):
        monkeypatch.setenv(f"OPENAI_{name}", "X-Key: meant-for-the-provider")
    folder.mkdir()
    (folder / "everlog.toml").write_text(f'[search]\nembedder = "openai:small"\nembedder_url = "{server.url}"\n')
    unbroken = "".join(chr(0x20000 + n % 40_000) for n in range(100_000))
    with Memory(folder) as memory:
        memory.session("s").extend([talk.user(unbroken), *(talk.user(f"Invoice {n} \udce9") for n in range(2_100))])
        memory.sync()
        memory.search(unbroken[:3_000])

    sizes = [[len(text.encode()) for text in body["input"]] for _, body in server.requests]  # No token is under a byte.
    assert sum(map(len, sizes)) > 2_100
    assert all(len(each) <= 2_048 and sum(each) <= 300_000 and 0 < min(each) <= max(each) <= 8_192 for each in sizes)
    assert "meant-for" not in "".join(str(headers) for headers, _ in server.requests)


@pytest.mark.parametrize(
    ("trouble", "remedy"), [("small window", "OLLAMA_CONTEXT_LENGTH"), ("reasons too long", "model.output_tokens")]
)
def test_a_limit_that_is_set_too_low_pauses_the_model_and_passes_over_no_message(
    start, location, server, later, trouble, remedy
):
    configure(location, name="ollama:small", url=server.url, distil=False)
    server.troubles += [trouble]
    memory, session = start(None, window=20_000)
    session.extend(message for n in range(80) for message in exchange(n))
    session.context()
    wait(memory)

    spend = session.status().spend
    assert remedy in spend.paused and (spend.calls, spend.tokens) == (1, 911)
    later(minutes=1)
    session.context()
    wait(memory)
    assert summaries(location, "s", "observation")[0].first == 1


@pytest.mark.parametrize("stop", STOPS)
def test_an_answer_that_was_cut_off_loses_its_unfinished_line(start, location, server, stop):
    configure(location, name=f"{STOPS[stop]}:small", url=server.url, distil=False)
    server.troubles += [stop]

    observed(start)

    [observation] = summaries(location, "s", "observation")
    assert "Cut off" not in observation.body["text"]


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
@pytest.mark.parametrize(("trouble", "error"), [(429, "RateLimitError"), ("hang", "APITimeoutError")])
def test_lasting_trouble_pauses_the_model(start, location, server, monkeypatch, provider, trouble, error):
    monkeypatch.setenv(f"{provider.upper()}_API_KEY", "made-up")
    monkeypatch.setenv(f"{provider.upper()}_BASE_URL", server.url)
    configure(location, timeout_seconds=0.2 if trouble == "hang" else 30)
    server.troubles += [trouble] * 3

    spend = observed(start, f"{provider}:small").spend

    assert error in spend.paused
    assert spend.tokens == 0
    assert "made-up" in str(server.requests[0][0])
    assert not summaries(location, "s", "observation")


@pytest.mark.parametrize(("model", "is_sent"), [(None, True), ("openai:another", False)])
def test_local_describes_only_the_model_in_the_settings(start, location, server, monkeypatch, model, is_sent):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up")
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    configure(location, name="ollama:small", url=server.url, local=True, distil=False)

    observed(start, model, audience="local")

    assert bool(server.requests) == is_sent


@pytest.mark.parametrize(
    ("model", "remedy"),
    [("gpt", "PROVIDER:NAME"), ("openai:", "PROVIDER:NAME"), (7, "PROVIDER:NAME"), ("gemini:x", "GEMINI_API_KEY")],
)
def test_a_model_that_cannot_work_is_refused_at_once(location, model, remedy):
    with pytest.raises(EverlogError, match=remedy):
        Memory(location, model=model)


def test_a_missing_extra_names_the_install_command(location, monkeypatch):
    monkeypatch.setitem(sys.modules, "openai", None)
    with pytest.raises(EverlogError, match=r'pip install "\.\[llm\]"'):
        Memory(location, model="ollama:small")


def test_a_model_in_the_settings_that_cannot_work_is_reported_and_the_session_goes_on(start, location):
    configure(location, name="anthropic:small")

    assert "ANTHROPIC_API_KEY" in observed(start).problems[0]
    assert not observed(start, "none").problems


@pytest.mark.parametrize("saved", [b"Be brief.\nVery.", b"\xef\xbb\xbfBe brief.\r\nVery.\r\n"])
def test_a_store_overrides_a_prompt(start, location, saved):
    open_store(location).write("prompts/observe.txt", saved, expected=None)
    prompts = []

    observed(start, lambda messages: prompts.append(messages[0]["content"]) or "NO_REPLY")

    assert prompts[0] == "Be brief.\nVery."


@pytest.mark.parametrize(("saved", "cause"), [("Be brief.".encode("utf-16"), "not UTF-8"), (b" \n", "is empty")])
def test_a_prompt_that_cannot_be_used_is_reported(start, location, saved, cause):
    open_store(location).write("prompts/observe.txt", saved, expected=None)

    assert cause in observed(start, Scripted()).problems[0]


def test_one_huge_message_is_cut_to_the_input_limit(start, location):
    configure(location, input_tokens=500)
    memory, session = start(model := Scripted())
    session.extend([talk.user(" ".join(f"word{n}" for n in range(20_000))), *exchange(1)])
    session.context()
    wait(memory)

    assert model.given["observe"]
    assert all(memory._space.count(material) < 650 for given in model.given.values() for material in given)


def test_the_key_for_an_address_in_the_settings_goes_to_no_provider(monkeypatch):
    monkeypatch.setenv("EVERLOG_MODEL_KEY", "for-my-own-server")
    monkeypatch.delenv("ANTHROPIC_API_KEY", raising=False)
    with pytest.raises(EverlogError, match="Set ANTHROPIC_API_KEY"):
        Memory(model="anthropic:any")
