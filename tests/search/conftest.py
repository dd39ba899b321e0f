import pytest

from everlog.core.visibility import Reader


@pytest.fixture
def say(memory):
    """Add a message to `memory`, each in a session of its own unless one is named, and return its ref."""
    numbers = iter(range(10**6))

    def add(text, session=None, role="user", at=None, speaker=None, **settings):
        opened = memory.session(session or f"s{next(numbers)}", **settings)
        return opened.add({"role": role, "content": text}, at=at, speaker=speaker)

    return add


@pytest.fixture
def refs(memory):
    return lambda query, **options: [hit.ref for hit in memory.search(query, **options)]


@pytest.fixture
def searcher(memory):
    return memory._space.searcher


@pytest.fixture
def recall(searcher):
    def refs_for(text, reader=None, skip=lambda hit: False, budget=400, **options):
        return [hit.ref for hit in searcher.recall(text, reader or Reader(), budget=budget, skip=skip, **options)]

    return refs_for


@pytest.fixture(params=["all are candidates", "candidates are chosen"])
def either_size(request, monkeypatch):
    """Run a small store the way that a large one is searched, too."""
    if request.param == "candidates are chosen":
        monkeypatch.setattr("everlog.search.ranking.retrieval._FEW", 0)
