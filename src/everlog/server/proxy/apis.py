"""The three APIs on the wire: where a request has its history, and how a reply is put together from a stream.

The client gets one reply, however often the model is called for it. So each class also leaves out the calls to the
memory tools, and numbers the rest of a stream as if they had not been there.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import ClassVar

from everlog.core.records import Json
from everlog.formats import Format, anthropic, openai, responses
from everlog.formats.content import arguments, blocks, mapping, string, without

DONE: Json = {}
"""Stands for the `[DONE]` that ends a Chat stream."""

_ERROR_TYPES = {400: "invalid_request_error", 401: "authentication_error", 403: "permission_error"}
_SENT_WHOLE = ("id", "type", "role", "name", "format", "thought_signature")
"""In a Chat stream these may be repeated, where any other text is a fragment."""
_UNSIGNED = {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}}
"""What Gemini takes in place of a signature."""


class Api(ABC):
    FORMAT: ClassVar[Format]
    HISTORY: ClassVar[str] = "messages"
    TEXT: ClassVar[str] = "text"
    """The type of a block of the user's text."""
    NO_CALLS: ClassVar[object] = "none"
    """The `tool_choice` that forbids calls."""

    def __init__(self) -> None:
        self.hidden: Collection[str] = ()
        """The tools whose calls the client does not see."""
        self.stream_id: str | None = None
        """The id that the client's stream opened with. An SDK refuses another in the same stream."""
        self._shown = 0
        """How many blocks, items or tool calls of a stream the client has been given."""

    def begin(self) -> None:
        """Get ready for the reply to one more call of the model."""
        self._continues_stream = self.stream_id is not None
        """The client's stream began with an earlier call."""
        self.reply: Json = {}
        """So far, in the form that it has when it is not streamed."""
        self.is_whole = False
        self.has_failed = False
        """The stream has told of an error."""
        self.is_ending = False
        """The latest event closes the reply, or tells of a failure. It is held back until the reply is dealt with."""
        self._client_indexes: dict[int, int] = {}
        """For each block, item or tool call that the client sees, the index that it sees."""

    def read(self, reply: Json) -> None:
        """Take a reply that was not streamed. Some providers send an error with the status 200."""
        self.reply, self.is_whole = reply, not reply.get("error")

    @abstractmethod
    def take(self, event: Json) -> Json | None:
        """Add a stream's event to the reply. Return what the client gets for it: `event` itself if unchanged."""

    @abstractmethod
    def said(self) -> list[Json]:
        """The reply's messages."""

    @abstractmethod
    def visible(self, reply: Json) -> Json:
        """A whole reply as the client may see it."""

    @abstractmethod
    def result(self, call_id: str, text: str) -> Json: ...

    def history(self, body: Json) -> object:
        return body.get(self.HISTORY)

    def held(self, body: Json) -> tuple[bool, str | None]:
        """Whether the provider holds the history, and the id of the reply that the request follows.

        The id is empty for "the latest", and None if the request has the whole history anyway.
        """
        return False, None

    def with_history(self, body: Json, prompt: list[Json], fitted: Json) -> Json:
        """`body` with the client's opening system messages, and then the history of a `Session.request`."""
        return body | {self.HISTORY: prompt + fitted[self.HISTORY]}

    def error(self, status: int, message: str, *, in_stream: bool = False) -> Json:
        return {
            "error": {"message": message, "type": _ERROR_TYPES.get(status, "api_error"), "param": None, "code": None}
        }

    def _with_valid_arguments(self, function: Json) -> Json:
        """The reply limit can cut a hidden call's arguments short, and a server may refuse them in the next request."""
        if function.get("name") not in self.hidden or not isinstance(text := function.get("arguments"), str):
            return function
        return function | {"arguments": json.dumps(cut)} if (cut := arguments(text)) == {"input": text} else function

    def _renumbered(self, piece: Json, key: str, index: int, name: object) -> Json | None:
        """`piece` with the index that the client sees under `key`. None if it is part of a hidden call."""
        if name in self.hidden:
            return None
        if index not in self._client_indexes:
            self._client_indexes[index], self._shown = self._shown, self._shown + 1
        is_moved = self.hidden and key in piece and self._client_indexes[index] != index
        return piece | {key: self._client_indexes[index]} if is_moved else piece


