import zlib

import numpy as np
import pytest

from everlog.admin import AdminMemory
from everlog.cli import importing
from everlog.models import embedder
from tests.importing.samples import claude, write


@pytest.fixture
def transcripts(tmp_path):
    for n in range(12):
        write(tmp_path / f"in/s{n}.jsonl", [claude(0, f"Crate {n} is blue.", sessionId=f"s{n}"), {"type": "progress"}])
        write(tmp_path / f"in/s{n}.meta.json", [{"agentType": "general"}])
    return tmp_path / "in"


def use_embedder(monkeypatch, embed):
    monkeypatch.setenv("EVERLOG_EMBEDDER", "toy")
    monkeypatch.setitem(embedder._loaded, "toy", embedder.Embedder("toy", embed, is_remote=False))


def toy(texts):
    return [np.random.default_rng(zlib.crc32(text.encode())).normal(size=16) for text in texts]


@pytest.mark.parametrize("every", [500, 10**9])
def test_an_import_leaves_a_complete_index(run_import, location, transcripts, monkeypatch, every):
    use_embedder(monkeypatch, toy)
    monkeypatch.setattr(importing, "_INDEX_EVERY_BYTES", every)
    assert run_import(transcripts)[0] == 0
    with AdminMemory(location) as memory:
        status = memory.searcher.status()
    assert (status.passages, status.pending) == (12, 0)


def test_the_summary_is_short_and_names_what_failed(run_import, transcripts):
    code, out, _ = run_import(transcripts)
    assert code == 0 and len(out.splitlines()) <= 8
    assert "Added 12 messages in 12 sessions." in out and "Skipped 9 more" in out and "`everlog search" in out
    (transcripts / "broken.json").write_text("[{")
    code, out, err = run_import(transcripts)
    assert code == 1 and "broken.json" in err and "Next" not in out


def test_an_embedder_that_fails_does_not_fail_the_import(run_import, cli, location, transcripts, monkeypatch, caplog):
    use_embedder(monkeypatch, lambda texts: 1 / 0)
    assert run_import(transcripts)[0] == 0
    assert "The import is stored, but its index is not complete" in caplog.text
    assert "Crate 7 is blue." in cli("search", "crate 7", "--store", location)[1]
