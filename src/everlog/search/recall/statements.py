"""Chooses among the user's statements: those that bear on a prompt, and those that say most about the user."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from everlog.core.visibility import Reader
from everlog.models.embedder import unit
from everlog.search.corpus import current_for, recallable
from everlog.search.index.base import Attributes, Ids, Mask, Passage, Values
from everlog.search.index.interface import Transaction
from everlog.search.passages import PARTS
from everlog.search.question import Question
from everlog.search.ranking.matches import first_occurrences
from everlog.search.recall.classifier import Classifier, topics_of_terms
from everlog.search.recall.subject import ROUTINE, own_terms

LASTING = 0.4
_RELATED = -0.15
"""How related to a personal request a statement has to be."""
_IF_IMPERSONAL, _IF_PASSING = 0.9, 0.2
"""Added to that for a request that is not personal at all, and for a statement that does not last at all."""
_MARGIN = 0.8
"""A statement that is so much less related than the best one is padding."""
_LASTING_WEIGHT = 0.5
_CLOSE, _MOST_CLOSE = 0.45, 3
"""So many statements with this cosine are given even if they do not sound lasting. They tend to be the answer."""
_SAME_SUBJECT, _LEAST_COSINE = 0.5, 0.2
"""How related a later statement has to be to perhaps overturn an earlier one. A shared topic alone is too little."""
_CHANGE, _CHANGE_WEIGHT = 0.5, 1.2
"""From where a statement sounds like news of a change, and how much that adds to its being related."""
_CANDIDATES = 200
_FEW_TERMS = 4
"""In a prompt with so few terms of its own, one shared word is enough."""
_LEAST_SHARE = 0.4
"""Several shared words are enough if they are this much of the prompt or of the statement."""


class Choice(NamedTuple):
    id: int
    signals: dict[str, float]


def statements_for(attributes: Attributes, reader: Reader) -> Mask:
    is_statement = attributes["part"] == PARTS["statement"]
    return np.asarray(is_statement & current_for(attributes, reader) & recallable(attributes, reader))


class StatementChooser:
    """The statements in `among`, for one transaction."""

    def __init__(self, index: Transaction, among: Mask) -> None:
        self._index, self._among, self._attributes = index, among, index.attributes()
        self._is_lasting = among & (self._attributes["lasting"] >= 100 * LASTING)

    def most_lasting(self) -> list[Choice]:
        """Best first, and of equals the newest."""
        ids = np.flatnonzero(self._is_lasting)[::-1]
        ids = ids[np.lexsort((-self._attributes["at"][ids], -self._lasting(ids)))]
        ids = ids[first_occurrences(self._attributes["fingerprint"][ids])]
        pairs = zip(ids.tolist(), self._lasting(ids).tolist(), strict=True)
        return [Choice(id, {"lasting": lasting}) for id, lasting in pairs]

    def bearing_on(self, question: Question, vector: Values | None) -> list[Choice]:
        """Best first. One that has no vector, or any if the prompt has none, has to share words with the prompt."""
        by_words = self._by_words(question)
        if vector is None or not own_terms(question) or not (classifier := self._classifier):
            return by_words
        rows = self._vectors(np.array([id for id, _ in by_words], np.intp))
        return [*self._by_meaning(classifier, vector), *(c for c, r in zip(by_words, rows, strict=True) if not r.any())]

    def later_than(self, earlier: Passage, *, only_changes: bool) -> Iterator[int]:
        """What the same person went on to say on the subject of a statement, which may have overturned it."""
        at, ids = self._attributes["at"], np.arange(len(self._among))
        is_later = (at > at[earlier.id]) | ((at == at[earlier.id]) & (ids > earlier.id))
        is_later &= self._among & (self._attributes["speaker"] == self._attributes["speaker"][earlier.id])
        if not is_later.any():
            return
        if (classifier := self._classifier) and (vector := self._vectors(np.array([earlier.id]))[0]).any():
            near = self._nearest(classifier.with_topics(vector), is_later, _CANDIDATES // 5)
            rows = self._vectors(near)
            cosines = classifier.cosines(rows, vector)
            related = cosines + classifier.shared_topics(rows, vector)
            changed = classifier.changed(rows)
            # News of any change passes the test, so it is the subject that has to decide between them.
            order = np.argsort(-(related + _CHANGE_WEIGHT / 4 * changed))
            related += _CHANGE_WEIGHT * (changed - _CHANGE) - _IF_PASSING * (1 - self._lasting(near))
            related *= (cosines >= _LEAST_COSINE) & ((changed >= _CHANGE) | (not only_changes))
            yield from (int(near[at]) for at in order if related[at] >= _SAME_SUBJECT)
        else:
            words = {*earlier.terms.split()} - ROUTINE
            newest = self._index.passages(np.flatnonzero(is_later & self._is_lasting)[::-1][:_CANDIDATES].tolist())
            words |= topics_of_terms(words) if newest else set()
            yield from (p.id for p in newest if words & {*p.terms.split(), *topics_of_terms(p.terms.split())})

    def _by_meaning(self, classifier: Classifier, vector: Values) -> list[Choice]:
        lasting_ones = self._nearest(classifier.with_topics(vector), self._is_lasting, _CANDIDATES)
        others = self._nearest(vector, self._among & ~self._is_lasting, _CANDIDATES // 5)
        ids = np.concatenate([lasting_ones, others])
        rows, lasting = self._vectors(ids), self._lasting(ids)
        cosines = np.where(rows.any(axis=1), classifier.cosines(rows, vector), -1)
        related = cosines + classifier.shared_topics(rows, vector)
        needed = _RELATED + _IF_IMPERSONAL * (1 - classifier.personal(vector)) + _IF_PASSING * (1 - lasting)
        closest = np.argsort(-cosines)[:_MOST_CLOSE]
        is_eligible = lasting >= LASTING
        is_eligible[closest] |= (cosines[closest] >= _CLOSE) & (lasting[closest] >= LASTING / 2)
        needed = np.maximum(needed, related[is_eligible].max(initial=-1) - _MARGIN)
        best = np.lexsort((-self._attributes["at"][ids], -(related + _LASTING_WEIGHT * lasting)))
        return [
            Choice(int(ids[at]), {"lasting": float(lasting[at]), "related": float(related[at])})
            for at in best[(is_eligible & (related >= needed))[best]]
        ]

    def _by_words(self, question: Question) -> list[Choice]:
        own, shared = own_terms(question), defaultdict[int, list[str]](list)
        for term, (ids, _) in self._index.postings(question.required).items():
            for id in ids[self._is_lasting[ids]][-_CANDIDATES:].tolist():
                shared[id].append(term)

        def is_enough(id: int) -> bool:
            if len(shared[id]) == 1:
                return shared[id][0] in own and len(own) <= _FEW_TERMS
            return len(shared[id]) >= _LEAST_SHARE * min(len(question.required), self._attributes["terms"].item(id))

        best = sorted(filter(is_enough, shared), key=lambda id: (-len(shared[id]), -id))
        return [Choice(id, {"lasting": self._attributes["lasting"].item(id) / 100}) for id in best]

    def _nearest(self, vector: Values, among: Mask, count: int) -> Ids:
        ids = np.flatnonzero(among)
        return ids if len(ids) <= count else self._index.nearest(vector, among, count)

    def _vectors(self, ids: Ids) -> Values:
        assert self._classifier
        return unit(self._index.vectors(ids, len(self._classifier.centre)).astype(np.float32))

    def _lasting(self, ids: Ids) -> Values:
        return np.asarray(self._attributes["lasting"][ids] / 100, np.float32)

    @cached_property
    def _classifier(self) -> Classifier | None:
        return Classifier.stored(self._index)
