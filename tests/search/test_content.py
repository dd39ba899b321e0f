"""What can be found, by whom, and what a hit says of its source."""

import json
from datetime import UTC, datetime

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from everlog import EverlogError, Memory
from everlog.core.escaping import wrap
from everlog.core.records import Record
from everlog.core.visibility import Reader
from everlog.search.passages import MAX_PASSAGE_BYTES, passage_end
from everlog.search.query import Query

LONG = "".join(f"{' ' * 30}line {n}: value = compute({n * 7919})\n" for n in range(120))


def call(name, arguments, id="c"):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"role": "assistant", "tool_calls": [{"id": id, "type": "function", "function": function}]}


def result(text, id="c"):
    return {"role": "tool", "tool_call_id": id, "content": text}


def append(memory, session, kind, body):
    memory._space.store.append(f"sessions/{session}", [Record(kind, body)])


def test_a_hit_names_its_source_and_when_it_was_said(memory, say):
    say("The flamingo escaped.", "zoo", at="2021-05-01T10:00Z", speaker="Ana")
    (hit,) = memory.search("flamingos")
    assert (hit.text, hit.ref, hit.role, hit.speaker) == ("The flamingo escaped.", "zoo#1", "user", "Ana")
    assert hit.at == datetime(2021, 5, 1, 10, tzinfo=UTC)


def test_calls_results_and_the_users_words_beside_them_keep_their_roles(memory):
    use = {"type": "tool_use", "id": "c", "name": "bash", "input": {"command": "rm quokka"}}
    blocks = [{"type": "tool_result", "tool_use_id": "c", "content": "no walrus"}, {"type": "text", "text": "use ibex"}]
    memory.session("a", format="anthropic").extend(
        [{"role": "assistant", "content": [use]}, {"role": "user", "content": blocks}]
    )
    hits = [hit for word in ("quokka", "walrus", "ibex") for hit in memory.search(word)]
    assert [(hit.role, hit.origin) for hit in hits] == [("assistant", "agent"), ("tool", "tool"), ("user", "user")]
    assert all(memory.get(hit.ref).text.startswith(hit.text, hit.offset) for hit in hits)


@pytest.mark.parametrize("tool", ["memory_search", "mcp__everlog__memory_get"])
def test_what_was_recalled_is_not_found_again(memory, say, refs, tool):
    first = say("the flamingo is pink")
    session = memory.session("echo")
    session.extend([{"role": "user", "content": wrap("recall", "flamingo one")}, call(tool, {"query": "flamingo two"})])
    assert refs("flamingo") == [first]
    session.extend([result(wrap("found", "flamingo three")), call("bash", {}), result("flamingo four")])
    assert set(refs("flamingo")) == {first, "echo#5"}


def test_a_5_mb_message_is_searchable_to_its_end(memory, say):
    say("all is well on this line\n" * 200_000 + "the last word is zeppelin")
    (hit,) = memory.search("zeppelin")
    assert len(hit.text) <= MAX_PASSAGE_BYTES
    assert memory.get(hit.ref).text[hit.offset :] == hit.text


@given(st.lists(st.sampled_from(["word ", "句子。", "\n", "x" * 300, "\ud800", "Done. "]), max_size=400).map("".join))
def test_passages_are_the_whole_text(text):
    parts, start = [], 0
    while start < len(text):
        parts.append(text[start : (start := passage_end(text, start))])
    assert "".join(parts) == text
    assert all(0 < len(part) <= MAX_PASSAGE_BYTES for part in parts)


def test_exact_finds_any_stretch_even_across_passages(memory, say):
    say(LONG)
    for start in range(0, len(LONG) - 40, 97):
        for wanted in (LONG[start : start + 3], LONG[start : start + 60], LONG[start : start + 1500]):
            hits = memory.search(wanted, limit=200, budget=10**6, exact=True)
            assert all(wanted in hit.text and LONG.startswith(hit.text, hit.offset) for hit in hits)
            assert any(hit.offset <= start < hit.offset + len(hit.text) for hit in hits)


def test_exact_finds_nothing_else(say, refs):
    ref = say("100% of a_b\0c \ud800 Passed")
    assert [refs(text, exact=True) for text in ("0% of", "b\0c", "\ud800", "assed")] == [[ref]] * 4
    assert [refs(text, exact=True) for text in ("passed", "a%b", "100 of", "")] == [[]] * 4


def test_a_hit_that_is_cut_to_the_budget_keeps_the_match(memory, say):
    say("filler " * 90 + "zeppelin landed")
    assert [memory.search("zeppelin", budget=8, exact=exact)[0].text for exact in (True, False)] == [
        "zeppelin landed"
    ] * 2


@settings(max_examples=60, suppress_health_check=list(HealthCheck))
@given(st.lists(st.sampled_from([*"\"'*()-:^%\\\0\ud800？月@<", " AND ", "NEAR", "in May", "999 years ago", "a_b"])))
def test_no_query_is_a_syntax_error(memory, say, parts):
    stored = "".join(parts)
    say(stored + " a_b")
    assert all(hit.text for hit in memory.search(stored))


