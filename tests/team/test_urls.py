import socket

import pytest

from everlog import EverlogError, Memory


@pytest.fixture
def closed_port():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound.getsockname()[1]


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("postgresql://me:hunter2@127.0.0.1:{port}/db", "that the server is running"),
        ("postgres://127.0.0.1:{port}/db?password=hunter2", "that the server is running"),
        ("postgresql://me:a@hunter2@127.0.0.1:{port}/db", "percent-encoded"),
        ("postgresql://me:hunter2/a@127.0.0.1:{port}/db", "percent-encoded"),
        ("postgresql://me:hunter2%zz@127.0.0.1:{port}/db", "percent-encoded"),
        ("postgresql://127.0.0.1:{port}/db&password=hunter2", "percent-encoded"),
        ("postgresql://me%3Ahunter2@127.0.0.1:{port}/db", "percent-encoded"),
        (" postgresql://me:hunter2@127.0.0.1:{port}/db", "neither a folder nor a URL"),
        ("postgresql:/me:hunter2@127.0.0.1:{port}/db", "neither a folder nor a URL"),
        ("host=127.0.0.1 port={port} password=hunter2", "neither a folder nor a URL"),
        ("postgresql+psycopg://me:hunter2@127.0.0.1:{port}/db", "or a postgresql:// URL"),
    ],
)
def test_a_url_that_leads_nowhere_is_explained_without_its_password(url, cause, closed_port, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("everlog.store.postgres.database._NO_ANSWER_SECONDS", 0.1)
    with pytest.raises(EverlogError, match=cause) as raised:
        Memory(url.format(port=closed_port))
    assert "hunter2" not in str(raised.value) and not list(tmp_path.iterdir())
