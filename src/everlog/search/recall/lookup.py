"""What memory says for one prompt. Being wrong is worse than saying nothing, so each step here only leaves out."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import islice

import numpy as np

from everlog.core.frozen import Frozen
from everlog.core.tracing import debug
from everlog.core.visibility import Reader
from everlog.log.sentences import ERROR_LINE, sentence_spans
from everlog.log.statements import is_question, is_request
from everlog.models.tokens import Count
from everlog.search.corpus import corpus_of, current_for, prompt_passages, recallable
from everlog.search.hits import Found, current_hits, is_outdated, ranked_hits, within_budget
from everlog.search.index.base import Mask, Passage
from everlog.search.index.interface import Transaction
from everlog.search.indexing.staleness import StalenessCheck
from everlog.search.passages import PARTS, SPEAKER, speaker_key
from everlog.search.query import Hit, Query
from everlog.search.question import Question
from everlog.search.ranking.confidence import CONFIDENT, is_specific
from everlog.search.ranking.ranker import Decay
from everlog.search.ranking.retrieval import Retriever
from everlog.search.recall.habits import usual_wording
from everlog.search.recall.statements import Choice, StatementChooser
from everlog.search.recall.subject import asks_about_own_past, asks_about_the_user, distinctive_terms
from everlog.search.render import render_recall
from everlog.search.terms import terms
from everlog.search.turns import Turns, with_context
from everlog.search.vector_model import Embedded

_MOST_HITS, _DEPTH = 5, 30
_LABEL_TOKENS = 14
_HITS_SHARE, _STATEMENTS_SHARE = 0.75, 0.87
"""Up to what share of the budget each is added. Hits get it all if there is no statement to give."""
_ENOUGH_IF_ASKED = 0.35
"""The confidence that the user's own words need when they ask about their own past, which only memory can answer."""
_FOLLOWED_UP = 3
"""So many of the best statements come with what the user said later on their subject, and the rest only with
news of a change."""
_OPTIONAL = ("in reply to", "the answer")
"""What search adds to a hit for convenience. Recall keeps only what may overturn or resolve the hit."""


class RecallRequest(Frozen, kw_only=True):
    question: Question
    reader: Reader
    speaker: str | None
    budget: int
    count: Count
    skip: Callable[[Hit], bool]
    """True for what the model can see already."""
    is_withdrawn: Callable[[Hit], bool]
    """True for what a note says that is no longer in force."""


