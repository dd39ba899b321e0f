"""Picks, from dropped messages, the lines that are most likely to be needed again.

Each identifier (a path, a symbol, an id) is scored by how lately and how deliberately it was used. Lines are taken
greedily by the score that they add for their length, each with its two neighbours so that it can be read.
"""

import heapq
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

from everlog.context.ledger.actions import Action, action_of, masked, output_of
from everlog.core.masking import mask
from everlog.core.records import Head
from everlog.formats import Call, View, text_of, values
from everlog.log.events import Message
from everlog.log.session_log import SessionLog
from everlog.models.tokens import Count

_WORD = re.compile(r"\w[\w./-]{3,200}\w", re.A)
_NAME_MARK = re.compile(r"[_/]|[a-z][A-Z]|[A-Za-z]\.[A-Za-z]|\d[A-Za-z]|[A-Za-z]\d")
_LINE_NUMBER = re.compile(r"^ {0,9}\d{1,7}(?:→|\t)")
_RECORD_END = re.compile(r"(?<=[}\]],) ?(?=[{\[\"])|(?<=[.!?;]) (?=[A-Z])|\\n")
_PATCH = re.compile(r"^(?:@@|\*\*\* Begin Patch)", re.M)
_LONG_LINE, _MOST_CHARACTERS = 300, 200_000

# The weight of one use of a name: most in a call or the user's words, and least in a tool's output.
_TYPED, _IN_REPLY, _IN_RESULT = 1.0, 0.7, 0.25


_MESSAGES = 700
_MOST_SCANNED_CHARACTERS = 4_000_000
"""How far back lines are taken from. This bounds a compaction's time and memory whatever the log holds."""

# Half-lives are in steps. Most of a use fades quickly, and a small share slowly.
_FAST_HALF_LIFE, _SLOW_HALF_LIFE, _SLOW_SHARE = 4, 60, 0.04
_SATURATION = 0.8
"""The exponent on a name's score, so that its tenth use adds less than its second."""
_SHOWN_SHARE = 0.05
"""What is left of a name's score once it is in view."""
_FILE_LINE_SCORE, _FILE_HALF_LIFE = 0.12, 15
"""A line of a file that was open lately is worth something in itself, since an edit has to quote it."""
_SHORT_LINE = 20
_MISFITS = 30
"""How many lines may be too long for what is left before the budget counts as spent."""


@dataclass(frozen=True, slots=True)
class LineSource:
    """Text that lines can be taken from: a result, what a call wrote, or a reply."""

    heading: str
    lines: tuple[str, ...]
    names: tuple[frozenset[str], ...]
    """The identifiers in each line."""
    is_file: bool


@dataclass(frozen=True, slots=True)
class Trace:
    """What one message contributes: the names that it uses, by weight, and the texts that lines can be taken from."""

    is_step: bool
    uses: dict[str, float]
    sources: tuple[LineSource, ...]
    replaced: frozenset[str]
    """Lines that an edit took out, so that older copies of them are no longer true."""


def trace(number: int, view: View, calls: dict[str, Call]) -> Trace:
    """`calls` holds the latest call for each id, which tells where a result came from. Secrets are masked."""
    uses: dict[str, float] = {}
    sources: list[LineSource] = []
    replaced: set[str] = set()
    for result in view.results:
        action = action_of(masked(calls[result.call_id]))
        source = _source(f"Output of {action.title} (#{number})", output_of(result), is_file=bool(action.paths))
        uses |= dict.fromkeys(frozenset().union(*source.names), _IN_RESULT)
        if action.kind != "plan" and not _writes_file(action):  # Those results only acknowledge.
            sources.append(source)
    is_model = view.role == "assistant"
    uses |= dict.fromkeys(_names(_safe(view.text)), _IN_REPLY if is_model else _TYPED)
    if is_model and view.text and not view.calls:
        sources.append(_source(f"You said (#{number})", view.text, is_file=False))
    for call in map(masked, view.calls):
        uses |= dict.fromkeys(_names(values(call.arguments)[:_MOST_CHARACTERS]), _TYPED)
        if _writes_file(action := action_of(call)):
            old, new = _edit(call)
            replaced |= bare_lines(old) - bare_lines(new)
            sources.append(_source(f"You sent to {action.title} (#{number})", new, is_file=True))
    return Trace(is_model and bool(view.calls or view.text), uses, tuple(sources), frozenset(replaced))


