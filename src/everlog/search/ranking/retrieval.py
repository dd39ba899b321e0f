"""From a question to a ranking: fetches from the index what the pure steps need."""

import numpy as np

from everlog.models.embedder import unit
from everlog.search.corpus import Corpus
from everlog.search.index.base import Ids, Postings, Values
from everlog.search.index.interface import Transaction
from everlog.search.passages import SPEAKER
from everlog.search.question import Question, without_names
from everlog.search.ranking.literals import literal_shares
from everlog.search.ranking.matches import keyword_candidates, match, overview_candidates, speakers, with_neighbours
from everlog.search.ranking.ranker import Decay, Ranking, candidates_of, rank
from everlog.search.vector_model import Embedded, centred

_FEW = 1_200
"""Up to this many passages, all are candidates."""
_NEAREST = 80
"""How many passages become candidates for their meaning."""


class Retriever:
    """Ranks one corpus at one revision of the index, and caches what the next question can use again."""

    def __init__(self, corpus: Corpus) -> None:
        self.corpus = corpus
        self._everything = candidates_of(np.flatnonzero(corpus.readable), corpus) if corpus.count <= _FEW else None
        self._looked_up: tuple[Question, Postings] | None = None
        self._centre: Values | None = None
        self._all_vectors: Values | None = None

    def topic(self, index: Transaction, question: Question) -> str:
        """The text to embed: the question without speakers' names, which would match greetings to those speakers."""
        return without_names(question.text, set(speakers(question, self.corpus, self.postings(index, question))))

    def document_frequency(self, index: Transaction, question: Question) -> int:
        """How many passages have the rarest of the question's required terms."""
        postings, readable = self.postings(index, question), self.corpus.readable
        counts = (int(readable[postings[term][0]].sum()) if term in postings else 0 for term in question.required)
        return min(counts, default=0)

    def ranking(
        self, index: Transaction, question: Question, embedded: Embedded | None, decay: Decay
    ) -> Ranking | None:
        """None if nothing is relevant to the question."""
        corpus = self.corpus
        if embedded and self._centre is None and embedded.model.matches_index(index):
            self._centre = embedded.model.centre(index, np.flatnonzero(corpus.readable & corpus.is_prose))
        vector = embedded.vector if embedded and self._centre is not None and question.terms else None
        matches = match(question, corpus, self.postings(index, question))
        literals = literal_shares(index, question, corpus, matches)
        if question.is_about_a_date:
            candidates = candidates_of(overview_candidates(matches, corpus), corpus)
        elif self._everything:
            candidates = self._everything
        else:
            found = [keyword_candidates(matches, corpus), np.array(list(literals), np.intp)]
            found += [] if vector is None else [index.nearest(vector, corpus.wanted, _NEAREST)]
            candidates = candidates_of(with_neighbours(np.concatenate(found), corpus), corpus)
        if not len(candidates.ids):
            return None
        shares = np.zeros(len(candidates.ids), np.float32)
        shares[candidates.ids.searchsorted(list(literals))] = list(literals.values())
        ranking = rank(
            question, corpus, matches, candidates, shares, self._cosines(index, candidates.ids, vector), decay
        )
        return ranking if len(ranking.ids) else None

    def postings(self, index: Transaction, question: Question) -> Postings:
        if (known := self._looked_up) is None or known[0] is not question:
            wanted = [*question.terms, *(SPEAKER + term for term in question.terms)]
            known = self._looked_up = question, index.postings(wanted)
        return known[1]

    def _cosines(self, index: Transaction, ids: Ids, vector: Values | None) -> Values | None:
        if vector is None or self._centre is None:
            return None
        is_prose = self.corpus.is_prose[ids]  # Nothing else has a vector.
        if (rows := self._all_vectors) is None:
            rows = centred(index.vectors(ids[is_prose], len(vector)), self._centre)
            self._all_vectors = rows if self._everything else None
        cosines = np.full(len(ids), np.nan, np.float32)
        cosines[is_prose] = np.einsum("ij,j->i", rows, unit(vector - self._centre))
        return None if np.isnan(cosines).all() else cosines
