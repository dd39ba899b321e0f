"""Anthropic Messages. The system prompt is added as a message, and is sent as the `system` argument."""

import re
from collections import Counter, deque
from collections.abc import Collection, Sequence

from everlog.core.escaping import quoted, wrap
from everlog.core.records import FormatName, Json, Role
from everlog.formats import content
from everlog.formats.content import blocks, mapping, string
from everlog.formats.view import Call, Image, Result, ServerCalls, Shorten, View

NAME: FormatName = "anthropic"
USER_SPEAKS_FIRST = True

_ROLES: dict[str, Role] = {"system": "system", "user": "user", "assistant": "assistant"}
_THINKING = ("thinking", "redacted_thinking")
_TOOL_CHANGES = ("tool_addition", "tool_removal")
_OWN_TYPES = (*_THINKING, *_TOOL_CHANGES, "image", "document", "compaction")
_NEVER_SHORTENED = (*_THINKING, *_TOOL_CHANGES, "fallback", "tool_reference", "tool_search_tool_result")
"""Signed blocks, and blocks that the API acts on: a tool reference loads a deferred tool."""
_SYSTEM_OPTIONS = ("clear_at", "output_config")
_NOT_IN_AN_ID = re.compile(r"[^a-zA-Z0-9_-]")
_BLANK = {"role": "user", "content": wrap("notice", "The user sent an empty message.")}
_SHORT_CACHE, _LONG_CACHE = {"type": "ephemeral"}, {"type": "ephemeral", "ttl": "1h"}


def recognises(message: Json) -> bool:
    types = (string(block.get("type")) for block in blocks(message.get("content")))
    is_own = any(kind in _OWN_TYPES or kind.endswith(("tool_use", "tool_result")) for kind in types)
    return is_own or _is_directive(message)


def fault(message: Json) -> str | None:
    role = message.get("role")
    if string(role) not in _ROLES:
        return f"its `role` is {role!r:.40}, not system, user or assistant"
    for block in _of_type(message, "tool_use"):
        is_whole = string(block.get("id")) and string(block.get("name")) and isinstance(block.get("input"), dict)
        if role != "assistant" or not is_whole:
            return "a tool_use block belongs to the assistant, and needs an `id`, a `name` and an `input` object"
    for block in _of_type(message, "tool_result"):
        if role != "user" or not string(block.get("tool_use_id")):
            return "a tool_result block belongs in a user message, and needs a `tool_use_id`"
        if found := content.content_fault(block.get("content") or ""):
            return f"in a tool_result, {found}"
    return content.content_fault(message.get("content", "" if _is_directive(message) else None))


def read(message: Json) -> View:
    role, is_directive = _ROLES.get(string(message.get("role")), "user"), _is_directive(message)
    by_type: dict[str, list[Json]] = {}
    for block in blocks(message.get("content")):
        by_type.setdefault(string(block.get("type")), []).append(block)
    results = tuple(map(_result, by_type.get("tool_result", ())))
    answers = {result.call_id: result for result in map(_result, by_type.get("mcp_tool_result", ()))}
    return View(
        "tool" if results else role,
        text=content.text(message.get("content")),
        calls=tuple(map(_call, by_type.get("tool_use", ()))),
        results=results,
        hosted=tuple(
            (call, answers[call.id]) for call in map(_call, by_type.get("mcp_tool_use", ())) if call.id in answers
        ),
        server_calls=_server_calls(message) if role == "assistant" else None,
        thinking="\n".join(string(block.get("thinking")) for block in by_type.get("thinking", ())),
        material=content.material(message.get("content"), known=("tool_use", "tool_result", *_THINKING)),
        is_system_prompt=role == "system" and not is_directive,
        lasting=is_directive and message.get("clear_at") != "next_user_message",
        hides_earlier=any(block.get("content") for block in by_type.get("compaction", ())),
    )


def sendable(message: Json) -> Json | None:
    """Only the fields that a request takes, so that a whole response can be added."""
    body = message.get("content")
    kept = _cleaned(body)
    sent = {"role": message.get("role")} | ({"content": body if isinstance(body, str) else kept} if kept else {})
    if _is_directive(message):
        sent |= {key: message[key] for key in _SYSTEM_OPTIONS if message.get(key)}
    if kept or "output_config" in sent:
        return sent
    return _BLANK if message.get("role") == "user" else None


def split(message: Json) -> tuple[list[Json], Json | None]:
    results = _of_type(message, "tool_result")
    return results, _except(message, "tool_result") if results else message


