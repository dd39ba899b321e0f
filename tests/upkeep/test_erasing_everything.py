"""`erase(everything=True)`: a customer leaves."""

import io
import json
import threading
import zipfile

import pytest

from everlog import EverlogError, Memory
from everlog.core.records import Record, SessionSettings
from everlog.log.events import UsageReported
from everlog.log.session_log import SessionLog
from everlog.store import open_store
from tests.support import talk


def fill(memory, word="zebrafish"):
    session = memory.session("chat", window=2_000, title=word)
    session.add(talk.user(f"My pet is a {word}."), id="1")
    talk.work(session, "openai", 3)
    memory.forget(memory.remember(f"The {word} was ill.").ref)
    memory.remember(f"Feed the {word}.", project="pets")
    for path, text in (("journal", word), ("topics/pets/fish.md", word), ("state/pet.json", f'"{word}"')):
        assert session.call("memory_write", {"text": text, "path": path}).startswith("Wrote")
    assert memory.search(word) and memory.sessions()
    return session


def test_a_space_goes_whole_and_the_others_stay(location, cli):
    token = json.loads(cli("token", "create", "--space", "ann", "--json", "--store", location)[1])
    with Memory(location, "ann") as ann, Memory(location, "bob") as bob, Memory(location) as own:
        fill(ann), fill(bob), own.remember("The shop opens at nine.")
        open_store(location, "ann").append("a-later-log", [Record("unknown", {"text": "zebrafish"})])
        planned = ann.erase(everything=True, dry_run=True)
        assert own.spaces() == ["ann", "bob"]
        receipt = ann.erase(everything=True)
        assert receipt.erased == planned.erased and {"chat", "projects/pets.md"} < set(receipt.erased)
        assert receipt.kept == ("every other space", f"the token {token['id']}")
        assert (ann.search("zebrafish"), ann.sessions(), ann.notes(archived=True)) == ([], [], [])
        assert ann.erase(everything=True).erased == () and own.spaces() == ["bob"]
        assert own.erase(everything=True).kept == ("the space bob",)
        assert own.notes() == [] and bob.search("zebrafish") and len(bob.session("chat").messages()) == 7
    assert token["id"] in cli("token", "list", "--store", location)[1]


@pytest.mark.parametrize("is_used_between", [False, True])
def test_nothing_comes_back_from_the_caches_of_open_objects(location, is_used_between):
    with Memory(location, "ann") as first, Memory(location, "ann") as second:
        sessions = [fill(first), second.session("chat")]
        assert "zebrafish" in str([sessions[1].context(), second.search("zebrafish"), second.notes(project="pets")])
        sessions[1].add(talk.user("zebrafish"), id="2")
        first.erase(everything=True)
        if is_used_between:
            assert [session.context() for session in sessions] == [[], []] and second.search("zebrafish") == []
        with Memory(location, "ann") as third:
            talk.work(fill(third, "axolotl"), "openai", 3)
        for memory, session in zip((first, second), sessions, strict=True):
            session.add(talk.user("again"), id="2")
            seen = str([session.context(), memory.search("pet"), memory.resume(project="pets"), memory.sessions()])
            assert "axolotl" in seen and "zebrafish" not in seen and session.messages().count(talk.user("again")) == 1


def test_a_writer_that_races_with_the_erase_leaves_a_sound_space(location, cli):
    def write():
        for n in range(60):
            try:
                session.add(talk.user(f"m{n}"))
            except EverlogError as error:  # Its folder went while it was writing, and it was told.
                assert "No such file" in str(error)

    with Memory(location, "ann") as writer, Memory(location, "ann") as eraser:
        session = writer.session("s", window=5_000)
        (thread := threading.Thread(target=write)).start()
        while thread.is_alive():
            eraser._erase(None, everything=True, dry_run=False)
        session.add(talk.user("last"))
        assert eraser.session("s").status().window == 5_000 and eraser.session("s").messages()[-1]["content"] == "last"
    assert cli("status", "--check", "--store", location, "--space", "ann")[0] == 0


def test_an_erase_between_two_steps_of_a_writer_is_not_taken_for_damage(location):
    with Memory(location, "ann") as writer, Memory(location, "ann") as eraser:
        log = writer.session("s", window=5_000)._log
        head, settings = log.head(), log.settings()
        eraser.erase(everything=True)
        assert SessionLog(log.store, "s").settings(head) is None
        log.append([UsageReported(counted=10, reported=12)])
        assert eraser.session("s")._log.settings() == settings


def test_a_session_that_was_only_opened_keeps_its_settings_through_an_erase(location):
    with Memory(location, "ann") as writer, Memory(location, "ann") as eraser:
        session = writer.session("s", window=5_000, audience="shared")
        eraser.erase(everything=True)
        session.add(talk.user("Still here."))
        assert eraser.session("s")._log.settings() == SessionSettings(window=5_000, audience="shared")


