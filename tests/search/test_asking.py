"""Questions as people and agents really put them."""

import json
import re
import time
from datetime import UTC, datetime

import pytest

from everlog import EverlogError, Memory
from everlog.core.records import Record
from everlog.search.ranking.confidence import WEAK
from tests.support import talk

ROUTINE = ["try again", "commit", "run it", "fix it", "push it", "that is wrong", "wait", "stop", "what next?", "done?"]


def test_an_agent_is_not_answered_with_the_question_that_it_is_working_on(memory, say):
    earlier = say("My plumber is Ines.", "a")
    asked = say("What is the name of my dentist?", "a")
    session = memory.session("a")
    session.extend(talk.step("openai", "bash", {"command": "ls"}, "README.md"))
    assert session.call("memory_search", {"query": "name of my dentist"}).startswith("No match")
    assert earlier in session.call("memory_search", {"query": "plumber"})
    assert asked in session.call("memory_search", {"query": "my dentist", "exact": True})
    assert asked in memory.session("b").call("memory_search", {"query": "dentist"})
    long = say("filler words " * 200 + "and a zeppelin", "a")
    assert long in session.call("memory_search", {"query": "zeppelin"})
    assert asked in session.call("memory_search", {"query": "dentist"})


def test_routine_prompts_recall_nothing(say, recall):
    for prompt in [*ROUTINE, "继续"]:
        say(f"{prompt} on the kiwi branch")
    assert {prompt: found for prompt in [*ROUTINE, "继续"] if (found := recall(prompt))} == {}


def test_one_word_is_enough_for_recall_if_it_is_rare_or_an_identifier(memory, say, recall):
    memory.session("log").extend(talk.user(f"fix number {n}") for n in range(2_000))
    rare, commit = say("Zanzibar is the code name"), say("f148701 broke the build")
    assert [recall(text) for text in ("zanzibar", "f148701", "can you fix it?")] == [[rare], [commit], []]


@pytest.mark.parametrize("as_notes", [False, True])
def test_a_plain_question_is_recalled_in_a_tiny_store(memory, say, recall, as_notes):
    keep = (lambda text: memory.remember(text).ref) if as_notes else say
    allergy = keep("I am allergic to peanuts.")
    assert recall("What am I allergic to?") == [allergy]
    home, brother = keep("I live in Lisbon."), keep("Will is my brother.")
    assert (recall("Where do I live?"), recall("Tell me about Will")) == ([home], [brother])


def test_the_message_behind_a_forgotten_note_is_marked_and_not_recalled(memory, say, recall):
    said = say("I live in Lisbon these days")
    note = memory.remember("User lives in Lisbon", source=said).ref
    memory.forget(note)
    assert [(hit.ref, hit.remarks) for hit in memory.search("Lisbon")] == [(said, (f"forgotten as {note}",))]
    assert recall("Where do I live?") == []
    memory.restore(note)
    assert set(recall("Where do I live?")) == {said, note}


def test_as_of_finds_a_note_that_was_forgotten_later(memory, refs):
    note = memory.forget(memory.remember("The perk is a gym", at="2020-01-01").ref).ref
    assert [refs("perk", as_of=day) for day in ("2019-01-01", "2020-03-01", "2999-01-01", None)] == [[], [note], [], []]


def test_a_corpus_is_chosen_before_the_limit(memory):
    session = memory.session("a")
    session.call("memory_write", {"path": "topics/ops.md", "text": "Among many other matters here is the deploy."})
    session.extend(talk.user(f"deploy {n}") for n in range(12))

    def sources(corpus):
        found = session.call("memory_search", {"query": "deploy", "corpus": corpus, "maxResults": 5.0, "session": ""})
        return re.findall(r"^(a#|topics/)", found, re.M)

    assert (sources("memory"), sources("sessions")) == (["topics/"], ["a#"] * 5)
    assert "must be of type integer" in session.call("memory_search", {"query": "deploy", "limit": 5.5})


@pytest.mark.usefixtures("either_size")
def test_a_name_that_is_also_a_stop_word_is_found(say, refs):
    don, will, team = say("Don is my landlord."), say("Will is my brother."), say("Ask the IT desk.")
    say("Don't worry, it will be done.")
    expected = dict.fromkeys(["Who is Don?", "What did Don say?", "don", "who is don"], don)
    expected |= dict.fromkeys(["will", "Tell me about Will", "tell me about will"], will) | {"Where is IT?": team}
    assert {query: refs(query) for query in expected} == {query: [ref] for query, ref in expected.items()}


