"""Splits what was said into sentences, and chooses those that someone who takes over would most miss."""

import heapq
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, pairwise
from typing import Literal, NamedTuple

from everlog.core.escaping import one_line
from everlog.core.words import STOP_WORDS
from everlog.log.sentences import is_small_talk, purpose_of, purposes_in, refers_back, sentence_spans, worth
from everlog.models.tokens import Count

SentenceSource = Literal["agent", "report", "user", "host"]

_MOST_CHARACTERS, _LONGEST_SENTENCE, _SHORT_ITEM, _SHORT_ANSWER = 24_000, 420, 45, 200
_FENCE = re.compile(r"^([ \t]*)```[^\n]*(.*?)(?:^[ \t]*```[ \t]*$|\Z)", re.M | re.S)
_MARKUP = re.compile(r"\[([^\]\n]{1,200})\]\([^)\s]{1,400}\)|(?<![\w/*])\*\*(?=[\w`\"“])|(?<=[^\s/*])\*\*(?![\w/*])")
_HEADING = re.compile(r"(#{1,6}) |\*\*[^*]{1,80}\*\*:?$")
_ITEM = re.compile(r"(?:[-*•]|\d{1,2}[.)]) |\|")
_ABBREVIATION = re.compile(r"(?:^\W*\d{1,2}|\b(?:e\.g|i\.e|vs|etc|Mrs?|Dr|St))\.$")
_WORD = re.compile(r"[\u3040-\u9fff\uac00-\ud7af]|[^\W_]{2,}")
_OPTION = re.compile(r"(?i)\W*(?:option )?(\d|[a-d])[.):]")

_PARAGRAPH_DEPTH, _ITEM_DEPTH = 9, 10
"""Headings are 1 to 7 deep. A list item's indentation is added to its depth."""
_OPENS_MESSAGE, _OPENS_PARAGRAPH, _IN_SUBLIST = 1.3, 1.15, 0.8
_NEXT_MOVE = 1.0
"""The worth of narration that follows a finding, and so says what was done about it."""
_AGREED = 3.0
"""Added to what a short answer agreed to or refused. Without that, the answer means nothing."""
_OVERTURNED = 0.25
_HALVING_AGE = 150
"""In messages. A sentence this old counts for half, and one three times as old for a quarter."""
_LEAST_NEW = 0.45
"""A sentence is a repeat if less than this share of its pairs of words is new."""
_LABEL_TOKENS, DATE_TOKENS = 7, 10
_SENTENCE_OVERHEAD, _FULL_WORDS = 30, 7
_LEAST_WORTH, _BESIDE_TAKEN = 0.7, 1.25
_CODE, _SHORT_CODE, _LETTERS = "[code]", 200, 0.8


class Sentence(NamedTuple):
    number: int
    """Of its message."""
    place: int
    """Among that message's sentences."""
    needs: int | None
    """The place of the heading or the sentence without which it would be misread."""
    source: SentenceSource
    day: str
    worth: float
    text: str
    is_answered: bool = False
    """It asks or proposes something, and the user's next words answer it."""


def sentences_in(text: str, number: int, day: str, source: SentenceSource, weight: float) -> list[Sentence]:
    """The sentences of a masked Markdown text, without its code blocks. A heading has no worth of its own."""
    found: list[Sentence] = []
    leads: list[tuple[int, int]] = []  # The depth and the place of each heading or list item that is still open.
    for depth, line, is_heading in _lines(text):
        leads = [lead for lead in leads if lead[0] < depth]
        first = len(found)
        for words in _split(line):
            is_first = len(found) == first
            needs = len(found) - 1 if refers_back(words) and found else leads[-1][1] if leads else None
            is_label = is_heading or words == _CODE or (words.endswith(":") and len(words.split()) < 6)
            is_pasted = source != "agent" and not (looks_like_prose(words) and len(_words(words)) > 1)
            value = 0 if is_label or is_pasted else worth(words, by_user=source == "user") * weight
            by_place = _IN_SUBLIST if depth > _ITEM_DEPTH else _OPENS_PARAGRAPH if is_first else 1
            value *= by_place if found else _OPENS_MESSAGE
            if source == "agent" and 0 < value < _NEXT_MOVE and not is_first and found[-1].worth >= 2 * _NEXT_MOVE:
                needs, value = len(found) - 1, _NEXT_MOVE
            found.append(Sentence(number, len(found), needs, source, day, round(value, 2), words))
        if len(found) > first and (is_heading or depth >= _ITEM_DEPTH or line.endswith(":")):
            leads.append((depth, len(found) - 1 if depth == _PARAGRAPH_DEPTH else first))
    return found