class MessagesApi(Api):
    FORMAT: ClassVar[Format] = anthropic
    NO_CALLS: ClassVar[object] = {"type": "none"}

    def begin(self) -> None:
        super().begin()
        self._blocks: dict[int, Json] = {}

    def take(self, event: Json) -> Json | None:
        kind, index = event.get("type"), event.get("index")
        self.has_failed |= kind == "error"
        self.is_ending |= self.has_failed or kind in ("message_delta", "message_stop")
        if kind == "message_start":
            self.reply = dict(mapping(event.get("message")))
            self.stream_id = self.stream_id or string(self.reply.get("id"))
            return None if self._continues_stream else event
        if kind == "message_delta":
            counts = {name: count for name, count in mapping(event.get("usage")).items() if count is not None}
            self.reply["usage"] = mapping(self.reply.get("usage")) | counts
        if kind == "message_stop":
            self.reply["content"] = [block for block in self._blocks.values() if "partial_json" not in block]
            self.is_whole = not self.has_failed
        if not isinstance(index, int):
            return event
        block = self._blocks.setdefault(index, {})
        _add_to_block(block, event)
        return self._renumbered(event, "index", index, _name_if(block, "tool_use"))

    def said(self) -> list[Json]:
        return [{"role": "assistant", "content": self.reply["content"]}] if "content" in self.reply else []

    def visible(self, reply: Json) -> Json:
        return _without_hidden(reply, self.hidden, content="tool_use")

    def result(self, call_id: str, text: str) -> Json:
        return {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call_id, "content": text}]}

    def held(self, body: Json) -> tuple[bool, str | None]:
        return bool(body.get("thread")), string(mapping(body.get("thread")).get("previous_message_id")) or None

    def with_history(self, body: Json, prompt: list[Json], fitted: Json) -> Json:
        """The messages have lost their cache marks, so the client's last one moves to the top, and follows the end."""
        sent = super().with_history(body, prompt, fitted)
        if "system" in fitted:  # Later system messages, which a compaction has moved up.
            sent["system"] = blocks(body.get("system")) + [without(b, "cache_control") for b in fitted["system"]]
        marks = (block.get("cache_control") for m in reversed(body["messages"]) for block in blocks(m.get("content")))
        mark = body.get("cache_control") or next(filter(None, marks), None)
        return sent | {"cache_control": mark} if mark else sent

    def error(self, status: int, message: str, *, in_stream: bool = False) -> Json:
        return {"type": "error", "error": {"type": _ERROR_TYPES.get(status, "api_error"), "message": message}}


