import os

import pytest
from hypothesis import HealthCheck, settings

from everlog import Memory

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def scratch_home(tmp_path_factory, monkeypatch):
    """No test reaches this machine's own store or client configuration, or fetches a model unasked."""
    monkeypatch.setenv("HF_HOME", os.environ.get("HF_HOME") or os.path.expanduser("~/.cache/huggingface"))
    home = str(tmp_path_factory.mktemp("home"))
    for name in ("HOME", "USERPROFILE", "APPDATA"):
        monkeypatch.setenv(name, home)
    for name in ("EVERLOG_STORE", "CLAUDE_CONFIG_DIR", "CODEX_HOME", "XDG_CONFIG_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("EVERLOG_EMBEDDER", "none")


@pytest.fixture
def location(tmp_path):
    """Where a behaviour test's store is, on any back end. A test that is about files uses `folder`."""
    return str(tmp_path / "store")


@pytest.fixture
def folder(tmp_path):
    """A folder store's path, which does not exist yet."""
    return tmp_path / "store"


@pytest.fixture
def memory(location):
    with Memory(location) as opened:
        yield opened


@pytest.fixture
def cli(capsys):
    """Run the command line in this process: `code, out, err = cli("search", "x", "--store", location)`."""
    from everlog.cli import run

    def invoke(*arguments):
        capsys.readouterr()
        try:
            code = run([str(argument) for argument in arguments])
        except SystemExit as stop:
            code = stop.code
        return code, *capsys.readouterr()

    return invoke
