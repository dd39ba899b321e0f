import io
import json
import os
import random
import shutil
import subprocess
import sys
from contextlib import closing
from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from everlog import EverlogError, Memory, NotFoundError
from everlog.core.records import Record
from everlog.core.times import now
from everlog.store import open_store
from everlog.upkeep.erasing.phrase import MAX_CHARACTERS, MAX_LINES, Phrase
from everlog.upkeep.redaction import redact_text
from tests.importing import samples
from tests.support import rules, talk
from tests.support.talk import step, turn, user
from tests.upkeep.helpers import TEXT, contents, holders, spread


@pytest.mark.parametrize("format", rules.FORMATS)
def test_a_text_goes_with_its_partial_copies_and_open_sessions_stay_valid(folder, format):
    with Memory(folder) as memory, Memory(folder) as other:
        sessions = spread(memory, format)
        places = {path.partition("/")[0] for path in holders(folder, "zanzibar")}
        assert places == {"MEMORY.md", "memory", "records", ".index"}

        receipt = other.erase(TEXT)

        assert "first#3" in receipt.erased and receipt.derived and not receipt.remaining
        assert receipt.kept == (memory.notes()[0].ref,)
        for session in sessions:
            rules.check(session.context(), format)
        assert memory.get("first#3").text == "The vault door opens with [erased] so keep that in mind."
        assert "first#3" in [hit.ref for hit in memory.search("vault door opens")]
        assert holders(folder, "zanzibar", "quokka", "7731 ") == []
        assert other.erase(TEXT).erased == ()


@pytest.mark.parametrize("what", [{"ref": "first#3"}, {"ref": "first#2-4"}, {"session": "first"}])
def test_a_message_goes_with_all_that_came_from_it_but_what_a_person_wrote(folder, what):
    with Memory(folder) as memory:
        sessions = spread(memory)
        mine = memory.remember("Ask before opening doors.", source="first#3")

        receipt = memory.erase(**what)

        assert (receipt.kept, receipt.remaining) == ((mine.ref,), ())
        assert [note.ref for note in memory.notes(archived=True)] == [mine.ref]
        assert memory.get("first#3").remarks == ("This message was erased.",)
        sessions[0].add(user("Go on."))
        for session in sessions:
            rules.check(session.context(), "openai")
        assert holders(folder, "zanzibar", "passphrase", "keep that in mind") == []
        assert memory.get("asking#1").text == "What does the vault door open with?"


def test_a_dry_run_tells_what_would_go_and_changes_nothing(memory, location):
    spread(memory)
    before = contents(location)
    planned = memory.erase(TEXT, dry_run=True)
    assert contents(location) == before
    done = memory.erase(TEXT)
    assert (planned.erased, planned.derived) == (done.erased, done.derived)


@pytest.mark.parametrize("format", rules.FORMATS)
def test_a_text_is_found_behind_escapes_in_keys_and_in_names(memory, location, format):
    text = 'Qx"é\\/😀\nwombat'
    nested = json.dumps({"a": json.dumps({text: [text]})})
    session = memory.session("s", format=format)
    session.add(user("Hello " + text.upper().replace("\n", " \r\n ")), speaker=text)
    session.extend(step(format, "run", {"body": nested, text: 1}, "It said: " + nested[:-3]))

    assert memory.erase(text).erased == ("s#1", "s#2", "s#3")

    assert "wombat" not in repr(contents(location)).lower()
    assert json.loads(json.loads(memory.get("s#2").text.split("\n")[1][6:])["a"]) == {"[erased]": ["[erased]"]}
    rules.check(session.context(), format)


@settings(max_examples=40)
@given(st.text(max_size=6), st.text(max_size=4), st.lists(st.booleans(), min_size=1, max_size=3))
def test_json_stays_json_at_any_depth(middle, around, layers):
    phrase = Phrase(f"zq{middle}qz")
    text = f"{around} {phrase.text} kept"
    for is_ascii in layers:
        text = json.dumps([text], ensure_ascii=is_ascii)
    text = redact_text(text, phrase.removed)
    for _ in layers:
        (text,) = json.loads(text)
    assert text == f"{around} [erased] kept"


