"""Whatever an editor, a merge or a sync program does to Markdown, nobody comes to see more, and the cause is named."""

import re
import zipfile
from contextlib import closing, suppress

import pytest

from everlog import Memory, NotFoundError
from everlog.core.times import local_day, now
from everlog.core.visibility import Reader
from everlog.space import Space
from everlog.store import open_store
from everlog.upkeep.archive.exporting import export
from everlog.upkeep.check import check

SECRET = "The safe code is quokka."


@pytest.fixture
def shown(folder, tmp_path):
    """All that a reader is shown, by every way out of the store."""

    def collect(path="MEMORY.md", audience="private", project=None):
        with Memory(folder, audience=audience) as memory:
            session = memory.session("reader", project=project, audience=audience)
            session.add({"role": "user", "content": "What is the safe code?"})
            found = [memory.search("safe code", archived=True), memory.resume(project=project), session.context()]
            found.append(memory.notes(archived=True))
            with suppress(NotFoundError):
                found.append(memory.get(path))
        export(open_store(folder), Reader(audience), tmp_path / "export.zip")
        with zipfile.ZipFile(tmp_path / "export.zip") as archive:
            return repr([found, [archive.read(name) for name in archive.namelist()]])

    return collect


@pytest.fixture
def faults(folder):
    def run():
        with closing(Space(open_store(folder))) as space:
            return "\n".join(check(space))

    return run


HEADERS = {
    "after a blank line": "\n---\nprivacy: local\n---\n",
    "after a title": "# Diary\n\n---\nprivacy: local\n---\n",
    "after a merge marker": "<<<<<<< HEAD\n---\nprivacy: local\n---\n=======\n>>>>>>> main\n",
    "unclosed": "---\ntags:\n  - a\nprivacy: local\n\n",
    "unopened": "privacy: local\n---\n",
    "indented": "  ---\n  privacy: local\n  ---\n",
    "TOML": '+++\nprivacy = "local"\n+++\n',
    "em dashes": "—\nprivacy: hidden\n—\n",
    "four dashes": "----\nprivacy: hidden\n----\n",
    "one line": "--- title: Diary privacy: local ---\n",
    "reformatted": "---\n\n## privacy: local\n\n",
    "equals": "---\nprivacy = local\n---\n",
    "no colon": "---\ntitle: Diary\nprivacy local\n---\n",
    "another field": "---\nprivate: true\n---\n",
    "another name": "---\nvisibility: local\n---\n",
    "misspelt name": "---\npirvacy: local\n---\n",
    "misspelt level": "---\nprivacy: lcoal\n---\n",
    "no level": "---\nprivacy:\n---\n",
    "full-width colon": "---\nprivacy：local\n---\n",
    "curly quotes": "---\n“privacy”: “local”\n---\n",
    "list": "---\nprivacy: [shared, local]\n---\n",
    "block list": "---\nprivacy:\n  - local\n---\n",
    "two levels": "---\nprivacy: shared, local\n---\n",
    "twice": "---\nprivacy: local\nprivacy: shared\n---\n",
    "merged": "---\n<<<<<<< HEAD\nprivacy: shared\n=======\nprivacy: local\n>>>>>>> main\n---\n",
}


@pytest.mark.parametrize("header", HEADERS.values(), ids=HEADERS)
def test_a_privacy_that_is_almost_right_hides_the_file_and_is_named(save, shown, faults, caplog, header):
    save("NOW.md", f"{header}{SECRET}\n")
    assert "quokka" not in shown("NOW.md")
    assert "The privacy at NOW.md:" in caplog.text and "counts as local" in faults()


@pytest.mark.parametrize(
    "header",
    [
        "\n---\nprivacy: shared\n---\n",
        "---\nprivacy: shared\n\n",
        "---\nprivacy: shared\n  with Bob\n---\n",
        "---\nold:\n  privacy: shared\n---\n",
        "---\n<<<<<<< HEAD\nprivacy: shared\n=======\n>>>>>>> main\n---\n",
    ],
)
def test_only_a_well_formed_privacy_shares_a_file(save, shown, faults, header):
    save("NOW.md", f"{header}{SECRET}\n")
    assert "quokka" not in shown("NOW.md", "shared") and "The privacy at NOW.md:" in faults()


