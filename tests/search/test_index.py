"""The index of a folder follows its files, heals itself, and keeps nothing that it should not."""

import json
import random
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from everlog import Memory

KEY = "ghp_" + "wWPw5k4aXcaT4fNP0UcnZwJUVFk6LO0pINUx"
WRITER = """
import sys
from everlog import Memory
memory = Memory(sys.argv[1])
for n in range(200):
    print(memory.session(sys.argv[2]).add({"role": "user", "content": f"kiwi {sys.argv[2]} {n}"}), flush=True)
    assert n % 50 or memory.search(f"kiwi {sys.argv[2]} {n}", exact=True)
"""


@pytest.fixture
def location(folder):
    return folder


def index_bytes(folder):
    return b"".join(file.read_bytes() for file in (folder / ".index").iterdir())


def test_reading_does_not_create_a_store(folder, memory, searcher, recall):
    memory.sync()
    searcher.purge()
    assert (memory.search("kiwi"), recall("kiwi"), searcher.status().passages) == ([], [], 0)
    assert not folder.exists()


def test_the_index_is_private_ignored_by_git_and_free_of_secrets(folder, memory, say):
    say(f"the token is {KEY} for now")
    assert [hit.text for hit in memory.search("token")] == ["the token is [secret] for now"]
    assert KEY[4:16].lower().encode() not in index_bytes(folder).lower()
    assert (folder / ".index/.gitignore").read_text() == "*\n"
    assert sys.platform == "win32" or not (folder / ".index").stat().st_mode & 0o077


def test_an_editors_save_shows_in_the_next_search(folder, memory, refs):
    folder.mkdir()
    page = folder / "orchard plan.md"
    page.write_bytes(saved := b"\xef\xbb\xbf# Plan\r\n\r\nPlant kiwi.\r\n")
    (hit,) = memory.search("kiwi")
    assert (hit.path, hit.kind, page.read_bytes()) == ("orchard plan.md", "file", saved)
    assert refs("orchard")
    (folder / "draft").write_text("# Plan\n\nPlant lime.\n")
    (folder / "draft").replace(page)
    assert (refs("kiwi"), refs("lime")) == ([], [hit.ref])
    page.unlink()
    assert refs("lime") == []


def test_a_hit_deep_in_a_file_has_its_own_lines(folder, memory):
    folder.mkdir()
    lines = [f"Line {n} of the plan." for n in range(1, 200)]
    (folder / "plan.md").write_text("\n".join(lines))
    hit = memory.search("150")[0]
    assert hit.text.startswith(lines[hit.line - 1])
    assert memory.get(hit.ref).text.strip() == hit.text


def test_an_unreadable_file_is_named_and_the_rest_is_found(folder, refs, caplog):
    folder.mkdir()
    (folder / "bad.md").write_bytes("kiwi café".encode("cp1252"))
    (folder / "good.md").write_text("kiwi")
    assert len(refs("kiwi")) == 1
    assert "bad.md is not UTF-8" in caplog.text


def test_an_unchanged_store_leaves_the_index_unchanged(folder, memory, say):
    say("kiwi")
    memory.sync()
    before = index_bytes(folder)
    for _ in range(50):
        memory.sync()
    assert index_bytes(folder) == before


def test_a_log_that_is_deleted_or_replaced_by_hand_is_noticed(folder, memory, say, refs):
    say("kiwi", "a"), say("lime", "b"), say("plum", "c")
    memory.sync()
    (folder / "records/sessions/b.jsonl").replace(folder / "records/sessions/a.jsonl")
    memory.sync()
    assert (refs("kiwi"), refs("lime"), refs("plum")) == ([], ["a#1"], ["c#1"])


