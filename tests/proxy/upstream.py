"""A provider on loopback that speaks the three APIs, streamed or not, and refuses what the real ones refuse."""

import json
import threading
from collections import deque
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

from tests.support import rules, talk

ROUTES = {"/chat/completions": "openai", "/v1/messages": "anthropic", "/responses": "responses"}
KEY = "sk-test-quokka-7741"


@dataclass
class Say:
    text: str | None = "Fine."
    calls: list = field(default_factory=list)
    """Each is a tool's name and its arguments."""
    midway: object = None
    """Called with the handler once the text has gone out, or before a reply that is not streamed. True cuts it off."""
    is_cut_short: bool = False
    """The reply limit falls inside the last call's arguments."""


@dataclass
class Refuse:
    status: int
    body: dict
    headers: dict = field(default_factory=dict)
    """With the status 200, `body` is the only event of a stream."""


class Upstream(ThreadingHTTPServer):
    """Answers from `script`, and then says "Fine.". `dialect` is None, "gemini", "router" or "llama.cpp"."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script, self.requests, self.heard, self.refusals = deque(), [], [], []
        self.window, self.scale, self.dialect, self.key = 10**6, 1, None, KEY
        self._thinking, self._signatures, self._ids = rules.Thinking(), {}, count(1)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    @property
    def last(self):
        return history(self.requests[-1])

    def answer(self, format, body):
        """A `Refuse`, or the `Say` with the whole response."""
        messages = history(body)
        tokens = int(self.scale * rules.size([*messages, *map(body.get, ("system", "instructions", "tools"))]))
        if tokens > self.window:
            text = f"prompt is too long: {tokens} tokens > {self.window} maximum" if format == "anthropic" else "Long."
            return self._refusal(text, code=None if format == "anthropic" else "context_length_exceeded")
        # Anthropic binds thinking to the system prompt and the tools too.
        prefix = [{"tools": _unmarked([body.get("system"), body.get("tools")])}, *_unmarked(messages)]
        try:
            if not (body.get("previous_response_id") or body.get("conversation") or body.get("thread")):
                rules.check(messages, format)
                self._thinking.check(prefix)
            assert json.dumps(body).count('"cache_control"') <= 4, "too many cache marks"
            if self.dialect == "gemini":
                rules.check_signatures(messages, self._signatures)
        except AssertionError as error:
            return self._refusal(str(error))
        self.requests.append(body)
        say = self.script.popleft() if self.script else Say()
        say = say(body) if callable(say) else say
        if isinstance(say, Refuse):
            return say
        id = next(self._ids)
        turn = talk.turn(format, say.text, [(f"call_{id}_{n}", *call) for n, call in enumerate(say.calls)], think=True)
        if say.is_cut_short:
            function = turn[0]["tool_calls"][-1]["function"] if format == "openai" else turn[-1]
            function["arguments"] = function["arguments"].partition(":")[0]
        if format == "openai" and self.dialect == "router":
            turn[0]["thinking_blocks"] = [{"type": "thinking", "thinking": "Let me see.", "signature": f"seal{id}"}]
        if format == "openai" and self.dialect == "gemini" and say.calls:
            first = turn[0]["tool_calls"][0]
            first["extra_content"] = self._signatures[first["id"]] = {"google": {"thought_signature": f"seal{id}"}}
        self._thinking.written(turn[0], prefix)
        return say, response(format, turn, f"reply_{id}", tokens, body)

    def _refusal(self, text, code=None):
        self.refusals.append(text)
        return Refuse(400, {"type": "error", "error": {"type": "invalid_request_error", "message": text, "code": code}})


def history(body):
    given = body.get("messages", body.get("input"))
    return [talk.user(given)] if isinstance(given, str) else given


def response(format, turn, id, tokens, body):
    common, usage = {"id": id, "model": body["model"]}, {"input_tokens": tokens, "output_tokens": 1}
    if format == "openai":
        choice = {"index": 0, "message": turn[0], "finish_reason": "tool_calls" if "tool_calls" in turn[0] else "stop"}
        usage = {"prompt_tokens": tokens, "completion_tokens": 1, "total_tokens": tokens + 1}
        return common | {"object": "chat.completion", "created": 0, "choices": [choice], "usage": usage}
    if format == "anthropic":
        stop = "tool_use" if rules.blocks(turn[0], "tool_use") else "end_turn"
        return common | turn[0] | {"type": "message", "stop_reason": stop, "usage": usage}
    output = [{"id": f"{id}_{n}"} | item for n, item in enumerate(turn)]
    fields = {"object": "response", "created_at": 0, "status": "completed", "tools": body.get("tools", [])}
    return common | fields | {"output": output, "usage": usage | {"total_tokens": tokens + 1}}


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_POST(self):
        data = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.heard.append((self.command, self.path, self.headers, data))
        format = next((name for route, name in ROUTES.items() if self.path.split("?")[0].endswith(route)), None)
        if format is None or self.command != "POST":
            return self._whole(418, {"path": self.path}, {"x-tea": "green"})
        if self.server.key not in f"{self.headers['authorization']} {self.headers['x-api-key']}":
            return self._whole(401, {"error": {"message": "Wrong key."}})
        answer = self.server.answer(format, body := json.loads(data))
        if isinstance(answer, Refuse) and answer.status == 200:
            return self._stream(Say(), [answer.body])
        if isinstance(answer, Refuse):
            return self._whole(answer.status, answer.body, answer.headers)
        say, whole = answer
        if body.get("stream"):
            return self._stream(say, _STREAMS[format](whole, self.server.dialect))
        self.close_connection = bool(say.midway and say.midway(self))
        return None if self.close_connection else self._whole(200, whole, {"x-request-id": whole["id"]})

    do_GET = do_POST

    def _whole(self, status, body, headers=()):
        data = json.dumps(body, indent=1).encode()
        self.send_response(status)
        for name, value in {"content-type": "application/json", "content-length": len(data), **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def _stream(self, say, events):
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("connection", "close")
        self.end_headers()
        self.wfile.write(b": ping\n\n")
        for event in events:
            if event is None and say.midway and say.midway(self):
                return
            if event is not None:
                name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
                data = event if isinstance(event, str) else json.dumps(event, ensure_ascii=False)
                self.wfile.write(f"{name}data: {data}\n\n".encode())

    def log_message(self, *_):
        pass


def _unmarked(value):
    if isinstance(value, dict):
        return {key: _unmarked(item) for key, item in value.items() if key != "cache_control"}
    return list(map(_unmarked, value)) if isinstance(value, list) else value


def _halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


# Each stream yields None once its text has gone out.


def _chat(whole, dialect):
    def chunk(delta, finish=None):
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return whole | {"object": "chat.completion.chunk", "choices": [choice], "usage": None}

    [choice] = whole["choices"]
    message = choice["message"]
    yield chunk({"role": "assistant"})
    for block in message.get("thinking_blocks", ()):
        yield from (
            chunk({"thinking_blocks": [block | {"thinking": t, "signature": ""}]}) for t in _halves(block["thinking"])
        )
        yield chunk({"thinking_blocks": [block | {"thinking": ""}]})
    yield from (chunk({"content": text}) for text in (_halves(message["content"]) if message["content"] else ()))
    yield None
    if dialect == "gemini":  # Whole calls with no index, in a chunk that also says "stop".
        yield chunk({"tool_calls": message["tool_calls"]} if "tool_calls" in message else {}, "stop")
    else:
        for index, call in enumerate(message.get("tool_calls", ())):
            first, second = _halves(call["function"]["arguments"])
            yield chunk({"tool_calls": [call | {"index": index, "function": call["function"] | {"arguments": first}}]})
            yield chunk({"tool_calls": [{"index": index, "function": {"arguments": second}}]})
        yield chunk({}, choice["finish_reason"])
    yield chunk({}) | {"choices": [], "usage": whole["usage"]}
    yield "[DONE]"


def _messages(whole, _):
    yield {"type": "message_start", "message": whole | {"content": [], "stop_reason": None}}
    yield {"type": "ping"}
    for index, block in enumerate(whole["content"]):
        if block["type"] == "tool_use":
            start = block | {"input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": t} for t in _halves(json.dumps(block["input"]))]
        else:
            keys = [key for key in block if key != "type"]
            start = block | dict.fromkeys(keys, "")
            deltas = [{"type": f"{keys[0]}_delta", keys[0]: text} for text in _halves(block[keys[0]])]
            deltas += [{"type": "signature_delta", "signature": block["signature"]}] if "signature" in block else []
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
        yield from [None] * (block["type"] == "text")
    yield {"type": "message_delta", "delta": {"stop_reason": whole["stop_reason"]}, "usage": {"output_tokens": 1}}
    yield {"type": "message_stop"}


def _responses(whole, dialect):
    numbers = count()

    def event(kind, **fields):
        if dialect == "llama.cpp":
            return {"type": f"response.{kind}"} | {key: fields[key] for key in fields if key != "output_index"}
        return {"type": f"response.{kind}", "sequence_number": next(numbers), **fields}

    yield event("created", response=whole | {"output": [], "status": "in_progress", "usage": None})
    for index, item in enumerate(whole["output"]):
        at = {"output_index": index, "item_id": item["id"]}
        empty = {"content": [], "arguments": "", "encrypted_content": "partial"}
        yield event("output_item.added", output_index=index, item={k: empty.get(k, v) for k, v in item.items()})
        for part in item.get("content", ()):
            yield event("content_part.added", **at, content_index=0, part=part | {"text": ""})
            yield from (event("output_text.delta", **at, content_index=0, delta=t) for t in _halves(part["text"]))
            yield None
        for text in _halves(item["arguments"]) if "arguments" in item else ():
            yield event("function_call_arguments.delta", **at, delta=text)
        yield event("output_item.done", output_index=index, item=item)
    yield event("completed", response=whole)


_STREAMS = {"openai": _chat, "anthropic": _messages, "responses": _responses}
