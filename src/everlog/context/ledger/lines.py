"""What must outlive its messages: the user's words, the agent's reasoning, and what was done and how it ended.

A `Ledger` is carried from one compaction to the next, so its cost does not grow with the log.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, fields, replace
from itertools import chain, takewhile
from typing import Literal

from everlog.context.ledger.actions import Action, Outcome, action_of, jobs_asked_about, masked, outcome_of, report_in
from everlog.context.ledger.edits import edit_of
from everlog.context.ledger.prose import Sentence, SentenceSource, answered, overturned, sentences_in
from everlog.core.escaping import one_line
from everlog.core.masking import mask
from everlog.core.records import Json, record_of
from everlog.core.times import local_day
from everlog.formats import Call, Result, View
from everlog.log.sentences import ERROR_LINE
from everlog.log.speakers import OWN_TOOL, ParsedMessage
from everlog.log.turns import Todo, Turn, todos, turns

USER_HEAD, USER_TAIL = 520, 120
"""The characters of a long message of the user's that are shown whatever they say."""
_USER_CHARACTERS = 24_000
_WEIGHTS = {"answer": 1.0, "remark": 1.2, "report": 0.8, "user": 0.8, "host": 0.55}
_OVERTURNABLE = 60
"""How many of the latest sentences a reversal may be about."""
_DETAIL_CHARACTERS, _MOST_EDITS = 160, 8
_RESTORES = re.compile(r"`git (?:checkout|restore) (?!-b|--staged)")


@dataclass(frozen=True, slots=True)
class LedgerLine:
    kind: Literal["user", "change", "command", "file", "plan"]
    number: int
    """The number of the message that it cites."""
    text: str
    tool: str = ""
    verdict: str = ""
    outcome: str = ""
    is_command: bool = False
    is_delegated: bool = False
    times: int = 1
    failures: int = 0
    job: str | None = None
    """While the outcome is open: the id of the process, or of the unanswered call."""
    day: str = ""
    speaker: str = ""
    detail: str = ""
    """What an edit changed, in a few words."""
    edits: str = ""
    """The fingerprints of the latest edits, by which a later one is known to revert them."""
    reverted_in: int = 0

    @property
    def has_failed(self) -> bool:
        return self.verdict == "failed" or bool(ERROR_LINE.search(self.outcome))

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
    sentences: tuple[Sentence, ...] = ()

    def stored(self) -> Json:
        """The sentences have a key of their own, which an older everlog passes over."""
        defaults = {each.name: each.default for each in fields(LedgerLine)}
        lines = [{key: value for key, value in asdict(line).items() if value != defaults[key]} for line in self.lines]
        sentences = list(map(list, self.sentences))
        return {"through": self.through, "lines": lines, "omitted": self.omitted, "sentences": sentences}

    @classmethod
    def restored(cls, stored: Json) -> "Ledger":
        """An older everlog stored no sentences, but a line with the ends of each reply."""
        lines = tuple(
            record_of(LedgerLine, line) for line in stored["lines"] if line["kind"] not in ("reply", "notice")
        )
        replies = (line for line in stored["lines"] if line["kind"] == "reply")
        sentences = [Sentence(line["number"], 0, None, "agent", "", 2, line["text"]) for line in replies]
        sentences += [Sentence(*each[: len(Sentence._fields)]) for each in stored.get("sentences", ())]
        return cls(stored["through"], lines, stored["omitted"], tuple(sentences))

    @property
    def is_chat(self) -> bool:
        return all(line.kind == "user" or OWN_TOOL.fullmatch(line.tool) for line in self.lines)

    @property
    def requests(self) -> list[int]:
        """The numbers of the user's messages, at each of which a turn starts."""
        return [line.number for line in self.of("user")]

    @property
    def proposals(self) -> list[Sentence]:
        """What the user's short answers agreed to or refused."""
        return [each for each in self.sentences if each.is_answered]

    def of(self, *kinds: str) -> list[LedgerLine]:
        return [line for line in self.lines if line.kind in kinds]


def extended(ledger: Ledger, messages: Iterable[ParsedMessage]) -> Ledger:
    """`ledger` with these messages added. Secrets in them are masked."""
    builder, through = _LedgerBuilder(ledger), ledger.through
    for turn in turns(messages):
        builder.add_turn(turn)
        through = max(through, turn.messages[-1].number)
    return Ledger(through, builder.finished(), ledger.omitted, tuple(builder.sentences))