def lay_out(turn: list[Json], results: list[Json], typed: list[Json], after: list[Json]) -> list[Json]:
    # Every result has to be in the message right after its call, ahead of any text.
    if results and any(_of_type(message, "tool_use") for message in turn[:-1]):
        turn = [{"role": "assistant", "content": _joined(turn)}]
    rest = [{"role": "user", "content": results + _joined(typed)}, *after] if results else typed + after
    # Some models refuse a system message in the list, and moving it to the top would change the cached prefix.
    rest = [m | {"role": "user"} if m["role"] == "system" and not _is_directive(m) else m for m in rest]
    # The notice of an empty message is only needed where the model would otherwise have nothing to answer.
    if any(message["role"] == "user" and message != _BLANK for message in rest):
        rest = [message for message in rest if message != _BLANK]
    # A system message with content has to follow the user's messages, which include the ones that everlog adds.
    return turn + sorted(rest, key=lambda message: message["role"] == "system" and "content" in message)


def missing_result(message: Json, call_id: str, text: str) -> Json:
    call = next(block for block in _of_type(message, "tool_use") if block.get("id") == call_id)
    toolset = {"toolset_name": call["toolset_name"]} if call.get("toolset_name") else {}
    return {"type": "tool_result", "tool_use_id": call_id, "content": text, "is_error": True} | toolset


def detached(messages: list[Json], ids: Collection[str]) -> list[Json]:
    """The half of such a call that is left becomes text, and the calls that it made become the model's own."""

    def detach(block: Json) -> Json:
        if _server_call_id(block) in ids:
            return _as_text(block, str)
        if block.get("type") == "text":  # A citation is valid only beside the search result that it cites.
            return content.without(block, "citations")
        return content.without(block, "caller") if _caller_id(block) in ids else block

    def is_affected(message: Json) -> bool:
        return any(
            _server_call_id(block) in ids or _caller_id(block) in ids for block in blocks(message.get("content"))
        )

    return [m | {"content": list(map(detach, m["content"]))} if is_affected(m) else m for m in messages]


def shortened(message: Json, shorten: Shorten) -> Json:
    body = message.get("content")
    if not isinstance(body, list):
        return message | {"content": shorten(body)} if body else message
    # A server call stays if it is still running, or if its result stays.
    kept_calls = {_server_call_id(block) for block in _of_type(message, *_NEVER_SHORTENED)} - {""}
    kept_calls |= (_server_calls(message) or ServerCalls()).started
    return message | {"content": [b if _server_call_id(b) in kept_calls else _shortened(b, shorten) for b in body]}


def without_thinking(message: Json) -> Json | None:
    return _except(message, *_THINKING) if _of_type(message, *_THINKING) else message


def accepts(size: int, images: Sequence[Image]) -> bool:
    """The limit of a request is 32 MB, of which the tool definitions need a little."""
    most_pixels = 8_000 if len(images) <= 20 else 2_000
    is_each_allowed = all(image.longest_side <= most_pixels and image.size <= 10 * 2**20 for image in images)
    return size <= 30_000_000 and len(images) <= 100 and is_each_allowed


def request(system: list[Json], messages: list[Json]) -> Json:
    """Two cache marks are placed, for an hour where the caller's own marks asked for that.

    The top-level one follows the end of the conversation. The one on the system prompt keeps the prompt and the
    tools cached across a compaction.
    """
    start, ids, is_long = 0, [], False
    for at, message in enumerate(messages):  # One pass, as this runs over the whole window for every request.
        body = message.get("content")
        for block in body if type(body) is list else ():
            is_long |= "cache_control" in block
            if block["type"] == "tool_use":
                ids.append(block["id"])
            elif block["type"] == "compaction" and block.get("signature"):
                start = at  # The API refuses any message before a signed summary.
    messages = messages[start:]
    if len(set(ids)) < len(ids) or _NOT_IN_AN_ID.search("".join(ids)):
        messages = _with_valid_ids(messages)
    messages = list(map(_without_cache_marks, messages)) if is_long else messages
    arguments: Json = {"messages": _trimmed(messages), "cache_control": _LONG_CACHE if is_long else _SHORT_CACHE}
    if prompt := _joined(system):
        mark = _LONG_CACHE if is_long or any("cache_control" in block for block in prompt) else _SHORT_CACHE
        *first, last = _joined(list(map(_without_cache_marks, system)))
        arguments["system"] = [*first, last | {"cache_control": mark}]
    return arguments


def tool(name: str, description: str, schema: Json) -> Json:
    return {"name": name, "description": description, "input_schema": schema}


# Reading blocks


def _of_type(message: Json, *types: str) -> list[Json]:
    return [block for block in blocks(message.get("content")) if block.get("type") in types]


def _is_directive(message: Json) -> bool:
    """A system message that means something only in its place in the list, and so is sent there as it is."""
    return message.get("role") == "system" and bool(
        message.get("clear_at") == "next_user_message"
        or message.get("output_config")
        or _of_type(message, *_TOOL_CHANGES)
    )


def _call(block: Json) -> Call:
    return Call(string(block.get("id")), string(block.get("name")), mapping(block.get("input")))


