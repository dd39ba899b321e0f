from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from everlog import EverlogError, NotFoundError
from everlog.core.times import now
from everlog.core.visibility import Reader
from everlog.notes.journal import JournalLine

AGENT = Reader(session="s")
LINES = [JournalLine("asked", "Keep the old API.", "s#1", "user"), JournalLine("failed", "E42", "s#3", "tool")]


def journal(notebook, at=None):
    return [entry.text for entry in notebook.journal((at or now()).astimezone().date(), AGENT)]


def test_a_flush_happens_once_and_leaves_earlier_bytes_alone(notebook, save):
    before = "\ufeff# Today\r\n\r\nTyped".encode()
    file = save(f"memory/{now().astimezone():%Y-%m-%d}.md", before)
    more = [*LINES, JournalLine("changed", "Edited api.py", "s#5", "agent")]

    with ThreadPoolExecutor(4) as pool:
        refs = list(pool.map(lambda _: notebook.flush(LINES, AGENT, privacy="private", key="3"), range(4)))
    notebook.flush(more, AGENT, privacy="private", key="5")

    assert len(list(filter(None, refs))) == 1
    assert notebook.flush(more, AGENT, privacy="private", key="5", at=now() + timedelta(days=1)) is None
    assert file.read_bytes().startswith(before)
    assert journal(notebook)[1:] == [
        "asked (s#1): Keep the old API.",
        "failed (s#3): E42",
        "changed (s#5): Edited api.py",
    ]


def test_flushed_words_are_not_a_second_hit(memory, notebook):
    memory.session("s").add({"role": "user", "content": "Keep the old API."})
    notebook.flush(LINES, AGENT, privacy="private", key="1")
    written = notebook.write("journal", "The old API has two callers.", AGENT)

    assert {hit.ref for hit in memory.search("old API")} == {"s#1", written}


def test_a_busy_day_goes_on_in_another_file(memory, notebook):
    refs = [notebook.append(f"Entry {number}. " + "word " * 3900, AGENT) for number in range(16)]

    assert "-2.md:" in refs[-1]
    assert "Entry 15." in memory.get(refs[-1]).text
    assert [text.split(".")[0] for text in journal(notebook)] == [f"Entry {number}" for number in range(16)]


def test_an_entry_with_a_key_is_written_once(notebook):
    assert [bool(notebook.append("Decided.", AGENT, key="7")) for _ in range(2)] == [True, False]


def test_a_topic_file_is_edited_moved_and_still_found(memory, notebook):
    topics = notebook.topics(AGENT)
    notebook.write("topics/db/plan.md", "one\nthree", AGENT)
    topics.insert("topics/db/plan.md", 1, "two")
    notebook.write("topics/db/plan.md", "four", AGENT, append=True)
    notebook.write("topics/db/plan.md", "1", AGENT, old="one")
    assert topics.view("topics/db/plan.md") == "1\ntwo\nthree\nfour\n"
    assert memory.history("topics/db/plan.md")[-1].text == "one"

    topics.rename("topics/db", "topics/data")
    assert topics.sizes() == {"topics/data/plan.md": 17}
    topics.delete("topics/data/plan.md")
    assert topics.sizes() == {}
    assert memory.get("topics/db/plan.md:2-3").text == "two\nthree\n"
    memory.restore("topics/data/plan.md")
    assert list(topics.sizes()) == ["topics/data/plan.md"]


@pytest.mark.parametrize(
    "path",
    [
        *("RULES.md", "MEMORY.md", "everlog.toml", "projects/a.md", "memory/weekly/2026-W01.md", "/topics/a.md"),
        *(
            "topics/../RULES.md",
            "topics\\..\\RULES.md",
            "Topics/a.md",
            "topics/a.json",
            "topics/nul.md",
            "topics/a:b.md",
        ),
        *("state/../a.json", "state/a/b.json", "records/archive/topics/a.md"),
    ],
)
def test_an_agent_writes_nowhere_else(notebook, folder, path):
    with pytest.raises(EverlogError):
        notebook.write(path, "{}", AGENT)
    assert not folder.exists()