@pytest.mark.parametrize("format", rules.FORMATS)
@pytest.mark.parametrize("text", ["user", "content", "call", "text", "4111111111111111", '"card": 4111'])
def test_a_text_that_looks_like_structure_leaves_messages_valid(memory, format, text):
    session = memory.session("s", format=format)
    session.add(user(f"a {text} b"))
    session.extend(step(format, "call_user", {"card": 4111111111111111}, "done"))
    memory.erase(text)
    rules.check(session.context(), format)
    assert len(session.messages()) == 3 and session.messages()[0] == user("a [erased] b")
    assert text not in memory.get("s#2").text


def test_a_text_copied_as_get_shows_it_takes_the_message_that_it_spans(memory):
    memory.session("s").extend([user("Log in."), *step("openai", "login", {"password": "hunter two"}, "ok")])
    assert memory.erase("password: hunter two").erased == ("s#2",)
    rules.check(memory.session("s").context(), "openai")


def test_no_signed_thinking_outlives_a_change_before_it_or_keeps_the_text(memory):
    session = memory.session("s", format="anthropic")
    session.add(user(f"Use {TEXT}."))
    thinking = {"type": "thinking", "thinking": f"They said {TEXT}.", "signature": "sealed-copy"}
    session.add({"role": "assistant", "content": [thinking, {"type": "text", "text": "Yes."}]})
    session.extend([user("And?"), *turn("anthropic", "Done.", think=True), user("Good.")])
    assert "signature" in json.dumps(session.context())
    memory.erase(TEXT)
    assert "signature" not in json.dumps(session.context())
    assert session.messages()[1]["content"] == [{"type": "text", "text": "Yes."}]


def test_summaries_after_the_message_go_and_earlier_ones_stay(memory, location):
    session = memory.session("s")
    with closing(open_store(location)) as store:
        for number, said in enumerate(["Hello.", TEXT], 1):
            session.add(user(said))
            body = {
                "text": f"Summary {number}",
                "level": "era",
                "first": number,
                "last": number,
                "lines": [],
                "folds": [],
            }
            checkpoint = {"ledger": {"history": said[:9]}, "generation": 0}
            store.append("sessions/s", [Record("observation", body), Record("checkpoint", checkpoint)])
    memory.erase(TEXT)
    assert [memory.get(ref).text for ref in ("s#o3", "s#o6")] == ["Summary 1", ""]
    assert "Zanzibar" not in repr(contents(location))


def test_a_text_goes_from_notes_files_state_archive_digests_and_history(folder):
    with Memory(folder) as memory:
        session = memory.session("s")
        pinned = memory.remember("Say Zanzibar-7731\nquokka twice.", why=f"{TEXT} said so", pin=True, privacy="shared")
        memory.remember(TEXT)
        memory.forget(memory.remember(f"Once {TEXT} was wanted.").ref)
        with (folder / "MEMORY.md").open("a") as file:
            file.write(f"- Typed {TEXT} by hand\n")
        typed = next(note.ref for note in memory.notes() if note.typed)
        for text in (f"About {TEXT}.", "About nothing."):
            session.call("memory_write", {"path": "topics/a.md", "text": text})
        session.call("memory_write", {"path": "state/a.json", "text": json.dumps({"é": [TEXT]})})
        session.call("memory_write", {"text": "word " * 45 + TEXT})  # The digest's excerpt stops inside the text.
        session.call("memory_write", {"text": "Lunch was good."})
        memory.consolidate(now() + timedelta(days=45))
        assert any("weekly" in path for path in holders(folder, "zanzibar"))

        assert not memory.erase(TEXT).remaining

        assert {note.text for note in memory.notes()} == {"Say [erased] twice.", "Typed [erased] by hand"}
        (kept,) = Memory(folder, audience="shared").notes()
        assert (kept.ref, kept.pinned, kept.why) == (pinned.ref, True, "[erased] said so")
        assert memory.state("a") == {"é": ["[erased]"]}
        assert holders(folder, "zanzibar", "quokka", typed) == []
        assert any("weekly" in path for path in holders(folder, "Lunch was good"))


def test_a_note_a_file_and_a_journal_entry_go_by_ref(folder):
    with Memory(folder) as memory:
        note, session = memory.remember("Feed the quokka."), memory.session("s")
        session.add(user("Hello."))
        session.context()
        for text in ("Old wombat.", "New wombat."):
            session.call("memory_write", {"path": "topics/a.md", "text": text})
        wrote = [session.call("memory_write", {"text": text})[6:-1] for text in ("A numbat\ncame.", "It left.")]
        for ref in (note.ref, "topics/a.md", wrote[0]):
            assert memory.erase(ref=ref).erased
        assert holders(folder, "quokka", "wombat", "numbat", "came.") == []
        assert "It left." in memory.get(wrote[1]).text
        with pytest.raises(NotFoundError):
            memory.get(note.ref)