def test_no_row_bears_the_name(postgres, postgres_admin):
    with Memory(postgres, "ann", embedder=lambda texts: [[1, len(text)] for text in texts]) as memory:
        fill(memory), memory.sync()
        open_store(postgres, "ann").write("everlog.toml", b"", expected=None)
        memory.erase(everything=True)
        memory.search("zebrafish"), memory.sessions(), memory.notes()
    schema = postgres.rpartition("%3D")[2].partition(",")[0]
    columns = "SELECT table_name FROM information_schema.columns WHERE table_schema = %s AND column_name = 'space'"
    tables = [table for (table,) in postgres_admin.execute(columns, [schema])]
    assert len(tables) >= 10 and [t for t in tables if postgres_admin.execute(f"TABLE {schema}.{t}").rowcount] == []


def test_the_folder_goes_with_its_copies_drafts_and_linked_parts(folder, tmp_path):
    root = folder / "records/spaces/ann"
    with Memory(folder, "ann") as memory:
        fill(memory)
        for name in ("records/sessions/chat (1).jsonl", "MEMORY (conflicted copy).md", "topics/.new.md.tmp"):
            (root / name).write_text("zebrafish")
        (root / "everlog.toml").write_text("")
        (root / "records/sessions/chat.jsonl").rename(log := tmp_path / "elsewhere.jsonl")
        (root / "records/sessions/chat.jsonl").symlink_to(log)
        assert memory.erase(everything=True).kept == ("everlog.toml",)
        assert [path.name for path in root.iterdir()] == ["everlog.toml"] and not log.exists()
        (root / "everlog.toml").unlink()
        memory.erase(everything=True)
    assert list(folder.glob("records/spaces/*")) == []


def test_files_that_are_not_everlogs_stay_and_are_listed(folder, tmp_path, cli):
    (original := tmp_path / "vault").mkdir()
    (original / "pets.md").write_text("A zebrafish.")
    theirs = [".git/config", "diary.md", "memory/ideas.md", "prompts/observe.txt", "topics/photo.png"]
    with Memory(folder) as memory:
        fill(memory), cli("import", original, "--store", folder)
        for name in theirs:
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text("mine")
        (folder / "topics/link.md").symlink_to(original / "pets.md")
        receipt = memory.erase(everything=True)
    assert receipt.kept == (".git/", *theirs[1:4], "topics/link.md", theirs[4])
    assert receipt.sources == (str(original / "pets.md"),)
    left = {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}
    assert left == {*theirs, "topics/link.md"}


def test_the_receipt_names_nothing_local(location):
    with Memory(location, audience="local") as owner, Memory(location) as memory:
        owner.session("clinic").add(talk.user("Hello"))
        owner.session("clinic").call("memory_write", {"text": "Tuesday", "path": "topics/clinic.md"})
        assert "clinic" not in str(memory.erase(everything=True)) and owner.search("Tuesday") == []


@pytest.mark.parametrize("wrong", [{"everything": "no"}, {"everything": True, "session": "chat"}])
def test_a_doubtful_call_erases_nothing(memory, wrong):
    memory.remember("Keep me.")
    with pytest.raises(EverlogError, match="`everything`"):
        memory.erase(**wrong)
    assert memory.notes()


def test_the_command_asks_first(location, cli, monkeypatch):
    def erase(answer, *options):
        monkeypatch.setattr("sys.stdin", io.StringIO(answer))
        return cli("erase", "--everything", "--store", location, *options)

    for space in ("ann", "Bob é"):
        cli("remember", "Feed the fish.", "--store", location, "--space", space)
    assert [erase(answer, "--space", "ann")[0] for answer in ("", "no\n")] == [1, 1]
    assert "nothing is in it" in erase("yes\n", "--space", "anne")[2]
    assert cli("spaces", "--store", location)[1] == "Bob é\nann\n"
    code, out, asked = erase("yes\n", "--space", "ann")
    assert code == 0 and "Would erase:\n  MEMORY.md" in asked and "the space Bob é\nVerified" in out
    assert json.loads(erase("", "--space", "Bob é", "--yes", "--json")[1])["erased"] == ["MEMORY.md"]
    assert json.loads(cli("spaces", "--json", "--store", location)[1]) == []


def test_the_library_exports_what_its_audience_may_see(memory, tmp_path):
    memory.remember("Feed the fish.")
    assert memory.export(tmp_path / "data.zip").is_masked
    with zipfile.ZipFile(tmp_path / "data.zip") as archive:
        assert any(b"Feed the fish." in archive.read(name) for name in archive.namelist())
