import json
from contextlib import closing
from itertools import pairwise

import pytest

from everlog import Memory
from everlog.context.explain.replay import replay, settings_for
from everlog.context.explain.session import SessionHistory
from everlog.context.explain.timeline import Totals, timeline
from everlog.core.visibility import Reader
from everlog.log.session_log import SessionLog
from everlog.log.speakers import new_message
from everlog.space import Space
from everlog.store import lines, open_store
from tests.condense import scripted
from tests.support import talk
from tests.ui.pages import ODD_ID

PERSON = Reader("local")


@pytest.fixture
def space(location):
    with closing(Space(open_store(location))) as opened:
        yield opened


def chat(turns, start=0):
    return [m for n in range(start, start + turns) for m in (talk.user(f"Question {n}?"), *talk.turn("openai", "Yes."))]


def run(format, steps):
    reads = (talk.step(format, "read", {"path": f"f{n}.py"}, talk.listing(f"f{n}")) for n in range(steps))
    return [talk.user("Read them all."), *(message for read in reads for message in read), *talk.turn(format, "Done.")]


@pytest.mark.parametrize("format", ["openai", "anthropic", "responses"])
def test_the_chart_has_each_request_that_was_made(memory, space, format):
    session, sent = memory.session("s", format=format, window=3_000), []
    session.add(talk.user("Read them all."))
    for n in range(10):
        session.context()
        sent.append(session.status())
        session.extend(talk.step(format, "read", {"path": f"f{n}.py"}, talk.listing(f"f{n}"), think=True))
        if n == 0:
            session.report_usage(sent[-1].tokens + 100)
    steps = timeline(SessionHistory.open(space, "s", PERSON)).steps
    assert [(s.after, s.tokens, s.parts) for s in steps] == [(s.messages, s.tokens, s.parts) for s in sent]
    assert sum(step.is_compacted for step in steps) == sent[-1].compactions > 1
    for before, step in pairwise(steps[1:]):
        assert step.cached < 200 if step.is_compacted else step.cached == pytest.approx(before.tokens, abs=20)


def test_the_page_shows_the_figures_that_replay_reports(space, visit):
    events = [new_message(message, privacy="private") for message in run("openai", 24)]
    result = replay(space, "s", settings_for("openai", 4_000), events)
    assert timeline(SessionHistory.open(space, "s", PERSON)).steps == result.requests
    text = visit("/session", id="s").text
    assert f"cache reuse{result.cache_reuse:.0%}" in text and f"{abs(1 - result.cost):.0%}" in text


def test_a_later_stretch_is_measured_as_if_read_from_the_start(space):
    events = [new_message(message, privacy="private") for message in chat(300)]
    whole = replay(space, "s", settings_for("openai", 2_000), events).requests
    found = timeline(SessionHistory.open(space, "s", PERSON))
    assert (found.first, found.last) == (201, 600) and found.steps == whole[100:]
    assert (
        Totals.of(found.steps).compactions > 0
        and timeline(SessionHistory.open(space, "s", PERSON), 200).steps[:100] == whole[:100]
    )


def test_a_step_shows_the_exact_request_and_what_was_left_out(memory, client, visit):
    session = memory.session(ODD_ID, window=3_000)
    session.add(talk.user("Read them all, as PR #7 says."))
    talk.work(session, "openai", 8)
    sent = session.request()
    talk.work(session, "openai", 4)
    assert client.get("/session/request", params={"id": ODD_ID, "at": 17}).json() == sent
    page = visit("/session/step", id=ODD_ID, at=17)
    assert "The opening task" in page.text and "Messages 2 to" in page.text
    (digest,) = (each["content"] for each in sent["messages"] if "<everlog-history>" in str(each["content"]))
    assert " ".join(digest.split()) in page.text.partition("Left out")[2]
    assert {f"{ODD_ID}#1", f"{ODD_ID}#17"} <= set(page.refs)
    assert {visit("/ref", ref=ref).status for ref in page.refs} == {200}


def test_what_was_recalled_leads_to_its_source_and_says_why(memory, visit):
    memory.session("earlier (2)").add(talk.user("The Zanzibar invoice 4471 was paid by wire transfer."))
    session = memory.session("s")
    session.add(talk.user("How was the Zanzibar invoice 4471 paid?"))
    session.context()
    for path in ("/session", "/session/step"):
        page = visit(path, id="s")
        assert "earlier (2)#1" in page.refs and "earlier (2)#1 a message that matches the prompt" in page.text


