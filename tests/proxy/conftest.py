from contextlib import ExitStack
from functools import partial

import httpx2
import pytest

from everlog.admin import AdminMemory
from everlog.server.proxy import access
from everlog.server.proxy.app import Proxy
from everlog.server.proxy.exchange import Options
from tests.proxy.harness import Program, serving
from tests.proxy.upstream import KEY, Upstream


@pytest.fixture
def upstream():
    with Upstream() as running:
        yield running


@pytest.fixture
def start(location, upstream):
    """Starts a proxy, and gives an HTTP client of it."""
    with ExitStack() as running:

        def started(window=100_000, has_tools=True, path="", admit=None):
            admit = admit or access.on_loopback(running.enter_context(AdminMemory(location)))
            app = Proxy(upstream.url + path, admit, Options(window=window, has_tools=has_tools))
            url, key = running.enter_context(serving(app)), {"authorization": f"Bearer {KEY}"}
            return running.enter_context(
                httpx2.Client(base_url=url, headers=key, trust_env=False, verify=False, timeout=60)
            )

        yield started


@pytest.fixture
def http(start):
    return start()


@pytest.fixture
def program(http):
    return partial(Program, http)


@pytest.fixture
def said(memory):
    """What was said in a session, or with no id in each, in the order of their texts."""

    def texts(id=None):
        if id is None:
            logs = memory._space.store.changes().logs
            return sorted(texts(log.removeprefix("sessions/")) for log in logs if log.startswith("sessions/"))
        return [message.text for message in memory.session(id).transcript(limit=1_000) if message.text]

    return texts