@pytest.mark.parametrize(
    ("text", "audience"),
    [
        ("--- \nPrivacy : 'Shared'  # With the team\n---\t\n", "shared"),
        ("---\ntags:\n  - privacy\nprivacy_policy: none\nprivate: false\nprimary: true\nenv: local\n---\n", "private"),
        ("Privacy: we keep no names.\n\nPrivacy: high\n\nAudience: local\n", "private"),
        ("To hide a file:\n\n```\n---\nprivacy: local\n---\n```\n", "private"),
        ("A conflict:\n\n```\n<<<<<<< HEAD\n=======\n>>>>>>> main\n```\n\nProject\n=======\n", "private"),
    ],
)
def test_text_that_only_resembles_damage_hides_nothing(memory, save, faults, text, audience, folder):
    save("NOW.md", f"{text}{SECRET}\n")
    with Memory(folder, audience=audience) as reader:
        assert reader.get("NOW.md").text == f"{text}{SECRET}\n"
    assert not faults()


def test_the_text_of_a_note_cannot_hide_its_file(memory, faults):
    text = 'Mark it so:\nprivacy: local\n<<<<<<< HEAD\n=======\neverlog {"id":"a"} -->'
    memory.remember(text)
    assert [note.text for note in memory.notes()] == [text] and not faults()


SLIPS = {
    "cut": lambda line: line[:-30] + "\n",
    "cut at its opening": lambda line: line.partition("erlog")[0] + "\n",
    "cut from the front": lambda line: re.sub(r"<!--.*,", "", line),
    "wrapped": lambda line: line.replace(',"', ',\n"', 1),
    "on the next line": lambda line: line.replace(" <!--", "\n<!--"),
    "after a blank line": lambda line: line.replace(" <!--", "\n\n<!--"),
    "curly quotes": lambda line: re.sub(r'"(.*?)"', r"“\1”", line),
    "em dashes": lambda line: line.replace("--", "—"),
    "HTML-escaped": lambda line: line.replace("<", "&lt;").replace(">", "&gt;").replace('"', "&quot;"),
    "no opening": lambda line: line.replace("<!-- ", ""),
    "misspelt opening": lambda line: line.replace("everlog", "evrelog"),
    "misspelt field": lambda line: line.replace("privacy", "privcy").replace('"agent":', '"agnet":'),
    "capitalised field": lambda line: re.sub(r'"(agent|session)":|"privacy":"local', lambda m: m[0].title(), line),
    "no privacy": lambda line: re.sub(r',"privacy":"\w+"', "", line),
    "duplicate field": lambda line: line.replace("} -->", ',"privacy":"shared"} -->'),
    "joined to another": lambda line: '- Open. <!-- everlog {"privacy":"shared"} -->\n' + line[2:],
}


def hidden_note(memory, limit):
    if limit == "session":
        memory.session("other").call("memory_remember", {"text": SECRET, "scope": "session"})
    else:
        memory.remember(SECRET, **{"local": {"privacy": "local"}, "agent": {"agent": "other"}}[limit])


@pytest.mark.parametrize("slip", SLIPS.values(), ids=SLIPS)
def test_a_damaged_comment_hides_its_note_even_without_the_history(folder, save, shown, faults, tmp_path, slip):
    lines = ""
    for limit in ("local", "agent", "session"):
        with Memory(tmp_path / limit) as elsewhere:
            hidden_note(elsewhere, limit)
        lines += f"# {limit}\n\n" + slip((tmp_path / limit / "MEMORY.md").read_text(encoding="utf-8")) + "\n"
    save("MEMORY.md", lines)

    assert "quokka" not in shown()
    assert faults().count("has a damaged everlog comment") == 3