def test_a_file_keeps_its_bytes_and_its_privacy_around_the_text(folder):
    folder.mkdir()
    (folder / "a.md").write_bytes(
        b"\xef\xbb\xbf---\r\nprivacy: local\r\n---\r\n# T\r\n\r\nZanzibar-7731\r\nquokka.\r\n"
    )
    with Memory(folder) as memory:
        memory.erase(TEXT)
        assert (folder / "a.md").read_bytes() == b"\xef\xbb\xbf---\r\nprivacy: local\r\n---\r\n# T\r\n\r\n[erased].\r\n"
        with pytest.raises(EverlogError, match="keeps coming back"):
            memory.erase("privacy")
        with pytest.raises(NotFoundError):
            memory.get("a.md")


def test_damaged_lines_torn_tails_and_drafts_lose_the_text_and_numbering_holds(folder):
    with Memory(folder) as memory:
        for name in ("damaged", "torn", "drafted"):
            memory.session(name).add(user("Hello."))
        logs = folder / "records/sessions"
        for name, fragment in {
            "damaged.jsonl": f"{{{TEXT}\n",
            "torn.jsonl": f'{{"{TEXT}',
            ".drafted.jsonl.tmp": TEXT,
        }.items():
            with (logs / name).open("a") as file:
                file.write(fragment)
        (folder / ".MEMORY.md.tmp").write_text(TEXT)
        (folder / ".other.md.tmp").write_text("Something else.")

        receipt = memory.erase(TEXT)

        assert not receipt.remaining and holders(folder, "zanzibar") == []
        assert (folder / ".other.md.tmp").exists()
        assert [memory.session(name).add(user("Next.")) for name in ("damaged", "torn")] == ["damaged#3", "torn#2"]


def test_importing_again_brings_nothing_back_and_the_receipt_names_the_sources(cli, folder, tmp_path):
    source = tmp_path / "in"
    lines = [samples.claude(1, "Hello."), samples.claude(2, f"It is {TEXT}."), samples.claude(3, "A wombat.")]
    samples.write(source / "chat.jsonl", lines)
    (source / "list.json").write_text(json.dumps([user(f"{TEXT} again")]))
    (source / "page.md").write_text(f"# Page\n\n{TEXT}\n")
    (source / "clean.md").write_text("# Clean\n")
    cli("import", source, "--store", folder)

    code, out, _ = cli("erase", TEXT, "--store", folder, "--json")
    cli("erase", "--ref", "s1#3", "--store", folder)

    assert code == 0 and "zanzibar" not in out.lower()
    assert sorted(json.loads(out)["sources"]) == [str(source / name) for name in ("chat.jsonl", "list.json", "page.md")]
    samples.write(source / "chat.jsonl", [*lines, samples.claude(4, "New.")])
    assert "Added 1 message" in cli("import", source, "--store", folder)[1]
    assert holders(folder, "zanzibar", "wombat") == []


def test_an_erase_stopped_at_any_write_is_noticed_and_completes_on_the_next_run(tmp_path, monkeypatch, cli):
    with Memory(tmp_path / "start") as memory:
        spread(memory)
    real, left = os.fsync, [0]

    def failing(descriptor):
        left[0] -= 1
        if left[0] == 0:
            raise KeyboardInterrupt
        real(descriptor)

    monkeypatch.setattr(os, "fsync", failing)
    for stop in range(3, 100, 2):
        folder = shutil.copytree(tmp_path / "start", tmp_path / str(stop))
        with Memory(folder) as memory:
            left[0] = stop
            try:
                memory.erase(TEXT)
                break
            except KeyboardInterrupt:
                assert "interrupted" in cli("status", "--store", folder)[1]
            assert memory.erase(TEXT).follows_interruption
        assert holders(folder, "zanzibar") == []
        assert cli("status", "--check", "--store", folder)[0] == 0
    assert stop > 10


