import re
import subprocess
import sys

import pytest

from everlog import EverlogError
from everlog.core.visibility import Reader
from everlog.models import tokens

READER = Reader(session="now", project="api", agent="coder")


def test_an_empty_store_has_nothing_to_say_and_loads_no_parser(folder):
    script = (
        "import sys; from everlog import Memory; from everlog.core.visibility import Reader\n"
        "book = Memory(sys.argv[1])._space.notebook; first = book.briefing(Reader())\n"
        "print(repr(first.text), book.update(Reader(), first.shown), {'markdown_it', 'yaml'} & set(sys.modules))"
    )
    printed = subprocess.run([sys.executable, "-c", script, folder], capture_output=True, text=True, check=True)

    assert printed.stdout == "'' None set()\n"
    assert not folder.exists()


def test_the_notes_that_apply_come_in_order_of_precedence(memory, notebook):
    memory.remember("Pinned global.", pin=True, at="2020-01-01")
    memory.remember("Old global.", at="2021-01-01")
    memory.remember("New global.")
    memory.remember("Overridden by key.", key="style")
    memory.remember("Project.", key="style", project="api", at="2022-01-01")
    memory.remember("Agent.", agent="coder", links={"override": memory.remember("Overridden by link.").ref})
    memory.remember("Other project.", project="web")
    notebook.remember("Session.", READER, author="user", scope="session")

    text = notebook.briefing(READER).text

    order = ["Pinned global.", "Session.", "Agent.", "Project.", "New global.", "Old global."]
    assert re.findall(r"^- \[.*?\] (.*)", text, re.M) == order
    assert "The user's latest message overrides" in text


@pytest.mark.parametrize("budget", [0, 60, 150, 400])
def test_the_budget_cuts_everything_but_pinned_notes(memory, notebook, put, budget):
    put("MEMORY.md", "".join(f"- Typed fact number {number}.\n" for number in range(200)))
    put("topics/plan.md", "A plan.")
    assert tokens.count(notebook.briefing(READER, budget=budget).text) <= budget
    pinned = memory.remember("Never push to main.\nNot even to fix a typo. " + "Really. " * 50, pin=True)

    briefing = notebook.briefing(READER, budget=budget)

    assert pinned.text in briefing.text
    assert tokens.count(briefing.text) <= max(budget, tokens.count(notebook.briefing(READER, budget=0).text))
    assert "more did not fit" in briefing.text


SERVICES = "".join(f"- Service {n} keeps its logs in bucket b{n} for the audit team.\n" for n in range(150))


@pytest.mark.parametrize("author", ["user", "agent"])
def test_a_new_note_is_shown_however_many_are_typed(notebook, put, author):
    put("MEMORY.md", SERVICES)
    notebook.remember("The staging host moved to new-box.", READER, author=author)

    assert "new-box" in notebook.briefing(READER, budget=300).text


def test_a_note_is_never_shown_without_a_later_one_that_may_correct_it(memory, notebook, put):
    put("MEMORY.md", "- The staging host is old-box.\n" + SERVICES)
    memory.remember("The staging host moved to new-box.")
    for fruit in ("apples", "pears", "plums", "figs", "limes", "dates"):
        memory.remember(f"Buy {fruit}.")

    texts = [notebook.briefing(READER, budget=budget).text for budget in range(100, 400, 15)]

    assert {("old-box" in text, "new-box" in text) for text in texts} - {(False, True)} == {
        (False, False),
        (True, True),
    }


@pytest.mark.parametrize("place", [0, 6, 12])
def test_each_heading_of_a_long_file_keeps_its_first_notes(notebook, put, place):
    sections = [
        f"## Area {n}\n\n" + "".join(f"- Machine m{n}x{k} runs job j{n}x{k} from cron, nightly.\n" for k in range(14))
        for n in range(12)
    ]
    sections.insert(place, "## About Ines\n\n- **Timezone:** Lisbon\n- **Name:** Ines Prado\n")
    put("MEMORY.md", "# Memory\n\n" + "\n".join(sections))

    text = notebook.briefing(READER, budget=1000).text

    assert re.search(r"under About Ines:\n- \[note:\w+] \*\*Timezone.*\n.*Ines Prado", text)
    assert all(f"m{n}x0 " in text for n in range(12))
    assert "more did not fit" in text


