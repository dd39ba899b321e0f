"""An erase reaches a copy however it is encoded, masked or broken up, or names the file that it could not clear."""

import base64
import gzip
import html
import json
import re
import shlex
import shutil
import unicodedata
from dataclasses import replace
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from everlog import EverlogError, Memory
from everlog.notes.storage import NoteStorage
from everlog.store import lines
from everlog.upkeep.erasing.phrase import Phrase
from tests.support import rules
from tests.support.talk import step, user
from tests.upkeep.helpers import TEXT, contents, holders, spread

AWKWARD = "Zoë's <Zanzibar> & co/7731"
WITH_SECRET = "Okafor's diagnosis is lupus, and my password is Tr0ub4dor99x for her portal."


def b64(text):
    return base64.b64encode(text if isinstance(text, bytes) else text.encode()).decode()


ENCODINGS = {
    "url": quote,
    "form": quote_plus,
    "url twice": lambda text: quote(quote(text)),
    "html": html.escape,
    "html twice": lambda text: html.escape(html.escape(text)).replace("ë", "&amp;euml;"),
    "numeric entities": lambda text: "".join(f"&#{ord(each)};" for each in text),
    "python": lambda text: ascii(text + '"')[1:-2],
    "python bytes": lambda text: repr(text.encode())[2:-1],
    "shell": lambda text: shlex.quote(text)[1:-1].replace("'\"'\"'", "'\\''"),
    "regex": re.escape,
    "decomposed": lambda text: unicodedata.normalize("NFD", text),
    "full width": lambda text: text.replace("7731", "７７３１").replace("'", "’"),
    "zero width": "\u200b".join,
    "colour": lambda text: text.replace("zib", "\x1b[01;31m\x1b[Kzib\x1b[m\x1b[K"),
    "emphasis": lambda text: text.replace("zib", "<b>zib</b>").replace("co", "**co**"),
    "wrapped in a word": lambda text: text.replace("zib", "zi\r\n  b"),
    "wrapped in a quotation": lambda text: text.replace(" ", "\n> "),
    "hex": lambda text: text.encode().hex(),
    "spaced hex": lambda text: text.encode().hex(" ").upper(),
    "base64": lambda text: b64(f"user:{text}"),
    "wrapped base64": lambda text: base64.encodebytes(f"{'-' * 46}{text.upper()} and more".encode()).decode().strip(),
}


@pytest.mark.parametrize("encode", ENCODINGS.values(), ids=ENCODINGS)
def test_an_encoded_copy_goes_and_its_neighbours_stay(memory, encode):
    copy = f"Before ({encode(AWKWARD)}) after."
    session = memory.session("s")
    session.extend([user(copy), user(json.dumps({"a": json.dumps([copy])})), user("Zoë's <Zanzibar> & co/7732")])
    note = memory.remember(copy)

    memory.erase(AWKWARD)

    left = "Before ([erased]) after."
    assert [each["content"] for each in session.messages()] == [
        left,
        json.dumps({"a": json.dumps([left])}),
        "Zoë's <Zanzibar> & co/7732",
    ]
    assert memory.get(note.ref).text == left


@pytest.mark.parametrize("text", ["zanzibar7731", "Zanzibar-7731", "zanzibar", "7731" * 20])
def test_a_field_that_is_named_like_structure_is_no_hiding_place(memory, location, text):
    session, keys = memory.session("s"), ["signature", "id", "type", "status", "data", "encrypted_content", "url"]
    fields = [*({key: text} for key in keys), {text: 1}]
    session.extend(user("Hello.") | {name: each} for each in fields for name in ("metadata", "extra"))
    assert len(memory.erase(text).erased) == 2 * len(fields)
    assert text not in repr(contents(location))


def test_a_number_is_erased_too(memory):
    memory.session("s").add(user("Paid.") | {"extra": {"card": 4111111111111111, "index": 0}})
    memory.erase("4111111111111111")
    assert memory.session("s").messages()[0]["extra"] == {"card": "[erased]", "index": 0}


