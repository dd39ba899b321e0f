"""What the model gets, and what the client gets, with the real SDKs."""

import json
from itertools import pairwise

import anthropic
import openai
import pytest

from everlog import formats
from everlog.server.proxy.apis import ChatApi
from everlog.server.proxy.exchange import MOST_LOOKUPS
from tests.proxy.harness import Program
from tests.proxy.upstream import Refuse, Say, history
from tests.support import rules, talk

each_api = pytest.mark.parametrize("format", rules.FORMATS)
each_way = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
READ, GET = ("read", {"path": "a.py"}), ("memory_get", {"ref": "old#1"})
FAILED = (anthropic.APIError, openai.APIError)


def only_grew(requests):
    return [history(new)[: len(history(old))] == history(old) for old, new in pairwise(requests)]


def work(client, upstream, steps):
    upstream.script += [Say("Reading.", [("read", {"path": f"part{n}.py"})]) for n in range(steps)]
    client.say("Read every part.")
    for n in range(steps):
        client.answer(talk.listing(f"part{n}", 25))


@each_api
@each_way
def test_a_long_run_fits_with_its_tools_and_reply_and_is_logged_once(start, upstream, memory, format, stream):
    memory.remember("Prices are in euros.", pin=True)
    limit = {"max_output_tokens" if format == "responses" else "max_tokens": 1_500}
    client = Program(start(window=5_000), format, stream=stream, **limit)
    upstream.window = 3_500
    work(client, upstream, 9)

    assert upstream.refusals == [] and "Prices are in euros." in json.dumps(upstream.last)
    [session] = (memory.session(each.id) for each in memory.sessions())
    assert [formats.text_of(formats.read(m)) for m in session.messages()] == [
        formats.text_of(formats.read(m)) for m in client.history
    ]
    assert 0 < only_grew(upstream.requests).count(False) == session.status().compactions


@each_api
@each_way
def test_the_model_follows_refs_unseen_and_later_requests_only_grow(program, upstream, memory, said, format, stream):
    memory.session("old").add(talk.user("The port is 7741."))
    client = program(format, stream=stream, session="s")
    search = ("memory_search", {"query": "port"})
    upstream.script += [Say("One moment. ", [search]), Say(None, [GET]), Say("It is 7741.")]
    assert client.say("Which?") == "One moment. " * stream + "It is 7741."
    assert "The port is 7741." in json.dumps(upstream.last[-1])

    upstream.script += [Say(None, [GET, READ, search, READ])]
    client.say("Read it twice.")
    assert [(call.name, call.arguments) for call in client.calls] == [READ, READ]
    assert "memory_" not in f"{client.events} {client.reply} {client.history}"
    client.answer("x = 1")
    client.say("Thanks.")

    assert upstream.refusals == [] and all(only_grew(upstream.requests))
    assert len({json.dumps(request["tools"]) for request in upstream.requests}) == 1
    assert said("s") == ["Which?", "One moment. ", "It is 7741.", "Read it twice.", "Fine.", "Thanks.", "Fine."]


def test_a_stream_of_several_calls_is_numbered_as_one(program, upstream):
    upstream.script += [Say("One moment.", [GET]), Say("Here.", [READ])]
    client = program("responses")
    events = list(client.sdk.responses.create(model="m", input="Which?", stream=True))
    assert [event.sequence_number for event in events] == list(range(len(events)))
    done = [event for event in events if event.type == "response.output_item.done"]
    assert [event.output_index for event in done] == list(range(5))
    assert events[-1].response.output == [event.item for event in done]


def test_a_lookup_stays_unseen_in_a_stream_that_does_not_number_its_items(program, upstream, said):
    upstream.dialect = "llama.cpp"
    upstream.script += [Say("One moment.", [GET]), Say("Here.")]
    events = list(program("responses").sdk.responses.create(model="m", input="Which?", stream=True))
    assert not any("function_call" in event.to_json(warnings=False) for event in events)
    assert said() == [["Which?", "One moment.", "Here."]]


@pytest.mark.parametrize("format", ["openai", "responses"])
def test_a_lookup_that_the_reply_limit_cut_short_goes_back_as_json(program, upstream, format):
    upstream.script += [Say(None, [("memory_search", {"query": "Lisbon"})], is_cut_short=True)]
    assert program(format).say("Which?") == "Fine."
    call = upstream.last[-2]["tool_calls"][0]["function"] if format == "openai" else upstream.last[-2]
    assert json.loads(call["arguments"]) == {"input": '{"query"'}