class RecallLookup:
    """Serves one transaction."""

    def __init__(
        self, index: Transaction, prompt: RecallRequest, check: StalenessCheck, embedded: Embedded | None
    ) -> None:
        self._index, self._prompt, self._check, self._embedded = index, prompt, check, embedded
        self._question, self._attributes = prompt.question, index.attributes()
        self._current = current_for(self._attributes, prompt.reader)
        self._current[prompt_passages(index, prompt.question, prompt.reader)] = False
        self._allowed = self._current & recallable(self._attributes, prompt.reader)
        self._is_statement = self._attributes["part"] == PARTS["statement"]
        self._statements = StatementChooser(index, self._allowed & self._is_statement & self._is_speakers())
        self._given: list[Hit] = []
        self._tokens = 0

    @cached_property
    def _is_question(self) -> bool:
        """Whether the prompt asks for an answer, and for nothing to be done."""
        requests = [text for text in _sentences(self._question.text) if is_request(text)]
        return self._question.asks and all(map(is_question, requests))

    @cached_property
    def _is_about_past(self) -> bool:
        return self._is_question and asks_about_own_past(self._question)

    def hits(self, decay: Decay) -> list[Hit]:
        """Oldest first, so that of two that differ the newer is read last."""
        if asks_about_the_user(self._question):
            choices, found = self._statements.most_lasting(), []
        else:
            vector = (
                self._embedded.vector if self._embedded and self._embedded.model.matches_index(self._index) else None
            )
            choices, found = self._statements.bearing_on(self._question, vector), self._found(decay)
            self._give(self._habit(), 1)
        for passage, hit in found:
            said = self._index.passages_of(passage.source, passage.seq, passage.seq) if hit.role == "user" else []
            said = [each for each in said if self._is_statement[each.id] and each.entry.text in hit.text]
            shared = set(self._question.required)
            said.sort(key=lambda each: -len(shared.intersection(each.terms.split())))
            leaves_room = choices and self._given and not self._is_about_past
            self._give([hit, *self._later(said[:1], only_changes=True)], _HITS_SHARE if leaves_room else 1)
        for rank, (passage, hit) in enumerate(self._still_current(choices[:_DEPTH])):
            if not self._has_room(hit.text):
                debug(f"Left out {hit.ref}: there is no room for it.")
            elif self._prompt.skip(hit):
                debug(f"Left out {hit.ref}: the model can see it already.")
            else:
                self._give([hit, *self._later([passage], only_changes=rank >= _FOLLOWED_UP)], _STATEMENTS_SHARE)
        debug(f"{len(choices)} statements and {len(found)} other records bear on the prompt.")
        for hit in self._given:
            debug(f"Recalled {hit.ref}: {reason_for(hit)}.")
        return sorted(self._given, key=lambda hit: (hit.at, hit.offset))

    def _give(self, hits: list[Hit], share: float) -> None:
        """Add all of `hits` or none, so that an older statement is not shown without the newer."""
        new = [hit for hit in hits if not any(hit.text in other.text for other in self._given)]
        if not new:
            return
        if (tokens := self._prompt.count(render_recall([*self._given, *new]))) <= share * self._prompt.budget:
            self._given, self._tokens = self._given + new, tokens
        else:
            debug(f"Left out {new[0].ref}: there is no room for it.")

    def _has_room(self, text: str) -> bool:
        """A quick test, which spares looking for what was said later."""
        return self._tokens + _LABEL_TOKENS + len(text.split()) <= _STATEMENTS_SHARE * self._prompt.budget

    def _habit(self) -> list[Hit]:
        among = self._allowed & (self._attributes["speaker"] == speaker_key(self._prompt.speaker))
        if self._is_question or not (usual := usual_wording(self._index, self._question, among)):
            return []
        found = self._still_current([Choice(usual[0].id, {"sessions": usual[1]})])
        remark = f"how they put it in {usual[1]} earlier sessions"
        return [replace(hit, remarks=(remark,)) for _, hit in found if not self._prompt.skip(hit)]

    def _later(self, statements: list[Passage], *, only_changes: bool) -> Iterator[Hit]:
        for earlier in statements:
            ids = self._statements.later_than(earlier, only_changes=only_changes)
            choices = [Choice(id, {"later": 1}) for id in islice(ids, _MOST_HITS)]
            later = (hit for _, hit in self._still_current(choices) if hit.ref != earlier.entry.ref)
            yield from islice(later, 1)

    def _still_current(self, choices: list[Choice]) -> Iterator[Found]:
        if not choices:
            return
        signals = dict(choices)
        for passage, hit in current_hits(self._index, list(signals), self._prompt.reader):
            if self._check.is_current(passage) and not self._prompt.is_withdrawn(hit):
                yield passage, replace(hit, signals=signals[passage.id])

    def _is_speakers(self) -> Mask:
        """In a group, a statement is for its own speaker's prompts, and for a prompt that names its speaker."""
        speakers = self._attributes["speaker"]
        named = self._index.postings([SPEAKER + term for term in self._question.required]).values()
        return np.isin(speakers, [speaker_key(self._prompt.speaker), *(speakers[ids[0]] for ids, _ in named)])

    def _found(self, decay: Decay) -> list[Found]:
        """The notes, files and messages that search is confident of."""
        index, question, prompt = self._index, self._question, self._prompt
        readable = self._current & ~self._is_statement
        retriever = Retriever(corpus := corpus_of(self._attributes, readable, readable & self._allowed))
        if not is_specific(question, retriever.document_frequency(index, question), corpus.count):
            debug("The prompt says too little for a search.")
            return []
        if (ranking := retriever.ranking(index, question, self._embedded, decay)) is None:
            return []
        subject, turns = distinctive_terms(question, corpus, retriever.postings(index, question)), Turns(corpus)
        found: list[Found] = []
        for passage, hit in islice(ranked_hits(index, ranking, Query(question.text, _DEPTH), prompt.reader), _DEPTH):
            if hit.confidence < (_ENOUGH_IF_ASKED if self._is_about_past and hit.origin == "user" else CONFIDENT):
                debug(f"Left out {hit.ref}: its confidence is only {hit.confidence:.2f}.")
                continue
            if hit.kind == "message" and hit.origin == "user":
                hit = _users_words(hit, is_asked=self._is_question, has_tools=bool(corpus.uses_tools[passage.group]))
            if objection := self._objection(passage, hit, subject, turns):
                debug(f"Left out {hit.ref}: {objection}.")
            else:
                found.append((passage, hit))
        found = within_budget(found, _MOST_HITS, prompt.budget, prompt.count, question.text)
        hits = with_context(index, corpus, found, ranking.ids[:_DEPTH].tolist())
        return [
            (passage, replace(hit, context=tuple(each for each in hit.context if each.remarks[0] not in _OPTIONAL)))
            for (passage, _), hit in zip(found, hits, strict=True)
            if hit.role != "tool" or hit.context or self._was_read_here(hit)  # An error is only given with its fix.
        ]

    def _was_read_here(self, hit: Hit) -> bool:
        """A tool's output may answer a question in the session that fetched it. Elsewhere it may be long stale."""
        return hit.origin == "tool" and hit.session == self._prompt.reader.session and self._is_question

    def _objection(self, passage: Passage, hit: Hit, subject: list[str], turns: Turns) -> str | None:
        """Why a hit may not be given unasked."""
        if is_outdated(hit) or not self._check.is_current(passage):
            return "it is out of date"
        if hit.kind not in ("note", "file") and not (subject or self._question.is_about_a_date):
            return "the prompt has no subject of its own"
        if hit.kind == "observation" and not self._is_question:
            return "a summary may tell of an old request, so it is only given in answer to a question"
        shared = len({*subject} & {*terms(hit.text)})
        if hit.kind == "message" and not self._is_question and shared < min(len(subject), 2):
            return "it shares too little with the instruction"
        if hit.kind == "message" and not (_informs(passage, hit, turns, self._is_question) or self._was_read_here(hit)):
            return "it is a request, narration or tool traffic"
        if (hit.kind == "message" and set(self._question.terms).issuperset(terms(hit.text))) or self._prompt.skip(hit):
            return "the model can see it already"
        return "it is no longer in force" if self._prompt.is_withdrawn(hit) else None


