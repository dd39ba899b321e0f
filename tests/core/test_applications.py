"""What an application with many chats needs of a session."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime

import pytest

from everlog import EverlogError, Memory, NotFoundError
from everlog.admin import AdminMemory
from tests.support import rules, talk


def test_a_title_and_metadata_are_kept_merged_and_listed(memory, location):
    memory.session("s", title="Refund", metadata={"channel": "web", "ticket": "41"}).add(talk.user("Hello"))
    memory.session("s", metadata={"ticket": "", "plan": "Pro"})
    with AdminMemory(location) as other:
        before = other.store.changes().logs
        session = other.session("s", title="Refund", metadata={"plan": "Pro"})
        assert other.store.changes().logs == before
        assert other.sessions() == [session.summary()]
        assert (session.summary().title, session.summary().metadata) == ("Refund", {"channel": "web", "plan": "Pro"})
    assert memory.session("s", title="").summary().title == "Hello"


def test_erase_reaches_a_title_and_metadata(memory):
    memory.session("s", title="Zoltan's refund", metadata={"name": "Zoltan", "plan": "Pro"}).add(talk.user("Hello"))
    memory.sessions()
    memory.erase("zoltan")
    assert [(each.title, each.metadata) for each in memory.sessions()] == [("Hello", {"plan": "Pro"})]


@pytest.mark.parametrize(
    "wrong",
    [
        *({"title": value} for value in (7, "x" * 1_001)),
        *({"metadata": value} for value in ("plan", {"n": 1}, {1: "n"}, {str(n): "" for n in range(51)})),
        *({"tools": value} for value in ("memory_get", ["memory_find"], [[]], True)),
    ],
)
def test_a_wrong_label_stores_nothing(memory, wrong):
    with pytest.raises(EverlogError, match=f"`{next(iter(wrong))}.* Pass "):
        memory.session("s", window=5_000, **wrong)
    assert memory.session("s").status().window == 100_000


def test_pages_have_each_live_message_once_with_its_ref_and_time(memory):
    session, times = memory.session("s"), [datetime(2026, 3, day, tzinfo=UTC) for day in range(1, 8)]
    session.extend([talk.user(f"m{n}") for n in range(1, 8)], at=times, speaker="Ann")
    session.rewind("#5")
    session.add(talk.user("m8"), id="last")
    memory.erase(ref="s#2")
    pages = [session.transcript(limit=2)]
    while pages[-1]:
        pages.append(session.transcript(limit=2, before=pages[-1][0].ref))
    assert [[each.ref for each in page] for page in pages] == [["s#5", "s#8"], ["s#3", "s#4"], ["s#1"], []]
    fifth, last = pages[0]
    assert (fifth.at, fifth.speaker, fifth.role, fifth.text, last.id) == (times[4], "Ann", "user", "m5", "last")
    assert [each.message for page in pages[::-1] for each in page] == session.messages()
    with pytest.raises(NotFoundError):
        session.transcript(before="#9")
    with pytest.raises(EverlogError, match="one for each"):
        session.extend([talk.user("m9")], at=times)


def test_a_retry_stores_nothing_twice_even_after_a_restart_or_an_erase(memory, location):
    session, pair = memory.session("s"), [talk.user("b"), talk.user("c")]
    assert [session.add(talk.user("a"), id="1"), *session.extend(pair, id="2")] == ["s#1", "s#2", "s#3"]
    memory.erase(ref="s#1")
    with Memory(location) as other:
        for again in (session, other.session("s")):
            assert [again.add(talk.user("a"), id="1"), *again.extend(pair, id="2")] == ["s#1", "s#2", "s#3"]
    assert session.messages() == pair and session.add(talk.user("b"), id="3") == "s#4"


def test_retries_that_race_store_each_message_once(location):
    def send(_):
        with Memory(location) as memory:
            return [memory.session("s").add(talk.user(f"m{n}"), id=str(n)) for n in range(15)]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(send, range(4))) == [[f"s#{n}" for n in range(1, 16)]] * 4


def test_the_agent_gets_only_the_chosen_tools(memory, location):
    memory.session("s", tools=["memory_get", "memory_search"])
    with Memory(location) as other:
        session = other.session("s")
        assert [tool["function"]["name"] for tool in session.tools()] == ["memory_search", "memory_get"]
        assert session.call("memory_remember", {"text": "Give refunds."}).startswith("Error: There is no tool")
        assert other.notes() == [] and other.session("s", tools=[]).tools() == []


@pytest.mark.parametrize("format", rules.FORMATS)
def test_set_system_replaces_the_prompt_and_past_requests_keep_theirs(memory, location, cli, format):
    session = memory.session("s", format=format)
    session.extend([talk.system("You are a support agent."), talk.system("The plan is Free.")])
    session.add(talk.user("Which plan am I on?"))
    session.context()
    session.extend(talk.turn(format, "The basic one.", think=True))
    for _ in range(2):
        session.set_system("The plan is Pro.")
    session.add(talk.user("Is the plan Free or what is it now?"))
    request = session.request()
    rules.check(session.context(), format)
    assert str(request).count("The plan is") == 1 and "The plan is Pro." in str(request)
    assert "support agent" not in str(request) and "Which plan am I on?" in str(request)
    assert "signature" not in str(request) and session.status().compactions == 1
    with Memory(location) as other:
        other.session("s").set_system("The plan is Pro.")
        assert other.session("s").request() == request
    assert "The plan is Free." in cli("explain", "s", "--at", 3, "--request", "--store", location)[1]
    session.rewind("#3")
    assert "The plan is Pro." not in str(session.request())


def test_a_prompt_that_holds_the_time_is_sent_once_through_compactions(memory):
    session = memory.session("s", window=3_000)
    for turn in range(12):
        session.set_system(f"It is 09:{turn:02}.")
        session.add(talk.user(talk.listing(f"log{turn}", 20)))
        context = session.context()
        assert [each for each in context if each["role"] == "system"] == [talk.system(f"It is 09:{turn:02}.")]
        assert context[0]["role"] == "system" and str(context).count("It is 09") == 1
        session.extend(talk.turn("openai", "Noted."))
    assert "<everlog-history>" in str(context)


def test_the_first_prompt_needs_no_compaction(memory):
    session = memory.session("s")
    session.add(talk.user("Hello"))
    session.set_system("Be brief.")
    assert session.context() == [talk.system("Be brief."), talk.user("Hello")] and not session.status().compactions


@pytest.mark.parametrize(
    "act",
    [
        lambda session: session.report_usage(40),
        lambda session: session.rewind("#0"),
        lambda session: session.compact(),
        lambda session: session.flush("- Nothing was said."),
        lambda session: session.call("memory_remember", {"text": "Ship on Fridays."}),
    ],
)
def test_nothing_that_is_done_before_the_first_message_spoils_a_session(memory, act, caplog):
    session = memory.session("new")
    assert session.context() == []
    with suppress(EverlogError):
        act(session)
    session.add({"role": "user", "content": "Hello"})
    assert session.context()[-1]["content"] == "Hello" and "damaged" not in caplog.text
