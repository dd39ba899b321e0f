from contextlib import ExitStack

import pytest

from tests.support.provider import Provider


@pytest.fixture
def serve(monkeypatch):
    """Start a provider with a script, and aim every SDK at it."""
    with ExitStack() as stack:

        def start(script, window=100_000):
            provider = stack.enter_context(Provider(script, window))
            for name in ("OPENAI", "ANTHROPIC"):
                monkeypatch.setenv(f"{name}_BASE_URL", provider.url)
                monkeypatch.setenv(f"{name}_API_KEY", "dummy")
            return provider

        yield start