def _informs(passage: Passage, hit: Hit, turns: Turns, is_asked: bool) -> bool:
    """Whether a message's passage is something that the user stated, a conclusion, or an error.

    Any closing answer may answer a question. Beside an instruction, "Done, I have pushed it" would mislead.
    """
    entry = passage.entry
    if entry.origin == "user":
        return bool(hit.text)
    if entry.origin == "tool":
        return entry.part == "error" or ERROR_LINE.search(entry.text) is not None
    if (entry.origin, entry.part, entry.role) != ("agent", "speech", "assistant") or turns.has(passage.id, "narration"):
        return False
    return turns.has(passage.id, "conclusion", "reversal") or (is_asked and passage.id >= turns.answer(passage.turn))


def _users_words(hit: Hit, *, is_asked: bool, has_tools: bool) -> Hit:
    """What may be given of the user's past words. Its text is empty if that is nothing.

    An old instruction may answer a question, as "use port 8081" does, and is then marked. Beside a new instruction it
    could be taken for a part of that, and so is cut out where the agent has tools to act on it.
    """
    best = run = (0, 0)
    for start, end in sentence_spans(hit.text):
        text = hit.text[start:end]
        is_unwanted = is_request(text) and (not is_asked or "?" in text or is_question(text))
        run = (end, end) if is_unwanted else (run[0] if run[0] < run[1] else start, end)
        best = max(best, run, key=lambda span: span[1] - span[0])
    if best[0] < best[1] and not has_tools:
        best = (0, len(hit.text))
    text = hit.text[best[0] : best[1]]
    remarks = (*hit.remarks, "an old request") if any(map(is_request, _sentences(text))) else hit.remarks
    return replace(hit, text=text, offset=hit.offset + best[0], remarks=remarks)


def _sentences(text: str) -> list[str]:
    return [text[start:end] for start, end in sentence_spans(text)]


def reason_for(hit: Hit) -> str:
    """Why recall gave this hit, with none of its text."""
    match hit.signals:
        case {"later": _}:
            return "the user said it later on the subject of something else that was recalled"
        case {"sessions": sessions}:
            return f"the user gave this instruction with a further word in {sessions} sessions"
        case {"lasting": lasting, "related": related}:
            return f"a statement of the user's that lasts ({lasting:.2f}) and is related to the prompt ({related:.2f})"
        case {"lasting": lasting}:
            return f"a statement of the user's that lasts ({lasting:.2f}), and that the prompt's words ask for"
    return f"a {hit.kind} that matches the prompt, with confidence {hit.confidence:.2f}"
