import gc
import os
import tempfile

import pytest
from hypothesis import HealthCheck, settings

from everlog import Memory

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

POSTGRES = os.environ.get("EVERLOG_TEST_POSTGRES")
"""If set, as by `make test-postgres`, the tests that take a store and no `folder` run on this server, and no others."""


def pytest_collection_modifyitems(config, items):
    def is_wanted(item):
        needs_server = "postgres_admin" in item.fixturenames
        suits_any_store = "location" in item.fixturenames and "folder" not in item.fixturenames
        return (needs_server or suits_any_store) if POSTGRES else not needs_server

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)
    gc.freeze()  # Or each full collection would go through all the SDKs that were imported.


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if POSTGRES and report.skipped:
        report.outcome, report.longrepr = "failed", f"On PostgreSQL a skip is a failure: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def homes(tmp_path_factory):
    return tmp_path_factory.mktemp("homes")


@pytest.fixture(autouse=True)
def scratch_home(homes, monkeypatch):
    """No test reaches this machine's own store or client configuration, or fetches a model unasked."""
    monkeypatch.setenv("HF_HOME", os.environ.get("HF_HOME") or os.path.expanduser("~/.cache/huggingface"))
    home = tempfile.mkdtemp(dir=homes)
    for name in ("HOME", "USERPROFILE", "APPDATA", "LOCALAPPDATA"):
        monkeypatch.setenv(name, home)
    for name in (
        "EVERLOG_STORE",
        "CLAUDE_CONFIG_DIR",
        "CODEX_HOME",
        *("GEMINI_CLI_HOME", "OPENCLAW_HOME", "OPENCLAW_STATE_DIR", "OPENCLAW_CONFIG_PATH"),
        *("XDG_CONFIG_HOME", "XDG_DATA_HOME", "OPENCODE_DB", "PI_CODING_AGENT_DIR"),
        "OPENAI_API_KEY",
        "ANTHROPIC_API_KEY",
    ):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("EVERLOG_EMBEDDER", "none")
    # The Agents SDK reads this once, in whichever test comes first, and would then send traces to OpenAI.
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")


@pytest.fixture
def location(request, tmp_path):
    """Where a behaviour test's store is, on any back end. A test that is about files uses `folder`."""
    return request.getfixturevalue("postgres") if POSTGRES else str(tmp_path / "store")


@pytest.fixture
def postgres(postgres_admin):
    """The URL of an empty store in a schema of its own."""
    from everlog.store.postgres import disconnect

    schema = f"test_{os.urandom(6).hex()}"
    postgres_admin.execute(f"CREATE SCHEMA {schema}")
    yield f"{POSTGRES}{'&' if '?' in POSTGRES else '?'}options=-csearch_path%3D{schema},public"
    disconnect()
    postgres_admin.execute(f"DROP SCHEMA {schema} CASCADE")


@pytest.fixture(scope="session")
def postgres_admin():
    import psycopg

    with psycopg.connect(POSTGRES, autocommit=True) as connection:
        with connection.transaction():  # Else the first test's schema would get the extension, and take it away.
            connection.execute("SELECT pg_advisory_xact_lock(0); CREATE EXTENSION IF NOT EXISTS vector SCHEMA public")
        yield connection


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