def bare_lines(text: str) -> set[str]:
    return {_LINE_NUMBER.sub("", line).strip() for line in text[:_MOST_CHARACTERS].splitlines()}


def _writes_file(action: Action) -> bool:
    return action.kind == "change" and bool(action.paths)


def _safe(text: str) -> str:
    return mask(text[:_MOST_CHARACTERS])


def _names(text: str) -> frozenset[str]:
    """Paths, symbols and ids: the words that a model cannot guess."""
    return frozenset(word for word in _WORD.findall(text) if _NAME_MARK.search(word))


def _edit(call: Call) -> tuple[str, str]:
    """The text that a call takes out of a file, and the text that it leaves there."""
    given = {key.lower(): value for key, value in call.arguments.items() if isinstance(value, str | list)}
    texts = {key: values(value) for key, value in given.items() if "path" not in key and key != "command"}
    old = "\n".join(text for key, text in texts.items() if key.startswith("old"))
    new = "\n".join(text for key, text in texts.items() if not key.startswith("old"))
    if old or not _PATCH.search(new):
        return old, new
    lines = [line for line in new.splitlines() if not line.startswith(("***", "@@", "+++", "---"))]
    return "\n".join(x[1:] for x in lines if x[:1] == "-"), "\n".join(x[1:] for x in lines if x[:1] != "-")


def _source(heading: str, text: str, *, is_file: bool) -> LineSource:
    lines = []
    for line in _safe(text).splitlines():
        bare = _LINE_NUMBER.sub("", line).rstrip()
        # One line can be a whole JSON document or a paragraph, so it is split where a record or a sentence ends.
        pieces = _RECORD_END.split(bare) if len(bare) > _LONG_LINE else [bare]
        lines += [piece[at : at + 2 * _LONG_LINE] for piece in pieces for at in range(0, len(piece), 2 * _LONG_LINE)]
    return LineSource(f"## {heading}", tuple(lines), tuple(map(_names, lines)), is_file)


class TraceCache:
    """Keeps each message's trace from one compaction to the next. The result is the same without it."""

    def __init__(self) -> None:
        self._known: dict[tuple[int, int, int], Trace] = {}

    def traces(self, log: SessionLog, head: Head) -> list[Trace]:
        """Oldest first."""
        events = (event for event in log.live_back(head) if isinstance(event, Message))
        views, room = [], _MOST_SCANNED_CHARACTERS
        for event in islice(events, _MESSAGES):
            views.append((event.head, view := event.view))
            if (room := room - len(text_of(view))) < 0:
                break
        calls: dict[str, Call] = {}
        traces = {}
        for place, view in reversed(views):
            if all(result.call_id in calls for result in view.results):
                key = *place.version, place.seq
                traces[key] = self._known.get(key) or trace(place.messages, view, calls)
            calls |= {call.id: call for call in view.calls}
        self._known = traces
        return list(traces.values())


