import json
import zipfile
from contextlib import closing
from datetime import timedelta

import pytest

from everlog import Memory
from everlog.core.times import now
from everlog.store import open_store
from tests.support.talk import user
from tests.upkeep.helpers import TEXT, contents, spread


@pytest.fixture
def archive(tmp_path):
    return tmp_path / "memory.zip"


def repacked(archive, members):
    """The same archive with some members added, replaced or, for None, removed."""
    with zipfile.ZipFile(archive) as old:
        members = {name: old.read(name) for name in old.namelist()} | members
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as new:
        for name, data in members.items():
            if data is not None:
                new.writestr(name, data)


def test_a_space_is_restored_whole_and_a_second_import_adds_nothing(cli, memory, location, archive):
    first, _ = spread(memory, "anthropic")
    memory.session("Ünï: a/b").add(user("NUL \0 and \ud800"), at="2001-02-03T04:05", speaker="Ada")
    memory.forget(memory.remember("Old.").ref)
    memory.erase("billing work")
    memory.consolidate(now() + timedelta(days=45))
    with closing(open_store(location)) as store:
        store.write("everlog.toml", b"[recall]\nbudget = 300\n", expected=None)
        store.write("prompts/observe.txt", b"Be brief.", expected=None)
        store.write("vault/é.md", b"\xef\xbb\xbf# Caf\xc3\xa9\r\n", expected=None)
    request = first.request()

    assert cli("export", archive, "--store", location)[0] == 0
    for _ in range(2):
        assert cli("import", archive, "--store", location, "--space", "copy")[0] == 0
        assert contents(location, "copy") == contents(location)

    with Memory(location, "copy") as copy, zipfile.ZipFile(archive) as zip:
        assert copy.session("first").request() == request
        assert copy.search(TEXT)[0].ref == memory.search(TEXT)[0].ref
        assert zip.read("files/prompts/observe.txt") == b"Be brief."
        assert zip.read("files/MEMORY.md") == contents(location)[1]["MEMORY.md"].data


def test_a_restore_that_was_cut_short_goes_on(cli, memory, location, archive, tmp_path):
    spread(memory)
    cli("export", archive, "--store", location)
    with closing(open_store(location, "copy")) as copy:
        copy.append("sessions/first", contents(location)[0]["sessions/first"][:3])
    assert cli("import", archive, "--store", location, "--space", "copy")[0] == 0
    assert contents(location, "copy") == contents(location)


def test_damaged_lines_are_named_and_refs_keep_their_meaning(cli, folder, archive):
    Memory(folder).session("s").extend(user(text) for text in "abcd")
    log = folder / "records/sessions/s.jsonl"
    log.write_bytes(log.read_bytes().replace(b'"b"}', b"").replace(b',"more":true', b"").replace(b'"d"}', b""))
    code, out, _ = cli("export", archive, "--store", folder)
    assert code == 1 and "2 damaged or missing" in out
    cli("import", archive, "--store", folder, "--space", "copy")
    copy = Memory(folder, "copy")
    assert (copy.get("s#3").text, copy.session("s").add(user("e"))) == ("c", "s#5")
    assert cli("status", "--check", "--store", folder, "--space", "copy")[0] == 0


