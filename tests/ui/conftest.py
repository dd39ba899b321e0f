from contextlib import ExitStack, closing

import pytest
from starlette.testclient import TestClient

from everlog.core.visibility import Reader
from everlog.server.ui import inspector
from everlog.space import Space
from everlog.store import open_store
from tests.ui.pages import ORIGIN, Page


@pytest.fixture
def start(location):
    """Start an inspector whose token is "once", and return a client that has not used it yet."""
    with ExitStack() as stack:

        def started(audience="local", store=location):
            space = stack.enter_context(closing(Space(open_store(store), is_onlooker=True)))
            return stack.enter_context(TestClient(inspector(space, Reader(audience), "once"), ORIGIN))

        yield started


@pytest.fixture
def client(start):
    opened = start()
    opened.get("/?token=once")
    return opened


@pytest.fixture
def visit(client):
    return lambda path, **fields: Page(client.get(path, params=fields or None))


@pytest.fixture
def submit(client):
    return lambda path, **fields: Page(client.post(path, data=fields, headers={"origin": ORIGIN}))
