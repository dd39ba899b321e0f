"""The rules of Anthropic's API that the other formats do not have."""

import base64
import json
import random
import struct

import pytest

from everlog import Memory
from tests.support import rules, talk


@pytest.fixture
def session(memory):
    return memory.session("s", format="anthropic", window=4_000)


def model(*blocks):
    return {"role": "assistant", "content": list(blocks)}


def text(words):
    return {"type": "text", "text": words}


def call(id, **more):
    return {"type": "tool_use", "id": id, "name": "read", "input": {}} | more


def result(id, content="Done.", **more):
    return talk.user([{"type": "tool_result", "tool_use_id": id, "content": content} | more])


def run(id):
    return {"type": "server_tool_use", "id": id, "name": "code_execution", "input": {"code": "print(read())"}}


def ran(id, output="41"):
    content = {"type": "code_execution_result", "stdout": output, "stderr": "", "return_code": 0, "content": []}
    return {"type": "code_execution_tool_result", "tool_use_id": id, "content": content}


def by(id):
    return {"type": "code_execution_20260120", "tool_id": id}


def screenshot(width, height, size=100):
    png = b"\x89PNG\r\n\x1a\n" + struct.pack(">I4sII", 13, b"IHDR", width, height) + bytes(size)
    data = base64.b64encode(png).decode()
    return {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}


def valid(session):
    rules.check(context := session.context(), "anthropic")
    return context


@pytest.mark.parametrize(
    "turn",
    [
        [model(run("p"), call("a")), result("a")],
        [model(run("p"), call("a", caller=by("p"))), result("a")],
        [model(run("p"))],
    ],
    ids=["beside a call", "calling a tool", "paused"],
)
def test_a_new_note_waits_until_the_server_tool_has_finished(memory, session, turn):
    session.add(talk.user("Go."))
    session.context()
    session.extend(turn)
    memory.remember("Prices are in euros.", pin=True)
    assert valid(session) == session.messages()

    session.extend([model(ran("p"), text("It is 41.")), talk.user("Thanks.")])
    assert "Prices are in euros." in rules.text(valid(session)[-1])


def test_a_server_call_that_the_user_interrupts_is_sent_as_text(session):
    thinking = {"type": "thinking", "thinking": "Hm.", "signature": "signed"}
    session.extend(
        [talk.user("Go."), model(run("p"), thinking, call("a", caller=by("p"))), result("a"), talk.user("Stop.")]
    )
    context = valid(session)
    assert "print(read())" in rules.text(context) and "Hm." not in rules.text(context)
    assert context[-1] == talk.user("Stop.") and session.context() == context


def test_a_compaction_keeps_the_start_of_a_program_that_is_still_running(session):
    session.add(talk.user("Go."))
    talk.work(session, "anthropic", 3)
    session.extend([model(run("p"), call("c0", caller=by("p"))), result("c0", talk.listing("c0", 30))])
    for n in range(1, 8):
        session.extend([model(call(f"c{n}", caller=by("p"))), result(f"c{n}", talk.listing(f"c{n}", 30))])
        assert valid(session)[-2] == model(call(f"c{n}", caller=by("p")))
    assert session.status().compactions


@pytest.mark.parametrize("seed", range(8))
def test_server_calls_stay_paired_through_compactions_interruptions_and_restarts(location, seed):
    rng, running, previous, cycle = random.Random(seed), None, [], 0
    window = rng.choice([1_000, 4_000])
    with Memory(location) as memory:
        session = memory.session("s", format="anthropic", window=window)
        session.add(talk.user("Go."))
        for n in range(30):
            blocks = []
            if running and rng.random() < 0.6:
                blocks, running = [ran(running, talk.listing("out", rng.choice([1, 20, 300])))], None
            if not running and rng.random() < 0.8:
                blocks.append(run(running := f"p{n}"))
            session.add(model(*blocks, call(f"c{n}", **({"caller": by(running)} if running else {}))))
            session.add(result(f"c{n}", talk.listing(f"c{n}", rng.choice([1, 20]))))
            if rng.random() < 0.15:
                session.add(talk.user("Try something else."))
                running = None
            context = valid(session)
            assert rules.size(context) <= window
            assert context[: len(previous)] == previous or session.status().compactions > cycle
            previous, cycle = context, session.status().compactions
        with Memory(location) as restarted:
            assert restarted.session("s").context() == previous


@pytest.mark.parametrize(
    ("image", "count", "most"),
    [((2_560, 1_440), 25, 20), ((64, 64), 110, 100), ((800, 600, 3_000_000), 9, 7), ((9_000, 10), 1, 0)],
    ids=["many large", "very many", "too many bytes", "too wide"],
)
def test_images_stay_within_the_limits_of_a_request(memory, image, count, most):
    session = memory.session("s", format="anthropic", window=200_000)
    session.add(talk.user("Go."))
    for n in range(count):
        session.extend([model(call(f"c{n}")), result(f"c{n}", [screenshot(*image)])])
        shown = [
            part for m in session.context() for b in rules.blocks(m, "tool_result") for part in rules.blocks(b, "image")
        ]
        assert min(1, most) <= len(shown) <= most
    assert session.status().compactions == 1
    assert most or "attachment left out; it is stored in s#3" in rules.text(session.context())


