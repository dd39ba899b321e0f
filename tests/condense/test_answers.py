from benchmarks import answers
from everlog.models.tokens import count
from tests.condense.scripted import Scripted, exchange


def test_the_answer_benchmark_tells_the_systems_apart():
    turns = [message for n in range(30) for message in exchange(n)]
    turns.insert(7, {"role": "assistant", "content": "The spare key is behind the blue kiln."})
    messages = [{"role": each["role"], "text": each["content"], "time": "2026-01-05T09:30"} for each in turns]
    questions = [{"question": "Where is the spare key?", "answer": "kiln"}, {"question": "Who won?", "answer": "Ana"}]
    sizes = []

    def reader(chat):
        sizes.append(count(chat[1]["content"]))
        assert chat[1]["content"].count("Question: ") == 1
        return "kiln" if "blue kiln" in chat[1]["content"] else "Unknown"

    def judge(chat):
        _, correct, attempt = (row.partition(": ")[2] for row in chat[1]["content"].splitlines())
        return "Yes." if correct == attempt else "No."

    conversations = [{"messages": messages, "questions": questions}]
    result = answers.evaluate(conversations, reader, judge, Scripted(), 2000, ["full", "truncated", "search"])

    assert {name: each["all"]["accuracy"] for name, each in result.items()} == {
        "full": 0.5,
        "truncated": 0,
        "search": 0.5,
    }
    assert sizes[0] > 2000 >= max(sizes[1:3])