def test_a_text_attachment_loses_the_text_and_a_binary_one_takes_its_message(memory):
    def attached(data):
        return {"role": "user", "content": [{"type": "file", "file": {"file_data": f"data:a/b;base64,{b64(data)}"}}]}

    session = memory.session("s")
    image = attached(b"\xff" + base64.b64decode("7731" * 30))
    session.extend([attached("It is zAnZiBaR-7731\nqUoKkA."), attached(b"%PDF\xff (" + TEXT.encode() + b")"), image])
    assert memory.erase(TEXT).erased == ("s#1", "s#2")
    assert not memory.erase("7731").erased
    assert session.messages() == [attached("It is [erased]."), image]


def test_a_text_in_pieces_takes_its_message(memory, location):
    pieces = ["Say Zan", "zi", "bar-77", "31 quo", "kka now"]
    stream = "".join(f"data: {json.dumps({'id': 'x', 'delta': {'content': each}})}\n\n" for each in pieces)
    session = memory.session("s")
    session.add({"role": "user", "content": [{"type": "text", "text": each} for each in pieces]})
    session.extend([*step("openai", "curl", {}, stream), user("Say Zan.")])

    assert memory.erase(TEXT).erased == ("s#1", "s#3")

    assert "bar-77" not in repr(contents(location))
    rules.check(session.context(), "openai")


def test_a_text_that_was_added_in_pieces_is_named(memory):
    pieces = ["It is Zan", "zibar", "-7731 ", "quokka.", "Off to Zanzibar", "tomorrow."]
    memory.session("s").extend({"role": "assistant", "content": each} for each in pieces)
    with pytest.raises(EverlogError, match=r"spread over the messages s#1-4\. Erase those by that ref\.$"):
        memory.erase(TEXT)
    memory.erase(ref="s#1-4")
    assert not memory.erase(TEXT).erased


@pytest.mark.parametrize("text", [WITH_SECRET, WITH_SECRET.replace("Tr0ub4dor99x", "[secret]")])
def test_masked_and_unmasked_copies_go_together(folder, text):
    with Memory(folder) as memory:
        session = memory.session("s")
        session.add(user(WITH_SECRET))
        session.call("memory_write", {"text": WITH_SECRET})
        memory.remember(f"Mind that {WITH_SECRET}")
        memory.sync()
        memory.erase(text)
        assert holders(folder, "lupus", "Tr0ub4dor") == []


def test_erasing_one_password_leaves_the_notes_about_others(memory):
    note = memory.remember("For the router, my password is Other77pass.")
    memory.session("s").add(user("my password is Tr0ub4dor99x"))
    assert memory.erase("my password is Tr0ub4dor99x").erased == ("s#1",)
    assert memory.get(note.ref).text == "For the router, my password is [secret]."


def test_a_clipped_copy_goes_and_a_text_that_only_starts_alike_stays(memory):
    said = ["1: Okafor's diagnosis is lu…", "2: […] is lupus, says the clinic", "3: Okafor's diagnosis is late…"]
    session = memory.session("s")
    session.extend(map(user, said))
    memory.erase("Okafor's diagnosis is lupus, says the clinic")
    assert [each["content"] for each in session.messages()] == ["1: [erased]…", "2: […][erased]", said[2]]


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.text(max_size=30), st.sampled_from([str, json.dumps, quote, html.escape, ascii]))
def test_any_text_is_found_and_passes_the_prefilter(middle, encode):
    phrase = Phrase(f"zq{middle}qz")
    line = lines.dump({"content": encode(f"({phrase.text})")})
    assert phrase.is_in(line) and phrase.may_be_in(line)


def test_a_short_text_is_not_found_by_chance():
    assert not any(map(Phrase("cat").is_in, ["music\nat", "c*a*t", b64(b"\xffcat\xfe\xfd\xfc")]))


@pytest.mark.parametrize(
    "encode", [json.dumps, repr, html.escape, quote, lambda text: json.dumps([text]).replace("<", r"\u003c")]
)
def test_an_encoded_answer_of_a_memory_tool_goes_with_its_session(memory, location, encode):
    memory.session("zoë").add(user(f"The vault code is {TEXT}."))
    other = memory.session("other")
    answer = other.call("memory_search", {"query": "vault"})
    other.extend([user("Look."), *step("openai", "memory_search", {"query": "vault"}, encode(answer))])
    memory.erase(session="zoë")
    assert "Zanzibar" not in repr(contents(location))
    rules.check(other.context(), "openai")