class ResponsesApi(Api):
    FORMAT: ClassVar[Format] = responses
    HISTORY, TEXT = "input", "input_text"

    def __init__(self) -> None:
        super().__init__()
        self._events = 0
        self._is_changed = False
        self._earlier: list[Json] = []
        """What the client was streamed of earlier calls' output."""
        self._items: dict[int, Json] = {}

    def begin(self) -> None:
        super().begin()
        self._earlier += self._items.values()
        self._items = {}

    def take(self, event: Json) -> Json | None:
        shown = self._taken(event)
        self._is_changed |= shown is None or self._continues_stream
        if shown and self._is_changed and "sequence_number" in shown:
            shown = shown | {"sequence_number": self._events}
        self._events += shown is not None and not self.is_ending
        return shown

    def _taken(self, event: Json) -> Json | None:
        kind, item = event.get("type"), mapping(event.get("item"))
        self.has_failed |= kind in ("response.failed", "error")
        self.is_ending |= self.has_failed or kind in ("response.completed", "response.incomplete")
        if item or "item_id" in event or "output_index" in event:
            index = self._index_of(event, item)
            self._items[index] = item or self._items.get(index, {})
            return self._renumbered(event, "output_index", index, _name_if(self._items[index], "function_call"))
        if not (response := mapping(event.get("response"))):
            return event
        if self.is_ending and not self.has_failed:
            self.reply, self.is_whole = response | {"output": [*self._items.values()] or response.get("output")}, True
            if self._is_changed:
                response = response | {"output": self._earlier + self.said()}
        elif self._continues_stream and not self.is_ending:
            return None
        shown = self.visible(response | {"id": self.stream_id} if self._continues_stream else response)
        if not self.is_ending:
            self.stream_id = string(shown.get("id"))
        return event if shown == event["response"] else event | {"response": shown}

    def _index_of(self, event: Json, item: Json) -> int:
        """Some servers, such as llama.cpp's, leave `output_index` out, and give a call no `id`."""
        if isinstance(index := event.get("output_index"), int):
            return index
        ids = [id for id in (event.get("item_id"), item.get("id"), item.get("call_id")) if id]
        known = (at for at, each in self._items.items() if each.get("id") in ids or each.get("call_id") in ids)
        return next(known, len(self._items) if item else max(self._items, default=0))

    def said(self) -> list[Json]:
        items = blocks(self.reply.get("output") or [])
        return [self._with_valid_arguments(item) if _name_if(item, "function_call") else item for item in items]

    def visible(self, reply: Json) -> Json:
        return _without_hidden(reply, self.hidden, output="function_call", tools="function")

    def result(self, call_id: str, text: str) -> Json:
        return {"type": "function_call_output", "call_id": call_id, "output": text}

    def history(self, body: Json) -> object:
        given = body.get("input") or []
        return [{"role": "user", "content": given}] if isinstance(given, str) else given

    def held(self, body: Json) -> tuple[bool, str | None]:
        follows = string(body.get("previous_response_id")) or ("" if body.get("conversation") else None)
        return follows is not None or bool(body.get("background")) or not body.get("input"), follows

    def error(self, status: int, message: str, *, in_stream: bool = False) -> Json:
        event = {"type": "error", "code": None, "message": message, "param": None, "sequence_number": self._events}
        return super().error(status, message) | (event if in_stream else {})


class ChatApi(Api):
    FORMAT: ClassVar[Format] = openai

    def take(self, event: Json) -> Json | None:
        choices = blocks(event.get("choices") or [])
        choice = next((each for each in choices if not each.get("index")), None)
        self.has_failed |= bool(event.get("error"))
        is_finished = self.is_whole or event is DONE or bool(choice and choice.get("finish_reason"))
        self.is_whole = is_finished and not self.has_failed
        self.is_ending = self.has_failed or (self.is_whole and (choice is not None or not choices))
        self.reply |= {key: event[key] for key in ("id", "usage") if event.get(key)}
        if choice is None:
            return event | {"id": self.stream_id} if self._continues_stream and "id" in event else event
        self.stream_id = self.stream_id or string(event.get("id"))
        shown = choice | {"delta": self._taken(mapping(choice.get("delta")))}
        # If only memory was called, more will follow.
        if self.is_whole and self._tool_calls and not self._client_indexes:
            shown, self.is_ending = shown | {"finish_reason": None}, False
        if self._continues_stream:
            return event | {"id": self.stream_id, "choices": [shown]}
        return event if shown == {"delta": {}} | choice else event | {"choices": [shown]}

    def _taken(self, delta: Json) -> Json:
        """Add to the message, and return what the client sees of `delta`."""
        message = self.reply.setdefault("choices", [{"message": {"role": "assistant", "content": None}}])[0]["message"]
        _merge(message, without(delta, "tool_calls"))
        shown = without(delta, "role") if self._continues_stream else delta
        pieces: list[Json] = []
        for piece in blocks(delta.get("tool_calls") or []):
            index = _merge_item(message.setdefault("tool_calls", []), piece)
            name = mapping(self._tool_calls[index].get("function")).get("name")
            is_first = not self._client_indexes
            if placed := self._renumbered(piece, "index", index, name):
                pieces.append(self._as_first(placed) if is_first else placed)
        if not delta.get("tool_calls"):
            return shown
        return shown | {"tool_calls": pieces} if pieces else without(shown, "tool_calls")

    def _as_first(self, call: Json) -> Json:
        """Gemini signs only a step's first call. If that is hidden, the client's copy of the step must stay valid."""
        return _UNSIGNED | call if "google" in mapping(self._tool_calls[0].get("extra_content")) else call

    @property
    def _tool_calls(self) -> list[Json]:
        return blocks(self._message.get("tool_calls") or [])

    @property
    def _message(self) -> Json:
        return mapping(next(iter(blocks(self.reply.get("choices") or [])), {}).get("message"))

    def said(self) -> list[Json]:
        calls = [without(call, "index") for call in self._tool_calls]
        for call in calls:
            if function := mapping(call.get("function")):
                call["function"] = self._with_valid_arguments(function | {"arguments": function.get("arguments", "")})
        return [self._message | ({"tool_calls": calls} if calls else {})] if self._message else []

    def visible(self, reply: Json) -> Json:
        calls = [call for call in self._tool_calls if mapping(call.get("function")).get("name") not in self.hidden]
        if calls == self._tool_calls:
            return reply
        calls[:1] = map(self._as_first, calls[:1])
        return reply | {"choices": [reply["choices"][0] | {"message": self._message | {"tool_calls": calls}}]}

    def result(self, call_id: str, text: str) -> Json:
        return {"role": "tool", "tool_call_id": call_id, "content": text}