def test_an_era_leads_down_to_the_messages(location, visit):
    with Memory(location, model=scripted.Scripted()) as memory:
        scripted.chat(memory, memory.session("#s", window=3_000, recall=False), 110)
    page = visit("/session/step", id="#s")
    assert "Era by a model, of messages 1 to" in page.text
    depth = 0
    while summaries := [ref for ref in page.refs if ref.startswith("#s#o")]:
        page, depth = visit("/ref", ref=summaries[0]), depth + 1
    assert depth >= 3 and "Question 0" in visit("/ref", ref=page.refs[-1]).text


def test_a_session_that_was_never_fitted_says_so_and_can_be_replayed(memory, client, visit):
    memory.session("s").extend(messages := run("openai", 12))
    page = visit("/session", id="s")
    assert "no record of making requests" in page.text and "Read them all." in page.text
    assert not [tag for tag, _ in page.tags if tag == "figure"]
    replayed = visit("/session/step", id="s", window=3_000)
    assert "none of these requests was sent" in replayed.text and "Messages 2 to" in replayed.text

    live = memory.session("t", window=3_000, recall=False)
    for message in messages:
        sent = live.request() if message["role"] == "assistant" else None
        live.add(message)
    shown = client.get("/session/request", params={"id": "s", "window": 3_000}).json()
    assert shown == json.loads(json.dumps(sent).replace("t#", "s#"))


def test_a_replay_far_into_a_session_keeps_the_numbers(memory, visit, monkeypatch):
    monkeypatch.setattr("everlog.context.explain.replay.MOST_REPLAYED", 10)
    memory.session("s").extend(chat(30))
    page = visit("/session/step", id="s", window=3_000)
    assert page.refs == [f"s#{n}" for n in range(51, 60)] and "Question 25?" in page.text


def test_a_replay_forgets_what_was_erased(memory, visit):
    memory.session("s").extend([talk.user("The word is xylophone."), *talk.turn("openai", "Noted.")])
    assert "xylophone" in visit("/session/step", id="s", window=3_000).text
    memory.erase("xylophone")
    assert "The word is [erased]" in visit("/session/step", id="s", window=3_000).text


def test_a_rewind_and_an_erased_message_are_shown_for_what_they_are(memory, space, visit):
    session = memory.session("s")
    for message in chat(3):
        session.add(message)
        session.context()
    SessionLog(space.store, "s").rewind(2)
    session.add(talk.user("Another way."))
    memory.erase(ref="s#2")
    session.context()
    text = visit("/session", id="s").text
    assert "went back to #2" in text and "#2 erased" in text and text.count("rewound") == 4
    assert "This was rewound" in visit("/ref", ref="s#3").text
    step = visit("/session/step", id="s")
    assert step.refs == ["s#1", "s#7"] and "A rewind abandoned messages 3 to 6" in step.text


def linked_request(client, visit, ref):
    (link,) = (link for link in visit("/ref", ref=ref).links if link.startswith("/session/step"))
    return client.get(link.replace("/step", "/request")).json()


