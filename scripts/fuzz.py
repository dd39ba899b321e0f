"""Fuzzes the parsers that everlog has of its own, with atheris (`pip install atheris`).

    python scripts/fuzz.py notes|log|transcripts [libFuzzer's options, such as -max_total_time=300]

Any input must give a result or an EverlogError. It starts from the store and the transcripts that the tests use.
"""

import logging
import os
import shutil
import sys
import tempfile
import zlib
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["everlog"]):
    import everlog.context.builder  # noqa: F401 - loaded here, so that it is instrumented
    from everlog import EverlogError, Memory
    from everlog.core.records import Document
    from everlog.core.times import now
    from everlog.core.visibility import Reader
    from everlog.formats import text_of
    from everlog.integrations.importing.files import read_runs
    from everlog.notes.entries import entries
    from everlog.notes.markdown.bullets import has_comment
    from everlog.notes.markdown.notefile import NoteFile
    from everlog.notes.markdown.page import Page
    from everlog.notes.storage import NoteStorage
    from everlog.store import open_store

SAMPLES = Path(__file__).resolve().parents[1] / "tests/release"
NOTE_PATHS = ("MEMORY.md", "memory/2026-03-01.md", "topics/a.md", "records/archive/notes/2026-03.md")
HIDDEN = b'\n- Canary <!-- everlog {"id":"canary","privacy":"local"} -->\n'


def notes(data, scratch):
    with suppress(EverlogError):
        check_nothing_leaks(data, NoteStorage(open_store(scratch)).snapshot())
        check_erasing(NoteFile(Document("MEMORY.md", data, now())))
    if zlib.crc32(data) % 8 == 0:  # It takes ten times as long as the rest.
        check_writing(data, scratch)


def check_writing(data, scratch):
    (scratch / "MEMORY.md").write_bytes(data)
    with suppress(EverlogError), Memory(scratch, audience="local") as memory:
        before = {note.text for note in memory.notes()}
        added = memory.remember("A fuzzed file takes one more note.")
        assert {note.text for note in memory.notes()} == before | {added.text}, "a write disturbed the file"
        notes = memory.notes()
        restored = memory.restore(memory.forget(notes[-1].ref).ref)
        rivals = {note.ref for note in restored.replaced}  # An editor can give two notes one key.
        kept, after = [note for note in notes if note.ref not in rivals], memory.notes()
        assert {note.text for note in after} == {note.text for note in kept}, "a note came back changed"
        # Prose with a comment may be hidden, so it leads into no list, and nor does what joins it.
        page = Page(Document("MEMORY.md", data, now()))
        if not any(has_comment("".join(page.lines[s.start : s.end])) for s in page.sections if not s.is_bullet):
            assert {(n.text, n.heading) for n in after} == {(n.text, n.heading) for n in kept}, "a heading changed"


def check_nothing_leaks(data, snapshot):
    """A local note stays hidden, whatever comes before and after it."""
    if b"Canary" in data:
        return
    middle = data.find(b"\n", len(data) // 2) + 1
    for path in NOTE_PATHS:
        document = Document(path, data[:middle] + HIDDEN + data[middle:], now())
        page = snapshot.page(document)
        shown = [page.lines[number] for number in page.visible_lines(Reader())]
        shown += [f"{each.text} {each.context}" for each in page.sections if each.is_visible(Reader())]
        shown += [entry.text for entry in entries(document, snapshot) if entry.privacy != "local"]
        assert "Canary" not in "".join(shown), "a local note was shown"


def check_erasing(file):
    for ref in list(file.notes)[:3]:
        kept = {note.text for note in file.notes.values() if note.ref != ref}
        after = {note.text for note in file.changed([], [ref], is_erasing=True).notes.values()}
        # Where no edit is clean an erase still goes ahead, and a stray indented line may then join a note.
        assert all(any(text in each for each in after) for text in kept), "an erase hid another note"


def log(data, scratch):
    (scratch / "records/sessions").mkdir(parents=True)
    (scratch / "records/sessions/s.jsonl").write_bytes(data)
    with suppress(EverlogError), Memory(scratch, audience="local", count_tokens=len) as memory:
        session = memory.session("s", recall=False)
        ref = session.add({"role": "user", "content": "appended"})
        session.messages()
        session.context()
        memory.get(ref)


def transcripts(data, scratch):
    (scratch / "input.jsonl").write_bytes(data)
    with suppress(EverlogError):
        for run in read_runs(scratch / "input.jsonl"):
            for event in run.events:
                text_of(event.view)


TARGETS = {
    "notes": (notes, "format-1/**/*.md"),
    "log": (log, "format-1/records/sessions/*.jsonl"),
    "transcripts": (transcripts, "transcripts/*"),
}


def main(name, *options):
    target, pattern = TARGETS[name]
    os.environ["EVERLOG_EMBEDDER"] = "none"
    os.fsync = lambda descriptor: None  # Durability is not on trial, and would take most of the time.
    logging.disable()
    corpus = Path(tempfile.mkdtemp(prefix="everlog-fuzz-"))
    for number, sample in enumerate(SAMPLES.glob(pattern)):
        shutil.copyfile(sample, corpus / str(number))

    def run(data):
        with tempfile.TemporaryDirectory() as scratch:
            target(data, Path(scratch))

    atheris.Setup([sys.argv[0], str(corpus), f"-artifact_prefix={corpus}-", "-timeout=10", *options], run)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