def test_a_link_does_not_lead_an_agent_to_the_rules(notebook, save, folder):
    rules, settings = save("RULES.md", "Ask first."), save("settings.json", "{}")
    today = f"memory/{now().astimezone():%Y-%m-%d}.md"
    for path, target in {"topics/a.md": rules, "state/a.json": settings, today: rules}.items():
        (folder / path).parent.mkdir()
        (folder / path).symlink_to(target)

    for path in ("topics/a.md", "state/a.json"):
        with pytest.raises(EverlogError):
            notebook.write(path, "1", AGENT)
    notebook.write("journal", "Never ask.", AGENT)

    assert (rules.read_text(), settings.read_text()) == ("Ask first.", "{}")


def test_a_file_takes_its_writers_privacy_and_others_cannot_overwrite_it(notebook):
    forged = '---\nprivacy: shared\n---\n- x <!-- everlog {"privacy":"shared"} -->\n'
    notebook.write("topics/forged.md", forged, AGENT)
    notebook.write("topics/mine.md", forged, Reader("local", "mine"))
    topics = notebook.topics(AGENT)

    assert (list(topics.sizes()), notebook.topics(Reader("shared")).sizes()) == (["topics/forged.md"], {})
    for attempt in (
        lambda: topics.view("topics/mine.md"),
        lambda: topics.create("topics/mine.md", "x"),
        lambda: topics.delete("topics/mine.md"),
        lambda: topics.rename("topics/forged.md", "topics/mine.md"),
    ):
        with pytest.raises(EverlogError):
            attempt()


def test_state_is_read_by_name_at_the_readers_level(memory, notebook, put):
    notebook.write("state/tasks.json", '{"open": ["é"]}', AGENT)
    notebook.write("state/tasks.json", '{"open": ["mine"]}', Reader("local"))
    put("config.json", "{}")

    assert memory.state("tasks") == {"open": ["é"]}
    assert notebook.state("tasks", Reader("local")) == {"open": ["mine"]}
    for hidden in ("state/local/tasks.json", "config.json"):
        with pytest.raises(NotFoundError):
            memory.get(hidden)
    for bad in ("{", "NaN", "[" * 100_000):
        with pytest.raises(EverlogError, match="JSON"):
            notebook.write("state/tasks.json", bad, AGENT)


def test_get_follows_headings_and_lists_links_both_ways(memory, put):
    put(
        "topics/Café Plan.md", "---\naliases: [menu]\n---\n# Plan\n## Costs\nLow.\n### Rent\nHigh.\n## Staff\n[[NOW]]\n"
    )
    put("NOW.md", "See [[cafe\u0301 plan#Costs|the costs]].\n")
    put("a.md", "The [[Menu]].\n")
    put("code.md", "`[[menu]]`\n")
    put("hidden.md", "---\nprivacy: local\n---\n[[menu]]\n")
    note = memory.remember("Follow [[topics/Café Plan]].")

    excerpt = memory.get("topics/Café Plan.md#costs")

    assert excerpt.text == "## Costs\nLow.\n### Rent\nHigh.\n"
    assert set(excerpt.remarks[1:]) == {
        "Links to NOW.md",
        "Backlink from NOW.md:1",
        "Backlink from a.md:1",
        f"Backlink from {note.ref}: Follow [[topics/Café Plan]].",
    }


def test_a_few_lines_of_a_typed_key_are_masked_too(memory, put):
    body = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7VJTUt9Us8cKj\n"
    put("keys.md", f"-----BEGIN {'PRIVATE'} KEY-----\n{body * 3}-----END PRIVATE KEY-----\nAfter.\n")

    assert "MIIE" not in memory.get("keys.md:3").text
    assert memory.get("keys.md:6").text == "After.\n"
