"""What can go wrong with files."""

import errno
import os
import random
import signal
import stat
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from everlog import EverlogError, Memory
from everlog.core.records import Record
from everlog.store import open_store
from everlog.store.logfile import LogFile
from tests.support import rules, talk

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions, limits or signals")


@pytest.fixture
def log(folder):
    with Memory(folder) as memory:
        for n in range(1, 6):
            memory.session("s").add(talk.user(f"message {n}"))
    return folder / "records/sessions/s.jsonl"


def texts(folder):
    with Memory(folder) as memory:
        return [message["content"] for message in memory.session("s").messages()]


@posix_only
def test_the_first_write_creates_a_private_store_that_git_ignores(folder):
    with Memory(folder) as memory:
        assert memory.session("s").context() == memory.search("x") == [] and not folder.exists()
        memory.session("s").add(talk.user("x"))
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert (folder / "records/.gitignore").read_text() == "*\n"


def test_a_write_cut_at_any_byte_is_all_or_nothing_and_heals(folder, log):
    before = log.read_bytes()
    with Memory(folder) as memory:
        memory.session("s").extend([talk.user("batch é"), talk.user("batch two")])
        whole = log.read_bytes()
    for size in [*range(len(before), len(whole), 17), whole.index(b"\n", len(before)) + 1, len(whole) - 1]:
        log.write_bytes(whole[:size])
        survivors = ["batch é", "batch two"] if size == len(whole) - 1 else []
        with Memory(folder) as memory:
            assert memory.session("s").add(talk.user("next")) == f"s#{6 + len(survivors)}"
            assert texts(folder)[5:] == [*survivors, "next"] and not memory.session("s").status().problems


@pytest.mark.parametrize("line", range(6))
@pytest.mark.parametrize("garbage", [b"\xff\0not json", b"[]", b'{"seq": "x"}'])
def test_a_damaged_line_is_reported_and_the_rest_keep_their_refs(folder, log, caplog, line, garbage):
    lines = log.read_bytes().splitlines()
    lines[line] = garbage
    log.write_bytes(b"\n".join(lines) + b"\n")
    with Memory(folder) as memory:
        session = memory.session("s")
        assert [m["content"] for m in session.context()] == [f"message {n}" for n in range(1, 6) if n != line]
        assert session.add(talk.user("next")) == "s#6"
        assert all(memory.get(f"s#{n}").text == f"message {n}" for n in range(1, 6) if n != line)
        assert "damaged line" in session.status().problems[0] and "s.jsonl" in caplog.text
    assert garbage in log.read_bytes()


def test_damage_that_leaves_valid_json_is_reported_and_the_context_is_made_again(folder):
    with Memory(folder) as memory:
        memory.session("s", window=2_000).add(talk.user("Never push to main."))
        talk.work(memory.session("s"), "openai", 5)
    log = folder / "records/sessions/s.jsonl"
    log.write_bytes(log.read_bytes().replace(b'"parts"', b'"pbrts"'))
    with Memory(folder) as memory:
        assert memory.session("s").context()[0] == talk.user("Never push to main.")
        assert "damaged line" in memory.session("s").status().problems[0]


@pytest.mark.parametrize("edit", [(b'"role":"tool"', b'"role":"toll"'), (b'"function":{', b'"functio":{')])
def test_a_message_that_was_edited_out_of_shape_is_sent_as_text(folder, edit):
    with Memory(folder) as memory:
        memory.session("s").extend([talk.user("Go."), *talk.step("openai", "read", {}, "the output")])
    log = folder / "records/sessions/s.jsonl"
    log.write_bytes(log.read_bytes().replace(*edit))
    with Memory(folder) as memory:
        rules.check(request := memory.session("s").context(), "openai")
        assert "is malformed" in rules.text(request) and "| the output" in rules.text(request)


def test_a_log_that_passed_through_windows_reads_the_same(folder, log):
    clean = texts(folder)
    log.write_bytes(b"\xef\xbb\xbf" + log.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    (folder / "records/format").write_bytes(b"\xef\xbb\xbf1\r\n")
    with Memory(folder) as memory:
        assert memory.session("s").add(talk.user("next")) == "s#6" and not memory.session("s").status().problems
    assert texts(folder) == [*clean, "next"]


def test_a_newer_format_is_refused(folder, log):
    (folder / "records/format").write_text("2\n")
    with pytest.raises(EverlogError, match=r"format 2.*newer.*Upgrade everlog"):
        Memory(folder)


def test_a_file_is_not_a_store(log):
    with pytest.raises(EverlogError, match="is a file"):
        Memory(log)


@posix_only
def test_a_write_that_runs_out_of_room_leaves_nothing_and_a_compaction_removes_nothing(folder, log):
    import resource

    with Memory(folder) as memory:
        session = memory.session("s", window=2_000)
        talk.work(session, "openai", 2)
        session.extend(talk.step("openai", "read", {}, talk.listing("last")))
        before, limits = log.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) + 100, limits[1]))
        try:
            for write in (lambda: session.add(talk.user("x" * 500)), session.context):
                with pytest.raises(EverlogError, match=r"Cannot write .*s\.jsonl: File too large"):
                    write()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert log.read_bytes() == before and session.status().compactions == 0
        assert session.context() and session.add(talk.user("next")) == "s#12"