def test_a_writer_in_another_process_loses_nothing(memory, location):
    memory.session("s").extend(user(f"secret{n}x") for n in range(8))
    script = (
        "import sys; from everlog import Memory; s = Memory(sys.argv[1]).session('s')\n"
        "for n in range(300): print(s.add({'role': 'user', 'content': f'm{n}'}), flush=True)"
    )
    with subprocess.Popen([sys.executable, "-c", script, location], stdout=subprocess.PIPE, text=True) as writer:
        refs = [writer.stdout.readline().strip()]
        for n in range(8):
            assert memory.erase(f"secret{n}x").erased == (f"s#{n + 1}",)
        refs += writer.stdout.read().split()
    assert [memory.get(ref).text for ref in refs] == [f"m{n}" for n in range(300)]


def test_the_receipt_shows_only_what_its_reader_may_see_and_other_spaces_are_untouched(memory, location):
    with Memory(location, audience="local") as owner, Memory(location, "tenant") as tenant:
        owner.session("diary").add(user(TEXT))
        note = owner.remember(f"Mine is {TEXT}.", privacy="local")
        tenant.session("s").add(user(TEXT))
        assert memory.erase(TEXT) == memory.erase("never said")
        assert (owner.get("diary#1").text, owner.get(note.ref).text) == ("[erased]", "Mine is [erased].")
        assert tenant.get("s#1").text == TEXT


def test_what_cannot_be_erased_or_read_is_a_failure_that_is_named_without_the_text(cli, folder):
    with Memory(folder) as memory:
        memory.session("about-quokka").add(user("A quokka."))
    (folder / "quokka.md").write_text("Hello.")
    (folder / "old.md").write_text("quokka", "utf-16")
    code, out, _ = cli("erase", "quokka", "--store", folder)
    assert code == 1 and "quokka" not in out and "Verified" not in out
    assert all(part in out for part in ("session about-[erased]", "name of [erased].md", "old.md is not UTF-8"))


def test_the_command_reads_standard_input_and_says_when_nothing_matched(cli, folder, monkeypatch):
    Memory(folder).session("s").add(user(TEXT))
    assert cli("erase", "wombat", "--store", folder)[:2] == (0, "Nothing matched.\n")
    monkeypatch.setattr(sys, "stdin", io.StringIO(f"\ufeff{TEXT}\r\n"))
    code, out, _ = cli("erase", "--stdin", "--store", folder)
    assert code == 0 and "s#1" in out and "Verified" in out and holders(folder, "zanzibar") == []


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"text": " a "},
        {"text": "erase"},
        {"text": "x" * 30_000},
        {"text": "x\n" * 2_000},
        {"text": TEXT, "ref": "s#1"},
        {"ref": "MEMORY.md"},
    ],
)
def test_a_target_that_cannot_be_meant_is_refused(memory, arguments):
    with pytest.raises(EverlogError):
        memory.erase(**arguments)


def test_agents_are_not_offered_it(memory):
    session = memory.session("s")
    assert "erase" not in json.dumps(session.tools())
    assert session.call("memory_erase", {"text": TEXT}).startswith("Error: There is no tool")


def test_what_another_process_copies_meanwhile_goes_too(folder):
    with Memory(folder) as memory, Memory(folder) as other:
        session = other.session("s")
        session.add(user(f"The vault door opens with {TEXT}."))
        store = memory._space.store
        rewrite = store.rewrite

        def after_a_flush(log, change, only):
            store.rewrite = rewrite
            session.compact()
            assert any(path.startswith("memory/") for path in holders(folder, "zanzibar"))
            rewrite(log, change, only=only)

        store.rewrite = after_a_flush
        assert not memory.erase(ref="s#1").remaining
        assert holders(folder, "zanzibar") == []


def test_a_field_that_only_shares_its_name_with_structure_is_erased(memory):
    extra = {"status": f"Saw {TEXT}", "signature": f"Yours, {TEXT}"}
    memory.session("s").add(user("Hello.") | {"metadata": extra})
    memory.erase(TEXT)
    assert memory.session("s").messages()[0]["metadata"] == {"status": "Saw [erased]", "signature": "Yours, [erased]"}


def test_the_longest_text_is_taken(memory):
    text = " ".join(f"é{n}" for n in range(MAX_CHARACTERS))[: MAX_CHARACTERS - 1] + "x"
    memory.session("s").add(user(f"({text})"))
    memory.erase(text)
    assert memory.get("s#1").text == "([erased])"


