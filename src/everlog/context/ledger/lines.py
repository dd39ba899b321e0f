"""What must outlive its messages: the user's words, and a ledger of what was done and how it ended.

A `Ledger` is carried from one compaction to the next, so its cost does not grow with the log.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, fields, replace
from itertools import chain
from typing import Literal

from everlog.context.ledger.actions import Action, Outcome, action_of, jobs_asked_about, masked, outcome_of
from everlog.core.escaping import one_line
from everlog.core.masking import mask
from everlog.core.records import Json, record_of
from everlog.formats import Call, Result, View
from everlog.log.speakers import ParsedMessage
from everlog.log.turns import Todo, Turn, todos, turns

_USER_CHARACTERS = 24_000
_REPLY_HEAD, _REPLY_TAIL = 110, 150


@dataclass(frozen=True, slots=True)
class LedgerLine:
    kind: Literal["user", "notice", "reply", "change", "command", "file", "plan"]
    number: int
    """The number of the message that it cites."""
    text: str
    tool: str = ""
    verdict: str = ""
    outcome: str = ""
    is_command: bool = False
    times: int = 1
    failures: int = 0
    job: str | None = None
    """While the outcome is open: the id of the process, or of the unanswered call."""

    @property
    def repeats(self) -> str:
        """How often it was done, and how often that failed before the outcome that is shown."""
        earlier_failures = self.failures - (self.verdict == "failed")
        return f" ×{self.times}" * (self.times > 1) + f" ({earlier_failures} failed)" * (earlier_failures > 0)


@dataclass(frozen=True, slots=True)
class Ledger:
    through: int = 0
    """The last message that it covers."""
    lines: tuple[LedgerLine, ...] = ()
    omitted: dict[str, int] = field(default_factory=dict)
    """For each kind, how many lines there was no more room for."""

    def stored(self) -> Json:
        defaults = {each.name: each.default for each in fields(LedgerLine)}
        lines = [{key: value for key, value in asdict(line).items() if value != defaults[key]} for line in self.lines]
        return {"through": self.through, "lines": lines, "omitted": self.omitted}

    @classmethod
    def restored(cls, stored: Json) -> "Ledger":
        return cls(stored["through"], tuple(record_of(LedgerLine, line) for line in stored["lines"]), stored["omitted"])

    def of(self, *kinds: str) -> list[LedgerLine]:
        return [line for line in self.lines if line.kind in kinds]


def extended(ledger: Ledger, messages: Iterable[ParsedMessage]) -> Ledger:
    """`ledger` with these messages added. Secrets in them are masked."""
    builder, through = _LedgerBuilder(ledger.lines), ledger.through
    for turn in turns(messages):
        builder.add_turn(turn)
        through = max(through, turn.messages[-1].number)
    return Ledger(through, builder.finished(), ledger.omitted)


class _LedgerBuilder:
    """Keeps lines under keys, so that a repeated action updates its line instead of adding one."""

    def __init__(self, lines: Iterable[LedgerLine]) -> None:
        self._lines: dict[object, LedgerLine] = {}
        self._turn = 0
        self._calls: dict[str, list[tuple[int, Call]]] = defaultdict(list)
        self._open: dict[str, list[object]] = defaultdict(list)
        """For each `job`, the keys of the lines that await its outcome."""
        for line in lines:
            self._put(line)

    def add_turn(self, turn: Turn) -> None:
        for message in turn.messages:
            self._add_calls(message.number, message.view)
            if message is turn.request:
                self._put(LedgerLine("user", message.number, _bounded(mask(message.user_words))))
            elif message.view.role != "assistant" and message.view.text.strip():
                self._put(LedgerLine("notice", message.number, one_line(mask(message.view.text[:2_000]), 120)))
        if answer := turn.answer:
            self._put(LedgerLine("reply", answer.number, _reply_excerpt(answer.agent_words)))

    def finished(self) -> tuple[LedgerLine, ...]:
        for number, call in sorted(chain(*self._calls.values()), key=lambda asked: asked[0]):
            self._record(number, call, None, number)
        return tuple(sorted(self._lines.values(), key=lambda line: line.number))

    def _add_calls(self, number: int, view: View) -> None:
        for result in view.results:
            if waiting := self._calls.get(result.call_id):
                self._record(*waiting.pop(), result, number)
            else:
                self._resolve_job(f"call {result.call_id}", result, number)
        for call, result in view.hosted:
            self._record(number, call, result, number)
        for call in view.calls:
            self._calls[call.id].append((number, call))

    def _record(self, asked_in: int, call: Call, result: Result | None, number: int) -> None:
        action = action_of(call := masked(call))
        if action.kind == "plan":
            self._put(LedgerLine("plan", asked_in, _plan(todos(call) or [])))
            return
        if result and any(self._resolve_job(job, result, number) for job in jobs_asked_about(call)):
            return
        outcome = _outcome(action, result) if result else Outcome("missing", job=f"call {call.id}")
        touch = "read" if action.kind == "look" else "changed" if outcome.verdict == "ok" else "edit sent"
        for path in action.paths if outcome.verdict != "failed" else ():
            self._put(LedgerLine("file", number, path, verdict=touch))
        if action.kind == "change":
            for target in action.targets:
                line = LedgerLine("change", number, target, action.tool, is_command=action.command is not None)
                self._put(_with_outcome(line, outcome))
        elif action.kind == "command" and action.command:
            self._put(
                _with_outcome(LedgerLine("command", number, one_line(action.command, 200), is_command=True), outcome)
            )

    def _resolve_job(self, job: str, result: Result, number: int) -> bool:
        """Give the lines that await `job` the outcome that `result` shows. Return whether there were any."""
        keys = [key for key in self._open.pop(job, []) if self._lines[key].job == job]
        for key in keys:
            line = self._lines[key]
            only_commits = line.tool == "git commit" and line.text.endswith('"')
            action = Action(
                "change", line.tool, command=line.text if line.is_command else None, only_commits=only_commits
            )
            self._lines[key] = line = _with_outcome(replace(line, number=number), _outcome(action, result))
            if line.job:
                self._open[line.job].append(key)
        return bool(keys)

    def _put(self, line: LedgerLine) -> None:
        self._turn = line.number if line.kind == "user" else self._turn
        key: object = {
            "change": (self._turn, line.tool, line.text),
            "command": ("command", line.text),
            "file": ("file", line.text),
            "plan": "plan",
        }.get(line.kind, line.number)
        if earlier := self._lines.get(key):
            line = replace(line, times=earlier.times + line.times, failures=earlier.failures + line.failures)
            line = replace(line, verdict="changed") if earlier.verdict == "changed" and line.verdict == "read" else line
        self._lines[key] = line
        if line.job and key not in self._open[line.job]:
            self._open[line.job].append(key)


def _outcome(action: Action, result: Result) -> Outcome:
    return outcome_of(replace(result, text=mask(result.text)), action)


def _with_outcome(line: LedgerLine, outcome: Outcome) -> LedgerLine:
    failures = line.failures + (outcome.verdict == "failed")
    return replace(line, verdict=outcome.verdict, outcome=str(outcome), failures=failures, job=outcome.job)


def _bounded(text: str) -> str:
    return text if len(text) <= _USER_CHARACTERS else f"{text[: _USER_CHARACTERS - 500]} […] {text[-495:]}"


def _reply_excerpt(reply: str) -> str:
    """The start and the end of a reply. The end holds the question that a following "yes" answers."""
    text = " ".join(mask(reply).split())
    if len(text) <= _REPLY_HEAD + _REPLY_TAIL:
        return text
    return f"{text[:_REPLY_HEAD].rpartition(' ')[0] or text[:_REPLY_HEAD]} … {text[-_REPLY_TAIL:].split(' ', 1)[-1]}"


def _plan(items: list[Todo]) -> str:
    return "\n".join(one_line(f"{item.status}: {item.text}".removeprefix(": "), 120) for item in items[:40])