def test_a_note_that_did_not_fit_arrives_when_a_prompt_bears_on_it(memory, put):
    put(
        "MEMORY.md",
        SERVICES + "- The espresso grinder is set to notch fourteen.\n" + SERVICES.replace("Service", "Job"),
    )
    session = memory.session("next")
    session.add({"role": "user", "content": "Hello."})
    assert "fourteen" not in str(session.context())

    session.add({"role": "user", "content": "Which notch is the espresso grinder set to?"})

    assert "fourteen" in str(session.context())


def test_each_later_change_is_told_once(memory, notebook, save, folder):
    tabs, fridays = memory.remember("Use tabs.", key="indent"), memory.remember("Deploy on Fridays.")
    shown = notebook.briefing(READER).shown

    def news():
        nonlocal shown
        update = notebook.update(READER, shown)
        shown = update.shown if update else shown
        assert notebook.update(READER, shown) is None
        return update and update.text

    memory.remember("Use tabs.")
    memory.remember("For another project.", project="web")
    assert news() is None
    narrower = memory.remember("Use spaces.", key="indent", project="api")
    assert re.search(f"disregard: {tabs.ref}.*Use spaces", news(), re.S)
    memory.forget(narrower.ref)
    assert re.search(f"disregard: {narrower.ref}.*Use tabs", news(), re.S)
    save("MEMORY.md", (folder / "MEMORY.md").read_text().replace("Fridays", "Mondays") + "- Typed.\n")
    assert re.search(f"{fridays.ref}.*Mondays.*Typed", news(), re.S)


def test_an_edit_too_long_for_the_budget_still_withdraws_the_old_words(memory, notebook):
    note = memory.remember("Deploy on Fridays.")
    shown = notebook.briefing(READER).shown
    notebook.edit(note.ref, READER, text="Deploy on Mondays, and here is why. " * 50)

    assert f"disregard: {note.ref}" in notebook.update(READER, shown, budget=100).text


@pytest.fixture
def stopped(memory, notebook, put):
    """A store whose last session in the project stopped halfway."""
    todos = [{"content": "Write the migration", "status": "completed"}, {"content": "Backfill", "status": "pending"}]
    calls = [
        {"type": "tool_use", "id": "1", "name": "TodoWrite", "input": {"todos": todos}},
        {"type": "tool_use", "id": "2", "name": "Bash", "input": {"command": "make migrate"}},
    ]
    memory.session("last", format="anthropic", project="api").extend(
        [
            {"role": "user", "content": "Move invoices to the new table."},
            {"role": "assistant", "content": [{"type": "text", "text": "Running the migration."}, *calls]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": "ok"}]},
        ]
    )
    memory.session("imported", project="api").add({"role": "user", "content": "Long ago."}, at="2020-01-01")
    memory.session("elsewhere", project="web").add({"role": "user", "content": "Restyle the footer."})
    memory.remember("Never push to main.", pin=True)
    notebook.append("Found that the old table has no index.", Reader(project="api"))
    put("RULES.md", "Ask before deleting.\n")
    put("NOW.md", "* [ ] Ship invoices\n* [x] Ship receipts\n")


def test_the_handoff_says_where_things_stand(stopped, memory):
    text = memory.resume(project="api")

    for expected in ("Never push to main.", "Ask before deleting.", "has no index", "Move invoices", "make migrate"):
        assert expected in text
    assert "Open task (last#2): | Backfill" in text
    assert not re.search("footer|Write the migration", text)
    assert text.index("Move invoices") < text.index("Other recent sessions") < text.index("Long ago")
    report = text.splitlines()[-1]
    assert report.startswith(f"Resumed: project api, 2 active tasks, {tokens.count(text)} tokens.")
    assert "ask whether anything is missing" in report


@pytest.mark.parametrize("budget", [150, 300, 1000, 2000])
def test_the_handoff_keeps_to_its_budget(stopped, memory, notebook, put, budget):
    put("TOOLS.md", "A very long paragraph about tools. " * 5000)
    put("projects/api.md", "".join(f"- Typed fact number {number}.\n" for number in range(500)))
    for number in range(40):
        notebook.append(f"Step {number} went well, and there is much to say about it.", Reader())

    text = memory.resume(budget, project="api")

    assert budget * 0.7 <= tokens.count(text) <= budget
    assert "Never push to main." in text
    assert budget < 1000 or all(part in text for part in ("Ask before", "Step 39", "Move invoices", "about tools"))


def test_a_budget_with_no_room_for_a_handoff_is_refused(memory):
    with pytest.raises(EverlogError, match="at least 100"):
        memory.resume(10)
