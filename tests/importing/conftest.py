from contextlib import closing

import pytest

from everlog.store import open_store


@pytest.fixture
def store(location):
    with closing(open_store(location)) as opened:
        yield opened


@pytest.fixture
def run_import(cli, location):
    return lambda *arguments: cli("import", *arguments, "--store", location)
