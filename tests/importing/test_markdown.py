import os
from itertools import permutations

import pytest

from tests.importing.samples import START, write


def test_a_folder_is_copied_unchanged_and_found_but_makes_no_notes(run_import, store, memory, tmp_path):
    content = "\ufeff---\nbroken: [\n---\r\n- Invoices go out on Tuesdays.\r\n".encode()
    source = write(tmp_path / "my vault/MEMORY.md", [content])
    os.utime(source, (START.timestamp(), START.timestamp()))
    write(tmp_path / "my vault/.obsidian/hidden.md", [b"x"])
    assert "1 Markdown file" in run_import(source.parent)[1]
    assert source.read_bytes() == store.document("imported/my vault/MEMORY.md").data == content
    [hit] = memory.search("invoices")
    assert (hit.kind, hit.ref.partition(":")[0]) == ("file", "imported/my vault/MEMORY.md")
    assert hit.at == START

    before = list(store.documents())
    assert "nothing new in 1 file" in run_import(source.parent)[1]
    assert list(store.documents()) == before


def test_a_copy_follows_its_source_until_it_is_changed_in_the_store(run_import, store, tmp_path):
    for version in (b"first", b"second"):
        for name in "abc":
            write(tmp_path / f"docs/{name}.md", [version])
        run_import(tmp_path / "docs")
    store.write("imported/docs/a.md", b"[erased]", expected=b"second")
    store.write("imported/docs/b.md", None, expected=b"second")

    assert run_import(tmp_path / "docs")[1].count("edited, erased or removed") == 2
    copies = {path: store.document(path).data for path in store.documents("imported/docs")}
    assert copies == {"imported/docs/a.md": b"[erased]", "imported/docs/c.md": b"second"}


def test_folders_of_the_same_name_do_not_overwrite_each_other(run_import, store, tmp_path):
    run_import(*(write(tmp_path / name / "docs/plan.md", [name.encode()]).parent for name in "ab"))
    assert [store.document(f"imported/{name}/plan.md").data for name in ("docs", "docs_2")] == [b"a", b"b"]


def test_a_file_that_is_not_utf8_is_named_and_the_rest_are_copied(run_import, store, tmp_path):
    write(tmp_path / "docs/a.md", ["café".encode("cp1252")])
    code, _, err = run_import(write(tmp_path / "docs/b.md", [b"fine"]).parent)
    assert (code, list(store.documents("imported/docs"))) == (1, ["imported/docs/b.md"])
    assert "a.md is not UTF-8" in err


def test_the_store_is_not_imported_into_itself(cli, tmp_path, folder):
    write(tmp_path / "plan.md", [b"x"])
    cli("import", tmp_path, "--store", folder)
    assert "Added 0 messages; nothing new in 1 file." in cli("import", tmp_path, "--store", folder)[1]


@pytest.mark.parametrize(("first", "second"), list(permutations(["vault", "vault/sub", "vault/sub/a.md"], 2)))
def test_a_file_has_one_copy_by_whichever_folder_it_comes(run_import, store, memory, tmp_path, first, second):
    write(tmp_path / "vault/sub/a.md", [b"The code is Zanzibar."])
    assert "1 Markdown file" in run_import(tmp_path / first, tmp_path / second)[1]
    memory.erase("Zanzibar")
    assert "edited, erased or removed" in run_import(tmp_path / second)[1]
    copies = [store.document(path).text for path in store.documents("imported") if path.endswith(".md")]
    assert copies == ["The code is [erased]."]


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("memory/2026-03-01_news.md", "journal"),
        ("memory/2026-03-01 news.md", "journal"),
        ("memory/daily/2026-03/2026-03-01-1430.md", "journal"),
        ("memory/2026/03/01.md", "journal"),
        ("memory/20260301.md", "journal"),
        ("memory/archive/summary-2026-03-01.md", "file"),
        ("journals/2026_03_01.md", "file"),
    ],
)
def test_a_date_in_the_name_beats_the_time_on_disk(name, kind, run_import, store, memory, tmp_path):
    store.write(name, b"- Saw a walrus.\n", expected=None)
    source = write(tmp_path / "workspace" / name, [b"- Saw a badger.\n"])
    os.utime(source, (10**9, 10**9))
    run_import(tmp_path / "workspace")
    [own], [imported] = memory.search("walrus"), memory.search("badger")
    assert (own.kind, imported.kind) == (kind, "file")
    assert {str(each.at.date()) for each in (own, imported, memory.get(own.ref))} == {"2026-03-01"}


@pytest.mark.parametrize("name", ["2026-02-30.md", "launch-2099-01-01.md", "order-120260301.md", "2026-03-01/plan.md"])
def test_a_name_that_is_no_past_date_leaves_the_time_on_disk(name, store, memory):
    store.write(name, b"- Saw a walrus.\n", expected=None, modified=START)
    assert [hit.at for hit in memory.search("walrus")] == [START]
