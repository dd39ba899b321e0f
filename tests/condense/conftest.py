from contextlib import ExitStack
from datetime import timedelta

import pytest

from everlog import Memory
from everlog.condense import client, spend
from everlog.core import times


@pytest.fixture(autouse=True)
def no_real_provider(monkeypatch):
    for provider in ("OPENAI", "ANTHROPIC", "GEMINI"):
        monkeypatch.delenv(f"{provider}_API_KEY", raising=False)
        monkeypatch.delenv(f"{provider}_BASE_URL", raising=False)
    monkeypatch.delenv("EVERLOG_MODEL_KEY", raising=False)


@pytest.fixture
def start(location):
    """Open the store with a model, and a session with a small window: `memory, session = start(model)`."""
    with ExitStack() as stack:

        def opened(model, audience="private", **settings):
            memory = stack.enter_context(Memory(location, model=model, audience=audience))
            return memory, memory.session("s", **{"window": 3000, "recall": False} | settings)

        yield opened


@pytest.fixture
def later(monkeypatch):
    """Put the meter's clock ahead: `later(days=1)`."""

    def move(**distance):
        for module in (spend, client):
            monkeypatch.setattr(module, "now", lambda: times.now() + timedelta(**distance))

    return move