def test_a_field_that_no_version_knows_loses_the_text_and_an_id_is_named(folder):
    with Memory(folder) as memory:
        memory.session("s").extend([user("One."), user("Two.")])
        log = folder / "records/sessions/s.jsonl"
        log.write_text(log.read_text().replace('"messages":1,', f'"x":"{TEXT}","messages":1,'))
        memory.erase(TEXT)
        assert holders(folder, "zanzibar") == []
        log.write_text(log.read_text().replace('"messages":1,', f'"source":"{TEXT}","messages":1,'))
        with pytest.raises(EverlogError, match="id of the message s#1"):
            memory.erase(TEXT)


def test_a_document_that_cannot_be_cleared_is_named(memory):
    memory.session("s").call("memory_write", {"path": "state/a.json", "text": '["Zanzi", "bar-7731 quokka"]'})
    memory.remember("Hello.", project="quokka")
    with pytest.raises(EverlogError, match=r"still in state/a\.json"):
        memory.erase(TEXT)
    with pytest.raises(EverlogError, match="project, agent or session of note:"):
        memory.erase("quokka")


@pytest.mark.parametrize(
    ("name", "encoding"),
    [("a.txt", "utf-8"), (".trash/a.md", "utf-16"), ("a.md", "utf-16-be"), ("a.csv", "cp1252"), (".git/x", "utf-32")],
)
def test_another_programs_file_is_named_and_left_as_it_is(cli, folder, name, encoding):
    Memory(folder).session("s").add(user(AWKWARD))
    (file := folder / name).parent.mkdir(exist_ok=True)
    file.write_bytes(data := f"So {AWKWARD}.".encode(encoding))
    code, out, _ = cli("erase", AWKWARD, "--store", folder)
    assert code == 1 and name in out and "Verified" not in out and file.read_bytes() == data
    assert holders(folder / "records", "zanzibar") == []
    file.write_bytes("Something else.".encode(encoding))
    assert cli("erase", AWKWARD, "--store", folder)[0] == 0


@pytest.mark.parametrize("what", [{"text": TEXT}, {"ref": "first#3"}, {"session": "first"}])
def test_copies_of_a_log_the_journal_and_the_notes_are_named_each_time(folder, what):
    with Memory(folder) as memory:
        spread(memory)
        originals = [folder / "records/sessions/first.jsonl", folder / "MEMORY.md", next(folder.glob("memory/*.md"))]
        copies = [shutil.copy(file, folder / f"backup-{n}") for n, file in enumerate(originals)]
        copies[1].write_text(copies[1].read_text() + TEXT * ("text" in what))
        with pytest.raises(EverlogError, match=r"backup-0.*backup-1.*backup-2"):
            memory.erase(**what)
        with pytest.raises(EverlogError, match="backup-0"):
            memory.erase(**what)
        for copy in copies:
            copy.unlink()
        assert not memory.erase(**what).remaining and holders(folder, "zanzibar") == []


def test_a_backup_of_an_erased_note_or_file_is_named(folder):
    with Memory(folder) as memory:
        note = memory.remember("Feed it.")
        memory.session("s").call("memory_write", {"path": "topics/a.md", "text": "New."})
        shutil.copy(folder / "MEMORY.md", folder / "MEMORY.md~")
        (folder / "topics/a.md.orig").write_text("Old.")
        for ref, name in ((note.ref, "MEMORY.md~"), ("topics/a.md", "a.md.orig")):
            with pytest.raises(EverlogError, match=name):
                memory.erase(ref=ref)


def test_a_copy_of_a_local_log_is_not_named_to_a_private_audience(folder):
    Memory(folder, audience="local").session("diary").add(user(TEXT))
    shutil.copy(folder / "records/sessions/diary.jsonl", folder / "diary.bak")
    with pytest.raises(EverlogError, match="could not be verified") as caught:
        Memory(folder).erase(TEXT)
    assert "diary" not in str(caught.value)


