"""A store in a synced folder or in git, where other programs replace, merge and damage its logs."""

import json
import shutil
import subprocess
import sys

import pytest

from everlog import EverlogError, Memory
from everlog.store import HISTORY, open_store
from tests.support.talk import user


def log_of(folder):
    return folder / "records/sessions/s.jsonl"


def texts(messages):
    return [message["content"] for message in messages]


def write_elsewhere(folder, start, messages, **settings):
    """The log that another machine makes by adding `messages` to the bytes `start`."""
    other = folder.parent / "elsewhere"
    log_of(other).parent.mkdir(parents=True, exist_ok=True)
    log_of(other).write_bytes(start)
    with Memory(other) as memory:
        memory.session("s", **settings).extend(map(user, messages))
    return log_of(other).read_bytes()


def overwrite(path, data):
    path.write_bytes(data)


def rename_over(path, data):
    path.with_suffix(".new").write_bytes(data)
    path.with_suffix(".new").replace(path)


@pytest.mark.parametrize("put", [overwrite, rename_over])
@pytest.mark.parametrize("count", [0, 2, 3, 6])
def test_a_log_that_is_replaced_while_open_is_read_afresh(folder, put, count):
    theirs = [f"home {n}" for n in range(count)]
    with Memory(folder) as memory:
        session = memory.session("s", recall=False)
        session.add(user("common"))
        session.context()
        start = log_of(folder).read_bytes()
        refs = [session.add(user(f"desk {n}")) for n in range(3)]
        assert len(session.context()) == 4 and memory.search("desk")
        put(log_of(folder), write_elsewhere(folder, start, theirs))
        assert not memory.search("desk") and len(memory.search("home")) == count
        assert texts(session.context()) == ["common", *theirs]
        assert "was replaced" in session.status().problems[0]
        assert session.add(user("next")) not in refs
        assert texts(session.context()) == texts(session.messages()) == ["common", *theirs, "next"]


@pytest.mark.parametrize("put", [overwrite, rename_over])
@pytest.mark.parametrize("word", ["badger", "armadillo"])
def test_a_word_that_is_corrected_in_an_editor_reaches_the_context_and_the_index(folder, put, word):
    with Memory(folder) as memory:
        session = memory.session("s", recall=False)
        session.extend([user("walrus"), user("second")])
        assert session.context() and memory.search("walrus")
        put(log_of(folder), log_of(folder).read_bytes().replace(b"walrus", word.encode()))
        assert texts(session.context()) == [word, "second"]
        with Memory(folder) as other:
            assert not other.search("walrus") and other.search(word)[0].ref == "s#1"


def test_the_settings_follow_a_replaced_log_and_outlast_a_deleted_one(folder):
    with Memory(folder) as memory:
        memory.remember("My salary is 91000.")
        session = memory.session("s", window=5_000)
        session.add(user("Hello."))
        assert "91000" in str(session.context())
        overwrite(log_of(folder), write_elsewhere(folder, b"", ["Hi all."], window=7_000, audience="shared"))
        assert session.status().window == 7_000 and "91000" not in str(session.context())
        log_of(folder).unlink()
        session.add(user("What is the salary?"))
        assert "91000" not in str(session.context()) and "was deleted" in str(session.status().problems)


def test_the_history_follows_a_restored_backup(folder, tmp_path):
    with Memory(folder) as memory, Memory(tmp_path / "backup") as backup:
        gone = memory.remember("Indent with tabs.")
        kept = [backup.remember(text) for text in ("Deploy on Mondays.", "Water the ferns.")]
        assert memory.history(gone.ref)
        shutil.copytree(tmp_path / "backup", folder, dirs_exist_ok=True)
        memory.remember("Lock the door.")
        assert [[change.action for change in memory.history(note.ref)] for note in kept] == [["added"]] * 2
    assert open_store(folder).head(HISTORY).seq == 3


def test_another_writers_appends_are_not_taken_for_a_replacement(folder):
    with Memory(folder) as memory:
        store, session = open_store(folder), memory.session("s")
        session.add(user("first"))
        before = store.head("sessions/s")
        session.add(user("second"))
        log_of(folder).chmod(0o640)
        assert store.head("sessions/s").extends(before) and not store.problems