@pytest.mark.parametrize("other", ["session", "file", "erasure"])
def test_it_does_not_mix_into_other_content_or_undo_an_erase(cli, memory, location, archive, other):
    memory.session("a").add(user("Hello."))
    memory.session("s").call("memory_write", {"path": "topics/a.md", "text": TEXT})
    cli("export", archive, "--store", location)
    with Memory(location, "copy") as copy, closing(open_store(location, "copy")) as store:
        if other == "session":
            copy.session("a").add(user("Hello."))
        elif other == "file":
            store.write("topics/a.md", b"Mine.", expected=None)
        else:
            cli("import", archive, "--store", location, "--space", "copy")
            copy.erase(ref="topics/a.md")
    before = contents(location, "copy")
    code, _, err = cli("import", archive, "--store", location, "--space", "copy")
    assert code == 1 and "Nothing was changed" in err and contents(location, "copy") == before


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ({"files/../outside.md": b"x"}, "leaves the store"),
        ({"files/..\\outside.md": b"x"}, "leaves the store"),
        ({"files//outside.md": b"x"}, "leaves the store"),
        ({"files/records/spaces/b/MEMORY.md": b"x"}, "own records"),
        ({"files/run.sh": b"x"}, "not Markdown or JSON"),
        ({"logs/../../outside.jsonl": b""}, "neither a log nor a file"),
        ({"logs/sessions/../../../outside.jsonl": b""}, "neither a log nor a file"),
        ({"logs/sessions/z.jsonl": b"{}\n"}, "damaged or out of order"),
        ({"files/big.md": b" " * 17 * 2**20}, "over the limit"),
        ({"files/everlog.toml": b"["}, "not valid TOML"),
        ({"everlog-archive.json": b"[]"}, "does not give its format"),
        ({"everlog-archive.json": b'{"format": 2}'}, "newer everlog"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_archive_is_refused_before_anything_is_written(cli, memory, location, archive, members, cause):
    memory.session("s").add(user("Hello."))
    cli("export", archive, "--store", location)
    repacked(archive, members)
    before = sorted(archive.parent.rglob("*"))
    code, _, err = cli("import", archive, "--store", archive.parent / "new")
    assert code == 1 and cause in err and sorted(archive.parent.rglob("*")) == before


def test_a_cut_a_scrambled_and_a_huge_archive_are_refused(cli, memory, location, archive):
    memory.session("s").add(user("Hello."))
    cli("export", archive, "--store", location)
    data = archive.read_bytes()
    size, inside = data.rindex(b"PK\1\2") + 24, data.index(b"PK\1\2") - 20
    huge = data[:size] + (2**31).to_bytes(4, "little") + data[size + 4 :]
    for broken, cause in (
        (data[:-30], "not a zip"),
        (data[:inside] + b"????" + data[inside + 4 :], ""),
        (huge, "2,048 MB"),
    ):
        archive.write_bytes(broken)
        code, _, err = cli("import", archive, "--store", location, "--space", "copy")
        assert code == 1 and "not a sound everlog archive" in err and cause in err
    assert contents(location, "copy")[0] == {}


def test_a_link_in_the_store_does_not_lead_an_archive_out_of_it(cli, folder, archive, tmp_path):
    Memory(tmp_path / "source").session("s").call("memory_write", {"path": "topics/a.md", "text": "Hello."})
    cli("export", archive, "--store", tmp_path / "source")
    folder.mkdir()
    (tmp_path / "outside").mkdir()
    (folder / "topics").symlink_to(tmp_path / "outside")
    assert cli("import", archive, "--store", folder)[0] == 1 and not list((tmp_path / "outside").iterdir())


def test_an_archive_edited_with_another_program_is_restored(cli, memory, location, archive):
    memory.remember("Use tabs.")
    cli("export", archive, "--store", location)
    repacked(archive, {"files/MEMORY.md": b"- Use spaces.\n"})
    cli("import", archive, "--store", location, "--space", "copy")
    assert [note.text for note in Memory(location, "copy").notes()] == ["Use spaces."]


def test_export_replaces_only_an_archive_and_says_what_it_holds(cli, memory, location, archive):
    assert "nothing in" in cli("export", archive, "--store", location)[2]
    memory.session("s").add(user("Hello."))
    assert "secrets included" in cli("export", archive, "--store", location)[1]
    assert json.loads(cli("export", archive, "--store", location, "--audience", "private", "--json")[1])["is_masked"]
    archive.write_text("Mine.")
    assert cli("export", archive, "--store", location)[0] == 1 and archive.read_text() == "Mine."


@pytest.mark.parametrize("top", ["", "memory/", "memory\\"])
def test_an_archive_that_was_unpacked_and_packed_anew_is_restored(cli, memory, location, archive, tmp_path, top):
    memory.session("s").add(user("Hello."))
    memory.remember("Use tabs.")
    cli("export", archive, "--store", location)
    with zipfile.ZipFile(archive) as old, zipfile.ZipFile(tmp_path / "anew.zip", "w") as new:
        old.extractall(tmp_path / "unpacked")
        for name in ("__MACOSX/._everlog-archive.json", f"{top}files/.DS_Store"):
            new.writestr(name, b"\0")
        for name in old.namelist():
            new.writestr(top + name, old.read(name).replace(b"- Use tabs.", b"- Use spaces."))

    code, _, err = cli("import", tmp_path / "unpacked", "--store", location, "--space", "copy")
    assert code == 1 and "unpacked export" in err
    assert cli("import", tmp_path / "anew.zip", "--store", location, "--space", "copy")[0] == 0
    with Memory(location, "copy") as copy:
        assert (copy.get("s#1").text, [note.text for note in copy.notes()]) == ("Hello.", ["Use spaces."])