def test_each_message_of_a_step_leads_to_a_request_that_was_sent(memory, client, visit):
    session = memory.session("s", format="responses")
    session.add(talk.user("Read both."))
    before = session.request()
    session.add({"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "x"})
    session.extend(
        [{"type": "function_call", "call_id": id, "name": "read", "arguments": f'{{"path": "{id}.py"}}'} for id in "ab"]
    )
    session.extend([{"type": "function_call_output", "call_id": id, "output": "Text."} for id in "ba"])
    after = session.request()
    session.extend(talk.turn("responses", "Done."))
    session.context()
    memory.session("s").add(talk.user("Thanks."))
    assert [linked_request(client, visit, f"s#{n}") for n in range(2, 8)] == [before] * 3 + [after] * 3
    text = visit("/session", id="s").text
    assert "Result of #4" in text and "Result of #3 read path: a.py" in text


def test_a_second_try_leads_to_the_request_without_the_first(memory, space, client, visit):
    session = memory.session("s")
    session.add(talk.user("Hello."))
    session.context()
    session.extend(talk.turn("openai", "Go away."))
    SessionLog(space.store, "s").rewind(1)
    memory.remember("Be polite.")
    sent = session.request()
    session.extend(talk.turn("openai", "Welcome."))
    assert linked_request(client, visit, "s#3") == sent


def test_a_replays_window_lasts_through_a_ref_and_back(memory, visit):
    memory.session("s").extend(run("openai", 4))
    opened = visit(next(link for link in visit("/session/step", id="s", window=3_000).links if "/ref?" in link))
    assert "This is a replay" in visit(next(link for link in opened.links if "/step" in link)).text


def test_every_message_of_a_long_session_can_be_reached(memory, visit):
    memory.session("s").extend(chat(65))
    seen, address = set(), "/session?id=s"
    while address:
        page = visit(address)
        assert len(page.refs) == 50
        seen |= set(page.refs)
        address = next((attributes["href"] for _, attributes in page.tags if attributes.get("rel") == "prev"), None)
    assert seen == {f"s#{n}" for n in range(1, 131)}


@pytest.mark.parametrize("is_fitted", [False, True])
def test_opening_a_long_session_reads_no_more_than_a_shorter_one(start, folder, monkeypatch, is_fitted):
    with Memory(folder) as memory:
        for name, turns in (("short", 800), ("long", 2_400)):
            session = memory.session(name, recall=False)
            for part in (chat(1), chat(turns)):
                if is_fitted:
                    session.context()
                session.extend(part)
    client, decode, read = start(store=folder), lines.decode, []
    client.get("/?token=once")
    monkeypatch.setattr(lines, "decode", lambda line, *rest: read.append(line) or decode(line, *rest))
    counts = []
    for name in ("short", "long"):
        read.clear()
        assert ("Draw it" in client.get(f"/session?id={name}").text) == is_fitted
        counts.append(len(read))
    assert 0 < counts[1] < 1.1 * counts[0]
    assert ("<figure" in client.get("/session?id=short&thorough=1").text) == is_fitted


def test_the_chart_starts_at_the_compaction_that_ended_a_backlog(memory, space, visit):
    session = memory.session("s", window=1_000, recall=False)
    session.extend([*chat(500), talk.user("And now?")])
    session.context()
    (step,) = timeline(SessionHistory.open(space, "s", PERSON)).steps
    assert (step.after, step.is_compacted) == (1_001, True) and step.tokens <= 1_000 < step.whole_history
    assert "no request to show" in visit("/session/step", id="s", at=900).text


def test_a_damaged_message_does_not_block_the_transcript(start, folder):
    with Memory(folder) as memory:
        memory.session("s").extend(chat(3))
    log = folder / "records/sessions/s.jsonl"
    log.write_bytes(log.read_bytes().replace(b"Question 1?", b'"'))
    client = start(store=folder)
    client.get("/?token=once")
    assert "Question 2?" in client.get("/session?id=s&at=3").text and "damaged line" in client.get("/").text


def test_a_long_message_is_read_a_page_at_a_time(memory, visit):
    memory.session("s").add(talk.user(talk.listing("big", 700)))
    first = visit("/ref", ref="s#1")
    second = visit(next(link for link in first.links if "offset=" in link))
    assert "line 699 of" not in first.text and "line 699 of" in second.text and "line 0 of" not in second.text


def test_sessions_can_be_listed_and_filtered(memory, visit):
    for n in range(52):
        memory.session(f"job-{n}").add(talk.user("Hello."))
    assert "job-51" in visit("/sessions").text and "job-0" in visit("/sessions", page=2).text
    assert [link for link in visit("/sessions", name="JOB-37").links if "id=" in link] == ["/session/turns?id=job-37"]


def test_a_session_is_found_by_what_it_did_and_read_by_turn(memory, visit):
    memory.session("other", project="blog").add(talk.user("Hello."), at="2026-01-01T12:00")
    edit = talk.step("openai", "edit", {"path": "src/refunds.py", "old": "up", "new": "down"}, "Edited.")
    memory.session("s", project="shop").extend([talk.user("Fix the rounding."), *edit, *talk.turn("openai", "Fixed.")])
    for filters in ({"name": "rounding "}, {"project": "shop"}, {"file": "refunds.py"}, {"since": "2026-01-02"}):
        (link,) = (link for link in visit("/sessions", **filters).links if "id=" in link)
        assert link == "/session/turns?id=s"
    text = visit(link).text
    assert "Changed src/refunds.py" in text and "Fixed." in text and "Edited." not in text