def joined(change):
    return lambda data: b"".join(change(data.splitlines(keepends=True)))


DAMAGE = {
    "NUL block": lambda data: data[:-2000] + bytes(1999) + b"\n",
    "NUL block to the end": lambda data: data[:-2000] + bytes(2000),
    "overwritten with text": lambda data: data[:-2000] + b'"' * 1990 + data[-10:],
    "lines joined": lambda data: data[:-2000] + data[-2000:].replace(b"\n", b""),
    "stretch cut out": lambda data: data[:-2000] + data[-300:-1].replace(b"\n", b"") + b"\n",
    "last line edited, and no newline": joined(lambda old: [*old[:-1], old[-1].replace(b"origin", b"oregon").strip()]),
    "CR for every newline": lambda data: data.replace(b"\n", b"\r"),
    "UTF-16": lambda data: data.decode().encode("utf-16"),
}
DISORDER = {
    "last line repeated": joined(lambda old: [*old, old[-1]]),
    "early lines repeated": joined(lambda old: old + old[5:10]),
    "last lines swapped": joined(lambda old: [*old[:-2], old[-1], old[-2]]),
    "reversed": joined(reversed),
}


@pytest.fixture
def forty(folder):
    with Memory(folder) as memory:
        return {memory.session("s").add(user(f"message {n}")): f"message {n}" for n in range(40)}


@pytest.mark.parametrize("kind", DAMAGE | DISORDER)
def test_no_ref_is_given_out_twice_after_damage(cli, folder, forty, kind):
    log_of(folder).write_bytes(damaged := (DAMAGE | DISORDER)[kind](log_of(folder).read_bytes()))
    assert cli("status", "--check", "--store", folder)[0] == 1
    for text in ("new", "newer"):
        with Memory(folder) as memory:
            ref = memory.session("s", audience="private").add(user(text))
            assert ref not in forty and memory.get(ref).text == text
            forty[ref] = text
    assert log_of(folder).read_bytes().startswith(damaged.rstrip(b"\0"))


@pytest.mark.parametrize("kind", DISORDER)
def test_repeated_and_reordered_lines_are_read_once_and_in_order(folder, forty, kind):
    log_of(folder).write_bytes(DISORDER[kind](log_of(folder).read_bytes()))
    with Memory(folder) as memory:
        assert texts(memory.session("s").context()) == list(forty.values())
        assert {ref: memory.get(ref).text for ref in forty} == forty


def test_disorder_far_from_the_end_is_sorted_once_a_reader_has_met_it(folder, forty):
    log_of(folder).write_bytes(DISORDER["early lines repeated"](log_of(folder).read_bytes()))
    with Memory(folder) as memory:
        memory.session("s").extend([user("x" * 70_000), user("last")])
    with Memory(folder) as memory:
        assert texts(memory.session("s").context())[:-2] == list(forty.values())


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
@pytest.mark.parametrize("style", ["--diff3", "--no-diff3", "--union"])
@pytest.mark.parametrize(("ours", "theirs"), [(5, 2), (2, 5), (3, 3)])
def test_one_side_of_a_merge_is_read_and_erase_reaches_both(cli, folder, forty, tmp_path, style, ours, theirs):
    log, start = log_of(folder), log_of(folder).read_bytes()
    sides = [f"walrus {n}" for n in range(ours)], [f"badger {n}" for n in range(theirs)]
    log.write_bytes(write_elsewhere(folder, start, sides[0]))
    (tmp_path / "base").write_bytes(start)
    (tmp_path / "theirs").write_bytes(write_elsewhere(folder, start, sides[1]))
    subprocess.run(["git", "merge-file", style, log, tmp_path / "base", tmp_path / "theirs"])
    code, out, _ = cli("status", "--check", "--store", folder)
    assert code == 1 and "keep one side" in out
    with Memory(folder) as memory:
        assert int(memory.session("s").add(user("new"))[2:]) > 40 + max(ours, theirs)
    with Memory(folder) as memory:
        assert texts(memory.session("s").context())[40:] == [*sides[theirs >= ours], "new"]
        memory.erase("walrus")
        memory.erase("badger")
    assert b"walrus" not in log.read_bytes() and b"badger" not in log.read_bytes()


