"""A loopback server that speaks the three APIs, enforces their rules, and answers from a script."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support import rules, talk

_ROUTES = {"/chat/completions": "openai", "/messages": "anthropic", "/responses": "responses"}


class Provider:
    """`script(messages)` gives the reply: text, or (tool name, arguments)."""

    def __init__(self, script, window):
        self.requests = []
        self.refusals = []
        self._script, self._window, self._thinking = script, window, rules.Thinking()
        provider = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["content-length"])))
                format = next(name for route, name in _ROUTES.items() if self.path.split("?")[0].endswith(route))
                status, reply = provider._answer(format, body)
                data = json.dumps(reply).encode()
                self.send_response(status)
                self.send_header("content-type", "application/json")
                self.send_header("content-length", str(len(data)))
                self.end_headers()
                self.wfile.write(data)

            def log_message(self, *arguments):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, format, body):
        messages = body.get("messages", body.get("input"))
        tokens = rules.size([*messages, body.get("system") or body.get("instructions")])
        try:
            rules.check(messages, format)
            self._thinking.check(messages)
            assert tokens <= self._window, f"prompt is too long: {tokens} tokens > {self._window} maximum"
        except AssertionError as error:
            self.refusals.append(str(error))
            return 400, {"type": "error", "error": {"type": "invalid_request_error", "message": str(error)}}
        self.requests.append(body)
        reply = self._script(messages)
        calls = [] if isinstance(reply, str) else [(f"call_{len(self.requests)}", *reply)]
        turn = talk.turn(format, None if calls else reply, calls, think=True)
        self._thinking.written(turn[0], messages)
        common = {"id": f"reply_{len(self.requests)}", "model": body["model"]}
        if format == "openai":
            choice = {"index": 0, "message": turn[0], "finish_reason": "tool_calls" if calls else "stop"}
            usage = {"prompt_tokens": tokens, "completion_tokens": 1, "total_tokens": tokens + 1}
            return 200, common | {"object": "chat.completion", "created": 0, "choices": [choice], "usage": usage}
        usage = {"input_tokens": tokens, "output_tokens": 1}
        if format == "anthropic":
            return 200, common | turn[0] | {
                "type": "message",
                "stop_reason": "tool_use" if calls else "end_turn",
                "usage": usage,
            }
        return 200, common | {
            "object": "response",
            "created_at": 0,
            "status": "completed",
            "output": turn,
            "usage": usage,
        }
