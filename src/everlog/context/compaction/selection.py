"""Picks, from dropped messages, the lines that are most likely to be needed again.

Each identifier (a path, a symbol, an id) is scored by how lately and how deliberately it was used. A text is cut
into units that can be read alone, such as a short function or one line of a log, and these are taken greedily by the
score that they add for their length.
"""

import heapq
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice, pairwise, takewhile
from typing import NamedTuple

from everlog.context.ledger.actions import Action, action_of, masked, output_of
from everlog.context.ledger.edits import DEFINITION, edit_of
from everlog.core.masking import mask
from everlog.core.records import Head
from everlog.formats import Call, View, text_of, values
from everlog.log.events import Message
from everlog.log.session_log import SessionLog
from everlog.log.speakers import without_notices
from everlog.models.tokens import Count

_WORD = re.compile(r"\w[\w./-]{3,200}\w", re.A)
_NAME_MARK = re.compile(r"[_/]|[a-z][A-Z]|[A-Za-z]\.[A-Za-z]|\d[A-Za-z]|[A-Za-z]\d")
_LINE_NUMBER = re.compile(r"^ {0,9}\d{1,7}(?:→|\t)")
_RECORD_END = re.compile(r"(?<=[}\]],) ?(?=[{\[\"])|(?<=[.!?;]) (?=[A-Z])|\\n")
_PATH = re.compile(r"[\w.-]+/[\w./-]+\.[a-z]{1,5}")
_SYMBOL = re.compile(r"(?:[A-Za-z_]\w*\.)*(?=\w*(?:[a-z][A-Z]|[A-Za-z]_[A-Za-z]))[A-Za-z_]\w+")
"""A name of several words, such as `round_minor`. One of a single word, such as `errors.New`, can be guessed."""
_MEASURE = re.compile(r"[\d.]+[a-zA-Z]{1,2}")
_BOILERPLATE = re.compile(
    r"\W*$|(?:import|package|#include|using) |from \S+ import |(?:\w+ )?\"[\w./-]+\"$|index \w+\.\.|diff --git"
)
"""Lines that tell a reader nothing by themselves: brackets, imports, and a diff's header."""
_CLOSES, _COMMENT = re.compile(r"[}\])]|end$|else\b|elif\b|except\b"), re.compile(r"//|# |/?\*|@")
_UNIT_LINES, _DEEPEST = 6, 6
_LONG_LINE, _MOST_CHARACTERS = 300, 200_000

# The weight of one use of a name: most in a call or the user's words, and least in a tool's output.
_TYPED, _IN_REPLY, _IN_RESULT = 1.0, 0.7, 0.6

_MOST_SCANNED_MESSAGES = 700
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
_UNIT_CHARACTERS = 15
"""Added to each unit's length, so that a few whole units are chosen before many scraps."""
_NAMES_HEADING = "Other names, by the file that has them:"
_MISFITS = 30
"""How many lines may be too long for what is left before the budget counts as spent."""


class Unit(NamedTuple):
    """Lines that are shown together or not at all."""

    lines: tuple[str, ...]
    names: tuple[str, ...]
    """Sorted, as the order of a set, and with it the rounding of a sum, differs between processes."""
    distinctive: frozenset[str]
    """Its lines that are long enough to be told from others, stripped."""
    characters: int


@dataclass(frozen=True, slots=True)
class LineSource:
    """Text that lines can be taken from: a result, or what a call wrote."""

    heading: str
    units: tuple[Unit, ...]
    file: str | None
    """The name of the file that it shows, if it does."""
    defined: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class MessageScan:
    """What one message contributes: the names that it uses, by weight, and the texts that lines can be taken from."""

    is_step: bool
    uses: dict[str, float]
    sources: tuple[LineSource, ...]
    replaced: frozenset[str]
    """Lines that an edit took out, so that older copies of them are no longer true."""


def _scanned(number: int, view: View, calls: dict[str, Call]) -> MessageScan:
    """`calls` holds the latest call for each id, which tells where a result came from. Secrets are masked."""
    uses: dict[str, float] = {}
    sources: list[LineSource] = []
    replaced: set[str] = set()
    for result in view.results:
        action = action_of(masked(calls[result.call_id]))
        source = _source(f"Output of {action.title} (#{number})", without_notices(output_of(result)), action)
        uses |= {name: _IN_RESULT for unit in source.units for name in unit.names}
        if action.kind != "plan" and not _writes_file(action) and not action.is_delegated:
            sources.append(source)  # Those results only acknowledge, or are prose that the account has.
    is_model = view.role == "assistant"
    uses |= dict.fromkeys(_names(_safe(view.text)), _IN_REPLY if is_model else _TYPED)
    if is_model and (code := "\n\n".join(view.text.split("```")[1::2])):
        sources.append(_source(f"Code in your message (#{number})", code, None))
    for call in map(masked, view.calls):
        uses |= dict.fromkeys(_names(values(call.arguments)[:_MOST_CHARACTERS]), _TYPED)
        if _writes_file(action := action_of(call)):
            old, new = edit_of(call)
            replaced |= bare_lines(old) - bare_lines(new)
            sources.append(_source(f"You sent to {action.title} (#{number})", new, action))
    return MessageScan(is_model and bool(view.calls or view.text), uses, tuple(sources), frozenset(replaced))