def test_a_log_that_is_cut_short_while_open_keeps_its_numbers(folder, forty):
    with Memory(folder) as memory:
        assert memory.session("s").add(user("last")) == "s#41"
        log_of(folder).write_bytes(log_of(folder).read_bytes()[:3000])
        assert memory.session("s").add(user("next")) == "s#42"


def test_a_store_that_is_moved_while_open_says_so_and_goes_on_when_it_is_back(folder, tmp_path):
    with Memory(folder) as memory:
        session, note = memory.session("s"), memory.remember("Never push to main.")
        session.add(user("first"))
        folder.rename(tmp_path / "moved")
        calls = [session.context, session.messages, memory.notes, lambda: session.add(user("lost"))]
        calls += [lambda: memory.search("push"), lambda: memory.remember("Lost."), lambda: memory.get(note.ref)]
        for call in [*calls, lambda: memory.get("s#1"), lambda: memory.erase("first")]:
            with pytest.raises(EverlogError, match="was deleted or moved while it was open"):
                call()
        (tmp_path / "moved").rename(folder)
        assert session.add(user("second")) == "s#2" and memory.search("push")[0].ref == note.ref


@pytest.mark.parametrize("removed", ["records", "records/locks", "records/sessions", ".index"])
def test_folders_that_are_removed_while_open_are_made_again(folder, removed):
    with Memory(folder) as memory:
        memory.remember("Never push to main.")
        assert memory.search("push")
        shutil.rmtree(folder / removed)
        assert memory.session("s").add(user("Hello.")) == "s#1" and memory.remember("Use tabs.")
        assert memory.search("hello") and (folder / "records/.gitignore").exists()


@pytest.mark.parametrize(
    ("original", "copy", "remedy"),
    [
        ("MEMORY.md", "MEMORY (Ann's conflicted copy 2026-03-01).md", "into the original"),
        ("MEMORY.md", "MEMORY.sync-conflict-20260301-101010-ABCDEFG.md", "into the original"),
        ("MEMORY.md", "MEMORY-DESKTOP-7Q2.md", "into the original"),
        ("MEMORY.md", "MEMORY 2.md", "into the original"),
        ("MEMORY.md", "MEMORY.md.orig", "into the original"),
        ("MEMORY.md", ".Plans.md.icloud", "downloaded"),
        ("records/format", "records/format 2", "Move it out"),
        ("records/history.jsonl", "records/history (1).jsonl", "rename it"),
        ("records/sessions/s.jsonl", "records/sessions/s-laptop.jsonl", "rename the file"),
    ],
)
def test_check_names_a_conflict_copy_with_its_remedy(cli, folder, forty, original, copy, remedy):
    with Memory(folder) as memory:
        memory.remember("Indent with tabs.")
    shutil.copy(folder / original, folder / copy)
    code, out, _ = cli("status", "--check", "--json", "--store", folder)
    name = copy.removeprefix("records/").removesuffix(".jsonl").removeprefix("sessions/")
    assert code == 1 and any(name in problem and remedy in problem for problem in json.loads(out)["problems"])


@pytest.mark.skipif(sys.platform == "win32", reason="needs links")
@pytest.mark.parametrize(("link", "target"), [("vault", ".."), ("gone.md", "missing.md"), ("loop.md", "loop.md")])
def test_check_names_a_link_that_leads_to_nothing_in_the_store(cli, folder, forty, link, target):
    (folder / link).symlink_to(target)
    code, out, _ = cli("status", "--check", "--store", folder)
    assert code == 1 and f"{link} is a link" in out


def test_check_lists_what_is_not_read_and_is_no_fault(cli, folder, forty):
    (folder / ".git").mkdir()
    for path in [".git/HEAD", ".git/a.md.orig", "plan.txt", "records/.DS_Store", "Chapter.md", "Chapter 2.md"]:
        (folder / path).touch()
    log_of(folder).write_bytes(log_of(folder).read_bytes()[:-20])
    code, out, _ = cli("status", "--check", "--store", folder)
    assert code == 0 and ": .git/, plan.txt, records/.DS_Store\n" in out and "s ends in an unfinished write" in out
