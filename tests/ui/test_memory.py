from datetime import timedelta

import pytest

from everlog import Memory
from everlog.core import records
from everlog.integrations.hosts.hooks.failure_log import record
from tests.condense import scripted
from tests.support import talk
from tests.ui.pages import fill


def test_the_overview_has_the_layers_failed_hooks_and_spend(location, visit):
    with Memory(location, model=scripted.Scripted()) as memory:
        scripted.chat(memory, session := memory.session("s", window=3_000), 15)
        memory.sync()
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
        ("/restore", {"ref": "s#1"}, 404, "no session"),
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
    assert all("Restored" in submit("/restore", ref=ref).text for ref in refs * 2)  # A second click is no error.
    assert len(memory.notes()) == 1 and "has retired nothing" in visit("/retired").text


def retype(store, old, new, path="MEMORY.md"):
    """Change a file as an editor would."""
    before = store.document(path)
    store.write(path, before.data.replace(old.encode(), new) if before else new, expected=before and before.data)


def form(page):
    return {each["name"]: each["value"] for tag, each in page.tags if each.get("type") == "hidden"}


def test_one_save_changes_the_text_the_reason_and_the_privacy(memory, visit, submit):
    ref = memory.remember("Deploy on Fridays.", why="It is quiet.").ref
    opened = form(visit("/note", ref=ref, edit=1))
    page = submit("/edit", **opened, text="Deploy on Mondays.", why="", privacy="shared")
    assert [(note.text, note.why, note.privacy) for note in memory.notes()] == [("Deploy on Mondays.", None, "shared")]
    assert "Edited by user: reworded, reason removed, made shared" in page.text and ("del", {}) in page.tags


@pytest.mark.parametrize("is_typed", [False, True])
def test_an_edit_that_meets_another_shows_both_and_loses_neither(memory, store, visit, submit, is_typed):
    if is_typed:
        retype(store, "", b"- Deploy the shop on Fridays.\n")
    else:
        memory.remember("Deploy the shop on Fridays.")
    opened = form(visit("/note", ref=memory.notes()[0].ref, edit=1))
    retype(store, "Fridays", b"Tuesdays")
    mine = {"text": "Deploy the shop on Mondays.", "why": "", "privacy": "private"}

    page = submit("/edit", **opened, **mine)

    assert page.status == 409 and "Mondays" in page.text and "Tuesdays" in page.text and "Saved." not in page.text
    assert [note.text for note in memory.notes()] == ["Deploy the shop on Tuesdays."]
    assert "Saved." in submit("/edit", **form(page), **mine).text
    assert [note.text for note in memory.notes()] == [mine["text"]]


def test_an_edit_of_the_privacy_leaves_a_text_that_changed_meanwhile(memory, store, visit, submit):
    opened = form(visit("/note", ref=memory.remember("Deploy on Fridays.").ref, edit=1))
    retype(store, "Fridays", b"Tuesdays")
    submit("/edit", **opened, text="Deploy on Fridays.", why="", privacy="shared")
    assert [(note.text, note.privacy) for note in memory.notes()] == [("Deploy on Tuesdays.", "shared")]


def test_what_was_typed_outlasts_a_refusal_and_the_notes_removal(memory, store, visit, submit):
    ref = memory.remember("Deploy on Fridays.", project="shop").ref
    opened = form(visit("/note", ref=ref, edit=1))
    page = submit("/edit", **opened, text="long " * 900, why="", privacy="private")
    assert page.status == 400 and "limit is 4,000" in page.text and page.text.count("long") >= 900

    (path,) = store.documents()
    store.write(path, b"", expected=store.document(path).data)
    mine = {"text": "Deploy on Mondays.", "why": "", "privacy": "private"}
    page = submit("/edit", **form(page), **mine)
    assert page.status == 409 and "removed or retired" in page.text and mine["text"] in page.text
    assert "Saved as a new note" in submit("/remember", **form(page), **mine).text
    assert [(note.text, note.project) for note in memory.notes()] == [(mine["text"], "shop")]


def test_restoring_asks_before_it_archives_the_current_note(memory, submit):
    old, new = (memory.remember(text, key="indent") for text in ("Use tabs.", "Use spaces."))
    page = submit("/restore", ref=old.ref)
    assert "Current in its place" in page.text and "Use spaces." in page.text and memory.notes() == [new]
    assert "Restored." in submit("/restore", ref=old.ref, displaces=new.ref).text
    assert [note.text for note in memory.notes()] == ["Use tabs."]