DAMAGE = {
    "deleted": lambda file: shutil.rmtree(file.parent),
    "emptied": lambda file: file.write_bytes(b""),
    "truncated": lambda file: file.write_bytes(file.read_bytes()[:20_000]),
    "cut inside its last page": lambda file: file.write_bytes(file.read_bytes()[:-3000]),
    "scrambled": lambda file: file.write_bytes(random.Random(1).randbytes(50_000)),
    "scrambled inside": lambda file: file.write_bytes(file.read_bytes()[:9000] + random.Random(1).randbytes(99_000)),
    "a word altered": lambda file: file.write_bytes(file.read_bytes().replace(b"crate 7", b"crate X")),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_index_rebuilds_itself_under_a_running_process(folder, memory, damage):
    memory.session("a").extend({"role": "user", "content": f"kiwi crate {n}"} for n in range(50))
    before = memory.search("kiwi crate 7")
    DAMAGE[damage](*folder.glob(".index/*.sqlite"))
    assert memory.search("kiwi crate 7") == before


def test_reindex_needs_no_working_index(folder, say, memory, cli):
    say("kiwi")
    memory.sync()
    DAMAGE["scrambled"](*folder.glob(".index/*.sqlite"))
    code, out, _ = cli("reindex", "--store", folder, "--json")
    assert (code, json.loads(out)["passages"]) == (0, 1)


def test_purge_leaves_nothing_of_what_was_erased(folder, memory, say, refs, searcher):
    def erase(event):
        return replace(event, body={"erased": True}) if "zqxmarker" in json.dumps(event.body) else event

    say("kiwi first", "a"), say("the zqxmarker word", "a"), say("kiwi last", "a")
    (folder / "page.md").write_text("A zqxmarker here")
    with Memory(folder) as other:
        assert len(other.search("zqxmarker")) == len(searcher.traces("zqxmarker")) == 2
        memory._space.store.rewrite("sessions/a", erase)
        (folder / "page.md").write_text("Nothing here")
        searcher.purge()
        assert b"zqxmark" not in index_bytes(folder)
        assert searcher.traces("zqxmarker") == other.search("zqxmarker") == []
    assert set(refs("kiwi")) == {"a#1", "a#3"}


def test_writers_searchers_and_a_rebuild_share_the_index(folder, memory, say, refs, searcher):
    first = say("kiwi first")
    writers = [
        subprocess.Popen([sys.executable, "-c", WRITER, folder, f"w{n}"], stdout=subprocess.PIPE, text=True)
        for n in range(8)
    ]

    def while_writing(action):
        while any(writer.poll() is None for writer in writers):
            action()
            time.sleep(0.05)

    def search():
        assert refs("kiwi first")[0] == first

    with ThreadPoolExecutor() as threads:
        jobs = [threads.submit(while_writing, action) for action in (search, search, searcher.reindex)]
        acknowledged = [writers[0].stdout.readline().strip() for _ in range(100)]
        writers[0].kill()
        [job.result() for job in jobs]
    for writer in writers:
        with writer:
            acknowledged += writer.stdout.read().split()
    assert [writer.returncode for writer in writers[1:]] == [0] * 7
    memory.sync()
    found = refs("kiwi w", exact=True, limit=2000, budget=10**6)
    assert len(found) == len(set(found))
    assert set(acknowledged) <= set(found)


def test_recall_for_a_hook_loads_no_model(folder, say):
    ref = say("The deploy script is ship.sh")
    code = """
import sys
from everlog.models import tokens
from everlog.core.visibility import Reader
from everlog.search.searcher import Searcher
from everlog.core.settings import SearchSettings
from everlog.store import open_store
searcher = Searcher(open_store(sys.argv[1]), SearchSettings(), SearchSettings().embedder, tokens.estimate)
hits = searcher.recall("the deploy script", Reader(), budget=99, skip=lambda _: False, is_hook=True)
print(*(hit.ref for hit in hits))
assert not {"tiktoken", "tokenizers", "onnxruntime", "huggingface_hub"} & sys.modules.keys()
"""
    assert subprocess.check_output([sys.executable, "-c", code, folder], text=True).split() == [ref]