def test_a_note_is_found_once_by_its_key_tags_and_why(memory):
    note = memory.remember("Use tabs", key="indent", why="Platypus insists on tabs", tags=["style"]).ref

    def found(query, **options):
        return [(hit.ref, hit.text) for hit in memory.search(query, **options)]

    assert [found(query) for query in ("platypus", "indent", "style", "tabs")] == [[(note, "Use tabs")]] * 4
    assert found("tabs", exact=True) == [(note, "Use tabs")]
    assert found("Platypus", exact=True) == [(note, "Platypus insists on tabs")]
    assert found("indent", exact=True) == [(note, "indent")]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_front_matter_is_found_by_those_who_may_read_the_file(folder, newline):
    folder.mkdir(exist_ok=True)
    for name, fields in [("a", "title: Quokka plan\ntags: [wombat]"), ("b", "privacy: local\ntitle: Quokka diary")]:
        (folder / f"{name}.md").write_text(f"---\n{fields}\n---\nBody\n", newline=newline)
    (folder / "c.md").write_text("---\nprivacy: shared\n---\nBody\n", newline=newline)
    with Memory(folder) as memory:
        for exact in (False, True):
            (hit,) = memory.search("Quokka", exact=exact)
            assert (hit.ref, hit.text) == ("a.md:2-3", "title: Quokka plan\ntags: [wombat]")
        assert "wombat" in memory.get(hit.ref).text
        assert memory.search("privacy") == []


def test_a_date_gives_no_confidence_to_another_subject(memory, say):
    say("I am allergic to peanuts.")
    assert all(hit.confidence < WEAK for hit in memory.search("What is the weather today?"))
    for question in ("what did we do today?", "what happened today?", "Was I allergic today?"):
        assert memory.search(question)[0].confidence > 0.9


def test_a_date_alone_stands_for_the_whole_day(cli, location, memory, say, refs):
    day, ref = "2024-05-01", say("walrus", at="2024-05-01T23:59:30")
    say("walrus again", at="2024-05-02T00:00")
    assert refs("walrus", since=day, until=day) == refs("walrus", as_of=day) == [ref]
    assert refs("walrus", until=f"{day}T00:00") == []
    assert ref in memory.session("b").call("memory_search", {"query": "walrus", "since": day, "until": day})
    printed = cli("search", "walrus", "--until", day, "--store", location, "--json")[1]
    assert [hit["ref"] for hit in json.loads(printed)] == [ref]


def test_only_everlogs_answers_are_left_out_under_a_bare_tool_name(memory):
    session = memory.session("a")

    def use(name, **arguments):
        answer = session.call(name, arguments)
        session.extend(talk.step("openai", name, arguments, answer))
        return answer

    use("memory_search", query="kiwi")
    note = re.search(r"note:\w+", use("memory_remember", text="Kiwis ship by rail"))[0]
    use("memory_search", query="kiwi"), use("memory_get", ref=note), use("memory_get", ref="a#999")
    use("memory_write", text="x"), use("memory_write", text="x", path="topics/x.md")
    use("memory_write", text="1", path="state/x.json")
    use("memory_resume"), use("memory_forget", ref=note), use("memory_consolidate")
    session.extend(talk.step("openai", "mcp__everlog__memory_search", {}, "an answer in other words"))
    session.extend(talk.step("openai", "memory_search", {}, "another product's answer"))
    assert [hit.text for hit in memory.search("e", exact=True, role="tool")] == ["another product's answer"]
    assert [hit.text for hit in memory.search(".", exact=True, role="tool")] == []


def test_a_recency_that_no_score_can_hold_is_refused(memory):
    with pytest.raises(EverlogError, match="from 0 to 1,000,000"):
        memory.search("kiwi", recency=1e308)


def test_a_secret_in_a_speakers_name_is_masked(memory, say):
    key = "ghp_" + "wWPw5k4aXcaT4fNP0UcnZwJUVFk6LO0pINUx"
    say("kiwi", speaker=f"bot {key}")
    (hit,) = memory.search("kiwi")
    assert hit.speaker.startswith("bot ") and key not in hit.speaker


@pytest.fixture(params=["EAST-14", "WEST+12"])
def far_zone(request):
    if not hasattr(time, "tzset"):
        pytest.skip("The zone cannot be changed here.")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", request.param)
        time.tzset()
        yield
    time.tzset()


@pytest.mark.usefixtures("far_zone")
def test_a_time_at_the_calendars_end_is_shown(cli, location, memory):
    ends = [datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)]
    events = [Record("message", {"message": talk.user(f"kiwi {at.year}")}, at, "user") for at in ends]
    memory._space.store.append("sessions/a", events)
    code, out, _ = cli("search", "kiwi", "--store", location)
    assert (code, out.count("| kiwi")) == (0, 2)
    assert memory.session("b").call("memory_search", {"query": "kiwi"}).count("| kiwi") == 2
    assert memory.session("b").call("memory_get", {"ref": "a#1", "around": 1}).count("kiwi") == 2


def test_a_year_before_1970_is_a_date(say, refs):
    early = say("we moved house", at="1965-06-01T12:00Z")
    say("we moved office", at="1985-06-01T12:00Z")
    assert refs("Where did we move in 1965?")[0] == early
