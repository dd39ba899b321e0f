from datetime import timedelta

from everlog import Memory
from everlog.core import records
from everlog.integrations.hosts.hooks.failure_log import record
from tests.condense import scripted
from tests.support import talk
from tests.ui.pages import fill


def test_the_overview_has_the_layers_failed_hooks_and_spend(location, visit):
    with Memory(location, model=scripted.Scripted()) as memory:
        scripted.chat(memory, session := memory.session("s", window=3_000), 15)
        tokens = session.status().spend.tokens
    record(None, "codex", "Stop", "The disk is full.")
    text = visit("/").text
    assert all(layer in text for layer in ("Working", "Session", "Condensed", "Durable", "Retrieval"))
    assert "messages30" in text and "The disk is full." in text and tokens and f"{tokens:,} of 2,000,000" in text


def test_a_hit_has_its_source_and_the_reasons_for_its_rank(memory, visit):
    memory.session("s").extend([talk.user("The deploy failed on Friday."), talk.user("Lunch is at noon.")])
    (hit,) = memory.search("deploy")
    page = visit("/search", q="deploy")
    assert page.refs == ["s#1"] and f"Score {hit.score:.2f}" in page.text and ("mark", {}) in page.tags
    assert hit.signals and all(f"{name} {share:+.2f}" in page.text for name, share in hit.signals.items())
    assert "No match" in visit("/search", q="deploy", role="tool").text
    assert "No match" in visit("/search", q="Deploy (", exact="on").text


def test_a_note_shows_its_quotation(memory, visit):
    session = memory.session("s")
    session.add(talk.user("Please always answer in French, for my parents."))
    session.call("memory_remember", {"text": "Answer in French.", "quote": "always answer in French"})
    page = visit("/ref", ref=memory.notes()[0].ref)
    assert "always answer in French" in page.text and "s#1" in page.refs and "Stated by the user" in page.text


def test_a_note_shows_its_conflicts_links_and_history(memory, location, visit):
    text = visit("/note", ref=fill(memory, location, "Mind cents.").ref).text
    conflicts, links, history = text.partition("Possible conflicts")[2].replace("History", "Links").split("Links")
    assert "Round refunds never." in conflicts and "Superseded by user" in history and "Round refunds up." in history
    assert "reason Auditors come in March." in links and "wikilink vault/a #1 & b.md" in links


def test_a_note_can_be_edited_pinned_hidden_forgotten_and_restored(memory, submit):
    ref = memory.remember("Indent with tabs.").ref
    assert "Saved." in submit("/edit", ref=ref, text="Indent with spaces & café.\r\nAlways.").text
    submit("/edit", ref=ref, pin=1)
    submit("/edit", ref=ref, privacy="shared")
    expected = [(ref, "Indent with spaces & café.\nAlways.", True, "shared")]
    assert "Restore" in submit("/forget", ref=ref).text and memory.notes() == []
    submit("/restore", ref=ref)
    assert [(note.ref, note.text, note.pinned, note.privacy) for note in memory.notes()] == expected
    submit("/edit", ref=ref, pin=0)
    assert not memory.notes()[0].pinned


def test_a_wrong_form_changes_nothing_and_names_the_cause(memory, submit):
    note = memory.remember("Indent with tabs.")
    for path, fields, status, cause in [
        ("/edit", {}, 400, "needs a value for ref"),
        ("/edit", {"ref": note.ref, "text": " "}, 400, "empty"),
        ("/edit", {"ref": note.ref, "text": "x" * 5_000}, 400, "4,000"),
        ("/edit", {"ref": note.ref, "text": "x" * 300_000}, 413, "shorten"),
        ("/edit", {"ref": note.ref, "privacy": "secret"}, 400, "Use local, private or shared"),
        ("/edit", {"ref": note.ref, "pin": "maybe"}, 400, "whole number"),
        ("/forget", {"ref": "s#1"}, 400, "is not a note"),
        ("/restore", {"ref": "s#1"}, 404, "no retired session"),
    ]:
        page = submit(path, **fields)
        assert page.status == status and cause in page.text, (fields.keys(), page.text)
    assert memory.notes() == [note]


def test_what_consolidation_retired_can_be_undone(memory, visit, submit):
    memory.remember("Staging is on port 5433.")
    memory.session("s").call("memory_write", {"path": "journal", "text": "Moved the billing job."})
    memory.consolidate(now=records.now() + timedelta(days=400))
    refs = [attributes["value"] for _, attributes in visit("/retired").tags if attributes.get("name") == "ref"]
    assert len(refs) == 2 and memory.notes() == [] and "Moved the billing job." in visit("/journal").text
    assert all("Restored" in submit("/restore", ref=ref).text for ref in refs)
    assert len(memory.notes()) == 1 and "has retired nothing" in visit("/retired").text