class _LedgerBuilder:
    """Keeps lines under keys, so that a repeated action updates its line instead of adding one."""

    def __init__(self, ledger: Ledger) -> None:
        self.sentences = list(ledger.sentences)
        self._day = ""
        self._lines: dict[object, LedgerLine] = {}
        self._turn = 0
        self._calls: dict[str, list[tuple[int, Call]]] = defaultdict(list)
        self._open: dict[str, list[object]] = defaultdict(list)
        """For each `job`, the keys of the lines that await its outcome."""
        self._edited: dict[str, list[object]] = defaultdict(list)
        """For each file's name, the keys of the lines that edit it."""
        for line in ledger.lines:
            self._put(line)

    def add_turn(self, turn: Turn) -> None:
        answer = turn.answer
        for message in turn.messages:
            self._day = str(local_day(message.event.at))
            self._add_calls(message.number, message.view)
            if message is turn.request:
                self._add_request(message)
            elif message.agent_words:
                self._add_prose(
                    message.agent_words, message.number, "agent", "answer" if message is answer else "remark"
                )
            elif message.view.role != "assistant" and not message.view.is_system_prompt:
                self._add_notice(message.view.text.strip(), message.number)

    def _add_request(self, message: ParsedMessage) -> None:
        words, speaker = _bounded(mask(message.user_words)), one_line(mask(message.event.speaker or ""), 40)
        last = self.sentences[-1] if self.sentences else None
        if last and last.source == "agent" and last.number > self._turn:
            length = sum(1 for _ in takewhile(lambda each: each.number == last.number, reversed(self.sentences)))
            self.sentences[-length:] = answered(self.sentences[-length:], words)
        self._put(LedgerLine("user", message.number, words, day=self._day, speaker=speaker))
        if len(words) > USER_HEAD + USER_TAIL:
            self._add_prose(words, message.number, "user")

    def _add_notice(self, text: str, number: int) -> None:
        """A host's notice is kept by its first words, unless it brings a subagent's report."""
        if re.match(r"<\w+[_-]notification>", text):
            self._add_prose(report_in(text), number, "report")
        elif words := one_line(re.sub(r"</?[\w-]+>", " ", mask(text[:2_000])), 120):
            self._add_prose(words, number, "host")

    def _add_prose(self, text: str, number: int, source: SentenceSource, kind: str = "") -> None:
        news = sentences_in(mask(text[: 2 * _USER_CHARACTERS]), number, self._day, source, _WEIGHTS[kind or source])
        if source == "agent":
            self.sentences[-_OVERTURNABLE:] = overturned(self.sentences[-_OVERTURNABLE:], news)
        last = self.sentences[-1] if self.sentences else None
        if last and (last.number, last.source) == (number, source):  # One message can hold several reports.
            start = last.place + 2
            news = [s._replace(place=s.place + start, needs=None if s.needs is None else s.needs + start) for s in news]
        self.sentences += news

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
            self._put(LedgerLine("plan", asked_in, _plan(todos(call) or []), day=self._day))
            return
        if result and action.is_delegated and not result.failed:
            self._add_prose(report_in(result.text), number, "report")
        if result and any(self._resolve_job(job, result, number) for job in jobs_asked_about(call)):
            return
        outcome = _outcome(action, result) if result else Outcome("missing", job=f"call {call.id}")
        touch = "read" if action.kind == "look" else "changed" if outcome.verdict == "ok" else "edit sent"
        for path in action.paths if outcome.verdict != "failed" else ():
            self._put(LedgerLine("file", number, path, verdict=touch))
        if action.kind == "change":
            for target in action.targets:
                line = LedgerLine("change", number, target, action.tool, day=self._day)
                line = replace(line, is_command=bool(action.command), is_delegated=action.is_delegated)
                self._add_change(_with_outcome(line, outcome), call if action.paths else None)
        elif action.kind == "command" and action.command:
            line = LedgerLine("command", number, action.brief, is_command=True, day=self._day)
            self._put(_with_outcome(line, outcome))

    def _add_change(self, line: LedgerLine, editing: Call | None) -> None:
        """Say what an edit changed, and mark the earlier lines that this change takes back."""
        if line.has_failed:
            return self._put(line)
        undone = []
        if editing:
            edit = edit_of(editing, line.text)
            undone = [key for key, old in self._edits_of(line.text) if edit.inverse.fingerprint in old.edits.split()]
            line = replace(line, detail="reverts an earlier edit: " * bool(undone) + str(edit), edits=edit.fingerprint)
            undone = [key for key in undone[-1:] if len(self._lines[key].edits.split()) == 1]
        elif _RESTORES.match(line.text):
            committed = max((old.number for old in self._lines.values() if old.tool == "git commit"), default=0)
            paths = (word.removeprefix("…").removeprefix("./") for word in line.text.strip("`").split()[2:])
            undone = [key for path in paths for key, old in self._edits_of(path) if old.number > committed]
        for key in undone:
            self._lines[key] = replace(self._lines[key], reverted_in=line.number)
        return self._put(line)

    def _edits_of(self, path: str) -> list[tuple[object, LedgerLine]]:
        lines = ((key, self._lines[key]) for key in self._edited[path.rpartition("/")[2]][-_MOST_EDITS:])
        return [(key, line) for key, line in lines if line.text.endswith(path)]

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
            "command": ("command", re.split(r" 2>&1| \| ", line.text)[0]),
            "file": ("file", line.text),
            "plan": "plan",
        }.get(line.kind, line.number)
        if earlier := self._lines.get(key):
            line = replace(line, times=earlier.times + line.times, failures=earlier.failures + line.failures)
            line = replace(line, verdict="changed") if earlier.verdict == "changed" and line.verdict == "read" else line
            details = dict.fromkeys(filter(None, [*earlier.detail.split(" | "), line.detail]))
            while len(details) > 1 and len("".join(details)) > _DETAIL_CHARACTERS:
                del details[next(iter(details))]
            edits = " ".join([*earlier.edits.split(), *line.edits.split()][-_MOST_EDITS:])
            line = replace(line, detail=" | ".join(details), edits=edits)
        elif line.kind == "change":
            self._edited[line.text.rpartition("/")[2]].append(key)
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


def _plan(items: list[Todo]) -> str:
    """The items that are still open."""
    rows = [one_line(f"{item.status}: {item.text}".removeprefix(": "), 120) for item in items if item.is_open]
    return "\n".join(rows[:40])
