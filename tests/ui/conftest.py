from contextlib import ExitStack, closing

import pytest
from starlette.testclient import TestClient

from everlog.admin import AdminMemory
from everlog.server.ui import inspector
from everlog.store import open_store
from tests.ui.pages import ORIGIN, Page


@pytest.fixture
def start(location):
    """Start an inspector whose token is "once", and return a client that has not used it yet."""
    with ExitStack() as stack:

        def started(audience="local", store=location):
            memory = stack.enter_context(AdminMemory.for_inspection(store, None, audience))
            return stack.enter_context(TestClient(inspector(memory, "once"), ORIGIN))

        yield started


@pytest.fixture
def store(location):
    with closing(open_store(location)) as opened:
        yield opened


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
