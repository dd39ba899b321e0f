"""What every back end must do."""

import random
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from everlog.core.errors import BusyError, ConflictError, EverlogError
from everlog.core.records import Head, Record
from everlog.store import open_store

LOG = "sessions/a b"


@pytest.fixture
def store(location):
    with closing(open_store(location)) as opened:
        yield opened


@pytest.fixture
def other(location):
    with closing(open_store(location)) as opened:
        yield opened


def message(text):
    return Record("message", {"message": {"role": "user", "content": text}}, origin="user", source=f"id-{len(text)}")


def test_an_empty_store_has_nothing(store):
    assert (store.head(LOG), list(store.read(LOG)), list(store.read_back(LOG))) == (Head(), [], [])
    assert (store.documents(), store.document("a.md"), store.stamp("a.md"), store.changes().logs) == (
        {},
        None,
        None,
        {},
    )


def test_events_are_numbered_and_found_from_any_position(store, other):
    rng = random.Random(1)
    kinds = [rng.choice(["message", "message", "usage", "settings"]) for _ in range(150)]
    sizes = [int(30_000 ** rng.random()) for _ in kinds]
    events = store.append(
        LOG, [replace(message("\0\ud800é" + "x" * n), kind=k) for k, n in zip(kinds, sizes, strict=True)]
    )
    assert other.head(LOG) == Head(150, kinds.count("message"), 150 - kinds[::-1].index("settings"))
    assert list(other.read(LOG)) == list(other.read_back(LOG))[::-1] == events
    for at, event in enumerate(events):
        assert next(other.read(LOG, after=at)) == next(other.read_back(LOG, before=at + 2)) == event
        assert event.kind != "message" or next(other.read_from_message(LOG, event.head.messages)) == event


def test_a_conditional_append_loses_to_an_earlier_writer(store, other):
    store.append(LOG, [message("first")], expected=Head())
    with pytest.raises(ConflictError):
        other.append(LOG, [message("second")], expected=Head())
    assert other.append(LOG, [message("second")], expected=other.head(LOG))[0].head.seq == store.head(LOG).seq == 2


def test_a_rewrite_keeps_the_numbering_under_a_new_generation(store, other):
    store.append(LOG, [message("a"), message("secret")])
    stale = other.head(LOG)
    store.rewrite(LOG, lambda event: replace(event, body={"erased": True}) if event.head.seq == 2 else event)
    assert [(event.erased, event.source) for event in other.read(LOG)] == [(False, "id-1"), (True, "id-6")]
    with pytest.raises(ConflictError):
        other.append(LOG, [message("b")], expected=stale)
    assert other.append(LOG, [message("b")])[0].head == Head(3, 3, 0, 1)


def test_changes_name_every_log_written_since_the_cursor(store, other):
    store.append(LOG, [message("a")])
    store.append("history", [Record("note", {})])
    first = store.changes()
    assert first.complete and first.logs.keys() == {LOG, "history"}
    other.append(LOG, [message("b")])
    second = store.changes(first.cursor)
    assert second.logs[LOG] != first.logs[LOG] and second.logs.get("history") in (None, first.logs["history"])


def test_a_document_is_replaced_only_if_it_is_as_expected(store, other):
    store.write("topics/é x.md", b"one\r\n", expected=None)
    stamp = other.stamp("topics/é x.md")
    for data, expected in [(b"two", None), (b"two", b"other"), (None, b"other")]:
        with pytest.raises(ConflictError):
            other.write("topics/é x.md", data, expected=expected)
    other.write("topics/é x.md", b"two\r\n", expected=b"one\r\n")
    assert store.document("topics/é x.md").data == b"two\r\n" and store.stamp("topics/é x.md") != stamp
    assert list(store.documents("topics")) == list(store.documents()) == ["topics/é x.md"]
    store.write("topics/é x.md", None, expected=b"two\r\n")
    assert other.documents() == {}


def test_every_document_but_the_settings_is_listed(store):
    listed = ["a.MD", "prompts/observe.txt", "records/archive/a.md", "state/a.json", "topics/a.md", "topics2/a.md"]
    for path in [*listed, "everlog.toml"]:
        store.write(path, b"", expected=None)
    assert (sorted(store.documents()), list(store.documents("topics"))) == (listed, ["topics/a.md"])


def test_a_copy_can_keep_the_time_of_its_original(store):
    then = datetime(2020, 5, 17, tzinfo=UTC)
    store.write("a.md", b"x", expected=None, modified=then)
    assert store.document("a.md").modified == then


@pytest.mark.parametrize(
    "path",
    [
        "../a.md",
        "/a.md",
        "a/../../b.md",
        "C:\\a.md",
        ".index/a.md",
        "Records/a.md",
        "a.py",
        "a\0.md",
        "東" * 90 + ".md",
        "東京/" * 200 + "a.md",
    ],
)
def test_a_path_that_is_no_place_for_a_document_is_refused(store, path):
    with pytest.raises(EverlogError, match="Use a path inside the store"):
        store.write(path, b"x", expected=None)


def test_a_held_lock_is_reported_as_busy(store, other):
    with store.lock("job"), pytest.raises(BusyError, match="busy"), other.lock("job", timeout=0):
        pass
    with other.lock("job", timeout=0):
        pass


def test_nothing_crosses_between_spaces(location, store):
    with closing(open_store(location, "Tenant")) as tenant, closing(open_store(location, "tenant")) as twin:
        tenant.append(LOG, [message("a")])
        tenant.write("MEMORY.md", b"- a", expected=None)
        for outsider in (store, twin):
            assert (outsider.head(LOG), outsider.documents(), outsider.changes().logs) == (Head(), {}, {})


def test_a_sweep_offers_neither_events_nor_documents(store):
    store.append(LOG, [message("a")])
    store.write("a.md", b"text", expected=None)
    offered = []
    store.sweep(lambda name, fragment: offered.append(name) or True)
    assert (offered, store.head(LOG), store.document("a.md").data) == ([], Head(1, 1), b"text")
