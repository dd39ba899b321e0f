"""The manual fails when it is stale."""

import dataclasses
import re
import shlex
from pathlib import Path

import pytest

from everlog import EverlogError, Memory, Session, tools
from everlog.core.records import Document
from everlog.core.settings import Settings, read_settings
from everlog.core.times import now
from tests.release.surface import commands
from tests.support import talk

ROOT = Path(__file__).parents[2]
PAGES = {path: path.read_text(encoding="utf-8") for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def page(name):
    return PAGES[ROOT / "docs" / name]


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.S | re.M)


def settings_in(text):
    return read_settings(Document("everlog.toml", text.encode(), now()))


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_every_link_leads_somewhere(path):
    for file, anchor in re.findall(r"]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[path]):
        target = (path.parent / file).resolve() if file else path
        assert target.exists(), file
        headings = re.findall(r"^#+ (.*)", PAGES.get(target, ""), re.M)
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings], anchor


def test_the_readme_lists_every_page():
    assert [
        path.name for path in ROOT.glob("docs/*.md") if f"(docs/{path.name})" not in PAGES[ROOT / "README.md"]
    ] == []


def test_every_command_and_flag_is_in_the_manual():
    shared = page("cli.md").partition("| Command |")[0]
    for command, flag in re.findall(r"^flag (everlog [a-z ]+) (\S+)", "\n".join(commands()), re.M):
        row = re.search(rf"^\| `{command}\b.*", page("cli.md"), re.M)
        assert row and (not flag.startswith("--") or f"`{flag}`" in row[0] + shared), (command, flag)


def test_every_method_and_tool_argument_is_in_the_manual():
    names = [name for kind in (Memory, Session) for name in vars(kind) if not name.startswith("_")]
    names += [name for tool in tools.TOOLS for name in (tool.name, *tool.parameters)]
    assert [name for name in names if not re.search(rf"`{name}\b", page("library.md"))] == []


def test_the_settings_page_has_every_setting_at_its_default():
    (text,) = blocks(page("settings.md"), "toml")
    assert settings_in(text) == Settings()
    names = [name for section in dataclasses.asdict(Settings()).values() for name in section]
    assert re.findall(r"^(?:# )?(\w+) =", text, re.M) == names


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[serach]\nrecency = 1", "Did you mean `search`"),
        ("[notes]\nhalflife_days = 1", "Did you mean `notes.half_life_days`"),
        ('embedder = "none"', "Did you mean `search.embedder`"),
        ('[recall]\nenabled = "no"', "true or false"),
        ("[notes]\nbudget = -1", "0 or more"),
        ('[search]\nembedder = "C:\\Users\\me"', "single quotes"),
    ],
)
def test_a_mistaken_setting_is_named(text, message):
    with pytest.raises(EverlogError, match=message):
        settings_in(text)


def test_settings_as_windows_saves_them_read_the_same():
    assert settings_in("\ufeff[recall]\r\nbudget = 7\r\n").recall.budget == 7


@pytest.fixture
def run_examples(memory, location, monkeypatch, capsys):
    """Runs a page's Python examples, and returns what they printed."""

    def run(name):
        monkeypatch.setenv("EVERLOG_STORE", location)
        for code in blocks(page(name), "python"):
            exec(code, {"memory": memory})
        return capsys.readouterr().out

    return run


def test_the_notes_example_prints_the_replaced_note_and_then_the_current_ones(run_examples):
    replaced, _, handoff = run_examples("notes.md").partition("\n")
    assert replaced == "Indent with tabs." and "Indent with spaces." in handoff and "tabs" not in handoff


def test_the_search_example_prints_its_hit(run_examples, memory):
    memory.session("s").add(talk.user("The deploy did fail last week."))
    assert re.fullmatch(r"s#1 .* user The deploy did fail last week.\n", run_examples("search.md"))


def test_the_privacy_example_makes_a_local_note_and_a_group_that_cannot_see_private_ones(
    run_examples, memory, location
):
    run_examples("privacy.md")
    memory.remember("The clinic costs 90.")
    assert memory.session("family-chat").call("memory_search", {"query": "clinic"}).startswith("No match")
    with Memory(location, audience="local") as owner:
        assert {hit.privacy for hit in owner.search("clinic")} == {"local", "private"}


@pytest.mark.parametrize("name", ["cli.md", "search.md"])
def test_the_shell_examples_run(name, cli, memory, location):
    memory.session("s").add(talk.user("We chose the database after ERR_CONN_4037: connection reset by peer."))
    lines = [line for code in blocks(page(name), "sh") for line in code.splitlines()]
    assert lines and [line for line in lines if cli(*shlex.split(line)[1:], "--store", location)[0]] == []


def test_every_command_in_any_example_parses():
    from everlog.cli import build

    lines = [line for text in PAGES.values() for code in blocks(text, "sh") for line in code.splitlines()]
    examples = [
        shlex.split(line.partition(" < ")[0], comments=True)[1:] for line in lines if line.startswith("everlog ")
    ]
    assert len(examples) > 15
    for arguments in examples:
        build().parse_args(arguments, exit_on_error=False)


def test_the_architecture_page_names_files_that_exist():
    names = re.findall(r"`([a-z_/]+(?:\.py|/))`", page("architecture.md"))
    assert len(names) > 30 and [name for name in names if not any((ROOT / "src/everlog").rglob(name))] == []
