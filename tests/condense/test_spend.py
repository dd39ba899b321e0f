import threading

import pytest

from tests.condense import scripted
from tests.condense.scripted import Scripted, chat, configure, summaries, wait
from tests.support import rules


def broken(material):
    raise ConnectionError(f"cannot send {material}")


def test_at_the_cap_calls_stop_logging_goes_on_and_status_says_why(start, location, later):
    configure(location, daily_tokens=5000)
    memory, session = start(model := Scripted())
    chat(memory, session, 60)
    calls, spend = model.calls, session.status().spend
    assert 0 < spend.tokens <= 5000
    assert spend.calls == calls
    assert "daily cap of 5,000 tokens is reached" in str(spend)

    memory, session = start(model)
    chat(memory, session, 15, start=60)
    assert model.calls == calls
    assert len(session.messages()) == 150
    assert session.status().spend.paused

    later(days=1)
    chat(memory, session, 1, start=75)
    assert model.calls > calls


def test_a_failing_model_is_left_alone_for_longer_each_time_and_then_catches_up(start, location, later, caplog):
    def calls_after(seconds):
        later(seconds=seconds)
        session.context()
        wait(memory)
        return model.calls

    memory, session = start(model := Scripted(observe=broken))
    session.extend(message for n in range(40) for message in scripted.exchange(n))
    assert [calls_after(seconds) for seconds in range(0, 600, 60)] == [1, 2, 3, 4, 5, 6, 6, 7, 7, 7]
    assert "failed with ConnectionError: cannot send" in caplog.text
    assert "Question" not in str(list(memory._space.store.read("model")))

    memory, session = start(model)
    assert calls_after(540) == 7
    assert "paused until" in session.status().spend.paused
    assert rules.size(session.context()) <= 3000

    model.answers["observe"] = scripted.observe
    calls_after(700)
    assert summaries(location, "s", "observation")[0].body["first"] == 1
    assert not session.status().spend.paused


@pytest.mark.parametrize("answer", ["Lorem ipsum.", None])
def test_a_model_that_only_gives_rubbish_is_paused(start, answer):
    memory, session = start(model := Scripted(observe=answer))
    session.extend(message for n in range(200) for message in scripted.exchange(n))
    session.context()
    wait(memory)

    assert model.calls <= 7
    assert session.status().spend.paused


def test_an_idle_session_makes_no_calls_and_keeps_no_thread(start):
    memory, session = start(model := Scripted())
    chat(memory, session, 40)
    session.context()
    wait(memory)
    calls = model.calls

    for _ in range(20):
        session.context()
        wait(memory)

    assert model.calls == calls
    for thread in threading.enumerate():
        if thread.name.startswith("everlog-model"):
            thread.join(30)
            assert not thread.is_alive()