def bare_lines(text: str) -> set[str]:
    return {_LINE_NUMBER.sub("", line).strip() for line in text[:_MOST_CHARACTERS].splitlines()}


def _writes_file(action: Action) -> bool:
    return action.kind == "change" and bool(action.paths)


def _safe(text: str) -> str:
    return mask(text[:_MOST_CHARACTERS])


def _names(text: str) -> frozenset[str]:
    """Paths, symbols and ids: the words that a model cannot guess."""
    words = _WORD.findall(text.replace("\\n", " "))  # In quoted output, an escaped line end is no part of a word.
    return frozenset(word for word in words if _NAME_MARK.search(word) and not _MEASURE.fullmatch(word))


def _source(heading: str, text: str, action: Action | None) -> LineSource:
    lines = []
    for line in _safe(text).splitlines():
        bare = _LINE_NUMBER.sub("", line).rstrip()
        # One line can be a whole JSON document or a paragraph, so it is split where a record or a sentence ends.
        pieces = _RECORD_END.split(bare) if len(bare) > _LONG_LINE else [bare]
        lines += [
            piece[at : at + 2 * _LONG_LINE] for piece in pieces for at in range(0, len(piece) or 1, 2 * _LONG_LINE)
        ]
    file = action.file if action else None
    defined = tuple(DEFINITION.findall("\n".join(lines))) if file else ()
    return LineSource(f"## {heading}", tuple(map(_unit, _blocks(lines))), file, defined)


def _blocks(lines: list[str], depth: int = 0) -> Iterator[list[str]]:
    """Cut text by its indentation. A line keeps the comment above it, and all that it opens if that is short."""
    indents = {at: len(line) - len(line.lstrip()) for at, line in enumerate(lines) if line}
    openers = {at: indent for at, indent in indents.items() if not _CLOSES.match(lines[at], indent)}
    least = min(openers.values(), default=0)
    # A bracket that closes something further out belongs to no block at this depth.
    lines = [
        line * (indents.get(at, 0) >= least or at in openers or line.endswith(("{", ":")))
        for at, line in enumerate(lines)
    ]
    starts = [at for at in openers if at and openers[at] == least and not _COMMENT.match(lines[at - 1].lstrip())]
    for start, end in pairwise([0, *starts, len(lines)]):
        block = list(filter(None, lines[start:end]))
        if len(block) <= _UNIT_LINES:
            yield from [block] * bool(block)
        elif depth == _DEEPEST:
            yield from ([line] for line in block)
        else:
            body = 1 + sum(1 for _ in takewhile(lambda line: _COMMENT.match(line.lstrip()), block))
            yield from (block[:body][at : at + _UNIT_LINES] for at in range(0, min(body, len(block)), _UNIT_LINES))
            yield from _blocks(block[body:], depth + 1)


def _unit(lines: list[str]) -> Unit:
    distinctive = [bare for line in lines if not _BOILERPLATE.match(bare := line.strip())]
    names = tuple(sorted(_names("\n".join(distinctive))))
    characters = sum(len(line.lstrip()) + 8 for line in lines)
    return Unit(tuple(lines), names, frozenset(line for line in distinctive if len(line) >= _SHORT_LINE), characters)


class ScanCache:
    """Keeps each message's scan from one compaction to the next. The result is the same without it."""

    def __init__(self) -> None:
        self._known: dict[tuple[int, int, int], MessageScan] = {}

    def scans(self, log: SessionLog, head: Head) -> list[MessageScan]:
        """Oldest first."""
        events = (event for event in log.live_back(head) if isinstance(event, Message))
        views, room = [], _MOST_SCANNED_CHARACTERS
        for event in islice(events, _MOST_SCANNED_MESSAGES):
            views.append((event.head, view := event.view))
            if (room := room - len(text_of(view))) < 0:
                break
        calls: dict[str, Call] = {}
        scans = {}
        for place, view in reversed(views):
            if all(result.call_id in calls for result in view.results):
                key = *place.version, place.seq
                scans[key] = self._known.get(key) or _scanned(place.messages, view, calls)
            calls |= {call.id: call for call in view.calls}
        self._known = scans
        return list(scans.values())


