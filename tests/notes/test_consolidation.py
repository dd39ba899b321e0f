import random
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from everlog import Memory
from everlog.core.settings import NotesSettings
from everlog.core.times import now
from everlog.core.visibility import Reader
from everlog.models import tokens
from everlog.notes.notebook import Notebook
from everlog.store import HISTORY

START = datetime(2024, 1, 1, 12, tzinfo=UTC)
READER = Reader()


def day(number):
    return START + timedelta(days=number)


def texts(records):
    return sorted(record.text for record in records)


def test_only_notes_that_went_unused_and_unprotected_decay(memory, notebook, put):
    put("MEMORY.md", "- Typed.\n")
    kept = [
        memory.remember("Pinned.", pin=True, at=START),
        memory.remember("Tagged.", tags=["legal"], at=START),
        memory.remember("The VPN is required. #security", at=START),
        memory.remember("Always answer in French.", at=START),
        memory.remember("Lives in Lyon.", key="home", at=START),
        ground := memory.remember("The disk is small.", at=START),
        memory.remember("We decided on gzip.", links={"reason": ground.ref}, at=START),
        fetched := memory.remember("The printer is upstairs.", at=START),
    ]
    stated = memory.remember("The lift was out of order.", at=START)
    inferred = notebook.remember("Seems to prefer tea.", READER, author="agent", at=START)
    notebook.used([fetched.ref], at=day(150))

    assert [change.ref for change in memory.consolidate(day(100)).retired] == [inferred.ref]
    [change] = memory.consolidate(day(200)).retired

    assert (change.ref, change.why) == (stated.ref, "It went unused for 200 days, and its half-life is 180.")
    assert texts(memory.notes()) == sorted([*texts(kept), "Typed."])


def test_fetching_a_note_is_a_use_and_is_written_once(memory, store, location):
    note = memory.remember("The printer is upstairs.", at=START)
    for _ in range(3):
        with Memory(location) as reopened:
            reopened.get(note.ref)

    assert [event.kind for event in store.read(HISTORY)] == ["note", "use"]
    assert memory.consolidate().retired == ()


def test_a_dry_run_reports_the_same_and_changes_nothing(memory, notebook, folder):
    assert memory.consolidate().retired == ()
    assert not folder.exists()
    memory.remember("The lift was out of order.", at=START)
    notebook.append("An old entry.", READER, at=START)
    before = {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}

    planned = memory.consolidate(day(400), dry_run=True)

    assert {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()} == before
    assert memory.consolidate(day(400)).retired == planned.retired != ()


def test_a_duplicate_is_merged_into_the_typed_note(memory, save, folder):
    note = memory.remember("Use tabs.")
    save("MEMORY.md", (folder / "MEMORY.md").read_text() + "- use tabs\n")

    assert [change.ref for change in memory.consolidate().retired] == [note.ref]
    assert texts(memory.notes()) == ["use tabs"]


def test_an_old_journal_becomes_a_digest_and_comes_back(memory, notebook, folder):
    contract = "Signed the contract. " + "Clause. " * 100 + "#legal"
    refs = [notebook.append(f"Walked lap{number} of the park.", READER, at=START) for number in range(20)]
    notebook.append(contract, READER, at=START)
    notebook.append("Told the doctor. #legal", Reader("local"), at=START)
    original = (path := folder / refs[0].partition(":")[0]).read_bytes()

    [change] = memory.consolidate(day(60)).retired

    assert not path.exists()
    assert "lap19" in memory.get(refs[19]).text
    assert memory.search("doctor") == []
    for exact in (False, True):
        [hit] = memory.search("lap19", exact=exact)
        assert (hit.text, hit.remarks) == ("Walked lap19 of the park.", ("archived",))
    assert contract in memory.get("memory/weekly/2024-W01.md").text
    assert notebook.retired(READER) == [change]

    memory.restore(change.ref)
    assert path.read_bytes() == original
    assert len(memory.search("contract", archived=True)) == 1
    assert notebook.retired(READER) == list(memory.consolidate().retired) == []


def test_a_digest_keeps_the_byte_order_mark_that_an_editor_gave_it(memory, notebook, store, put):
    put("memory/weekly/2024-W01.md", saved := "\ufeff# My week\n\n")
    notebook.append("Walked round the park.", READER, at=START)

    memory.consolidate(day(60))

    assert store.document("memory/weekly/2024-W01.md").data.startswith(saved.encode() + b"- ")


def test_a_digest_keeps_decisions_money_and_security_however_late_in_a_busy_day(memory, notebook):
    chores = [f"Fixed lint warning {number} because ruff did not pass." for number in range(12)]
    jobs = "backup deploy import export build sync crawl upload resize".split()
    faults = [f"The {job} broke because of {job}_{job}.py, but works now." for job in jobs]
    stakes = [
        "Decided: move to Postgres.",
        "Someone leaked the staging API key in a gist.",
        "Refunded €1,200 to Acme.",
        "The plan is now $49 a month.",
        "Tidied up. " + "Sorted the imports. " * 30 + "We agreed to drop Python 3.9.",
    ]
    for text in chores + faults + stakes:
        notebook.append(text, READER, at=START)
    said = ["What about the queue?", "Shall I replace it with cron?", "yes"]
    roles = zip(["user", "assistant", "user"], said, strict=True)
    memory.session("the queue").extend([{"role": role, "content": text} for role, text in roles], at=START)

    memory.consolidate(day(60))

    digest = memory.get("memory/weekly/2024-W01.md").text
    assert all(text in digest for text in [*stakes[:-1], "… We agreed to drop Python 3.9.", said[1], "#3): yes"])
    assert digest.count("lint") <= 1 and digest.count("\n- ") == len(stakes) + 2 + 8


