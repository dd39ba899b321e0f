"""Whatever the providers' SDKs return can be added, and goes back out through the same SDK."""

import json
import types
import typing
from datetime import date, datetime

import anthropic
import httpx2
import openai
import pydantic
import pytest
from anthropic.types.beta import BetaContentBlock, BetaMessage
from openai.types.responses import Response, ResponseInputItemParam, ResponseOutputItem

from everlog import EverlogError
from tests.support import rules, talk

TEXT = '{"day": "2026-03-01"}'
CHAT_CALL = {"id": "c1", "type": "function", "function": {"name": "Booking", "arguments": TEXT}}
CHAT = {"id": "r", "object": "chat.completion", "created": 0, "model": "m"}
ITEMS = [
    {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"},
    {
        "type": "message",
        "id": "msg_1",
        "role": "assistant",
        "status": "completed",
        "content": [{"type": "output_text", "text": TEXT, "annotations": []}],
    },
    {"type": "function_call", "id": "fc_1", "call_id": "c1", "name": "Booking", "arguments": TEXT, "async": False},
]
RESPONSE = {"id": "r", "object": "response", "created_at": 0, "model": "m", "status": "completed", "output": ITEMS}
BLOCKS = [{"type": "text", "text": TEXT}, {"type": "tool_use", "id": "c1", "name": "Booking", "input": {"day": None}}]
MESSAGE = {
    "id": "r",
    "type": "message",
    "role": "assistant",
    "model": "m",
    "content": BLOCKS,
    "stop_reason": "tool_use",
    "container": {"id": "box", "expires_at": "2026-03-01T09:30:00Z"},
    "usage": {"input_tokens": 20, "output_tokens": 9},
    "not_invented_yet": {"a": [1]},
}
REPLIES = {
    "openai": CHAT
    | {
        "choices": [
            {
                "index": 0,
                "finish_reason": "tool_calls",
                "message": {"role": "assistant", "content": TEXT, "refusal": None, "tool_calls": [CHAT_CALL]},
            }
        ]
    },
    "responses": RESPONSE,
    "anthropic": MESSAGE,
}
STREAMS = {
    "openai": [
        CHAT | {"object": "chat.completion.chunk", "choices": [{"index": 0, "delta": delta, "finish_reason": end}]}
        for delta, end in [
            ({"role": "assistant", "content": TEXT}, None),
            ({"tool_calls": [CHAT_CALL | {"index": 0}]}, "tool_calls"),
        ]
    ],
    "responses": [
        {"type": "response.created", "sequence_number": 0, "response": RESPONSE | {"output": []}},
        {"type": "response.completed", "sequence_number": 1, "response": RESPONSE},
    ],
    "anthropic": [
        {"type": "message_start", "message": MESSAGE | {"content": []}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": TEXT}},
        {"type": "content_block_stop", "index": 0},
        {"type": "content_block_start", "index": 1, "content_block": BLOCKS[1] | {"input": {}}},
        {
            "type": "content_block_delta",
            "index": 1,
            "delta": {"type": "input_json_delta", "partial_json": '{"day": null}'},
        },
        {"type": "content_block_stop", "index": 1},
        {"type": "message_stop"},
    ],
}


class Booking(pydantic.BaseModel):
    day: date


def ask(format, way, request, bodies):
    """The SDK's whole response to `request`. `way` is create, parse or stream."""

    def answer(sent):
        bodies.append(json.loads(sent.content))
        if way != "stream":
            return httpx2.Response(200, json=REPLIES[format])
        lines = (f"event: {e.get('type')}\n" * ("type" in e) + f"data: {json.dumps(e)}\n\n" for e in STREAMS[format])
        return httpx2.Response(200, text="".join(lines), headers={"content-type": "text/event-stream"})

    options = {"api_key": "made-up", "http_client": httpx2.Client(transport=httpx2.MockTransport(answer))}
    tools = [openai.pydantic_function_tool(Booking)]
    with (anthropic.Anthropic if format == "anthropic" else openai.OpenAI)(**options) as client:
        if format == "anthropic":
            api, always, parsed, final = client.messages, {"max_tokens": 9}, {"output_format": Booking}, "message"
        elif format == "openai":
            api, always, final = client.chat.completions, {}, "completion"
            parsed = {"response_format": Booking, "tools": tools}
        else:
            api, always, parsed, final = client.responses, {}, {"text_format": Booking, "tools": tools}, "response"
        reply = getattr(api, way)(model="m", **request, **always, **({} if way == "create" else parsed))
        if way != "stream":
            return reply
        with reply as stream:
            return getattr(stream, f"get_final_{final}")()


def members_of(format, response):
    if format == "anthropic":
        return [{"role": "assistant", "content": response.content}]
    return response.output if format == "responses" else [response.choices[0].message]


@pytest.mark.parametrize("format", rules.FORMATS)
@pytest.mark.parametrize("way", ["create", "parse", "stream"])
@pytest.mark.parametrize("given", ["to add", "to extend", "in a list", "as its members"])
def test_a_reply_is_added_and_sent_back(memory, format, way, given):
    session, bodies = memory.session("s", format=format), []
    session.add(talk.user("Book caf\udce9."))
    response = ask(format, way, session.request(), bodies)

    if given == "to add":
        refs = [session.add(response)]
    else:
        lists = {"to extend": response, "in a list": [response], "as its members": members_of(format, response)}
        refs = session.extend(lists[given])
    session.extend(talk.results(format, ("c1", "Booked.")))
    ask(format, way, session.request(), bodies)

    sent = bodies[-1].get("messages") or bodies[-1]["input"]
    rules.check(sent, format)
    assert refs[-1] == f"s#{len(sent) - 1}"
    assert "parsed" not in json.dumps(session.messages())
    if format == "openai":
        assert (sent[1]["content"], sent[1]["tool_calls"][0]["function"]) == (TEXT, CHAT_CALL["function"])
    else:
        assert sent[1:-1] == (ITEMS if format == "responses" else [{"role": "assistant", "content": BLOCKS}])


@pytest.mark.parametrize(
    ("response", "remedy"),
    [
        (REPLIES["openai"] | {"choices": REPLIES["openai"]["choices"] * 2}, "2 choices.*one that you use"),
        (STREAMS["openai"][0], "piece of a stream.*final"),
        (STREAMS["responses"][1], "piece of a stream.*final"),
        (STREAMS["anthropic"][2], "piece of a stream.*final"),
        (RESPONSE | {"output": []}, "no output.*`status`"),
        (RESPONSE, 'format="responses"'),
    ],
)
def test_a_response_that_is_not_one_reply_of_the_sessions_format_is_refused(memory, response, remedy):
    with pytest.raises(EverlogError, match=remedy):
        memory.session("s").add(response)


def example(kind):
    """A value of an SDK's type, with every field set."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is typing.Literal:
        return arguments[0]
    if origin in (typing.Annotated, typing.Union, types.UnionType):
        return example(arguments[0])
    if origin is list:
        return [example(arguments[0])]
    if isinstance(kind, type) and issubclass(kind, pydantic.BaseModel):
        kind.model_rebuild()
        return {field.alias or name: example(field.annotation) for name, field in kind.model_fields.items()}
    return {str: "x", int: 1, float: 1.5, bool: False, datetime: "2026-03-01T09:30:00Z"}.get(kind, {"key": "x"})


def variants(union):
    found = typing.get_args(union)
    return [kind for each in found for kind in variants(each)] if found else [union] * isinstance(union, type)


def input_types(item):
    """The field types of each of the SDK's input items that has the type of `item`."""
    hints = (typing.get_type_hints(kind, include_extras=True) for kind in variants(ResponseInputItemParam))
    return [fields for fields in hints if f"'{item['type']}'" in str(fields["type"])]


@pytest.mark.parametrize("kind", variants(ResponseOutputItem), ids=lambda kind: kind.__name__)
def test_every_responses_item_is_added_and_what_answers_it_has_the_sdks_type(memory, kind):
    item = {key: value for key, value in example(kind).items() if key != "caller"}
    session = memory.session("s", format="responses")
    session.add(talk.user("Go."))
    session.add(Response.construct(**RESPONSE | {"output": [item]}))
    session.add(talk.user("And?"))

    assert session.messages()[1] == item
    for sent in session.context():
        if sent.get("type") and not sent.items() <= item.items():
            required = [{key for key, hint in each.items() if "Required" in str(hint)} for each in input_types(sent)]
            assert any(keys <= sent.keys() for keys in required), sent
        assert "created_by" not in sent


@pytest.mark.parametrize("kind", variants(BetaContentBlock), ids=lambda kind: kind.__name__)
def test_every_anthropic_block_is_added_and_outlasts_a_compaction(memory, kind):
    block = example(kind)
    session = memory.session("s", format="anthropic", window=3_000)
    session.add(talk.user("Go."))
    session.add(BetaMessage.construct(**example(BetaMessage) | {"content": [block]}))
    session.add(talk.user("And?"))

    assert session.messages()[1]["content"] == [block]
    rules.check(session.context(), "anthropic")
    session.compact()
    rules.check(session.context(), "anthropic")


def test_usage_that_sums_a_server_tools_loop_gives_the_size_of_the_request(memory):
    session = memory.session("s", format="anthropic")
    session.add(talk.user("Go. " * 4_000))
    session.context()
    loop = [{"type": "message", "input_tokens": tokens, "output_tokens": 9} for tokens in (10_000, 10_500, 11_000)]
    usage = {"input_tokens": 31_500, "output_tokens": 27, "iterations": loop}

    session.report_usage(BetaMessage.construct(**MESSAGE | {"usage": usage}).usage)

    assert session.status().tokens == 10_000