def _result(block: Json) -> Result:
    status = block.get("status")
    failed = bool(block["is_error"]) if "is_error" in block else True if status == "failed" else None
    return Result(string(block.get("tool_use_id")), content.output(block.get("content")), failed, status != "running")


def _server_calls(message: Json) -> ServerCalls | None:
    started, finished, callers = set[str](), set[str](), set[str]()
    for block in blocks(message.get("content")):
        if id := _server_call_id(block):
            (finished if "tool_use_id" in block else started).add(id)
        if id := _caller_id(block):
            callers.add(id)
    if started == finished and callers <= started:
        return None
    return ServerCalls(frozenset(started - finished), frozenset(callers - started), frozenset(finished - started))


def _server_call_id(block: Json) -> str:
    """The id of the call, if the block is a server tool's call or result."""
    is_server_block = string(block.get("type")).endswith(("_tool_use", "_tool_result"))
    return string(block.get("tool_use_id") or block.get("id")) if is_server_block else ""


def _caller_id(block: Json) -> str:
    return string(mapping(block.get("caller")).get("tool_id"))


# Changing blocks


def _except(message: Json, *types: str) -> Json | None:
    kept = [block for block in blocks(message.get("content")) if block.get("type") not in types]
    return message | {"content": kept} if kept else None


def _joined(messages: list[Json]) -> list[Json]:
    return [block for message in messages for block in blocks(message["content"])]


def _cleaned(body: object) -> list[Json]:
    """Without the empty text that the API refuses, and with only the cache marks that `request` has to see."""
    kept = []
    for block in blocks(body):
        is_long = mapping(block.get("cache_control")).get("ttl") == _LONG_CACHE["ttl"]
        sent = dict(block) if is_long else content.without(block, "cache_control")
        if block.get("type") == "tool_result":
            output = [content.without(part, "cache_control") for part in _cleaned(block.get("content"))]
            if not output and _result(block).failed:
                sent["content"] = "The call failed with no output."
            elif isinstance(block.get("content"), list):
                sent["content"] = output
        if block.get("type") != "text" or string(block.get("text")).strip():
            kept.append(sent)
    return kept


def _shortened(block: Json, shorten: Shorten) -> Json:
    kind = block.get("type")
    if kind == "tool_result" and block.get("content"):
        if _of_type(block, *_NEVER_SHORTENED):
            return block | {"content": [_shortened(part, shorten) for part in block["content"]]}
        return block | {"content": shorten(content.output(block["content"]))}
    if kind == "tool_use":
        return block | {"input": content.map_strings(block.get("input"), shorten)}
    return block if kind in ("tool_result", *_NEVER_SHORTENED) else _as_text(block, shorten)


def _as_text(block: Json, shorten: Shorten) -> Json:
    """What a server tool returned is labelled, so that it is not taken for the model's own words."""
    kind, text = block.get("type"), shorten(content.output([block]))
    is_from_speaker = kind in ("text", *content.MEDIA_TYPES)
    return {"type": "text", "text": text if is_from_speaker else wrap("result", f"{kind}\n{quoted(text)}")}


def _without_cache_marks(message: Json) -> Json:
    """A request may hold only four cache marks, so the caller's give way to those of `request`."""
    if not isinstance(message.get("content"), list):
        return message
    return message | {"content": [content.without(block, "cache_control") for block in message["content"]]}


def _trimmed(messages: list[Json]) -> list[Json]:
    """The API refuses a final assistant message that ends in white space."""
    if not messages or messages[-1]["role"] != "assistant":
        return messages
    body = messages[-1]["content"]
    if isinstance(body, str):
        body = body.rstrip()
    elif body[-1]["type"] == "text":
        body = [*body[:-1], body[-1] | {"text": body[-1]["text"].rstrip()}]
    return [*messages[:-1], messages[-1] | {"content": body}]


def _with_valid_ids(messages: list[Json]) -> list[Json]:
    """Other providers reuse call ids, and put characters in them that this API refuses.

    A call's new id depends only on the calls before it, so a request still only grows at its end.
    """
    uses: Counter[str] = Counter()
    unanswered: dict[str, deque[str]] = {}
    latest: dict[str, str] = {}

    def renamed(block: Json) -> Json:
        if block["type"] == "tool_use":
            new = _NOT_IN_AN_ID.sub("_", block["id"])
            while uses[new]:
                uses[new] += 1
                new = f"{new}_{uses[new]}"
            uses[new], latest[block["id"]] = 1, new
            unanswered.setdefault(block["id"], deque()).append(new)
            return block | {"id": new}
        if block["type"] == "tool_result" and (old := block["tool_use_id"]) in latest:
            return block | {"tool_use_id": unanswered[old].popleft() if unanswered[old] else latest[old]}
        return block

    return [
        m | {"content": list(map(renamed, m["content"]))} if isinstance(m.get("content"), list) else m for m in messages
    ]