def api_at(path: str) -> Api | None:
    """None for a route that is no model call. The Assistants API has a `/messages` of its own, under a thread."""
    if path.endswith("/v1/messages") or path == "/messages":
        return MessagesApi()
    return ResponsesApi() if path.endswith("/responses") else ChatApi() if path.endswith("/chat/completions") else None


def _name_if(block: Json, kind: str) -> str:
    return string(block.get("name")) if block.get("type") == kind and not block.get("namespace") else ""


def _without_hidden(reply: Json, hidden: Collection[str], **kinds: str) -> Json:
    """`kinds` has the lists to look in, each with the type of its entries that name a tool."""
    for key, kind in kinds.items():
        if isinstance(reply.get(key), list):
            reply = reply | {key: [each for each in blocks(reply[key]) if _name_if(each, kind) not in hidden]}
    return reply


def _add_to_block(block: Json, event: Json) -> None:
    """A block that was cut short keeps its `partial_json`."""
    block |= mapping(event.get("content_block"))
    delta = without(mapping(event.get("delta")), "type")
    if "citation" in delta:
        block["citations"] = [*(block.get("citations") or []), delta.pop("citation")]
    _merge(block, delta)
    if event.get("incomplete"):
        block.setdefault("partial_json", "")
    elif event.get("type") == "content_block_stop" and (text := block.pop("partial_json", "")):
        try:
            block["input"] = json.loads(text)
        except ValueError:
            block["partial_json"] = text


def _merge(whole: Json, piece: Json) -> None:
    """Add a fragment, whatever fields a provider has put in it."""
    for key, value in piece.items():
        known = whole.get(key)
        if isinstance(value, dict):
            whole[key] = mapping(known)
            _merge(whole[key], value)
        elif key in ("thinking_blocks", "reasoning_details") and isinstance(value, list):
            for item in blocks(value):
                _merge_item(whole.setdefault(key, []), item)
        elif isinstance(value, str | list) and type(known) is type(value) and key not in _SENT_WHOLE:
            whole[key] += value
        elif value is not None and not (known and key in _SENT_WHOLE):
            whole[key] = value


def _merge_item(items: list[Json], piece: Json) -> int:
    """Add a fragment of a tool call or of reasoning to the item that it continues, if any. Return that item's place.

    Some providers leave `index` out, or give every call the same one, and Gemini may give a call an empty id.
    """
    at = next((at for at in reversed(range(len(items))) if items[at].get("index") == piece.get("index")), None)
    item = {} if at is None else items[at]
    is_other = any(item.get(key) and piece.get(key) and item[key] != piece[key] for key in ("id", "type"))
    is_other |= piece.get("id") == "" and "index" not in piece
    if at is None or is_other or item.get("signature") or item.get("data"):
        at, item = len(items), {}
        items.append(item)
    # A router may repeat the whole of a block's thinking beside its signature.
    is_repeat = piece.get("signature") and piece.get("thinking") == item.get("thinking")
    _merge(item, without(piece, "thinking") if is_repeat else piece)
    return at