@pytest.mark.parametrize(
    "margin", ["{:6}\t", "{}→", "> ", "> > ", "| ", "+", "-", "# ", "a/key.pem:{}:", "\x1b[m\x1b[32m+", "{} │ "]
)
@pytest.mark.parametrize("encoded", [str, json.dumps])
def test_a_text_of_several_lines_goes_behind_any_margin(memory, margin, encoded):
    lines = ["-----BEGIN KEY-----", "9bFlZanzibar", "+7731/quokka", "-----END KEY-----"]
    copy = "\r\n".join([lines[0], *(margin.format(number) + line for number, line in enumerate(lines[1:], 9))])
    memory.session("s").add(user(encoded(f"({copy})")))
    memory.erase("\n".join(lines))
    assert memory.get("s#1").text == encoded("([erased])")


def test_a_margin_is_no_licence_for_other_words():
    assert not any(map(Phrase("alpha\n42").is_in, ["alpha\nor 42", "alpha\n142", "alpha 7 42"]))
    assert not Phrase("alpha beta").is_in("alpha\n2. beta")


def test_the_longest_text_may_have_the_most_lines_and_gaps():
    letters = random.Random(0).choices("éàüñx", k=MAX_CHARACTERS // 2)
    text = " ".join(letters).replace(" ", "\n", MAX_LINES - 1)
    assert Phrase(text).is_in(text.replace("\n", "\n> "))


def test_a_session_goes_with_its_subagents_but_not_with_namesakes(cli, memory, location, tmp_path):
    samples.write(tmp_path / "in/s1.jsonl", [samples.claude(1, "Begin.")])
    samples.write(tmp_path / "in/s1/subagents/agent-x.jsonl", [samples.claude(2, TEXT, isSidechain=True, agentId="x")])
    samples.write(tmp_path / "in/s1-agent-list.json", [user("A list.")])
    cli("import", tmp_path / "in", "--store", location)
    memory.session("s1-agent-mine").add(user("Mine."))

    code, out, _ = cli("erase", "--session", "s1", "--store", location)

    assert code == 0 and "subagents:\n  s1-agent-x\n" in out
    assert not memory.search(TEXT, exact=True)
    assert [memory.get(f"s1-agent-{name}#1").text for name in ("list", "mine")] == ["A list.", "Mine."]


def test_a_store_that_is_not_there_is_not_reported_clean(cli, tmp_path):
    code, _, err = cli("erase", TEXT, "--store", tmp_path / "typo")
    assert code == 1 and "There is no store at" in err
    assert not (tmp_path / "typo").exists()


def test_a_compaction_that_an_erase_overtakes_does_not_copy_the_text_to_the_journal(location):
    erased = []

    def count(text):
        if "are shortened here" in text and not erased:  # The compaction has read the log, and not yet flushed.
            with Memory(location) as other:
                erased.append(other.erase("quokka-7731"))
        return len(text) // 4

    with Memory(location, count_tokens=count) as memory:
        session = memory.session("s", window=2_000, recall=False)
        session.extend(
            [talk.user("The door code is quokka-7731."), *talk.turn("openai", "Noted. " * 2_000), talk.user("Go on.")]
        )
        session.context()
        assert erased and "The door code is [erased]" in memory.resume() and "quokka" not in memory.resume()


def test_an_erase_builds_no_index_just_to_clean_it(folder):
    with Memory(folder) as memory:
        memory.session("s").add(user(f"The vault door opens with {TEXT}."))
        assert memory.erase(TEXT).erased == ("s#1",)
    assert not (folder / ".index").exists()


def test_the_items_that_need_an_erased_reasoning_item_leave_the_context_with_it(memory):
    session = memory.session("s", format="responses")
    first, second = (step("responses", "read", {"path": name}, f"In {name}.", think=True) for name in "ab")
    session.extend([user("Look."), *first, *second])

    memory.erase(ref="s#2")

    context = session.context()
    rules.check(context, "responses")
    assert first[1] not in context and "In a." in rules.text(context) and context[-3:] == second
    assert first[1] in session.messages() and "s#3 is left out" in rules.text(context)


@pytest.mark.parametrize(
    ("target", "cause"),
    [(["s#1"], "--ref"), (["--session", "typo"], "no session"), (["--ref", "typo#1"], "no session")],
)
def test_a_mistaken_target_is_not_reported_clean(cli, memory, location, target, cause):
    memory.session("s").add(user("As I said in s#1."))
    code, _, err = cli("erase", *target, "--store", location)
    assert code == 1 and cause in err and memory.get("s#1").text == "As I said in s#1."