@dataclass(slots=True)
class _Candidate:
    source: LineSource
    free: set[int]
    """The lines that are still true, not to be had from a newer source, and not yet taken."""
    line_score: float
    taken: list[int] = field(default_factory=list)

    def around(self, at: int) -> list[int]:
        return [near for near in (at - 1, at, at + 1) if near in self.free]

    def names(self, lines: list[int]) -> frozenset[str]:
        return frozenset().union(*(self.source.names[at] for at in lines))

    def worth(self, at: int, scores: dict[str, float]) -> float:
        lines = self.around(at)
        sizes = [len(self.source.lines[near]) for near in lines]
        # Sorted, as the order of a set, and with it the rounding of a sum, differs between processes.
        gain = sum(scores.get(name, 0) for name in sorted(self.names(lines)))
        gain += self.line_score * sum(size >= _SHORT_LINE for size in sizes)
        return gain / (sum(sizes) + 8 * len(sizes) + (1 if self.taken else len(self.source.heading)))

    def tokens(self, lines: list[int], count: Count) -> int:
        opening = "…" if self.taken else self.source.heading
        return sum(count(row) + 1 for row in (opening, *(f"| {self.source.lines[at]}" for at in lines)))

    def rows(self) -> Iterator[str]:
        yield self.source.heading
        taken = sorted(self.taken)
        for before, at in zip([taken[0] - 1, *taken], taken, strict=False):
            if at != before + 1:
                yield "…"
            yield f"| {self.source.lines[at]}"


def name_scores(traces: Sequence[Trace]) -> dict[str, float]:
    scores: dict[str, float] = defaultdict(float)
    for age, trace in _aged(traces):
        decay = 0.5 ** (age / _FAST_HALF_LIFE) + _SLOW_SHARE * 0.5 ** (age / _SLOW_HALF_LIFE)
        for name, weight in trace.uses.items():
            scores[name] += weight * decay
    return {name: score**_SATURATION for name, score in scores.items()}


def selected_lines(
    traces: Sequence[Trace], scores: dict[str, float], shown: str, budget: int, count: Count
) -> list[str]:
    """Rows of at most `budget` tokens, under their sources, oldest first. `shown` is all that is in view already."""
    left = {name: score * (_SHOWN_SHARE if name in shown else 1) for name, score in scores.items()}
    candidates = _candidates(traces, shown)
    queue = [
        (-candidate.worth(at, left), index, at)
        for index, candidate in enumerate(candidates)
        for at in candidate.free
        if candidate.source.names[at] or candidate.line_score
    ]
    heapq.heapify(queue)
    misfits = 0
    while queue and misfits < _MISFITS:
        queued, index, at = heapq.heappop(queue)
        candidate = candidates[index]
        if not (worth := candidate.worth(at, left)):
            continue
        if worth < -queued:  # Its names have been shown since it was queued.
            heapq.heappush(queue, (-worth, index, at))
        elif (tokens := candidate.tokens(lines := candidate.around(at), count)) > budget:
            misfits += 1
        else:
            budget -= tokens
            candidate.taken += lines
            candidate.free.difference_update(lines)
            left |= {
                name: min(scores[name] * _SHOWN_SHARE, left[name] / 2)
                for name in candidate.names(lines)
                if name in scores
            }
    return [row for candidate in reversed(candidates) if candidate.taken for row in candidate.rows()]


def top_names(scores: dict[str, float], shown: str, budget: int, count: Count) -> list[str]:
    """The highest-scoring names that are nowhere in `shown`, so that the model knows what it can search for."""
    names = []
    for name in sorted(scores, key=lambda name: (-scores[name] / (len(name) + 8), name)):
        if name in shown:
            continue
        if (budget := budget - count(f" {name},")) < 0:
            break
        names.append(name)
    return names


def _aged(traces: Sequence[Trace]) -> Iterator[tuple[int, Trace]]:
    """Newest first, each with its age in steps."""
    age = 0
    for trace in reversed(traces):
        yield age, trace
        age += trace.is_step


def _candidates(traces: Sequence[Trace], shown: str) -> list[_Candidate]:
    gone = bare_lines(shown)
    candidates = []
    for age, trace in _aged(traces):
        for source in trace.sources:
            bare = [line.strip() for line in source.lines]
            # A closing bracket is the same everywhere, and is still wanted where it is a neighbour.
            free = {at for at, line in enumerate(bare) if len(line) < 12 or line not in gone}
            line_score = _FILE_LINE_SCORE * 0.5 ** (age / _FILE_HALF_LIFE) if source.is_file else 0
            candidates.append(_Candidate(source, free, line_score))
            gone.update(bare)
        gone |= trace.replaced
    return candidates
