"""The parts that a compaction keeps however old they are: instructions, the provider's state, and the task."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import dropwhile, takewhile

from everlog.context.parts import Part, prompt_length, step_starts

_LASTING = 0.25
"""The share, of what the system prompt leaves, for later instructions and state."""
_SAME_PROMPT = 0.8
_MOST_TASK_MESSAGES = 4


def fixed_and_rest(parts: Sequence[Part], notes: Part | None, budget: int) -> tuple[list[Part], list[Part]]:
    """What opens every request, with fresh `notes`; and the messages that remain, without the old digest."""
    prompt = [part for part in parts[: prompt_length(parts)] if part.why != "lasting"]
    rest = [part for part in parts[len(prompt) :] if part.event or part.why == "recall"]
    prompt, rest = _revised(prompt, rest)
    room = int((budget - sum(part.tokens for part in prompt)) * _LASTING)
    lasting = _lasting(rest[: step_starts(rest)[-1]], room)
    fixed = [replace(part, why="system") for part in prompt]
    fixed += [part for part in lasting if part.is_prompt]
    fixed += [notes] if notes else []
    fixed += [part for part in lasting if not part.is_prompt]
    numbers = {part.number for part in lasting}
    return fixed, [part for part in rest if part.number not in numbers]


def task_and_rest(rest: list[Part], *, is_first_compaction: bool) -> tuple[list[Part], list[Part]]:
    """What the user opened with, once the model has answered it. A host's notice may come with it."""
    if not is_first_compaction:
        task = list(takewhile(lambda part: part.why == "task", rest))
        return task, rest[len(task) :]
    talk = list(dropwhile(lambda part: part.by_model and not part.view.calls, rest))  # Past a greeting.
    said = takewhile(lambda part: part.event and part.message.get("role") == "user" and not part.view.results, talk)
    task = list(said)[:_MOST_TASK_MESSAGES]
    return (task, talk[len(task) :]) if task and any(part.by_model for part in talk) else ([], rest)


def _revised(prompt: list[Part], rest: list[Part]) -> tuple[list[Part], list[Part]]:
    """A program adds its prompt at each start, perhaps with a new date in it. The latest replaces the first."""
    prompt, others = list(prompt), []
    for part in rest:
        twin = next((at for at, old in enumerate(prompt) if part.is_prompt and _is_revision(part, old)), None)
        if twin is None:
            others.append(part)
        else:
            prompt[twin] = part
    return prompt, others


def _is_revision(later: Part, earlier: Part) -> bool:
    ours, theirs = set(later.view.text.split()), set(earlier.view.text.split())
    return len(ours & theirs) >= _SAME_PROMPT * len(ours | theirs)


def _lasting(parts: list[Part], room: int) -> list[Part]:
    """The newest distinct instructions and items of state that fit, in order."""
    kept: list[Part] = []
    for part in reversed(parts):
        is_wanted = (part.is_prompt or part.view.lasting) and all(part.message != other.message for other in kept)
        if is_wanted and part.tokens <= room:
            kept.insert(0, replace(part, why="lasting"))
            room -= part.tokens
    return kept