def test_a_damaged_comment_hides_its_journal_entry(folder, shown, faults):
    with Memory(folder, audience="local") as owner:
        owner.session("s", audience="local").call("memory_write", {"path": "journal", "text": SECRET})
    [file] = (folder / "memory").iterdir()
    file.write_text(file.read_text().replace("<!-- ", ""))
    assert "quokka" not in shown(f"memory/{file.name}") and "damaged everlog comment" in faults()


@pytest.mark.parametrize(
    "around",
    ["{}  - It is quokka.\n  # Or quokka\n", "{}---\n- Typed.\n", "---\ntitle: Notes\n- {}---\n", "Safe: {}"],
    ids=["its list", "a heading", "front matter", "a field"],
)
def test_a_note_that_is_taken_for_something_else_stays_hidden(memory, folder, save, shown, around):
    hidden_note(memory, "local")
    save("MEMORY.md", around.format((folder / "MEMORY.md").read_text()[2:]))
    assert "quokka" not in shown()


@pytest.mark.parametrize("limit", ["local", "agent", "session"])
def test_a_note_whose_comment_was_deleted_stays_hidden_until_it_is_given_one(memory, save, shown, faults, limit):
    hidden_note(memory, limit)
    save("MEMORY.md", f"- {SECRET}\n")
    assert "quokka" not in shown() + shown()  # The first reading enters the edit in the history.

    comment = re.search("<!--.*-->", faults())[0]
    save("MEMORY.md", f"- {SECRET} {comment}\n")
    assert "quokka" in shown() and not faults()


@pytest.mark.parametrize("comment", ["", ' <!-- everlog {"id'])
def test_erasing_a_note_takes_the_bullet_that_lost_its_comment(memory, folder, save, comment):
    note = memory.remember(SECRET, privacy="local")
    save("MEMORY.md", f"- {SECRET}{comment}\n- Typed.\n")
    memory.notes()
    memory.erase(ref=note.ref)
    assert [note.text for note in memory.notes()] == ["Typed."]
    assert not any(b"quokka" in file.read_bytes() for file in folder.rglob("*.*") if file.is_file())


def test_a_deleted_comment_does_not_share_a_private_note(memory, save, shown):
    memory.remember(SECRET)
    save("MEMORY.md", f"---\nprivacy: shared\n---\n- {SECRET}\n")
    assert "quokka" not in shown(audience="shared")


def test_a_hidden_note_with_the_same_words_does_not_hide_a_typed_one(memory, save, faults):
    save("MEMORY.md", f"- {SECRET}\n")
    hidden_note(memory, "agent")
    assert [note.typed for note in memory.notes()] == [True] and not faults()


def test_typed_notes_follow_the_front_matter_when_it_is_removed(memory, save):
    memory.remember("First.", project="a")
    save("MEMORY.md", f"---\nprivacy: local\n---\n- {SECRET}\n")
    assert len(memory.notes()) == 1
    save("MEMORY.md", f"- {SECRET}\n")
    assert len(memory.notes()) == 2


CONFLICT = "<<<<<<< HEAD\n- Indent with tabs.\n{}=======\n- Indent with spaces.\n>>>>>>> origin/main\n"


@pytest.mark.parametrize("base", ["", "||||||| 1a2b3c4\n- Indent with dots.\n"], ids=["merge", "diff3"])
def test_merge_markers_join_no_note_and_both_sides_are_read(memory, folder, save, faults, base):
    memory.remember("Never push to main.", pin=True)
    file = save("MEMORY.md", (folder / "MEMORY.md").read_text() + CONFLICT.format(base))
    memory.forget(memory.remember("Written meanwhile.").ref)

    assert [note.text for note in memory.notes()] == ["Never push to main.", "Indent with spaces.", "Indent with tabs."]
    assert file.read_text().endswith(CONFLICT.format(base))
    assert "MEMORY.md:2 has the markers of a git merge conflict" in faults()


