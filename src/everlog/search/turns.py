"""The turns of a conversation as the index has them, and what a hit needs from them in order to be understood.

Every passage knows its turn, and each passage of prose is linked to the prose before and after it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Literal, NamedTuple

from everlog.core.records import Excerpt
from everlog.log.sentences import ERROR_LINE, Purpose, sentence_spans
from everlog.search.corpus import Corpus
from everlog.search.index.base import Passage
from everlog.search.index.interface import Transaction
from everlog.search.passages import ASKS, CONTINUATION, ORIGINS, PURPOSES
from everlog.search.query import Hit
from everlog.search.terms import terms

_CHARACTERS = 240
"""The most that is shown of a passage that comes with a hit."""
_MOST_ITEMS = 2
_BARE_BYTES = 30
"""A message this short says nothing without the one that it answers."""
_VERDICT_TURNS = 3
"""How many turns after a proposal the user may still be turning it down."""
_MOST_PASSAGES = 500
"""How much of a turn's prose is looked at."""
_RELATED = 0.3
"""Two long passages share a few terms by chance, so they must also share this much of the shorter one's."""
_LEADING_HITS = 3
"""So many hits also come with the agent's answer, and with a later change of mind elsewhere."""


class ContextLink(NamedTuple):
    """A passage that a hit may come with."""

    id: int
    remark: str
    end: Literal["head", "tail"] = "head"
    shared_terms: int = 0
    """How many terms it must have in common with the hit, where its place alone does not make it relevant."""


class Turns:
    def __init__(self, corpus: Corpus) -> None:
        self._corpus, self._attributes = corpus, corpus.attributes
        self._prose: dict[int, list[int]] = {}

    def prose(self, turn: int) -> list[int]:
        """The ids of a turn's prose, in order."""
        if turn not in self._prose:
            ids = self._prose[turn] = [turn]
            following, turns = self._corpus.following.item, self._attributes["turn"].item
            while len(ids) < _MOST_PASSAGES and turns(id := following(ids[-1])) == turn:
                ids.append(id)
        return self._prose[turn]

    def answer(self, turn: int) -> int:
        """The first passage of the agent's last message in a turn, or 0."""
        starts = (id for id in reversed(self.prose(turn)) if not self._flags(id) & CONTINUATION)
        return next((id for id in islice(starts, 1) if not self._is_users(id)), 0)

    def has(self, id: int, *purposes: Purpose) -> bool:
        return bool(self._flags(id) & sum(map(PURPOSES.__getitem__, purposes)))

    def links(self, passage: Passage, *, is_leading: bool) -> Iterator[ContextLink]:
        """What belongs with a passage, the most needed first."""
        entry = passage.entry
        if not passage.turn or entry.state != "current" or entry.origin == "system":
            return
        if entry.origin == "user":
            yield from self._around_request(passage, is_leading)
        elif entry.origin != "tool":
            yield from self._after_agent(passage)
        elif entry.part == "error" or ERROR_LINE.search(entry.text):
            later = [id for id in self.prose(passage.turn) if id > passage.id]
            found = [*[id for id in later if self.has(id, "conclusion")][:1], self.answer(passage.turn)]
            yield from (ContextLink(id, "after the error") for id in dict.fromkeys(found) if id in later)

    def _around_request(self, passage: Passage, is_leading: bool) -> Iterator[ContextLink]:
        is_bare = self._attributes["bytes"][passage.id] <= _BARE_BYTES
        is_reply = is_bare or self.has(passage.id, "acceptance", "rejection")
        if is_reply and passage.previous and not self._is_users(passage.previous):
            yield ContextLink(passage.previous, "in reply to", "tail")
        reversals = (request for request in self._next_requests(passage.turn) if self.has(request, "reversal"))
        yield from (ContextLink(request, "said later", shared_terms=1) for request in reversals)
        if is_leading and self._corpus.uses_tools[passage.group] and (answer := self.answer(passage.turn)):
            yield ContextLink(answer, "the answer")

    def _after_agent(self, passage: Passage) -> Iterator[ContextLink]:
        prose, answer = self.prose(passage.turn), self.answer(passage.turn)
        # Only a claim can be taken back in other words.
        shared = 0 if self.has(passage.id, "conclusion", "proposal") else 1
        later = (id for id in prose if id > passage.id and self.has(id, "reversal"))
        yield from (ContextLink(id, "said later", shared_terms=shared) for id in later)
        is_closing = passage.id >= answer
        ends_in_question = self.has(prose[-1], "proposal") or bool(self._flags(prose[-1]) & ASKS)
        is_proposal = self.has(passage.id, "proposal") or (is_closing and ends_in_question)
        is_open = is_closing or is_proposal  # The user's next verdict is on this passage.
        for request in self._next_requests(passage.turn):
            is_against = self.has(request, "rejection", "reversal")
            is_question = bool(self._flags(request) & ASKS) and not (is_against or self.has(request, "acceptance"))
            if is_against or (is_open and is_proposal and not is_question):
                yield ContextLink(request, "the user's reply", shared_terms=0 if is_open else 2)
            if is_against and is_open and (then := self.answer(request)):
                yield ContextLink(then, "what followed")
            corrections = (id for id in self.prose(request)[1:] if self.has(id, "reversal"))
            yield from (ContextLink(id, "said later", shared_terms=2) for id in islice(corrections, 1))
            is_open &= is_question

    def _next_requests(self, turn: int) -> Iterator[int]:
        for _ in range(_VERDICT_TURNS):
            following = self._corpus.following.item(self.prose(turn)[-1])
            if not following or self._attributes["turn"].item(following) != following:
                return
            yield (turn := following)

    def _flags(self, id: int) -> int:
        return int(self._attributes["flags"].item(id))

    def _is_users(self, id: int) -> bool:
        return bool(self._attributes["origin"].item(id) == ORIGINS["user"])