@pytest.mark.parametrize(
    "image", [screenshot(2_560, 1_440), {"type": "image", "source": {"type": "url", "url": "a.png"}}]
)
def test_a_large_image_costs_what_the_newer_models_charge(session, image):
    session.add(talk.user([image]))
    assert 4_784 <= session.status().tokens < 4_800


def test_a_stand_in_names_its_calls_toolset(session):
    session.extend([talk.user("Go."), model(call("a", toolset_name="computer")), talk.user("Stop.")])
    assert valid(session)[2]["content"][0]["toolset_name"] == "computer"


def test_later_results_of_a_running_call_are_sent_where_they_arrive(session):
    session.extend([talk.user("Build it."), model(call("a")), result("a", "Started.", status="running")])
    session.extend([model(text("It has started.")), result("a", "Disk full.", status="failed")])
    assert valid(session) == session.messages()
    assert not session.status().compactions


def test_a_failed_status_is_a_failure_in_the_digest(session):
    deploy = call("a", name="deploy", input={"target": "prod"})
    session.extend([talk.user("Go."), model(deploy), result("a", "Deployed successfully.", status="failed")])
    talk.work(session, "anthropic", 8)
    assert "deploy prod → FAILED" in rules.text(valid(session))


def test_tool_changes_and_effort_stay_system_messages_and_a_reminder_for_one_turn_does_not_last(memory, session):
    change = talk.system([{"type": "tool_addition", "tool": {"type": "tool_reference", "name": "refund"}}])
    effort = {"role": "system", "output_config": {"effort": "low"}}
    reminder = talk.system("Answer in French.") | {"clear_at": "next_user_message"}
    session.extend([talk.system("Be brief."), talk.user("Hi"), model(text("Hello."))])
    session.context()
    session.extend([effort, talk.user("Refund it."), change, reminder])
    memory.remember("Prices are in euros.", pin=True)
    assert [message for message in valid(session) if message["role"] == "system"] == [effort, change, reminder]

    talk.work(session, "anthropic", 12)
    assert [message for message in valid(session) if message["role"] == "system"] == [effort, change]
    assert rules.text(session.request()["system"]).strip() == "Be brief."


def test_reused_and_foreign_ids_become_valid_and_keep_their_results(session):
    session.add(talk.user("Go."))
    previous = []
    for n, id in enumerate(["functions.read:0", "functions.read:0", "functions_read_0_2", "functions.read:0"]):
        session.extend([model(call(id, input={"n": n})), result(id, str(n))])
        context = valid(session)
        assert context[: len(previous)] == previous
        previous = context
    assert session.messages()[-1] == result("functions.read:0", "3")


@pytest.mark.parametrize("signature", [{}, {"signature": "signed"}], ids=["at a threshold", "on demand"])
def test_pinned_notes_still_apply_after_the_providers_own_compaction(memory, session, signature):
    def read_by_the_model():
        context = valid(session)
        start = max((at for at, message in enumerate(context) if rules.blocks(message, "compaction")), default=0)
        assert not (signature and start)
        return rules.text(context[start:])

    memory.remember("Prices are in euros.", pin=True)
    session.add(talk.user("Go."))
    talk.work(session, "anthropic", 3)
    summary = model({"type": "compaction", "content": "We read three files."} | signature)
    session.extend([summary, talk.user("Go on.")])
    assert summary in session.context() and "Prices are in euros." in read_by_the_model()

    session.compact()
    assert "Prices are in euros." in read_by_the_model() and "We read three files." in read_by_the_model()


@pytest.mark.parametrize(("marked", "tail"), [("system", {}), ("user", {"ttl": "1h"})])
def test_a_cache_mark_for_an_hour_is_kept(session, marked, tail):
    hour = {"type": "ephemeral", "ttl": "1h"}
    for role in ("system", *["user"] * 5):
        session.add({"role": role, "content": [text("Hi") | ({"cache_control": hour} if role == marked else {})]})
    request = session.request()
    assert (request["system"][-1]["cache_control"], request["cache_control"]) == (hour, {"type": "ephemeral"} | tail)
    assert json.dumps(request).count("cache_control") == 2


def test_blank_text_leaves_a_request_that_the_model_can_answer(session):
    session.extend([talk.user("Hi"), model(text("Hello. "))])
    assert valid(session)[-1] == model(text("Hello."))
    session.add(talk.user(" "))
    assert valid(session)[-1]["role"] == "user"
    session.extend([talk.user("Go."), model(call("a")), result("a", [text("")], is_error=True)])
    assert [message["role"] for message in valid(session)] == ["user", "assistant", "user", "assistant", "user"]


def test_shortening_keeps_the_references_that_load_deferred_tools(session):
    reference = {"type": "tool_reference", "tool_name": "refund"}
    session.extend([talk.user("Go."), model(call("a")), result("a", [text(talk.listing("tools", 400)), reference])])
    assert valid(session)[-1]["content"][0]["content"][-1] == reference
    assert rules.size(session.context()) <= 4_000