@dataclass(slots=True)
class _Candidate:
    source: LineSource
    free: list[int]
    """The units that tell something, are still true, and are not to be had from a newer source."""
    line_score: float
    taken: set[int] = field(default_factory=set)

    def worth(self, at: int, scores: dict[str, float]) -> float:
        unit = self.source.units[at]
        gain = sum(scores.get(name, 0) for name in unit.names) + self.line_score * len(unit.distinctive)
        return gain / (unit.characters + _UNIT_CHARACTERS + (0 if self.taken else len(self.source.heading)))

    def tokens(self, at: int, count: Count) -> int:
        opening = [self.source.heading] if not self.taken else [] if self.taken & {at - 1, at + 1} else ["…"]
        return count("\n".join([*opening, *(f"| {line}" for line in self.source.units[at].lines)])) + 1

    def rows(self) -> Iterator[str]:
        yield self.source.heading
        taken = sorted(self.taken)
        for before, at in pairwise([taken[0] - 1, *taken]):
            if at != before + 1:
                yield "…"
            yield from (f"| {line}" for line in self.source.units[at].lines)


def name_scores(scans: Sequence[MessageScan]) -> dict[str, float]:
    scores: dict[str, float] = defaultdict(float)
    for age, scan in _aged(scans):
        decay = 0.5 ** (age / _FAST_HALF_LIFE) + _SLOW_SHARE * 0.5 ** (age / _SLOW_HALF_LIFE)
        for name, weight in scan.uses.items():
            scores[name] += weight * decay
    return {name: score**_SATURATION for name, score in scores.items()}


def selected_lines(
    scans: Sequence[MessageScan], scores: dict[str, float], shown: str, budget: int, count: Count
) -> list[str]:
    """Rows of at most `budget` tokens, under their sources, oldest first. `shown` is all that is in view already."""
    left = {name: score * (_SHOWN_SHARE if name in shown else 1) for name, score in scores.items()}
    candidates = _candidates(scans, shown)
    queue = [
        (-candidate.worth(at, left), index, at)
        for index, candidate in enumerate(candidates)
        for at in candidate.free
        if candidate.source.units[at].names or candidate.line_score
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
        elif (tokens := candidate.tokens(at, count)) > budget:
            misfits += 1
        else:
            budget -= tokens
            candidate.taken.add(at)
            names = (name for name in candidate.source.units[at].names if name in scores)
            left |= {name: min(scores[name] * _SHOWN_SHARE, left[name] / 2) for name in names}
    return [row for candidate in reversed(candidates) if candidate.taken for row in candidate.rows()]


def names_by_file(
    scans: Sequence[MessageScan], scores: dict[str, float], shown: str, budget: int, count: Count
) -> list[str]:
    """An index of the highest-scoring names that `shown` lacks: symbols under the file that has them, and paths."""
    sources = [source for scan in scans for source in scan.sources]
    places = {name: "" for scan in scans for name in scan.uses if _PATH.fullmatch(name)}
    seen = ((name, source.file) for source in sources if source.file for unit in source.units for name in unit.names)
    places = {name: file for name, file in seen if _SYMBOL.fullmatch(name)} | places
    places |= {name: s.file for s in sources if s.file for name in s.defined}
    found: dict[str, list[str]] = defaultdict(list)
    budget, listed = budget - count(_NAMES_HEADING), ""
    for name in sorted(places.keys() & scores.keys(), key=lambda name: (-scores[name] / (len(name) + 8), name)):
        if name not in listed and name not in shown:
            if (budget := budget - count(f" {name},") - (0 if places[name] in found else count(places[name]) + 4)) < 0:
                break
            found[places[name]].append(name)
            listed += f" {name}"
    rows = [f"- {file or 'paths'}: {', '.join(sorted(names))}" for file, names in sorted(found.items())]
    return [_NAMES_HEADING, *rows] if rows else []


def _aged(scans: Sequence[MessageScan]) -> Iterator[tuple[int, MessageScan]]:
    """Newest first, each with its age in steps."""
    age = 0
    for scan in reversed(scans):
        yield age, scan
        age += scan.is_step


def _candidates(scans: Sequence[MessageScan], shown: str) -> list[_Candidate]:
    gone = bare_lines(shown)
    replaced: set[str] = set()
    candidates = []
    for age, scan in _aged(scans):
        for source in scan.sources:
            free = [
                at
                for at, unit in enumerate(source.units)
                if replaced.isdisjoint(unit.distinctive) and not unit.distinctive <= gone
            ]
            line_score = _FILE_LINE_SCORE * 0.5 ** (age / _FILE_HALF_LIFE) if source.file else 0
            candidates.append(_Candidate(source, free, line_score))
            gone.update(*(source.units[at].distinctive for at in free))
        replaced |= scan.replaced - gone
    return candidates
