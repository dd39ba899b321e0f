"""From a question to a ranking: fetches from the index what the pure steps need."""

import numpy as np

from everlog.models.embedder import unit
from everlog.search.index.base import Ids, Transaction, Values
from everlog.search.passages import SPEAKER
from everlog.search.pool import Pool
from everlog.search.question import Question, without
from everlog.search.ranking.matches import Postings, literal_shares, match, seeds, speakers, with_neighbours
from everlog.search.ranking.ranker import Candidates, Decay, Ranking, neighbourhood_of, rank
from everlog.search.vector_model import Embedded, centred

_FEW = 1_200
"""Up to this many passages, all are candidates."""
_NEAREST = 80
"""How many passages become candidates for their meaning."""


class Retriever:
    """Serves one pool at one revision of the index, and remembers what the next question can use."""

    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self._everything = neighbourhood_of(np.flatnonzero(pool.readable), pool) if pool.count <= _FEW else None
        self._looked_up: tuple[Question, Postings] | None = None
        self._centre: Values | None = None
        self._all_vectors: Values | None = None

    def topic(self, index: Transaction, question: Question) -> str:
        """The question without the speakers that it names, which would draw its vector to those who greet them."""
        return without(question.text, set(speakers(question, self.pool, self._postings(index, question))))

    def holders(self, index: Transaction, question: Question) -> int:
        """How many passages have the rarest of the question's required terms."""
        postings, readable = self._postings(index, question), self.pool.readable
        counts = (int(readable[postings[term][0]].sum()) if term in postings else 0 for term in question.required)
        return min(counts, default=0)

    def ranking(
        self, index: Transaction, question: Question, embedded: Embedded | None, decay: Decay
    ) -> Ranking | None:
        """None if nothing bears on the question."""
        pool = self.pool
        if embedded and self._centre is None and embedded[0].made(index):
            self._centre = embedded[0].centre(index, np.flatnonzero(pool.readable))
        vector = embedded[1] if embedded and self._centre is not None else None
        matches = match(question, pool, self._postings(index, question))
        literals = literal_shares(index, question, pool, matches)
        if (near := self._everything) is None:
            found = [seeds(matches, pool), np.array(list(literals), np.intp)]
            found += [] if vector is None else [index.nearest(vector, pool.wanted, _NEAREST)]
            near = neighbourhood_of(with_neighbours(np.concatenate(found), pool), pool)
        if not len(near.ids):
            return None
        shares = np.zeros(len(near.ids), np.float32)
        shares[near.ids.searchsorted(list(literals))] = list(literals.values())
        ranking = rank(question, pool, matches, Candidates(near, shares, self._cosines(index, near.ids, vector)), decay)
        return ranking if len(ranking.ids) else None

    def _postings(self, index: Transaction, question: Question) -> Postings:
        if (known := self._looked_up) is None or known[0] is not question:
            wanted = [*question.terms, *(SPEAKER + term for term in question.terms)]
            known = self._looked_up = question, index.postings(wanted)
        return known[1]

    def _cosines(self, index: Transaction, ids: Ids, vector: Values | None) -> Values | None:
        if vector is None or self._centre is None:
            return None
        if (rows := self._all_vectors) is None:
            rows = centred(index.vectors(ids, len(vector)), self._centre)
            self._all_vectors = rows if self._everything else None
        cosines: Values = np.einsum("ij,j->i", rows, unit(vector - self._centre))
        return None if np.isnan(cosines).all() else cosines
