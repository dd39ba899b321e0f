"""Answer accuracy with your own models: everlog against the full history and a truncated one.

    python -m benchmarks.answers QUESTIONS.jsonl --reader openai:NAME --judge openai:NAME [--model openai:NAME]

Each line of the file is one conversation:

    {"messages": [{"role": "user", "text": "...", "time": "2026-01-05T09:30", "speaker": "..."}, ...],
     "questions": [{"question": "...", "answer": "...", "kind": "..."}, ...]}

full       The reader gets every message.
truncated  It gets the newest messages that fit the window.
context    It gets everlog's context for the window, with whatever is recalled for the question.
search     It gets that, and the result of one memory_search for the question, all within the window.

Every question costs two calls for each system, and `full` sends the whole conversation each time.
"""

import argparse
import json
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path
from statistics import fmean

from everlog import EverlogError, Memory, Session
from everlog.core.records import Json
from everlog.core.settings import ModelSettings
from everlog.models import Chat, llm
from everlog.models.tokens import count

SYSTEMS = ("full", "truncated", "context", "search")
READER = "Answer the last question from the conversation before it, in a few words. If it does not say, answer Unknown."
JUDGE = (
    "You are given a question, its correct answer and an attempt. Answer YES if the attempt gives the same "
    "information as the correct answer, in any wording, and NO if it does not. Answer with one word."
)


def evaluate(
    conversations: list[Json], reader: Chat, judge: Chat, model: str | Chat, window: int, systems: list[str]
) -> Json:
    marks: dict[str, dict[str, list[bool]]] = {system: defaultdict(list) for system in systems}
    for conversation in conversations:
        for system, question, material in _prompts(conversation, model, window, systems):
            attempt = reader(_chat(READER, material))
            graded = f"Question: {question['question']}\nCorrect answer: {question['answer']}\nAttempt: {attempt}"
            verdict = judge(_chat(JUDGE, graded)).strip(" \n*.").upper()
            if not verdict.startswith(("YES", "NO")):
                raise EverlogError(f"The judge answered {verdict[:80]!r}, and not YES or NO. Use a more capable one.")
            for kind in ("all", f"kind {question.get('kind', 'none')}"):
                marks[system][kind].append(verdict.startswith("YES"))
    return {
        system: {kind: {"questions": len(each), "accuracy": round(fmean(each), 3)} for kind, each in kinds.items()}
        for system, kinds in marks.items()
    }


def _prompts(conversation: Json, model: str | Chat, window: int, systems: list[str]) -> Iterator[tuple[str, Json, str]]:
    messages = conversation["messages"]
    rows = [_row(message) for message in messages]
    sizes = list(accumulate(count(row) + 1 for row in reversed(rows)))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "everlog.toml").write_text("[model]\ndaily_tokens = 0\n", "utf-8")
        with Memory(folder, model=model) as memory:
            session = memory.session("conversation", window=window, reserve=count(READER))
            if {"context", "search"} & set(systems):
                _live_through(memory, session, messages)
            for question in conversation["questions"]:
                asked = f"Question: {question['question']}"
                fitting = sum(size <= window - count(READER + asked) for size in sizes)
                for system in systems:
                    if system in ("context", "search"):
                        yield (
                            system,
                            question,
                            _context(folder, len(messages), question["question"], system == "search"),
                        )
                    else:
                        kept = rows if system == "full" else rows[len(rows) - fitting :]
                        yield system, question, "\n".join([*kept, asked])


def _live_through(memory: Memory, session: Session, messages: list[Json]) -> None:
    """The model keeps up, as it does when people take longer to speak than it takes to answer."""
    for message in messages:
        session.add({"role": message["role"], "content": _row(message)}, message["time"], message.get("speaker"))
        session.context()
        memory.sync()
        if (spend := session.status().spend) and spend.paused:
            raise EverlogError(f"{spend.paused} The result would not measure the model, so the run stops.")


def _context(folder: str, end: int, question: str, searches: bool) -> str:
    """Asked with no model and then rewound, so that one question is not in the context of the next."""
    with Memory(folder, model="none") as memory:
        session = memory.session("conversation")
        found = session.call("memory_search", {"query": question}) if searches else ""
        session.add({"role": "user", "content": f"Question: {question}"})
        if found:
            session.add({"role": "user", "content": found})
        context = session.context()
        session.rewind(f"#{end}")
    return "\n".join(message["content"] for message in context)


def _row(message: Json) -> str:
    return f"[{message['time'][:16]}] {message.get('speaker') or message['role']}: {message['text']}"


def _chat(instruction: str, material: str) -> list[Json]:
    return [{"role": "system", "content": instruction}, {"role": "user", "content": material}]


def _function(name: str) -> Chat:
    model = llm.load(name, ModelSettings())
    return lambda messages: model.answer(messages).text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--reader", required=True, help="PROVIDER:NAME of the model that answers")
    parser.add_argument("--judge", required=True, help="PROVIDER:NAME of the model that grades")
    parser.add_argument("--model", default="none", help="everlog's own model; by default it has none")
    parser.add_argument("--window", type=int, default=8_000)
    parser.add_argument("--systems", nargs="+", choices=SYSTEMS, default=SYSTEMS)
    parser.add_argument("--conversations", type=int, help="only the first so many")
    parser.add_argument("--questions", type=int, help="only the first so many of each conversation")
    given = parser.parse_args()
    lines = [line for line in given.file.read_bytes().splitlines() if line.strip()][: given.conversations]
    conversations = [each | {"questions": each["questions"][: given.questions]} for each in map(json.loads, lines)]
    try:
        reader, judge = _function(given.reader), _function(given.judge)
        result = evaluate(conversations, reader, judge, given.model, given.window, list(given.systems))
    except EverlogError as error:
        sys.exit(str(error))
    print(json.dumps(result, indent=2))


if __name__ == "__main__":
    main()
