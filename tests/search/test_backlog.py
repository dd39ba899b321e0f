"""Recall does a bounded amount of indexing, catches up in the end, and meanwhile shows nothing that was taken back."""

import random
import threading
from dataclasses import replace
from itertools import pairwise

import pytest

from everlog import BusyError, Memory
from everlog.core.visibility import Reader
from everlog.log.events import Message, Retention
from everlog.log.redaction import tombstone
from everlog.log.session_log import SessionLog
from everlog.search.indexing.catch_up import WorkLimits, catch_up
from everlog.search.query import Query

FACT, QUESTION = "The deploy script is ship.sh", "Where is the deploy script?"
LINES = [f"Request {n} was handled for customer {n * 7919}." for n in range(2_000)]


def user(text):
    return {"role": "user", "content": text}


def write(memory, path, text):
    store = memory._space.store
    old = store.document(path)
    store.write(path, text and text.encode(), expected=old and old.data)


def erase_from_log(memory, session, word):
    """The first step of an erase, before it has reached the index."""
    log = SessionLog(memory._space.store, session)
    log.rewrite(lambda event: tombstone(event) if isinstance(event, Message) and word in event.view.text else event)


@pytest.fixture
def small_limits(monkeypatch):
    """With these a few pages of text are a backlog."""
    limits = WorkLimits(work=80_000, work_if_large=40_000, batch=20_000, lock_seconds=0.05)
    for name in ("_RECALL", "_HOOK_RECALL"):
        monkeypatch.setattr(f"everlog.search.searcher.{name}", limits)
    monkeypatch.setattr("everlog.search.indexing.logs._LONG_CHARACTERS", 2_000)
    monkeypatch.setattr("everlog.search.indexing.catch_up._LARGE_TEXT_WORK", 500)
    for module in ("batch", "logs", "texts"):
        monkeypatch.setattr(f"everlog.search.indexing.{module}.PAGE", 8)


@pytest.fixture
def locked(searcher, small_limits):
    """Call it for a block in which another writer holds the index's lock."""
    return lambda: searcher._indexes.stored.writing(5)


BACKLOGS = {
    "one huge message": lambda memory: memory.session("big").add(user("\n".join([*LINES, FACT]))),
    "many small ones": lambda memory: memory.session("big").extend(map(user, [*LINES[:1000], FACT])),
    "many sessions": lambda memory: [
        memory.session(f"big{n}").add(user(text)) for n, text in enumerate([FACT, *LINES[:220]])
    ],
    "a huge file": lambda memory: write(memory, "topics/big.md", "\n".join([*LINES, FACT])),
}


@pytest.mark.usefixtures("small_limits")
@pytest.mark.parametrize("backlog", BACKLOGS)
def test_short_processes_each_index_a_little_and_together_all(location, memory, say, searcher, backlog):
    BACKLOGS[backlog](memory)
    sizes, hits = [0], []
    while not hits and len(sizes) < 50:
        with Memory(location) as short:
            hits = short._space.searcher.recall(QUESTION, Reader(), budget=400, skip=lambda _: False, is_hook=True)
        sizes.append(searcher.status().passages)
    assert FACT in hits[0].text
    assert len(sizes) > 3
    assert max(after - before for before, after in pairwise(sizes)) < sizes[-1] / 2


def test_a_huge_message_holds_up_neither_context_nor_the_rest_of_its_session(memory, searcher):
    memory.session("big").extend(map(user, ["\n".join(LINES * 30), FACT]))
    session = memory.session("asking")
    session.add(user(QUESTION))
    assert FACT in str(session.context())
    searcher.close()
    assert searcher.status().passages < 1_000


def test_a_text_that_is_too_slow_to_parse_is_left_to_search(memory, say, recall, refs, searcher, monkeypatch):
    monkeypatch.setattr("everlog.search.searcher._RECALL", WorkLimits(work=10**6, parsing=0))
    monkeypatch.setattr("everlog.search.indexing.catch_up._LARGE_TEXT_WORK", 10)
    ref = say(FACT)
    write(memory, "topics/big.md", "A zeppelin. " * 10)
    assert (searcher.status(refresh=True).behind, recall(QUESTION, is_hook=True)[0]) == (1, ref)
    assert (refs("zeppelin"), searcher.status(refresh=True).behind) == (["topics/big.md:1"], 0)


@pytest.mark.usefixtures("small_limits")
def test_a_thread_finishes_what_context_left(memory, searcher, monkeypatch):
    monkeypatch.setattr("everlog.search.searcher._START_SECONDS", 0)
    BACKLOGS["one huge message"](memory)
    session = memory.session("asking")
    session.add(user(QUESTION))
    assert FACT not in str(session.context())
    for thread in threading.enumerate():
        if thread.name == "everlog-indexing":
            thread.join(60)
    indexed = searcher.status().passages
    assert FACT in memory.search("deploy script ship.sh")[0].text
    assert searcher.status().passages == indexed


