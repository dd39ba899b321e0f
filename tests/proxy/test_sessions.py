"""Which session a request goes to, and that its log stays true."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from everlog import formats
from everlog.admin import AdminMemory
from everlog.server.proxy.conversation import ClientHistory
from everlog.server.proxy.sessions import SessionHint, Sessions
from tests.proxy.harness import Program
from tests.proxy.upstream import Refuse, Say
from tests.support import rules, talk

each_api = pytest.mark.parametrize("format", rules.FORMATS)
named_or_not = pytest.mark.parametrize("session", ["s", None])
BUSY = Refuse(529, {"error": {"message": "Busy."}}, {"retry-after-ms": "1"})


def chat(*questions):
    return [text for question in questions for text in (question, "Fine.")]


@each_api
def test_conversations_that_open_alike_are_never_mixed(program, upstream, said, format):
    ann, bob = program(format), program(format)
    for words in [("Hi", "Hi"), ("Well?", "Well?"), ("apple", "birch"), ("ok", "ok"), ("ok", "ok"), ("ok", "ok")]:
        for client, text, other in zip((ann, bob), words, ("birch", "apple"), strict=True):
            client.say(text)
            assert other not in json.dumps(upstream.last)
    assert said() == [chat("Hi", "Well?", word, "ok", "ok", "ok") for word in ("apple", "birch")]
    assert upstream.refusals == []


def test_an_opening_with_a_greeting_takes_back_no_other_conversations_reply(program, upstream, said):
    upstream.script += [Say("For Ann."), Say("For Bob.")]
    for client in (program("openai"), program("openai")):
        client.history = [{"role": "assistant", "content": "Welcome."}]
        client.say("Hi")
    assert said() == [["Welcome.", "Hi", "For Ann."], ["Welcome.", "Hi", "For Bob."]]


def test_conversations_that_end_alike_are_never_mixed(program, upstream, said):
    ann, bob, eve = (program("openai") for _ in range(3))
    for client, texts in [(bob, ["ok", "yes"]), (ann, ["apple", "ok", "yes"]), (bob, ["birch"])]:
        for text in texts:
            client.say(text)
    assert "apple" not in json.dumps(upstream.last)

    for text in ("elder", "ok", "yes"):
        eve.say(text)
    ann.history = ann.history[-4:]
    ann.say("Whose am I?")
    assert chat("ok", "yes", "Whose am I?") in said() and "elder" not in json.dumps(upstream.last)


def test_a_new_conversation_opens_none_of_those_that_began_alike(memory, location):
    for number in range(3):
        memory.session(f"chat-{number:012}", format="openai").extend([talk.user("Hi"), *talk.turn("openai", "Fine.")])
    with AdminMemory(location) as own:
        sessions = Sessions(own)
        with sessions.claimed(SessionHint(), ClientHistory(format=formats.openai, messages=[talk.user("Hi")])) as found:
            assert list(own._sessions) == [found.session.id]


def test_a_history_that_branches_with_no_name_leaves_both_branches_whole(program, said):
    ann, bob = program("openai"), program("openai")
    ann.say("Hi")
    bob.history = list(ann.history)
    for client, text in [(ann, "apple"), (bob, "birch")] * 2:
        client.say(text)
    assert said() == [chat("Hi", "apple", "apple"), chat("Hi", "birch", "birch")]


def test_the_same_words_about_another_image_are_another_conversation(program, upstream):
    def shown(url):
        return talk.user([{"type": "text", "text": "What is it?"}, {"type": "image_url", "image_url": {"url": url}}])

    client = program("openai")
    client.say(shown("https://a.example/cat.png")["content"])
    client.history[0] = shown("https://a.example/dog.png")
    client.say("Sure?")
    assert upstream.last[1] == client.history[0]


@each_api
def test_a_conversation_with_no_name_goes_on_after_a_restart(start, upstream, said, format):
    upstream.script += [Say(None, [("memory_search", {"query": "x"})])]
    (before := Program(start(), format)).say("Hi")
    after, sent = Program(start(), format), upstream.last
    after.history = before.history
    after.say("And?")
    assert said() == [chat("Hi", "And?")] and upstream.last[: len(sent)] == sent


@each_api
def test_an_edit_rewinds_a_named_session(program, upstream, said, format):
    client = program(format, session="s")
    client.say("one")
    kept = list(client.history)
    client.say("two")
    client.say("three")
    client.history = kept
    client.say("deux")
    assert said() == [chat("one", "deux")] and "two" not in json.dumps(upstream.last) and upstream.refusals == []


@each_api
@named_or_not
def test_retries_and_a_regenerated_turn_are_logged_once(program, upstream, said, format, session):
    client = program(format, session=session, retries=2)
    upstream.script += [BUSY, BUSY, Say(), BUSY, Say("First try."), Say("Second try.")]
    client.say("one")
    asked = [*client.history, talk.user("two")]
    for _ in range(2):
        client.history = list(asked)
        client.ask()
    client.say("three")
    assert said() == [["one", "Fine.", "two", "Second try.", "three", "Fine."]]


@named_or_not
def test_a_client_may_send_only_its_latest_messages(program, upstream, said, session):
    client = program("openai", session=session)
    for n in range(5):
        client.history = client.history[-4:]
        client.say(f"question {n}")
    assert said() == [chat(*(f"question {n}" for n in range(5)))] and "question 0" in json.dumps(upstream.last)


@named_or_not
def test_erased_words_are_not_logged_or_sent_again(program, upstream, memory, said, session):
    client = program("openai", session=session)
    client.say("Hi")
    client.say("My PIN is 7741.")
    memory.erase("7741")
    client.say("And?")
    assert said() == [chat("Hi", "My PIN is [erased].", "And?")] and "7741" not in json.dumps(upstream.last)


@each_api
def test_side_requests_leave_the_conversation_alone(program, upstream, memory, said, format):
    main, title, fork = (program(format, session="s") for _ in range(3))
    main.say("one")
    title.say("Write a title.")
    has_begun, may_end = threading.Event(), threading.Event()
    upstream.script += [Say(midway=lambda _: has_begun.set() or not may_end.wait(60))]
    fork.history = list(main.history)
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(main.say, "two")
        assert has_begun.wait(60)
        fork.say("Suggest a prompt.")
        may_end.set()
        slow.result()
    main.say("three")
    assert said() == [chat("Write a title."), chat("one", "Suggest a prompt."), chat("one", "two", "three")]
    assert said("s") == chat("one", "two", "three") and upstream.refusals == []
    assert [each.id for each in memory.sessions()] == ["s"]


def test_a_coding_clients_ids_name_its_session_and_its_own_compaction_abandons_nothing(program, memory, said):
    ids = {"session-id": "abc", "thread-id": "abc"}
    main, helper = program("responses", headers=ids), program("responses", headers=ids | {"thread-id": "t2"})
    for text in ("one", "two", "three"):
        main.say(text)
    helper.say("Look around.")
    main.history = [main.history[0], talk.user("A summary.")]
    main.say("four")
    main.say("five")
    assert said("abc-proxy") == chat("one", "two", "three") and ["one", "A summary.", *chat("four", "five")] in said()
    assert said("abc-proxy-agent-t2") == chat("Look around.")
    assert [hit.role for hit in memory.search("Look around.", exact=True)] != ["user"]


def test_a_coding_clients_request_for_a_title_does_not_take_the_session(program, memory, said):
    ids = {"x-claude-code-session-id": "abc"}
    program("anthropic", headers=ids, tools=[]).say("Write a title.")
    program("anthropic", headers=ids).say("one")
    assert said("abc-proxy") == chat("one") and [each.id for each in memory.sessions()] == ["abc-proxy"]


def test_a_named_conversation_may_move_to_another_api(program, said):
    (before := program("openai", session="s")).say("one")
    after = program("anthropic", session="s")
    after.history = [talk.user("one"), {"role": "assistant", "content": "Fine."}]
    after.say("two")
    before.say("deux")
    assert said() == [chat("one", "deux"), chat("one", "two")]


@named_or_not
@pytest.mark.parametrize("stream", [False, True])
def test_a_history_that_openai_holds_passes_through_and_is_logged(program, upstream, said, session, stream):
    def ask(input, **options):
        reply = sdk.responses.create(model="m", input=input, stream=stream, **options)
        return list(reply)[-1].response if stream else reply

    sdk = program("responses", session=session, retries=1).sdk
    lookup = ("memory_get", {"ref": "#1"})
    upstream.script += [Say(None, [lookup]), Say(None, [lookup, ("read", {})]), BUSY]
    first = ask("one")
    result = talk.results("responses", (first.output[-1].call_id, "x = 1"))
    second = ask(result, previous_response_id=first.id)
    assert [item["call_id"] for item in upstream.last] == ["call_2_0", "call_2_1"]
    assert upstream.requests[-1]["previous_response_id"] == "reply_2"
    ask("two", previous_response_id=second.id)
    assert upstream.requests[-1] == {"model": "m", "input": "two", "stream": stream, "previous_response_id": second.id}
    assert said() == [chat("one", "two")]


def test_a_conversation_or_a_thread_that_the_provider_holds_is_one_session(program, http, said):
    for text in ("yes", "yes"):
        program("responses").sdk.responses.create(model="m", input=text, conversation="conv_1")
    assert said("conv_1") == chat("yes", "yes")

    thread = {"type": "create"}
    for text in ("one", "two"):
        reply = http.post("/v1/messages", json={"model": "m", "messages": [talk.user(text)], "thread": thread})
        thread = {"type": "continue", "previous_message_id": reply.json()["id"]}
    assert said(reply.headers["x-everlog-session"]) == chat("one", "two")


def test_a_reply_is_not_logged_behind_what_another_program_added_meanwhile(program, upstream, memory, said):
    upstream.script += [Say(midway=lambda _: not memory.session("s").add(talk.user("Other.")))]
    with pytest.raises(openai.ConflictError, match="Another program"):
        program("openai", session="s").say("one")
    assert said("s") == ["one", "Other."]
