from datetime import UTC, datetime, timedelta

import pytest

from everlog.models import tokens

pytestmark = pytest.mark.usefixtures("either_size")


def users(texts):
    return [{"role": "user", "content": text} for text in texts]


@pytest.mark.parametrize("query", ["ERR_CONN_4037", "err_conn_4037", "why did the connection fail with ERR_CONN_4037?"])
def test_the_identifier_asked_for_ranks_first_among_look_alikes(memory, say, refs, query):
    memory.session("log").extend(users(f"request ended with ERR_CONN_{4000 + n}" for n in range(60)))
    say("why did the connection fail? The connection must not fail, err, conn 4037")
    assert refs(query)[0] == "log#38"


@pytest.mark.parametrize(
    "query",
    [
        "store/folder.py",
        "getUserName",
        "f148701",
        "connection reset by peer",
        'who saw "reset by peer" here',
        "did I get OSError: Connection reset by peer as a user?",
    ],
)
def test_a_string_in_long_tool_output_beats_its_words_in_chat(memory, say, refs, query):
    lines = ["/srv/app/store/folder.py:12 in getUserName", "at f148701c0ffee1234", "OSError: Connection reset by peer"]
    noise = "\n".join(f"step {n} passed" for n in range(200))
    memory.session("run").add({"role": "tool", "tool_call_id": "c", "content": "\n".join([noise, *lines, noise])})
    say("my peer reset the connection; I get the user name from the folder, and store py files")
    assert refs(query)[0] == "run#1"


@pytest.mark.parametrize(
    ("text", "queries"),
    [
        ("我们决定用PostgreSQL数据库迁移账单", ["账", "迁移", "迁移账单", "PostgreSQL"]),
        ("明日は東京タワーでuser_idを確認します", ["東", "東京", "確認しま", "user_id"]),
        ("데이터베이스를Redis로옮겼습니다", ["옮", "데이", "베이스를", "redis"]),
        ("ฉันชอบดื่มกาแฟตอนเช้า", ["กาแฟ"]),
        ("Le café de Zoë à Łódź", ["cafe", "ZOE", "lodz", "cafe\u0301"]),
        ("Встреча перенесена, ΟΔΟΣ, Straße", ["встреча", "οδος", "strasse"]),
        ("मुझे किताबें पसंद हैं", ["किताबें"]),
        ("To be or not to be 🎉", ["not to be", "🎉"]),
    ],
)
def test_every_script_is_found_with_no_settings(say, refs, text, queries):
    ref = say(text)
    say("Nothing here matters, 其他内容")
    assert {query: refs(query) for query in queries} == dict.fromkeys(queries, [ref])  # noqa: RUF024


def test_a_reply_is_found_by_its_question(say, refs):
    say("Which city did you move to?", "chat", role="assistant")
    reply = say("Porto, in the end.", "chat")
    assert reply in refs("What city did I move to?")


def test_keywords_do_not_bring_their_neighbours(say, refs):
    found = say("The flamingo escaped.", "chat")
    say("Lunch is at noon.", "chat")
    assert refs("flamingo") == [found]


def test_the_named_speaker_comes_first(say, refs):
    hers = say("I adopted a dog", speaker="Ana")
    his = say("Ana, I adopted a cat", speaker="Ben")
    assert (refs("What did Ana adopt?")[0], refs("What did Ben adopt?")[0]) == (hers, his)


@pytest.mark.parametrize(
    "date", ["on 3 March 2024", "March 3rd, 2024", "in March", "2024-03-03", "2024年3月3日", "3月初"]
)
def test_a_named_date_comes_first(say, refs, date):
    said = [say(f"deployed version {n}", at=datetime(2024, n, 3, 12).astimezone()) for n in range(1, 8)]
    assert refs(f"what was deployed {date}")[0] == said[2]


def test_a_date_alone_finds_that_day(say, refs):
    say("painted the fence", at=datetime.now(UTC) - timedelta(days=40))
    recent = say("fixed the tap", at=datetime.now(UTC) - timedelta(days=1))
    assert refs("what did we do yesterday?") == [recent]


def test_recency_only_decides_between_near_equals_unless_raised(say, refs):
    old = say("the staging port is 8080", at="2020-01-01")
    new = say("the staging port is 9090", at="2020-06-01")
    loose = say("port wine", at="2024-01-01")
    assert refs("staging port") == [new, old, loose]
    assert refs("staging port", recency=50)[0] == loose


def test_a_note_does_not_age_and_the_newer_of_two_comes_first(memory, say, refs):
    old = memory.remember("Indent with tabs.", at="2015-01-01").ref
    new = memory.remember("Indent using four spaces.", at="2016-01-01").ref
    said = say("indent it")
    assert refs("indent", recency=50) == [new, old, said]


def test_repeats_are_one_hit_and_crowd_out_nothing(memory, say, refs):
    memory.session("beat").extend(users(f"12:{n // 60:02}:{n % 60:02} Heartbeat: ok" for n in range(900)))
    other = say("the heartbeat monitor was moved to another rack in the basement last year")
    assert len(found := refs("heartbeat")) == 2
    assert other in found


def test_texts_that_differ_in_one_word_both_stay(say, refs):
    said = {say("Do deploy the billing service on Fridays"), say("Do not deploy the billing service on Fridays")}
    assert set(refs("deploy billing")) == said


def test_diversity_moves_up_what_differs(say, refs):
    for n in range(3):
        say(f"cache eviction policy {n}")
    other = say("our browser cache misses on every single font, whatever the policy")
    assert (refs("cache policy")[3], refs("cache policy", diversity=0.8)[1]) == (other, other)


def test_asking_for_more_never_reorders_and_the_budget_holds(memory, refs):
    memory.session("a").extend(users(f"build {n} " + "failed again " * (n % 7) for n in range(300)))
    everything = refs("build failed", limit=120, budget=10**6)
    assert len(everything) == 120
    for limit, budget in [(1, 2000), (15, 2000), (100, 60), (100, 3)]:
        hits = memory.search("build failed", limit, budget)
        assert hits and [hit.ref for hit in hits] == everything[: len(hits)]
        assert sum(tokens.count(hit.text) for hit in hits) <= budget


def test_a_question_that_nothing_bears_on_has_no_match(memory, refs):
    memory.session("a").extend(users(f"ticket {n} is {'closed' if n % 100 else 'on point'}" for n in range(600)))
    assert refs("What is the boiling point of tungsten?") == []
    assert refs("tungsten") == []
    assert len(refs("boiling point tungsten")) == 6


def test_confidence_compares_across_queries_and_signals_add_up(memory, say):
    say("We moved the billing database to PostgreSQL.")
    (sure,), (unsure,) = memory.search("billing database"), memory.search("billing invoices refunds taxes")
    assert sure.confidence > 0.9 > 0.5 > unsure.confidence
    assert sum(sure.signals.values()) == pytest.approx(sure.score, abs=0.01)
