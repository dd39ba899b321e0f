"""Search and status answer, with every write, when the index cannot be written to."""

import shutil
from contextlib import contextmanager

import pytest

from everlog import EverlogError, Memory

resource = pytest.importorskip("resource")


@contextmanager
def no_room(size=0):
    """No file can be written past `size`. Python ignores the signal that comes with that."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.fixture(params=["missing", "behind", "current", "damaged", "without its feed"])
def store(request, folder):
    """A closed store with two messages and a note on walruses, and an index in the given state."""
    with Memory(folder) as memory:
        memory.session("a").add({"role": "user", "content": "The first walrus."})
        memory.sync()
        memory.session("a").add({"role": "user", "content": "The second walrus."})
        memory.remember("Feed the walrus.")
        if request.param == "current":
            memory.sync()
    if request.param == "missing":
        shutil.rmtree(folder / ".index")
    elif request.param == "damaged":
        next(folder.glob(".index/*.sqlite")).write_bytes(b"x" * 8192)
    elif request.param == "without its feed":
        (folder / ".index/changes").unlink()
    return folder


@pytest.mark.parametrize("size", [0, 30_000])
def test_a_full_disk_leaves_nothing_unfound(store, cli, size):
    with Memory(store) as memory:
        session = memory.session("b")
        with no_room(size):
            hits, answer = memory.search("walrus"), session.call("memory_search", {"query": "walrus"})
            found, status = cli("search", "walrus", "--store", store), cli("status", "--store", store)
    assert len(hits) == 3
    assert "second walrus" in answer
    assert (found[0], found[1].count("walrus."), status[0]) == (0, 3, 0)
    assert "passages: 3" in status[1]
    with Memory(store) as memory:
        assert len(memory.search("walrus")) == 3


def test_a_read_only_store_is_searched_and_left_as_it_is(store, monkeypatch):
    def files():
        return {path: path.read_bytes() for path in store.glob(".index/search*")}

    before = files()
    monkeypatch.setattr(
        "os.access", lambda path, mode: not str(path).startswith(str(store))
    )  # Root can write anywhere.
    with Memory(store) as memory:
        assert len(memory.search("walrus")) == 3
    assert files() == before


def test_the_cause_is_reported_and_the_stored_index_is_used_again_later(folder, monkeypatch, caplog):
    monkeypatch.setattr("everlog.search.index.indexes._RETRY_SECONDS", 0)
    with Memory(folder) as memory:
        memory.session("a").add({"role": "user", "content": "The walrus."})
        with no_room():
            assert memory.search("walrus")
        assert "index in memory" in caplog.text
        assert memory.search("walrus")
    assert b"walrus" in next(folder.glob(".index/*.sqlite")).read_bytes()


def test_work_on_the_stored_index_never_succeeds_in_memory(folder, cli):
    with Memory(folder) as memory:
        memory.session("a").add({"role": "user", "content": "The walrus."})
        memory.sync()
        memory.session("a").add({"role": "user", "content": "Another walrus."})
        with no_room():
            assert len(memory.search("walrus")) == 2
            with pytest.raises(EverlogError, match="Free some disk space"):
                memory._space.searcher.purge()
            code, *_ = cli("reindex", "--resume", "--store", folder)
    assert code == 1


def test_a_read_only_database_is_searched(postgres):
    with Memory(postgres) as memory:
        ref = memory.session("a").add({"role": "user", "content": "The walrus."})
    with Memory(f"{postgres}%20-cdefault_transaction_read_only%3Don") as memory:
        assert [hit.ref for hit in memory.search("walrus")] == [ref]