@pytest.mark.parametrize("path", ["RULES.md", "topics/a.md", "journal"])
def test_merge_markers_in_other_files_are_not_text(memory, save, faults, path):
    path = f"memory/{local_day(now())}.md" if path == "journal" else path
    save(path, "# Style\n" + CONFLICT.format("||||||| base\n- Indent with dots.\n"))
    found = memory.resume() + "".join(hit.text for hit in memory.search("indent"))

    assert "tabs" in found and "spaces" in found and not re.search("dots|HEAD|=====|origin/main", found)
    assert f"{path}:2 has the markers" in faults()


@pytest.mark.parametrize("marker", ["<<<<<<< HEAD", "=======", ">>>>>>> main"])
def test_a_marker_that_was_left_behind_is_named(memory, save, faults, marker):
    save("MEMORY.md", f"- One.\n{marker}\n- Two.\n")
    assert [note.text for note in memory.notes()] == ["Two.", "One."] and "MEMORY.md:2 has the markers" in faults()


def test_the_side_of_a_merge_that_hides_a_note_wins_and_an_erase_reaches_the_base(memory, folder, save, shown):
    note = memory.remember(SECRET, privacy="local")
    local = (folder / "MEMORY.md").read_text()
    base = local.replace("local", "private")
    file = save("MEMORY.md", f"<<<<<<< a\n{base.replace('The', 'Our')}||||||| b\n{base}=======\n{local}>>>>>>> c\n")
    assert "quokka" not in shown()

    save("MEMORY.md", f"<<<<<<< a\n||||||| b\n{base}=======\n{local}>>>>>>> c\n")
    memory.erase(ref=note.ref)
    assert "quokka" not in file.read_text()


@pytest.mark.parametrize("project", [None, "api"])
@pytest.mark.parametrize(
    "suffix",
    [" (Ann's conflicted copy 2026-03-01)", ".sync-conflict-20260301-093000-ABCDEFG", " 2", " (1)", "-DESKTOP-4F2K"],
)
def test_a_conflict_copy_is_named_and_shows_nothing(memory, folder, save, shown, faults, caplog, project, suffix):
    memory.remember(SECRET, project=project)
    kept = memory.remember("Use tabs.", project=project)
    stem = "projects/api" if project else "MEMORY"
    old = (folder / f"{stem}.md").read_text()
    save(f"{stem}{suffix}.md", old + "- Only here.\n")
    save(f"{stem}.md", old.replace("private", "local", 1))

    assert memory.notes() == [kept]
    assert "quokka" not in shown(f"{stem}{suffix}.md", project=project)
    assert f"{stem}{suffix}.md looks like a conflict copy" in faults()
    assert "looks like a conflict copy" in caplog.text


@pytest.mark.parametrize("project", ["phase 2", "phase (conflicted copy)"])
def test_a_project_may_be_named_like_a_conflict_copy(memory, faults, project):
    memory.remember("First.", project="phase")
    note = memory.remember("Second.", project=project)
    assert memory.notes(project=project) == [note] and not faults()


def test_a_file_that_repeats_another_files_notes_is_named(memory, folder, save, faults):
    note = memory.remember("Use tabs.", project="api")
    save("projects/api-annes-mac.md", (folder / "projects/api.md").read_text())
    assert memory.notes() == [note] and "projects/api-annes-mac.md repeats notes of another file" in faults()


def test_a_possible_conflict_copy_of_typed_notes_is_named(memory, save, faults):
    for name in ("api", "api 2"):
        save(f"projects/{name}.md", "- Use tabs.\n")
    assert "projects/api 2.md repeats notes of another file" in faults()


@pytest.mark.parametrize("name", ["my-desktop-app", "Chapter 2", "History (the conflict)", "border-conflict-2024"])
def test_an_ordinary_name_is_no_conflict_copy(memory, save, faults, name):
    save(f"{name}.md", "Text.\n")
    assert memory.get(f"{name}.md").text == "Text.\n" and not faults()
