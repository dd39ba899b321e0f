"""The less common messages of Chat Completions, and items of the Responses API."""

import pytest

from everlog import EverlogError
from tests.support import rules, talk

BY_PROGRAM = {"caller": {"type": "program", "caller_id": "p"}}
PROGRAM = {"type": "program", "id": "pg_1", "call_id": "p", "code": "await quokka()", "fingerprint": "f"}
PROGRAM_OUTPUT = {"type": "program_output", "id": "po_1", "call_id": "p", "result": "wombat", "status": "completed"}


@pytest.fixture
def session(memory):
    opened = memory.session("s", format="responses", window=4_000)
    opened.add(talk.user("Go."))
    opened.context()
    return opened


def nested(id, output="41"):
    return [item | BY_PROGRAM for item in talk.step("responses", "read", {}, output, id=id)]


def test_a_program_that_waits_for_its_calls_is_sent_as_it_is_and_can_be_found(memory, session):
    session.extend([PROGRAM, *nested("a")])
    memory.remember("Prices are in euros.", pin=True)
    assert session.context() == session.messages()

    session.extend([*nested("b"), PROGRAM_OUTPUT, *talk.turn("responses", "Done."), talk.user("Thanks.")])
    assert session.context()[:-1] == session.messages()
    assert [memory.search(word, exact=True)[0].ref for word in ("quokka", "wombat")] == ["s#2", "s#7"]


def test_a_program_is_valid_when_a_compaction_or_the_user_cuts_into_it(session):
    session.add(PROGRAM)
    for n in range(8):
        session.extend(nested(f"c{n}", talk.listing(f"c{n}", 30)))
        rules.check(session.context(), "responses")
    assert PROGRAM in session.context()
    session.extend([talk.user("Stop."), PROGRAM_OUTPUT])
    for _ in range(6):
        talk.work(session, "responses", 1)
        rules.check(session.context(), "responses")


def test_an_async_call_stays_open_and_its_output_is_sent_where_it_arrives(session):
    call, output = talk.step("responses", "build", {}, "Built.")
    session.extend([call | {"async": True}, *talk.turn("responses", "It has started."), talk.user("Good.")])
    assert session.context() == session.messages()
    session.extend([*talk.turn("responses", "I will wait."), output])
    assert session.context() == session.messages()


def test_items_that_leave_out_an_optional_id_or_type_are_sent_as_they_are(session):
    shell = {"type": "local_shell_call", "id": "lsh_1", "call_id": "c", "action": {"type": "exec", "command": ["ls"]}}
    session.extend([shell, {"type": "local_shell_call_output", "id": "c", "output": "a.py"}])
    session.extend([{"id": "msg_1"}, {"type": "function_call_output", "name": "watch", "output": "It changed."}])
    assert session.context() == session.messages()


def test_a_videos_frames_cost_images_not_their_base64(memory, session):
    frames = [{"image_url": "data:image/png;base64," + "QUJD" * 50_000, "timestamp_seconds": 0}]
    session.add({"type": "video_read_call", "id": "v", "call_id": "c", "execution": "client"})
    ref = session.add({"type": "video_read_call_output", "call_id": "c", "output": {"frames": frames}})
    assert session.context() == session.messages() and "QUJD" not in memory.get(ref).text


@pytest.mark.parametrize("position", [0, 1])
def test_the_providers_encrypted_summary_is_never_dropped(memory, position):
    summary = {"type": "compaction", "id": "cmp_1", "encrypted_content": "QUJD" * 2_500}
    opening = [talk.user("Go on.")]
    opening.insert(position, summary)
    session = memory.session("s", format="responses", window=4_000)
    session.extend(opening)
    talk.work(session, "responses", 10)
    assert session.context().count(summary) == 1 and session.status().compactions
    with pytest.raises(EverlogError, match=r"provider's own summary.*Raise `window`"):
        memory.session("s", window=1_500).context()


def test_the_older_form_of_a_function_call_is_sent_as_it_is(memory):
    call = {"role": "assistant", "content": None, "function_call": {"name": "price", "arguments": '{"of": "tea"}'}}
    session = memory.session("s")
    refs = session.extend([talk.user("Go."), call, {"role": "function", "name": "price", "content": "41"}])
    assert session.context() == session.messages()
    assert [memory.get(ref).text for ref in refs[1:]] == ["price\nof: tea", "41"]


def test_a_spoken_reply_is_sent_by_its_id_and_read_by_its_transcript(memory):
    audio = {"id": "audio_1", "data": "QUJD" * 50_000, "expires_at": 1, "transcript": "Good morning."}
    session = memory.session("s", window=1_000)
    refs = session.extend([talk.user("Hi"), {"role": "assistant", "audio": audio}, talk.user("And?")])
    assert session.context()[1] == {"role": "assistant", "audio": {"id": "audio_1"}}
    assert memory.get(refs[1]).text == "Good morning."
