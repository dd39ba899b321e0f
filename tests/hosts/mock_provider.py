"""A model on loopback that speaks Anthropic's Messages and OpenAI's Responses, as the coding clients stream them."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Provider(ThreadingHTTPServer):
    """Makes the memory calls in `calls`, one for each request that offers the tools, and otherwise says little."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests, self.calls, self.input_tokens = [], [], 100


@contextmanager
def running():
    with Provider() as provider:
        threading.Thread(target=provider.serve_forever, daemon=True).start()
        try:
            yield provider
        finally:
            provider.shutdown()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request, provider = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.server
        stream = {"/v1/messages": _messages, "/v1/responses": _responses}.get(self.path.partition("?")[0])
        if stream is None:
            self.send_error(404)
            return
        provider.requests.append(request)
        call = provider.calls.pop(0) if provider.calls and "memory_search" in json.dumps(request.get("tools")) else None
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in stream(len(provider.requests), call, provider.input_tokens):
            self.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())

    def log_message(self, *_):
        pass


def _messages(number, call, tokens):
    block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "Nothing worth noting."}
    if call:
        block = {"type": "tool_use", "id": f"toolu_{number}", "name": f"mcp__everlog__{call[0]}", "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call[1])}
    usage = {"input_tokens": tokens, "output_tokens": 5}
    message = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": "mock", "content": []}
    yield {"type": "message_start", "message": message | {"usage": usage}}
    yield {"type": "content_block_start", "index": 0, "content_block": block}
    yield {"type": "content_block_delta", "index": 0, "delta": delta}
    yield {"type": "content_block_stop", "index": 0}
    yield {"type": "message_delta", "delta": {"stop_reason": "tool_use" if call else "end_turn"}, "usage": usage}
    yield {"type": "message_stop"}


def _responses(number, call, tokens):
    item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Nothing to note."}]}
    if call:
        item = {"type": "function_call", "call_id": f"call_{number}", "namespace": "mcp__everlog", "name": call[0]}
        item["arguments"] = json.dumps(call[1])
    usage = {"input_tokens": tokens, "output_tokens": 5, "total_tokens": tokens + 5}
    yield {"type": "response.created", "response": {"id": f"resp_{number}"}}
    yield {"type": "response.output_item.done", "item": item}
    yield {"type": "response.completed", "response": {"id": f"resp_{number}", "usage": usage}}