def _lines(text: str) -> Iterator[tuple[int, str, bool]]:
    """Each line with its depth, and whether it is a heading.

    Short items of one list are joined, since each says little alone.
    """
    held: tuple[int, str, bool] | None = None
    for raw in _FENCE.sub(_inline_code, text[:_MOST_CHARACTERS]).splitlines():
        line = raw.strip()
        if not _WORD.search(line):
            continue
        heading = _HEADING.match(line)
        depth = len(heading[1] or "#######") if heading else _PARAGRAPH_DEPTH
        depth = _ITEM_DEPTH + len(raw) - len(raw.lstrip()) if _ITEM.match(line) or raw[0].isspace() else depth
        line = " ".join(_MARKUP.sub(lambda found: found[1] or "", line.lstrip("# ") if heading else line).split())
        is_short = depth >= _ITEM_DEPTH and len(line) <= _SHORT_ITEM and not line.endswith((":", _CODE))
        if held and is_short and held[0] == depth and len(held[1]) < 4 * _SHORT_ITEM:
            held = depth, f"{held[1]} {line}", False
            continue
        if held:
            yield held
        held = (depth, line, False) if is_short else None
        if not is_short:
            yield depth, line + ":" * bool(heading and line[-1].isalnum()), bool(heading)
    if held:
        yield held


def _inline_code(fence: re.Match[str]) -> str:
    code = " ".join(fence[2].replace("`", "'").split())
    return f"{fence[1]} `{code}`" if len(code) <= _SHORT_CODE else f"{fence[1]} {_CODE}"


def looks_like_prose(text: str) -> bool:
    """Whether it is words, and not a log, code or data."""
    sample = re.sub(r"`[^`\n]*`|\s+", "", text[:4_000])
    return len(re.findall(r"[^\W\d_]", sample)) >= _LETTERS * len(sample)


def _split(line: str) -> Iterator[str]:
    """A full stop inside backticks, or after an item's number or an abbreviation, ends no sentence."""
    start = 0
    for _, end in sentence_spans(line):
        words = line[start:end].strip()
        is_open = words.count("`") % 2 or _ABBREVIATION.search(words[-12:])
        if end == len(line) or len(words) > _LONGEST_SENTENCE or not is_open:
            yield one_line(words, _LONGEST_SENTENCE)
            start = end


def answered(answer: Sequence[Sentence], reply: str) -> list[Sentence]:
    """The agent's `answer`, weighed again now that the user's `reply` is known.

    A verdict or a short reply keeps the closing proposal and the option that it names. A question that the user passed
    over gives way.
    """
    asks = [s for s in answer if s.text.endswith("?") or purpose_of(s.text, by_user=False) == "proposal"]
    is_verdict = bool(purposes_in(reply[:_SHORT_ANSWER], by_user=True) & {"acceptance", "rejection"})
    is_short = len(reply.split()) <= 6 and not is_small_talk(reply)
    if not (is_verdict or is_short) or not (asks or (is_verdict and not is_small_talk(reply))):
        return [s._replace(worth=round(s.worth / 2, 2)) if s.text.endswith("?") else s for s in answer]
    named = set(re.findall(r"\b(?:\d|(?<=option )[a-d]|^[a-d]$)\b", reply[:_SHORT_ANSWER].lower()))
    options = [s for s in answer if (option := _OPTION.match(s.text)) and option[1].lower() in named]
    agreed = {*options[-2:], *(asks[-3:] or answer[-1:])}
    # "Shall I do these?" points at what stands just before it.
    near = answer[-8:] if not options else [s for s in answer if s.needs in {each.place for each in options}]
    added = dict.fromkeys(near, _AGREED / 4) | dict.fromkeys(agreed, _AGREED)
    return [
        s._replace(worth=round(s.worth + added.get(s, 0), 2), is_answered=s in agreed and s in asks) for s in answer
    ]


def overturned(earlier: Sequence[Sentence], news: Iterable[Sentence]) -> list[Sentence]:
    """`earlier`, in which a sentence gives way if one of `news` takes something back and has the same subject."""
    subjects = [set(_words(s.text)) for s in news if purpose_of(s.text, by_user=False) == "reversal"]

    def is_overturned(sentence: Sentence) -> bool:
        words = set(_words(sentence.text))
        return any(len(words & subject) >= max(2, min(len(words), len(subject)) / 3) for subject in subjects)

    return [
        s._replace(worth=round(s.worth * _OVERTURNED, 2))
        if subjects and s.source == "agent" and is_overturned(s)
        else s
        for s in earlier
    ]