def test_the_receipt_lists_what_cannot_be_searched(cli, folder):
    Memory(folder).session("s").add(user(TEXT))
    (folder / ".git/objects/ab").mkdir(parents=True)
    for name in ("old.gz", ".git/objects/ab/cd", ".git/objects/ab/ef"):
        (folder / name).write_bytes(gzip.compress(f"{TEXT} {TEXT}".encode() * 9))
    (folder / "clean.txt").write_text("Nothing.")
    assert sorted(Memory(folder).erase(TEXT, dry_run=True).unsearched) == [".git", "old.gz"]
    code, out, _ = cli("erase", TEXT, "--store", folder)
    assert code == 0 and "  .git\n" in out and "Verified, but for those" in out


@pytest.mark.parametrize("what", [{"session": "diary"}, {"ref": "diary#1"}])
def test_a_name_that_matches_nothing_is_told_and_a_hidden_one_reads_the_same(memory, location, what):
    memory.session("s").add(user("Hello."))
    missing = memory.erase(**what)
    with Memory(location, audience="local") as owner:
        owner.session("diary").add(user(TEXT))
        assert memory.erase(**what) == missing and "There is no session diary" in missing.not_found
        assert owner.erase(**what).not_found is None and owner.get("diary#1").text == ""
    for ref in ("s#2", "s#o9", "note:abc", "topics/a.md"):
        assert f"There is no {ref}" in memory.erase(ref=ref).not_found


def test_a_note_whose_quotation_is_erased_while_it_is_written_is_refused(memory, location, monkeypatch):
    session, change = memory.session("s"), NoteStorage.change
    session.add(user(f"The code is {TEXT}."))

    def overtaken(storage, plan):
        monkeypatch.undo()
        memory.erase(TEXT)
        return change(storage, plan)

    monkeypatch.setattr(NoteStorage, "change", overtaken)
    answer = session.call("memory_remember", {"text": f"Code: {TEXT}", "quote": f"code is {TEXT}"})
    assert "erased from s#1" in answer and "Zanzibar" not in repr(contents(location))


@pytest.mark.parametrize("what", [{"text": TEXT}, {"ref": "s#1001"}])
def test_only_the_lines_that_may_hold_it_are_decoded(memory, monkeypatch, what):
    filler = [user(f"Message {n}.") for n in range(1_000)]
    memory.session("s").extend([*filler, user(TEXT), *filler])
    memory.session("other").extend(filler)
    memory.sync()
    decoded, decode = [], lines.decode
    monkeypatch.setattr(lines, "decode", lambda *arguments: decoded.append(1) or decode(*arguments))
    assert memory.erase(**what).erased == ("s#1001",)
    assert len(decoded) < 1_000 and memory.search("zanzibar") == []


@pytest.mark.parametrize("what", [{"text": TEXT}, {"ref": "s#301-303"}, {"ref": "s#607"}, {"ref": "s#1"}])
def test_an_index_that_followed_an_erase_equals_one_that_was_built_anew(memory, what):
    def passages():
        memory.sync()
        with memory._space.searcher._indexes.stored.reading(5) as index:
            found = [each for source in ("sessions/s", "long/305/s") for each in index.passages_of(source)]
        places = {0: None} | {each.id: (each.seq, each.offset) for each in found}
        return [replace(p, id=0, group=0, previous=places[p.previous], turn=places[p.turn]) for p in found]

    session, filler = memory.session("s"), [user(f"Message {n}.") for n in range(300)]
    filler[1::2] = [{"role": "assistant", "content": f"Answer {n}. {TEXT * (n == 5)}"} for n in range(150)]
    session.extend([*filler, user(f"{TEXT} once."), user(f"{'Long. ' * 200}{TEXT}"), user(TEXT), user("a b " * 26_000)])
    session.extend([*filler, user(f"Kept {TEXT}."), user(f"Abandoned {TEXT}.")])
    session.rewind("s#605")
    session.add(user(f"Last {TEXT}."))
    before = passages()

    memory.erase(**what)
    session.add(user("Go on."))

    followed = passages()
    memory._space.searcher.reindex()
    assert before != followed == passages()


def test_an_erase_indexes_no_session_that_was_not_indexed(memory):
    memory.session("a").add(user(TEXT))
    memory.sync()
    memory.session("b").add(user(TEXT))
    memory.erase(TEXT)
    assert memory._space.searcher.status().passages == 1
    assert len(memory.search("[erased]", exact=True)) == 2
