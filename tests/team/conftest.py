import socket
import threading
from contextlib import ExitStack

import httpx2
import pytest
import uvicorn

from everlog.server.http import build_app


@pytest.fixture
def serve(location):
    """Starts a copy of the server, or another `app`, and gives a client of it."""
    with ExitStack() as running:

        def started(per_minute=10_000, app=None):
            listener = running.enter_context(socket.create_server(("127.0.0.1", 0)))
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            app = app or build_app(location, per_minute=per_minute)
            server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
            (thread := threading.Thread(target=server.run, args=[[listener]])).start()
            running.callback(thread.join)
            running.callback(setattr, server, "should_exit", True)
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            return running.enter_context(httpx2.Client(base_url=url, trust_env=False, verify=False, timeout=60))

        yield started


@pytest.fixture
def token(cli, location):
    return lambda *options: cli("token", "create", "--store", location, *options)[1].strip()
