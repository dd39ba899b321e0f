"""The time that the proxy adds before the first byte, and its memory over 1,000 sessions.

python -m benchmarks.proxy

`Proxied` lets the replay scorer judge the requests that the provider gets: `--system benchmarks/proxy.py:Proxied`.
"""

import http.client
import json
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from queue import Queue

from everlog import Memory, formats

PATHS = {"openai": "/v1/chat/completions", "anthropic": "/v1/messages", "responses": "/v1/responses"}
ROUNDS, SESSIONS = 40, 1_000
ANSWER = {"role": "assistant", "content": "Fine."}


def stream_of(message):
    chunks = [{"choices": [choice]} for choice in ({"delta": message}, {"finish_reason": "stop"})]
    return "".join(f"data: {data}\n\n" for data in [*map(json.dumps, chunks), "[DONE]"]).encode()


@contextmanager
def proxy_before(answer, folder, *options):
    """`answer` gives the provider's reply to a request's bytes. Yields the proxy's process and both ports."""

    class Provider(BaseHTTPRequestHandler):
        protocol_version, disable_nagle_algorithm, wbufsize = "HTTP/1.1", True, -1

        def do_POST(self):
            reply = answer(self.rfile.read(int(self.headers["content-length"])))
            self.send_response_only(200)
            self.send_header("content-type", "text/event-stream" if reply.startswith(b"data") else "application/json")
            self.send_header("content-length", len(reply))
            self.end_headers()
            self.wfile.write(reply)

    with ThreadingHTTPServer(("127.0.0.1", 0), Provider) as provider:
        threading.Thread(target=provider.serve_forever, daemon=True).start()
        command = [sys.executable, "-m", "everlog", "proxy", "--port", "0", "--store", folder, *map(str, options)]
        with subprocess.Popen([*command, "--upstream", f"http://127.0.0.1:{provider.server_port}"], stdout=-1) as proxy:
            try:
                yield proxy, int(proxy.stdout.readline().rpartition(b":")[2]), provider.server_port
            finally:
                proxy.terminate()
                provider.shutdown()


def post(connection, data, path=PATHS["openai"], **headers):
    """The milliseconds until the first byte of the reply's body."""
    start = time.perf_counter()
    connection.request("POST", path, data, {name.replace("_", "-"): value for name, value in headers.items()})
    reply = connection.getresponse()
    body, taken = reply.read(1), 1000 * (time.perf_counter() - start)
    body += reply.read()
    assert reply.status == 200 and b"everlog:" not in body, body
    return taken


def connect(port):
    return closing(http.client.HTTPConnection("127.0.0.1", port))


class Proxied:
    """A client that sends its whole history. The provider holds each call until the scorer adds the recorded reply."""

    def __init__(self, folder, format, window):
        self._format, self._history, self._reply, self._call = format, [], [], None
        self._requests, self._replies, self._opened = Queue(), Queue(), ExitStack()
        running = proxy_before(self._answer, folder, "--window", window, "--no-tools")
        self._port = self._opened.enter_context(running)[1]
        self._pool = self._opened.enter_context(ThreadPoolExecutor())

    def add(self, message):
        if self._call and formats.read(message).role == "assistant":
            self._reply.append(message)
        else:
            self._finish()
        self._history.append(message)

    def context(self):
        key = "input" if self._format == "responses" else "messages"
        self._call = self._pool.submit(self._post, json.dumps({"model": "m", key: self._history}))
        return json.loads(self._requests.get(timeout=120))[key]

    def close(self):
        self._finish()
        self._opened.close()

    def _post(self, data):
        with connect(self._port) as connection:
            post(connection, data, PATHS[self._format], x_everlog_session="replay")

    def _answer(self, data):
        self._requests.put(data)
        return self._replies.get()

    def _finish(self):
        if self._call:
            first = self._reply[0]
            shapes = {"openai": {"choices": [{"message": first}]}, "anthropic": first}
            self._replies.put(json.dumps(shapes.get(self._format, {"output": self._reply})).encode())
            self._call.result()
        self._reply, self._call = [], None


def step(name):
    """A call, and a result of about 2 KB."""
    call = {"id": name, "type": "function", "function": {"name": "read", "arguments": json.dumps({"path": name})}}
    text = "\n".join(f'def {name}_{line}(value): return value * {line}  # "line" {line}' for line in range(35))
    return [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": name, "content": text}]


def first_byte(steps, headers):
    """Each round sends one more step through the proxy, straight to the provider, and through the library.

    `relay` is what the proxy adds on a route that it does not read: the cost of one more HTTP hop.
    """
    history = [user("Read every part."), *(m for n in range(steps) for m in step(f"part{n}"))]
    times, reply = defaultdict(list), [b""]
    with (
        tempfile.TemporaryDirectory() as folder,
        proxy_before(lambda _: reply[0], f"{folder}/proxy", "--window", 32_000) as (_, port, direct_port),
        connect(port) as proxied,
        connect(direct_port) as direct,
        Memory(f"{folder}/library") as memory,
    ):
        session = memory.session("s", window=32_000)
        session.extend(history[:-1])
        for round in range(ROUNDS + 1):
            call, result = step(f"new{round}")
            reply[0] = stream_of(call)
            data = json.dumps({"model": "m", "stream": True, "messages": history}).encode()
            times["added"].append(post(proxied, data, **headers) - (unproxied := post(direct, data)))
            times["relay"].append(post(proxied, data, "/unread") - unproxied)
            start = time.perf_counter()
            json.dumps(json.loads(data))
            times["json"].append(1000 * ((parsed := time.perf_counter()) - start))
            session.add(history[-1])
            session.context()
            times["library"].append(1000 * (time.perf_counter() - parsed))
            session.add(call)
            history += [call, result]
    added, relay, parsing, library = (statistics.median(taken[1:]) for taken in times.values())
    print(f"{len(history):>9,}{len(data) // 1000:>7,}{'yes' if headers else 'no':>7}", end="")
    print(*(f"{ms:>9.1f}" for ms in (added, relay, parsing, library)), sep="", end="")
    print(f"{added / (3 * parsing + library):>15.2f}{added / (3 * (parsing + library)):>15.2f}", flush=True)


def memory_use(sessions, *, recall):
    """Conversations of three calls that open alike and have no name. With no recall, the index is never opened."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "everlog.toml").write_text(f"[recall]\nenabled = {json.dumps(recall)}\n")
        reply = [b""]
        with proxy_before(lambda _: reply[0], folder) as (process, port, _), connect(port) as connection:
            for number in range(1, sessions + 1):
                history, (call, result) = [], step(f"part{number}")
                turns = [(user("Hello."), call), (result, ANSWER), (user(f"What does part {number} return?"), ANSWER)]
                for said, answer in turns:
                    reply[0] = stream_of(answer)
                    post(connection, json.dumps({"model": "m", "stream": True, "messages": [*history, said]}))
                    history += [said, answer]
                if number % 200 == 0:
                    resident = re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]
                    print(f"{number:>6,} sessions{int(resident) / 1024:>8.1f} MB resident", flush=True)


def user(text):
    return {"role": "user", "content": text}


if __name__ == "__main__":
    print("Milliseconds, and the added time as a share of each limit. J is JSON, and L is the library.")
    print(" messages     KB  named    added    relay        J        L       of 3J + L    of 3(J + L)")
    for steps in (0, 200, 1_000):
        for headers in ({"x_everlog_session": "s"}, {}):
            first_byte(steps, headers)
    for recall in (True, False):
        print(f"Recall {'on' if recall else 'off'}")
        memory_use(SESSIONS, recall=recall)