def chosen(sentences: Sequence[Sentence], budget: int, count: Count, *, shown: str = "") -> list[Sentence]:
    """Those that are worth most for their length, with what they need, in order and within `budget` with their labels.

    `shown` is in view already.
    """
    selection, order = _Selection(sentences, count, shown), {s: at for at, s in enumerate(sentences)}
    queue = [(-selection.value(s), -at) for s, at in order.items() if s.worth >= _LEAST_WORTH]
    heapq.heapify(queue)
    while queue:
        queued, at = heapq.heappop(queue)
        if not (group := selection.with_needs(sentences[-at])) or not (value := selection.value(group[0])):
            continue
        if value < -queued:  # Some of its words have been shown since it was queued.
            heapq.heappush(queue, (-value, at))
        elif (tokens := selection.tokens(group)) <= budget:
            budget -= tokens
            selection.take(group)
            for near in selection.neighbours(group[0]):
                heapq.heappush(queue, (-selection.value(near), -order[near]))
    return [s for s in sentences if s in selection.taken]


class _Selection:
    """The sentences taken so far, and what another would add to them."""

    def __init__(self, sentences: Sequence[Sentence], count: Count, shown: str) -> None:
        self.taken: set[Sentence] = set()
        self._by_place = {(s.number, s.source, s.place): s for s in sentences}
        self._newest = max((s.number for s in sentences), default=0)
        self._words = {s: _words(s.text) for s in sentences}
        self._sizes = {s: count(s.text) + 1 for s in sentences}
        self._seen_pairs = {pair for line in shown.splitlines() for pair in pairwise(_words(line))}
        self._seen_words: set[str] = set()
        self._labelled: set[int | str] = set()
        """The messages and the days whose labels are paid for."""

    def value(self, sentence: Sentence) -> float:
        """It falls with age and as its words are shown, and rises beside a taken one, so that a passage stays whole."""
        words, pairs = set(self._words[sentence]), set(pairwise(self._words[sentence]))
        if not words or len(pairs - self._seen_pairs) < _LEAST_NEW * len(pairs):
            return 0
        news = 1 + len(words - self._seen_words) / len(words)
        substance = min(1, (1 + len(words)) / _FULL_WORDS)
        age = 1 + (self._newest - sentence.number) / _HALVING_AGE
        beside = 1 if self.taken.isdisjoint(self.neighbours(sentence)) else _BESIDE_TAKEN
        return sentence.worth * news * substance * beside / age / (self._sizes[sentence] + _SENTENCE_OVERHEAD)

    def with_needs(self, sentence: Sentence | None, most: int = 3) -> list[Sentence]:
        if sentence is None or sentence in self.taken or not most:
            return []
        needed = None if sentence.needs is None else self._at(sentence, sentence.needs)
        return [sentence, *self.with_needs(needed, most - 1)]

    def neighbours(self, sentence: Sentence) -> list[Sentence]:
        near = self._at(sentence, sentence.place - 1), self._at(sentence, sentence.place + 1)
        return [each for each in near if each and each.worth >= _LEAST_WORTH]

    def tokens(self, group: list[Sentence]) -> int:
        labels = (group[0].number, _LABEL_TOKENS), (group[0].day, DATE_TOKENS)
        return sum(map(self._sizes.__getitem__, group)) + sum(n for label, n in labels if label not in self._labelled)

    def take(self, group: list[Sentence]) -> None:
        self.taken.update(group)
        self._labelled |= {group[0].number, group[0].day}
        self._seen_words.update(*(self._words[each] for each in group))
        self._seen_pairs.update(*(pairwise(self._words[each]) for each in group))

    def _at(self, sentence: Sentence, place: int) -> Sentence | None:
        return self._by_place.get((sentence.number, sentence.source, place))


def joined_by_message(sentences: Iterable[Sentence]) -> Iterator[tuple[Sentence, str]]:
    """For each message, its first sentence and the text of them all, with … where some are left out."""
    for _, grouped in groupby(sentences, key=lambda s: (s.number, s.source)):
        group = list(grouped)
        rest = (f" {'… ' * (s.place != before.place + 1)}{s.text}" for before, s in pairwise(group))
        yield group[0], group[0].text + "".join(rest)


def _words(text: str) -> tuple[str, ...]:
    """Those that carry meaning, cut short so that most forms of a word are equal."""
    return tuple(word[:6] for word in _WORD.findall(text.lower()) if word not in STOP_WORDS)