def test_a_held_lock_is_busy_for_search_but_recall_answers(memory, say, recall, searcher, locked, caplog):
    ref = say(FACT, "a")
    memory.sync()
    say("Something new", "a")
    memory.session("a", window=9_000).compact()
    with locked():
        assert recall(QUESTION, is_hook=True) == [ref]
        with pytest.raises(BusyError):
            catch_up(memory._space.store, searcher._indexes.stored, WorkLimits(lock_seconds=0.05))
    assert not caplog.text


def forget_its_note(memory):
    memory.forget(memory.notes()[0].ref)


TAKEN_BACK = {
    "erased": lambda memory: erase_from_log(memory, "a", "deploy"),
    "rewound": lambda memory: memory.session("a").rewind("a#1"),
    "retired": lambda memory: SessionLog(memory._space.store, "a").append([Retention(retired=True)]),
    "moved to another project": lambda memory: memory.session("a", project="other"),
    "its note is forgotten": forget_its_note,
    "its note is superseded": lambda memory: memory.remember("Use make.", replaces=memory.notes()[0].ref),
}


@pytest.mark.parametrize("padding", ["", "\n" + "Filler. " * 300], ids=["short", "long"])
@pytest.mark.parametrize("change", TAKEN_BACK)
def test_an_index_that_is_behind_shows_no_message_that_was_taken_back(memory, recall, locked, change, padding):
    memory.session("a").extend(map(user, ["Hello", FACT + padding]))
    memory.remember("Ship with care.", source="a#2")
    memory.sync()
    assert "a#2" in recall(QUESTION, Reader(project="mine"), is_hook=True)
    TAKEN_BACK[change](memory)
    with locked():
        assert recall(QUESTION, Reader(project="mine"), is_hook=True) == []


@pytest.mark.parametrize("text", [None, "Nothing.", f"---\nprivacy: local\n---\n{FACT}"])
def test_an_index_that_is_behind_shows_nothing_of_a_changed_file(memory, recall, locked, text):
    write(memory, "topics/plan.md", FACT)
    assert recall(QUESTION, is_hook=True)
    write(memory, "topics/plan.md", text)
    with locked():
        assert recall(QUESTION, is_hook=True) == []


def test_an_index_that_is_behind_shows_no_forgotten_note(memory, recall, locked):
    note = memory.remember(FACT)
    assert recall(QUESTION, is_hook=True) == [note.ref]
    memory.forget(note.ref)
    with locked():
        assert recall(QUESTION, is_hook=True) == []


@pytest.mark.usefixtures("small_limits")
def test_a_rewind_far_past_what_is_indexed_is_heeded(memory, recall):
    session = memory.session("a")
    session.extend(map(user, ["Hello", FACT, *LINES[:1000]]))
    session.rewind("a#1")
    assert [recall(QUESTION, is_hook=True) for _ in range(10)] == [[]] * 10


@pytest.mark.usefixtures("small_limits")
@pytest.mark.parametrize("seed", range(2))
def test_indexing_in_small_steps_between_changes_gives_the_same_index_as_a_rebuild(memory, searcher, seed):
    rng, store, live = random.Random(seed), memory._space.store, [memory.session("a").add(user("Hello"))]

    def text():
        start = rng.randrange(100)
        return "\n".join(LINES[start : start + rng.choice([1, 1, 20, 120])])

    def rewind():
        del live[rng.randrange(len(live)) + 1 :]
        memory.session("a").rewind(live[-1])

    def everything():
        query = Query("e", 10**5, 10**8, exact=True, archived=True)
        hits = [searcher.search(replace(query, project=project), Reader("local")) for project in (None, "p", "q")]
        return [sorted((hit.ref, hit.offset, hit.text, hit.remarks) for hit in each) for each in hits]

    changes = [
        *[lambda: live.extend(memory.session("a").extend(user(text()) for _ in range(4)))] * 3,
        *[lambda: write(memory, "topics/a.md", rng.choice([None, text(), f"{text()}\n# Two\n{text()}"]))] * 2,
        lambda: memory.session("a", project=rng.choice("pq")),
        lambda: SessionLog(store, "a").append([Retention(retired=True)]),
        lambda: erase_from_log(memory, "a", f"Request {rng.randrange(300)} "),
        rewind,
    ]
    for step in range(1, 41):
        rng.choice(changes)()
        catch_up(store, searcher._indexes.stored, WorkLimits(work=rng.choice([1, 5_000, 50_000]), batch=3_000))
        if step % 20 == 0:
            before, passages = everything(), searcher.status().passages
            searcher.reindex()
            assert (before, passages) == (everything(), searcher.status().passages)