def test_a_full_disk_that_only_shows_at_the_sync_is_an_error_too(folder, log, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    before = log.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with Memory(folder) as memory, pytest.raises(EverlogError, match=r"No space left.*Free some disk space"):
        memory.session("s").add(talk.user("x"))
    assert log.read_bytes() == before


@posix_only
def test_a_read_only_store_can_be_read_and_says_why_it_cannot_be_written():
    user = os.geteuid()
    with tempfile.TemporaryDirectory() as scratch:  # Unlike pytest's, its parents are open to any user.
        with Memory(scratch) as memory:
            memory.session("s").add(talk.user("kept"))
            request = memory.session("s").context()
        for path in [Path(scratch), *Path(scratch).rglob("*")]:
            path.chmod(0o555)
        os.seteuid(user or 65534)  # Permissions do not bind root.
        try:
            with Memory(scratch) as memory:
                assert memory.get("s#1").text == "kept" and memory.session("s").context() == request
                with pytest.raises(EverlogError, match=r"Cannot write .*Permission denied. Make it"):
                    memory.session("s").add(talk.user("x"))
        finally:
            os.seteuid(user)


@posix_only
def test_killed_writers_lose_nothing_that_they_were_told_was_stored(folder):
    script = """
import itertools, os, sys
from everlog import Memory
session = Memory(sys.argv[1], count_tokens=len).session("s", window=8_000, recall=False)
for n in itertools.count():
    text = f"{os.getpid()}-{n} " + "x" * (n % 7 * 300)
    refs = session.extend([{"role": "user", "content": text}, {"role": "assistant", "content": text}])
    os.write(1, f"{refs[0]} {text.split()[0]}\\n".encode())
    if n % 5 == 0:
        session.context()
"""
    rng, acknowledged = random.Random(0), []
    for _ in range(3):
        writers = [
            subprocess.Popen([sys.executable, "-c", script, folder], stdout=subprocess.PIPE, text=True)
            for _ in range(3)
        ]
        acknowledged += [writer.stdout.readline() for writer in writers]
        for writer in writers:
            time.sleep(rng.random() / 10)
            writer.send_signal(signal.SIGKILL)
            with writer:
                acknowledged += writer.stdout.read().splitlines()
    stored = [text.split()[0] for text in texts(folder)]
    assert stored[::2] == stored[1::2] and len(set(stored)) == len(stored) // 2
    assert all(stored[int(ref[2:]) - 1] == name for ref, name in map(str.split, acknowledged))
    with Memory(folder) as memory:
        assert memory.session("s").context() and not memory.session("s").status().problems


CONFLICT_COPIES = [
    "s (Ann's conflicted copy 2026-03-01).jsonl",
    "s.sync-conflict-20260301-101010-ABCDEFG.jsonl",
    "s 2.jsonl",
    "s-DESKTOP-7Q2.jsonl",
    "s.jsonl.orig",
    ".s.jsonl.icloud",
    "%73.jsonl",
    "%0a.jsonl",
    ".jsonl",
]


@pytest.mark.parametrize("name", CONFLICT_COPIES)
def test_a_conflict_copy_of_a_log_is_reported_and_is_not_a_session(folder, log, name):
    (log.parent / name).write_bytes(log.read_bytes())
    store = open_store(folder)
    assert list(store.changes().logs) == ["sessions/s"] and list(store.other_files()) == [log.parent / name]
    assert name in store.problems.pop()
    with Memory(folder) as memory:
        assert [hit.ref for hit in memory.search("message 3")][:1] == ["s#3"]
        with pytest.raises(EverlogError) as caught:
            memory.erase("message 3")
        assert name in str(caught.value)
    assert b"message 3" not in log.read_bytes()


@posix_only
def test_other_files_are_all_but_the_logs_the_documents_the_index_and_other_spaces(folder, log, tmp_path):
    with Memory(folder) as memory, Memory(folder, "other") as other:
        memory.remember("Indent with tabs.")
        other.remember("Indent with spaces.")
        assert memory.search("indent")
    others = [".git/objects/ab", ".index/notes.txt", ".trash/a.md", "MEMORY.md~", "node_modules/a/README.md"]
    others += ["records/archive/a.txt", "records/locks/a", "records/spaces/other 2/MEMORY.md", "topics/.a.md.swp"]
    for path in others:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).touch()
    (folder / "outside").symlink_to(tmp_path)
    (log.parent / "dangling.jsonl").symlink_to(tmp_path / "gone")
    found = {path.relative_to(folder).as_posix() for path in open_store(folder).other_files()}
    assert found == {*others, "outside", "records/sessions/dangling.jsonl"}


def test_a_log_that_another_thread_creates_during_a_read_is_not_taken_for_deleted(tmp_path):
    problems = []
    log = LogFile(tmp_path / "log.jsonl", problems.append, lambda: log.append([Record("use", {})], None, ()))
    assert (log.head().seq, log.head().seq, problems) == (0, 1, [])
