"""A model on loopback that streams Anthropic's Messages, OpenAI's Responses and Gemini's content to the clients."""

import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Provider(ThreadingHTTPServer):
    """Makes the tool calls in `calls`, each at the first request that offers its tool, and otherwise says little."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests, self.calls, self.input_tokens = [], [], 100
        self.tokens_at_calls = None
        """The size to report with a tool call instead, which makes a client compact once."""

    def next_call(self, request):
        """Each client puts a prefix of its own before the name of an MCP server's tool."""
        if not self.calls:
            return None
        named = re.search(f'"name": "((?:\\w*everlog_+)?{self.calls[0][0]})"', json.dumps(request.get("tools")))
        return named and (named[1], self.calls.pop(0)[1])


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
        method = re.split("[/:]", self.path.partition("?")[0])[-1]
        if method not in _METHODS:
            self.send_error(404)
            return
        provider.requests.append(request)
        self.send_response(200)
        is_stream = method != "generateContent"
        self.send_header("Content-Type", "text/event-stream" if is_stream else "application/json")
        self.end_headers()
        call = provider.next_call(request)
        tokens = (call and provider.tokens_at_calls) or provider.input_tokens
        for event in _METHODS[method](len(provider.requests), call, tokens):
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write((f"{name}data: {json.dumps(event)}\n\n" if is_stream else json.dumps(event)).encode())

    def log_message(self, *_):
        pass


def _messages(number, call, tokens):
    block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "Nothing worth noting."}
    if call:
        block = {"type": "tool_use", "id": f"toolu_{number}", "name": call[0], "input": {}}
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


def _content(number, call, tokens):
    part = {"functionCall": {"name": call[0], "args": call[1]}} if call else {"text": "Nothing to add."}
    parts = [{"text": "**Reading** The request is plain.", "thought": True}, part]
    usage = {"promptTokenCount": tokens, "candidatesTokenCount": 5, "totalTokenCount": tokens + 5}
    yield {
        "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}],
        "usageMetadata": usage,
    }


_METHODS = {"messages": _messages, "responses": _responses}
_METHODS |= {"streamGenerateContent": _content, "generateContent": _content}
