"""A model that follows a script, and conversations for it to read."""

import re
from collections import defaultdict
from importlib.resources import files

from everlog.log.session_log import SessionLog
from everlog.store import open_store
from tests.support import talk

JOBS = {
    file.read_text("utf-8").strip(): file.name.removesuffix(".txt")
    for file in files("everlog.condense").joinpath("prompts").iterdir()
}


def observe(material):
    """A line for the start of a few of the messages."""
    messages = re.findall(r"^(#\d+) .*\n\| (.{1,60})", re.sub(r"(?m)(^\|.*)\n\|", r"\1", material), re.M)
    return "\n".join(f"- [medium] {text} ({ref})" for ref, text in messages[:: len(messages) // 4 + 1])


def fold(material):
    """A line for the first and the last summary, which cites only that summary."""
    summaries = re.findall(r"^\w+ (#o\d+)\n\| \S+ \[.*?\] (.{1,40}?)(?: \(#|(?<=.{40}))", material, re.M)
    return "\n".join(f"- [medium] {text} ({ref})" for ref, text in dict([summaries[0], summaries[-1]]).items())


def week(material):
    return "Work went on. ({})".format(re.search(r"memory/\S+\.md:\d+", material)[0])


class Scripted:
    """Each keyword names a prompt, and gives its answer: text, or a function of what the model is sent."""

    def __init__(self, **answers):
        usual = {"observe": observe, "reflect": fold, "era": fold, "flush": "NO_REPLY", "distil": "[]"}
        self.answers = usual | {"contradiction": "NO", "lesson": "NO_REPLY", "week": week} | answers
        self.given = defaultdict(list)

    def __call__(self, messages):
        job, material = JOBS[messages[0]["content"]], messages[1]["content"]
        self.given[job].append(material)
        answer = self.answers[job]
        return answer(material) if callable(answer) else answer

    @property
    def calls(self):
        return sum(map(len, self.given.values()))

    @property
    def seen(self):
        return "\n".join(material for given in self.given.values() for material in given)


def exchange(n, format="openai"):
    question = f"Question {n}: how is order {n * 7919} doing, and did parcel {n * 31} leave depot {n % 9} on time?"
    answer = f"Answer {n}: " + " ".join(f"stage{n % 13 + k} passed at gate {n + k}," for k in range(6))
    return [talk.user(question), *talk.turn(format, answer)]


def chat(memory, session, turns, start=0):
    """Talk as a program does whose user is slower than its model."""
    for n in range(start, start + turns):
        question, answer = exchange(n)
        session.add(question)
        session.context()
        wait(memory)
        session.add(answer)


def wait(memory):
    """`memory.sync()` without the index, which would take most of a test's time."""
    if condenser := memory._space.condenser:
        condenser.wait()


def events(location, session, *kinds):
    """The live ones, oldest first."""
    return [event for event in SessionLog(open_store(location), session).live_back() if event.stored.kind in kinds][
        ::-1
    ]


def summaries(location, session, level):
    return [event for event in events(location, session, "observation") if event.body.get("level") == level]


def configure(location, **settings):
    rows = (
        f"{key} = {str(value).lower() if isinstance(value, bool) else repr(value)}" for key, value in settings.items()
    )
    store = open_store(location)
    old = store.document("everlog.toml")
    store.write("everlog.toml", "\n".join(["[model]", *rows]).encode(), expected=old and old.data)
