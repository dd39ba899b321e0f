"""How the cost of notes grows with their number, and what a session and a hook pay.

python -m benchmarks.notes
"""

import os
import random
import subprocess
import sys
import tempfile
import time
from functools import partial
from itertools import count
from pathlib import Path

from benchmarks.timing import medians
from everlog import Memory
from everlog.core.records import SessionSettings
from everlog.core.settings import NotesSettings
from everlog.core.times import now
from everlog.core.visibility import Reader
from everlog.log.events import SettingsChanged
from everlog.log.session_log import SessionLog
from everlog.log.speakers import new_message
from everlog.models import tokens
from everlog.notes.journal import JournalLine
from everlog.notes.markdown.notefile import bullet_of
from everlog.notes.note import Note
from everlog.notes.notebook import Notebook
from everlog.store import open_store

READER = Reader(session="benchmark", project="api")
MOST_GROWTH = 10
FRESH = """
import sys
from everlog.models import tokens
from everlog.notes.notebook import Notebook
from everlog.core.visibility import Reader
from everlog.core.settings import NotesSettings
from everlog.store import open_store
notebook = Notebook(open_store(sys.argv[1]), NotesSettings(), count=tokens.estimate)
"""
RESUME = """
import sys
from everlog import Memory
from everlog.models import tokens
Memory(sys.argv[1], count_tokens=tokens.estimate).resume(project="api")
"""
REMEMBER = FRESH + "import os; notebook.remember(f'Note {os.getpid()}.', Reader(), author='user')"


def sentence(chance):
    return " ".join(f"word{chance.randrange(5000)}" for _ in range(10)).capitalize() + "."


def fill(root, notes, sessions=0):
    chance, store = random.Random(notes), open_store(root)
    bullets = (bullet_of(Note(ref=f"note:n{n}", text=sentence(chance), at=now())) for n in range(notes))
    store.write("MEMORY.md", "".join(bullets).encode(), expected=None)
    for number in range(sessions):
        messages = [{"role": ("user", "assistant")[n % 2], "content": sentence(chance)} for n in range(49)]
        events = [new_message(message, privacy="private") for message in messages]
        SessionLog(store, f"s{number}").append([SettingsChanged.to(SessionSettings(project="api")), *events])
    notebook = Notebook(store, NotesSettings(), count=tokens.count)
    notebook.remember("The history now has every note.", READER, author="user")
    return notebook


def process(script, root=""):
    return lambda: subprocess.run([sys.executable, "-c", script, root], check=True)


def flush_ten(notebook, number):
    lines = [JournalLine("changed", f"Edited {each}.py", f"benchmark#{number}", "agent") for each in range(10)]
    notebook.flush(lines, READER, privacy="private", key=str(number))


def main(scratch):
    # An installed package starts from compiled files.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ["EVERLOG_EMBEDDER"] = "none"
    os.environ["PYTHONPYCACHEPREFIX"] = str(scratch / "compiled")
    roots, numbers = [scratch / "small", scratch / "large"], count()
    books = [fill(root, size) for root, size in zip(roots, (1_000, 10_000), strict=True)]
    growth = {
        "remember": [lambda b=b: b.remember(f"Fact {next(numbers)}.", READER, author="user") for b in books],
        "resume": [partial(Memory(root).resume, project="api") for root in roots],
        "remember, whole process": [process(REMEMBER, root) for root in roots],
        "resume, whole process": [process(RESUME, root) for root in roots],
    }
    print(f"{'ms':26}{'1,000':>9}{'10,000':>9}{'ratio':>7}")
    ratios = []
    for name, jobs in growth.items():
        small, large = medians(dict(enumerate(jobs)), 5 if "process" in name else 21).values()
        ratios.append(large / small)
        print(f"{name:26}{small:9.1f}{large:9.1f}{large / small:7.1f}")

    notebook = fill(scratch / "used", 200, sessions=2_000)
    Memory(scratch / "used").sync()  # The handoff lists the user's statements, which come from the index.
    time.sleep(2.1)  # A file that was just written is checked by its content, which costs more.
    shown = notebook.briefing(READER).shown
    [quiet] = medians({"update": lambda: notebook.update(READER, shown)}, 1001).values()
    processes = {"hook": process(RESUME, scratch / "used"), "bare": process("import json, sqlite3")}
    hook, bare = medians(processes, 15).values()
    [flush] = medians({"flush": lambda: flush_ten(notebook, next(numbers))}, 201).values()
    print("\nWith 200 notes and 100,000 events in 2,000 sessions:")
    print(f"update with nothing changed: {quiet * 1000:.0f} µs; a flush of ten lines: {flush:.1f} ms")
    print(f"resume, whole process: {hook:.0f} ms, {hook / bare:.1f} times `python -c 'import json, sqlite3'`")
    return int(max(ratios) > MOST_GROWTH)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(main(Path(folder)))
