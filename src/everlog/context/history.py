"""What must outlive its messages: the user's words, and a ledger of what was done and how it ended.

A `History` is carried from one compaction to the next, so its cost does not grow with the log.
"""

import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from typing import Literal

from everlog.context.actions import Action, action_of
from everlog.context.outcome import Outcome, outcome_of
from everlog.formats import Call, Result, View, values
from everlog.masking import mask
from everlog.quoting import one_line
from everlog.records import Json

_NOTICE = re.compile(r"\s*<([\w-]+)[^>]{0,200}>")
_USER_CHARACTERS = 24_000
_REPLY_HEAD, _REPLY_TAIL = 110, 150
_OPEN_CALLS = 200


@dataclass(frozen=True, slots=True)
class Line:
    kind: Literal["user", "notice", "reply", "change", "command", "file", "plan"]
    number: int
    """The message that it points to."""
    text: str
    tool: str = ""
    verdict: str = ""
    outcome: str = ""
    times: int = 1
    failures: int = 0
    job: str | None = None
    """While a process runs: the id that a later call will ask about."""

    @property
    def repeats(self) -> str:
        """How often it was done, and how often that failed before the outcome that is shown."""
        earlier_failures = self.failures - (self.verdict == "failed")
        return f" ×{self.times}" * (self.times > 1) + f" ({earlier_failures} failed)" * (earlier_failures > 0)


@dataclass(frozen=True, slots=True)
class History:
    through: int = 0
    """The last message that is accounted for."""
    lines: tuple[Line, ...] = ()
    omitted: dict[str, int] = field(default_factory=dict)
    """For each kind, how many lines there was no more room for."""

    def stored(self) -> Json:
        blank = asdict(Line("user", -1, "\0")) | {"kind": None}
        lines = [{key: value for key, value in asdict(line).items() if value != blank[key]} for line in self.lines]
        return {"through": self.through, "lines": lines, "omitted": self.omitted}

    @classmethod
    def restored(cls, stored: Json) -> "History":
        return cls(stored["through"], tuple(Line(**line) for line in stored["lines"]), stored["omitted"])

    def of(self, *kinds: str) -> list[Line]:
        return [line for line in self.lines if line.kind in kinds]


def extended(history: History, messages: Iterable[tuple[int, View]]) -> History:
    """`history` with these numbered messages accounted for. Secrets in them are masked."""
    ledger, through = _Ledger(history.lines), history.through
    for number, view in messages:
        ledger.add(number, view)
        through = max(through, number)
    return History(through, ledger.finished(), history.omitted)


def is_notice(view: View) -> bool:
    """Hosts speak in the user's role too, wholly inside a tag."""
    found = _NOTICE.match(view.text)
    return view.role == "system" or bool(found and view.text.rstrip().endswith(f"</{found[1]}>"))


class _Ledger:
    """Lines under keys, in order of time. A repeat takes the place of its earlier line."""

    def __init__(self, lines: Iterable[Line]) -> None:
        self._lines: dict[object, Line] = {}
        self._turn = 0
        self._calls: list[tuple[int, Call]] = []
        self._jobs: dict[str, object] = {}
        self._reply: Line | None = None
        for line in lines:
            self._put(line)

    def add(self, number: int, view: View) -> None:
        for result in view.results:
            asked = next((call for call in reversed(self._calls) if call[1].id == result.call_id), None)
            if asked:
                self._calls.remove(asked)
                self._record(*asked, result, number)
        if view.role == "assistant":
            self._calls += [(number, call) for call in view.calls]
            while len(self._calls) > max(_OPEN_CALLS, len(view.calls)):
                self._record(*self._calls.pop(0), None, number)
            if view.text.strip() or view.calls:
                self._reply = None if view.calls else Line("reply", number, _gist(view.text))
        elif view.text.strip():
            self._close_turn()
            if is_notice(view):
                self._put(Line("notice", number, one_line(mask(view.text[:2_000]), 120)))
            else:
                self._put(Line("user", number, _bounded(mask(view.text).strip())))

    def finished(self) -> tuple[Line, ...]:
        for number, call in self._calls:
            self._record(number, call, None, number)
        self._close_turn()
        return tuple(sorted(self._lines.values(), key=lambda line: line.number))

    def _close_turn(self) -> None:
        if self._reply:
            self._put(self._reply)
            self._reply = None

    def _record(self, asked_in: int, call: Call, result: Result | None, answered_in: int) -> None:
        action = action_of(call)
        if action.kind == "plan":
            self._put(Line("plan", asked_in, _plan(call)))
            return
        number = answered_in if result else asked_in
        if result and (key := self._polled(call)):
            self._finish_job(key, result, number)
            return
        outcome = _outcome(action, result)
        for path in action.paths if outcome.verdict != "failed" else ():
            self._put(Line("file", number, path, verdict="read" if action.kind == "look" else "changed"))
        if action.kind == "change":
            for target in action.targets:
                self._put(_ended(Line("change", number, target, action.tool), outcome))
        elif action.kind == "command" and action.command:
            self._put(_ended(Line("command", number, one_line(action.command, 200)), outcome))

    def _polled(self, call: Call) -> object | None:
        """The key of the running process that a call asks about."""
        given = (str(value) for value in call.arguments.values() if isinstance(value, str | int))
        return next((self._jobs[value] for value in given if value in self._jobs), None)

    def _finish_job(self, key: object, result: Result, number: int) -> None:
        line = self._lines[key]
        outcome = _outcome(Action("command", line.tool, command=f"{line.tool} {line.text}"), result)
        if outcome.verdict != "running":
            self._lines[key] = _ended(replace(line, number=number), outcome)
            self._jobs = {job: other for job, other in self._jobs.items() if other != key}

    def _put(self, line: Line) -> None:
        self._turn = line.number if line.kind == "user" else self._turn
        key: object = {
            "change": (self._turn, line.tool, line.text),
            "command": ("command", line.text),
            "file": ("file", line.text),
            "plan": "plan",
        }.get(line.kind, line.number)
        if earlier := self._lines.get(key):
            line = replace(line, times=earlier.times + line.times, failures=earlier.failures + line.failures)
            line = replace(line, verdict="changed") if earlier.verdict == "changed" else line
        self._lines[key] = line
        if line.job:
            self._jobs[line.job] = key


def _outcome(action: Action, result: Result | None) -> Outcome:
    if result is None:
        return Outcome("missing")
    masked = replace(result, text=mask(result.text))
    return outcome_of(masked, command=action.command, only_looks=action.kind == "look")


def _ended(line: Line, outcome: Outcome) -> Line:
    failures = line.failures + (outcome.verdict == "failed")
    return replace(line, verdict=outcome.verdict, outcome=str(outcome), failures=failures, job=outcome.job)


def _bounded(text: str) -> str:
    return text if len(text) <= _USER_CHARACTERS else f"{text[: _USER_CHARACTERS - 500]} […] {text[-495:]}"


def _gist(reply: str) -> str:
    """Its start, and its end, where the question is that a bare "yes" answers."""
    text = " ".join(mask(reply).split())
    if len(text) <= _REPLY_HEAD + _REPLY_TAIL:
        return text
    return f"{text[:_REPLY_HEAD].rpartition(' ')[0] or text[:_REPLY_HEAD]} … {text[-_REPLY_TAIL:].split(' ', 1)[-1]}"


def _plan(call: Call) -> str:
    items = next(value for value in call.arguments.values() if isinstance(value, list))
    steps = (": ".join(sorted(values(item).splitlines()[:2], key=len)) for item in items[:40])
    return "\n".join(one_line(mask(step), 120) for step in steps)