def with_context(
    index: Transaction, corpus: Corpus, found: Sequence[tuple[Passage, Hit]], runners_up: Sequence[int]
) -> list[Hit]:
    """The hits, each with what it needs. `runners_up` are the ids of the best matches, whether or not they are hits."""
    turns, attributes = Turns(corpus), corpus.attributes
    reversals = [id for id in runners_up if turns.has(id, "reversal")]
    links: list[list[ContextLink]] = []
    for rank, (passage, _) in enumerate(found):
        own = list(islice(turns.links(passage, is_leading=rank < _LEADING_HITS), 2 * _MOST_ITEMS))
        if rank < _LEADING_HITS:
            at, project = attributes["at"][passage.id], attributes["project"][passage.id]
            later = (id for id in reversals if attributes["at"][id] > at and attributes["project"][id] == project)
            own += (ContextLink(id, "said later", shared_terms=2) for id in islice(later, 1))
        links.append([link for link in own if corpus.readable[link.id]])
    ids = list({link.id for own in links for link in own})
    passages = {each.id: each for each in index.passages(ids)}
    return [_attached(passage, hit, own, passages) for (passage, hit), own in zip(found, links, strict=True)]


def _attached(passage: Passage, hit: Hit, links: list[ContextLink], passages: dict[int, Passage]) -> Hit:
    context: dict[str, Excerpt] = {}
    for link in links:
        other = passages[link.id]
        ours, theirs = {*terms(hit.text)}, {*other.terms.split()}
        needed = link.shared_terms and max(link.shared_terms, int(_RELATED * min(len(ours), len(theirs))))
        is_related = len(ours & theirs) >= needed
        if is_related and other.entry.ref != passage.entry.ref and len(context) < _MOST_ITEMS:
            context.setdefault(other.entry.ref, _excerpt(other, link))
    return replace(hit, context=tuple(context.values())) if context else hit


def _excerpt(passage: Passage, link: ContextLink) -> Excerpt:
    """Whole sentences from one end of the passage, unless a single one is too long."""
    entry, text = passage.entry, passage.entry.text.strip()
    if len(text) > _CHARACTERS and link.end == "head":
        ends = (end for _, end in sentence_spans(text) if _CHARACTERS // 3 < end <= _CHARACTERS)
        text = text[: max(ends, default=_CHARACTERS)]
    elif len(text) > _CHARACTERS:
        earliest = len(text) - _CHARACTERS
        text = text[min((start for start, _ in sentence_spans(text) if start >= earliest), default=earliest) :]
    return Excerpt(
        ref=entry.ref,
        text=text,
        at=entry.at,
        role=entry.role,
        speaker=entry.speaker,
        offset=passage.offset + entry.text.find(text),
        remarks=(link.remark,),
    )