@each_api
def test_lookups_are_bounded(program, upstream, format):
    upstream.script += [lambda body: Say() if "none" in str(body.get("tool_choice")) else Say(None, [GET])] * 20
    assert program(format).say("Which?") == "Fine." and len(upstream.requests) == MOST_LOOKUPS + 1

    upstream.script = type(upstream.script)([Say(None, [GET])] * 20)
    with pytest.raises(FAILED, match="--no-tools"):
        program(format, retries=2).say("Which?")
    assert len(upstream.requests) == 2 * (MOST_LOOKUPS + 1)


def test_a_client_that_demands_a_call_is_not_left_without_one_by_the_bound(program, upstream):
    upstream.script += [*[Say(None, [GET])] * MOST_LOOKUPS, Say(None, [READ])]
    (client := program("openai", tool_choice="required")).say("Which?")
    assert upstream.requests[-1]["tool_choice"] == "required" and client.calls[0].name == "read"


def test_a_model_that_refuses_the_memory_tools_is_asked_without_them(program, upstream, said):
    refusal = Refuse(400, {"error": {"message": "Cannot use custom grammar constraints with tools."}})
    upstream.script += [lambda body: refusal if body.get("tools") else Say()] * 4
    client = program("openai", tools=openai.omit)
    assert [client.say("Hi"), client.say("And?")] == ["Fine."] * 2 and said() == [["Hi", "Fine.", "And?", "Fine."]]
    assert ["tools" in request for request in upstream.requests] == [True, False, False]
    with pytest.raises(FAILED, match="grammar"):
        program("openai").say("These tools are mine.")


@each_api
def test_a_model_whose_roles_must_alternate_gets_the_notes_in_the_users_message(program, upstream, memory, format):
    def strict(body):
        is_repeated = any(a.get("role") == b.get("role") == "user" for a, b in pairwise(history(body)))
        return Refuse(500, {"error": {"message": "Conversation roles must alternate"}}) if is_repeated else Say()

    memory.remember("Prices are in euros.", pin=True)
    upstream.script += [strict] * 3
    client = program(format)
    client.say([{"type": "input_text", "text": "Hi"}] if format == "responses" else "Hi")
    client.say("And?")
    assert only_grew(upstream.requests) == [False, True] and "euros" in json.dumps(upstream.last)


def test_no_tools_are_added_when_turned_off_or_when_the_client_has_its_own(start, program, upstream):
    Program(start(has_tools=False), "openai").say("Hi")
    assert [tool["function"]["name"] for tool in upstream.requests[-1]["tools"]] == ["read"]

    own = [formats.named("openai").tool("memory_get", "Mine.", {})]
    upstream.script += [Say(None, [GET])]
    (client := program("openai", tools=own)).say("Hi")
    assert upstream.requests[-1]["tools"] == own and client.calls[0].name == "memory_get"


@each_api
@each_way
def test_an_overflow_is_met_with_one_compaction(program, upstream, format, stream):
    client = program(format, stream=stream)
    work(client, upstream, 5)
    upstream.window = rules.size(upstream.last)
    assert client.say("Go on.") == "Fine." and len(upstream.refusals) == 1

    upstream.window = 10
    with pytest.raises(FAILED, match=r"too long|Long."):
        client.say("And on.")
    assert len(upstream.refusals) == 3


@pytest.mark.parametrize(("format", "refusals"), [("anthropic", 1), ("openai", 2)], ids=["stated", "unstated"])
def test_a_model_with_far_less_room_than_the_window_still_answers(program, upstream, format, refusals):
    upstream.window = 3_000
    work(program(format), upstream, 9)
    assert len(upstream.requests) == 10 and 1 <= len(upstream.refusals) <= refusals


def test_an_overflow_corrects_a_count_that_was_far_too_low(start, upstream):
    upstream.scale, upstream.window = 2.5, 5_000
    client = Program(start(window=5_000), "anthropic")
    client.history = [talk.user("Go.")]
    for n in range(9):
        client.history += talk.step("anthropic", *READ, talk.listing(f"part{n}", 25))
    assert client.ask() == "Fine." and len(upstream.refusals) == 1


def test_an_overflow_that_arrives_inside_a_stream_is_met_too(program, upstream):
    client = program("responses", stream=True)
    work(client, upstream, 5)
    upstream.script += [
        Refuse(200, {"type": "response.failed", "response": {"error": {"code": "context_length_exceeded"}}})
    ]
    assert client.say("Go on.") == "Fine." and only_grew(upstream.requests)[-1] is False