@pytest.mark.parametrize(
    "options",
    [{"limit": 0}, {"budget": -1}, {"limit": "3"}, {"role": "boss"}, {"kind": "x"}, {"diversity": 2},
     {"recency": float("nan")}, {"session": ""}, {"since": "2025-01-02", "until": "2025-01-01"}, {"as_of": "soon"}],
)  # fmt: skip
def test_a_bad_option_is_refused(memory, options):
    with pytest.raises(EverlogError):
        memory.search("x", **options)


def test_filters(memory, say, refs):
    a = say("kiwi one", "a", at="2024-01-01", project="shop", agent="bot")
    b = say("kiwi two", "b", role="assistant", at="2024-06-01")
    note = memory.remember("kiwi three", at="2024-12-01").ref
    memory.remember("kiwi four", project="blog", at="2023-01-01")
    for options, expected in [
        ({"session": "a"}, {a}),
        ({"project": "shop"}, {a, note}),
        ({"agent": "bot", "kind": "message"}, {a}),
        ({"role": "assistant"}, {b}),
        ({"since": "2024-05-01"}, {b, note}),
        ({"since": "2024-01-01", "until": "2024-07-01"}, {a, b}),
    ]:
        assert set(refs("kiwi", **options)) == set(refs("kiwi", exact=True, **options)) == expected
    memory.session("b", project="shop")
    assert set(refs("kiwi", project="shop")) == {a, b, note}


def test_a_changed_fact(memory, say, refs, recall):
    said = say("My employer is Acme", at="2025-01-10")
    old = memory.remember("Employer: Acme", key="employer", at="2025-01-10", source=said).ref
    new = memory.remember("Employer: Globex", key="employer", at="2025-06-10").ref
    assert [(hit.ref, hit.remarks) for hit in memory.search("employer")] == [
        (new, ()),
        (said, (f"superseded by {new}",)),
    ]
    assert refs("employer", as_of="2025-03-01") == [old, said]
    assert refs("employer", as_of="2024-03-01") == []
    assert recall("Who is my employer?") == [new]


def test_an_abandoned_turn_is_labelled_and_never_recalled(memory, say, recall):
    kept, dropped = say("deploy to staging", "a"), say("deploy to production", "a")
    memory.sync()
    memory.session("a").rewind(kept)
    assert [(hit.ref, hit.remarks) for hit in memory.search("deploy")] == [(kept, ()), (dropped, ("abandoned",))]
    assert recall("where do we deploy?") == [kept]


def test_a_retired_session_is_archived_until_it_goes_on(memory, say, refs):
    ref = say("kiwi", "a")
    for revive in (lambda: append(memory, "a", "retention", {"retired": False}), lambda: say("hello again", "a")):
        append(memory, "a", "retention", {"retired": True})
        assert refs("kiwi") == []
        assert [hit.state for hit in memory.search("kiwi", archived=True)] == ["archived"]
        revive()
        assert refs("kiwi") == [ref]


def test_an_observation_ranks_under_the_original(memory, say, refs):
    ref = say("we ship kiwi crates by rail", "a")
    append(
        memory,
        "a",
        "observation",
        {"text": "kiwi by rail", "level": "era", "first": 1, "last": 1, "lines": [], "folds": []},
    )
    assert refs("kiwi rail") == [ref, "a#o3"]


@pytest.mark.usefixtures("either_size")
def test_hidden_records_take_no_place_and_move_no_score(location, memory, say):
    say("the vault code is in the drawer")
    before = memory.search("vault code")
    with Memory(location, audience="local") as person:
        person.session("diary").extend({"role": "user", "content": f"vault code {n}"} for n in range(400))
        assert len(person.search("vault code")) == 10
    assert memory.search("vault code") == before
    assert len(memory.search("vault code", exact=True)) == 1


def test_a_reader_sees_its_own_session_and_its_own_agents_notes(memory, say, searcher):
    own, note = say("kiwi said", "group", role="assistant"), memory.remember("kiwi noted", agent="bot").ref

    def seen(reader):
        return {hit.ref for hit in searcher.search(Query("kiwi"), reader)}

    assert (seen(Reader("shared")), seen(Reader("shared", "group"))) == (set(), {own})
    assert (seen(Reader(agent="other")), seen(Reader(agent="bot"))) == ({own}, {own, note})
    assert seen(Reader("local")) == {own, note}


def test_recall_gives_only_confident_news(say, recall):
    fact = say("We chose PostgreSQL for the billing database.")
    say("ok thanks, will do")
    say(question := "Which database did we choose for billing?", "now")
    reader = Reader(session="now")
    assert recall(question, reader) == [fact]
    assert recall(question, reader, skip=lambda hit: hit.ref == fact) == []
    assert [
        recall(text)
        for text in ("ok thanks, that is all for today", "Write a poem on billing clerks who sail home", "")
    ] == [[]] * 3


def test_recall_stays_out_of_other_projects(memory, say, recall):
    ours = say("The deploy script is ship.sh", project="shop")
    say("The deploy script is push.sh", project="blog")
    memory.remember("The deploy script needs sudo", project="blog")
    assert recall("Where is the deploy script?", Reader(project="shop")) == [ours]
