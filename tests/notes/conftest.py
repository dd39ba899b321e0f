import pytest

from everlog.core.settings import NotesSettings
from everlog.models import tokens
from everlog.notes.notebook import Notebook
from everlog.store import open_store


@pytest.fixture
def store(location):
    return open_store(location)


@pytest.fixture
def notebook(store):
    """The same store as `memory`, through the interface that sessions, tools and hooks use."""
    return Notebook(store, NotesSettings(), count=tokens.count)


@pytest.fixture
def save(folder):
    """Save a file of the store as an editor would."""

    def write(path, content):
        file = folder / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return file

    return write


@pytest.fixture
def put(store):
    """Put a document in a store of either kind, behind the notebook's back."""

    def write(path, content):
        old = store.document(path)
        store.write(path, content if isinstance(content, bytes) else content.encode(), expected=old and old.data)

    return write