@each_way
def test_the_providers_count_corrects_ours(start, upstream, stream):
    upstream.scale, upstream.window = 1.4, 5_000
    work(Program(start(window=5_000), "anthropic", stream=stream), upstream, 9)
    assert upstream.refusals == [] and not all(only_grew(upstream.requests))


@pytest.mark.parametrize("dialect", ["gemini", "router"])
@each_way
def test_signatures_of_other_providers_come_back_though_the_client_drops_them(start, upstream, dialect, stream):
    http, messages, upstream.dialect = start(window=3_000), [talk.user("Go.")], dialect
    for n in range(7):
        upstream.script += [Say(None, [GET]), Say(None, [GET, READ])]
        reply = http.post("/v1/chat/completions", json={"model": "m", "messages": messages, "stream": stream})
        id = f"call_{2 * n + 2}_1"
        assert id in reply.text and "memory_get" not in reply.text
        messages += talk.step("openai", *READ, talk.listing(f"part{n}", 25), id=id)
    assert upstream.refusals == [] and not all(only_grew(upstream.requests))
    assert sum("seal" in json.dumps(request) for request in upstream.requests) > 6


@each_way
def test_a_step_whose_signed_call_was_hidden_is_valid_for_gemini_in_another_session(program, upstream, stream):
    upstream.dialect = "gemini"
    upstream.script += [Say(None, [GET, READ, READ])]
    sdk, messages = program("openai").sdk, [talk.user("Go.")]
    reply = sdk.chat.completions.create(model="m", messages=messages, stream=stream)
    said = (
        next(c.choices[0].delta for c in reply if c.choices[0].delta.tool_calls) if stream else reply.choices[0].message
    )
    calls = [call.model_dump(exclude_none=True) for call in said.tool_calls]
    messages += [{"role": "assistant", "tool_calls": calls}, *talk.results("openai", *((c["id"], "x") for c in calls))]
    program("openai", session="copy").sdk.chat.completions.create(model="m", messages=messages)
    assert upstream.refusals == [] and ["extra_content" in call for call in calls] == [True, False]


def test_streamed_calls_with_no_index_and_empty_ids_stay_apart():
    calls = [{"id": "", "type": "function", "function": {"name": name, "arguments": "{}"}} for name in ("a", "b")]
    (api := ChatApi()).begin()
    for call in calls:
        api.take({"choices": [{"delta": {"tool_calls": [call]}}]})
    assert api.said()[0]["tool_calls"] == calls


def test_thinking_from_before_the_proxy_is_logged_but_not_sent(program, upstream, memory):
    client = program("anthropic", session="s")
    client.history = [talk.user("Go."), *talk.step("anthropic", *READ, "x = 1", think=True)]
    client.ask()
    client.say("And?")
    assert upstream.refusals == [] and all(only_grew(upstream.requests))
    assert memory.session("s").messages() == client.history


def test_thinking_that_a_new_system_prompt_made_stale_is_dropped(program, upstream):
    client = program("anthropic")
    client.say("Hi")
    client.options["system"] = "It is Tuesday."
    assert client.say("And?") == "Fine." and upstream.requests[-1]["system"] == "It is Tuesday."


def test_cache_marks_stay_within_four_and_are_not_added_unasked(program, upstream):
    marked = [{"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral", "ttl": "1h"}}]
    program("anthropic", system=marked * 3).say(marked)
    assert upstream.requests[-1]["system"] == marked * 3
    assert upstream.requests[-1]["cache_control"] == marked[0]["cache_control"]
    program("anthropic").say("Hi")
    assert "cache_control" not in json.dumps(upstream.requests[-1])


def test_a_reply_that_the_client_begins_stays_last(program, upstream, memory, said):
    memory.remember("Prices are in euros.", pin=True)
    client = program("openai", session="s")
    client.history = [talk.user("Price?"), {"role": "assistant", "content": "It is "}]
    client.ask()
    assert upstream.last[-1] == client.history[1] and "euros" in json.dumps(upstream.last)
    client.history[1:] = [{"role": "assistant", "content": "It is Fine."}]
    client.say("Thanks.")
    assert all(only_grew(upstream.requests)) and said("s") == ["Price?", "It is ", "Fine.", "Thanks.", "Fine."]