def test_going_back_does_not_repeat_an_outdated_notice(memory, visit, submit):
    ref = memory.remember("Use tabs.").ref
    page = submit("/forget", ref=ref)
    assert "Forgotten." in page.text
    submit("/restore", ref=ref)
    assert "Forgotten." not in visit(page.url).text


def test_a_note_that_was_deleted_by_hand_is_in_the_archive(memory, store, visit, submit):
    ref = memory.remember("Use tabs.").ref
    store.write("MEMORY.md", b"", expected=store.document("MEMORY.md").data)
    assert "Use tabs." in visit("/notes", archived=1).text and "Deleted by editor" in visit("/note", ref=ref).text
    submit("/restore", ref=ref)
    assert [note.text for note in memory.notes()] == ["Use tabs."]


def test_a_file_of_notes_that_cannot_be_read_is_named(memory, store, visit):
    memory.remember("Meet at the cafe.")
    retype(store, "cafe", b"caf\xe9")
    text = visit("/notes").text
    assert "MEMORY.md" in text and "UTF-8" in text and "no notes yet" not in text


def test_a_day_that_was_typed_by_hand_is_shown_by_paragraph(store, visit):
    retype(store, "", b"Met Ops.\nThey agreed.\n\n09:30 Moved the job.\n10:00 Lunch.\n", "memory/2026-03-01.md")
    page = visit("/journal")
    assert page.refs == [f"memory/2026-03-01.md:{lines}" for lines in ("1-2", "4", "5")]
    assert "typed" in page.text and "agent" not in page.text


def test_search_takes_dates_and_the_start_of_a_session(memory, visit):
    for id, day in (("alpha-1", "2026-03-01"), ("beta-1", "2026-03-05")):
        memory.session(id).add(talk.user(f"The deploy of {id} failed."), at=f"{day}T12:00")
    assert visit("/search", q="deploy", since="2026-03-02").refs == ["beta-1#1"]
    assert visit("/search", q="deploy", until="2026-03-01").refs == ["alpha-1#1"]
    page = visit("/search", q="deploy", session="alp ")
    assert page.refs == ["alpha-1#1"] and ("option", {"value": "beta-1"}) in page.tags
    page = visit("/search", q="deploy", session="gamma")
    assert page.status == 404 and "Name one of" in page.text and ("datalist", {"id": "sessions"}) in page.tags


RULE = "Always run the linter before you commit."


def test_about_you_has_each_statement_with_its_source_until_it_is_dismissed(memory, visit, submit):
    memory.session("diet").add(talk.user("I'm vegetarian. Find me a restaurant."))
    memory.session("work", project="billing").add(talk.user("We never deploy on Fridays."))
    page = visit("/about")
    assert page.refs == ["work#1", "diet#1"] and "I'm vegetarian." in page.text and "restaurant" not in page.text
    assert "Fridays" not in visit("/about", project="shop").text
    for id in [memory.about()[0].id] * 2:  # A second click does no harm.
        page = submit("/dismiss", id=id, page=2, rows=1)
        assert page.status == 200 and page.refs == ["work#1"]
    assert [each.text for each in memory.about()] == ["We never deploy on Fridays."] and memory.search("vegetarian")


def test_a_suggestion_keeps_its_wording_through_a_refusal_and_is_accepted_once(memory, visit, submit):
    for number in range(3):
        memory.session(f"s{number}").add(talk.user(RULE))
    [suggestion], page = memory.suggestions(), visit("/suggestions")
    assert RULE in page.text and "in 3 sessions" in page.text and sorted(page.refs) == ["s0#1", "s1#1", "s2#1"]
    refused = submit("/accept", id=suggestion.id, text="Lint. " * 1_000)
    assert refused.status == 400 and refused.text.count("Lint.") >= 1_000 and not memory.notes()
    assert "Remembered: Lint first." in submit("/accept", id=suggestion.id, text="Lint first.").text
    again = submit("/accept", id=suggestion.id, text="Lint twice.")
    assert again.status == 404 and "What you typedLint twice." in again.text
    assert [note.text for note in memory.notes()] == ["Lint first."]


def test_a_dismissed_suggestion_is_gone_and_makes_no_note(memory, submit):
    for number in range(3):
        memory.session(f"s{number}").add(talk.user(RULE))
    id = memory.suggestions()[0].id
    assert "Dismissed." in submit("/dismiss", id=id).text and not memory.suggestions() and not memory.notes()
    assert "no longer in the list" in submit("/dismiss", id=id).text