def test_a_session_past_its_age_is_retired_once_and_can_be_restored(memory, store):
    notebook = Notebook(store, NotesSettings(session_days=365))
    ref = memory.session("old").add({"role": "user", "content": "The kiln is cracked."}, at=START)
    memory.session("new").add({"role": "user", "content": "Hello."})

    [change] = notebook.consolidate(READER).retired
    assert notebook.consolidate(READER).retired == ()
    assert memory.search("kiln") == []
    assert texts(memory.search("kiln", archived=True)) == [memory.get(ref).text]

    memory.restore(change.ref)
    assert notebook.consolidate(READER).retired == ()
    assert [hit.ref for hit in memory.search("kiln")] == [ref]


def test_a_file_that_only_a_person_can_shorten_is_named(store, put):
    put("MEMORY.md", "".join(f"- Typed fact number {number}.\n" for number in range(100)))

    report = Notebook(store, NotesSettings(file_kilobytes=1)).consolidate(READER)

    assert report.retired == ()
    assert "MEMORY.md is over its cap of 1 KB" in report.warnings[0]


def test_it_runs_by_itself_once_a_day_and_spares_a_journal_that_someone_else_wrote(memory, store, save):
    typed = save("memory/2024-01-02.md", "# Tuesday\nTyped.\n")
    memory.remember("The lift was out of order.", at=START)
    Notebook(store, NotesSettings()).consolidate_if_due()
    assert len(memory.notes()) == 1
    store.rewrite(HISTORY, lambda event: replace(event, written=now() - timedelta(hours=25)))

    Notebook(store, NotesSettings()).consolidate_if_due()

    assert memory.notes() == []
    assert typed.exists()
    assert not Notebook(store, NotesSettings()).is_due()


def test_a_model_judges_and_summarises_without_seeing_local_text(memory, notebook):
    old = memory.remember("Always indent with tabs.", at=START)
    memory.remember("Always indent with spaces.", at=day(1))
    memory.remember("Always indent with secrets.", privacy="local")
    notebook.append("Fixed the kiln.", READER, at=START)
    notebook.append("Kept secrets.", Reader("local"), at=START)
    seen = []

    report = notebook.consolidate(
        READER, judge=lambda *pair: not seen.append(pair), summarise=lambda week: seen.append(week) or "Pottery week."
    )

    assert report.retired[0].ref == old.ref
    assert seen[0] == ("Always indent with tabs.", "Always indent with spaces.")
    assert "kiln" in seen[1]
    assert "secrets" not in str(seen)
    assert texts(memory.search("pottery")) == ["Pottery week."]


@pytest.mark.slow
def test_two_years_of_daily_use(store):
    settings = NotesSettings(budget=500, file_kilobytes=8, half_life_days=40)
    notebook, chance = Notebook(store, settings), random.Random(5)
    subjects = ["editor", "shell", "font", "language", "database", "drink"]
    current, outdated, pinned, retired = {}, set(), [], {}

    for number in range(730):
        today = day(number)
        for ticket in range(40 if number % 300 == 299 else chance.randrange(2)):
            author = chance.choice(["user", "agent", "agent"])
            notebook.remember(
                f"Ticket {number}-{ticket} was about {chance.choice(subjects)}.", READER, author=author, at=today
            )
        if chance.random() < 0.1:
            key = chance.choice(subjects)
            outdated |= {current[key]} if key in current else set()
            current[key] = notebook.remember(
                f"For {key}, option {number}.", READER, author="user", key=key, at=today
            ).text
        if number % 150 == 0:
            pinned.append(notebook.remember(f"Rule {number} holds.", READER, author="user", pin=True, at=today))
        if chance.random() < 0.2:
            notebook.append(f"Worked on ticket {number}.", READER, at=today)
        if number % 7 == 0:
            retired |= {change.ref: change for change in notebook.consolidate(READER, now=today).retired}
            assert len(store.document("MEMORY.md").data) <= settings.file_kilobytes * 1024
        text = notebook.briefing(READER).text
        assert tokens.count(text) <= settings.budget
        assert all(wanted in text for wanted in (*current.values(), *texts(pinned)))
        assert not any(old in text for old in outdated)

    assert [note for note in notebook.notes(READER) if note.pinned] == pinned[::-1]
    assert {change.ref for change in notebook.retired(READER)} == set(retired)
    assert {change.why.split()[1] for change in retired.values()} == {"went", "was", "is"}  # Unused, over the cap, old.
    for change in retired.values():
        assert notebook.restore(change.ref, READER, author="user").text == change.text
    assert notebook.retired(READER) == []


def test_a_persons_long_prose_does_not_push_out_every_note(folder):
    folder.mkdir()
    (folder / "MEMORY.md").write_text("A paragraph of my own.\n\n" * 3_000)
    with Memory(folder) as memory:
        memory.remember("Never push to main.")
        report = memory.consolidate()
        assert not report.retired and "over its cap" in report.warnings[0]
