"""Reads from a sentence's vector whether it lasts, tells of a change or is a personal request, and its topics.

Each is a ridge regression on the vectors of the sentences in examples.toml, so it is learned for whichever embedder is
in use. That takes a second or two, and the result is kept in the index beside the vectors.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from everlog.core.frozen import Frozen
from everlog.models.embedder import unit
from everlog.search.index.base import Ids, Values
from everlog.search.index.interface import Transaction
from everlog.search.passages import attributes_of
from everlog.search.terms import terms
from everlog.search.vector_model import VectorModel

_NAME = "classifier"
_LASTING, _PERSONAL, _CHANGED, _TOPICS = 0, 1, 2, slice(3, None)
_TOPIC_WEIGHT = 2.5
"""A shared topic links "I'm coeliac" to "book a table", though their vectors are far apart."""
_USUAL_COSINE = 0.07
"""Of two unrelated sentences, with the default embedder. Other embedders' cosines are scaled to match."""

_learned: dict[str, "Classifier"] = {}
"""By the embedder's probes, so that a process with many spaces learns once."""


class Classifier(Frozen):
    centre: Values
    """The examples' mean vector."""
    weights: Values
    """A column for each output, with its intercept in the last row."""

    @classmethod
    def learn(cls, model: VectorModel) -> "Classifier":
        if (probes := model.metadata["probes"]) not in _learned:
            _learned[probes] = _fitted(model)
        return _learned[probes]

    @classmethod
    def stored(cls, index: Transaction) -> "Classifier | None":
        if not (stored := index.metadata(_NAME)):
            return None
        centre, weights = (np.frombuffer(bytes.fromhex(stored[name]), "<f4") for name in ("centre", "weights"))
        return cls(centre, weights.reshape(len(centre) + 1, -1))

    @staticmethod
    def drop(index: Transaction) -> None:
        index.set_metadata(_NAME, None)

    def judge(self, index: Transaction, ids: Ids, vectors: NDArray[np.int8]) -> None:
        """Store how lasting each of these statements is, and this classifier if the index lacks one."""
        if not index.metadata(_NAME):
            arrays = {"centre": self.centre, "weights": self.weights}
            index.set_metadata(_NAME, {name: each.astype("<f4").tobytes().hex() for name, each in arrays.items()})
        scores = self._outputs(unit(vectors.astype(np.float32)))[:, _LASTING].tolist()
        judged = [replace(p, lasting=round(s, 2)) for p, s in zip(index.passages(ids.tolist()), scores, strict=True)]
        index.amend(judged, attributes_of(judged))

    def personal(self, vector: Values) -> float:
        """From 0 to 1: how far a good answer to this request depends on who asks."""
        return float(self._outputs(vector)[_PERSONAL].clip(0, 1))

    def changed(self, vectors: Values) -> Values:
        """From 0 to 1: how far each says that something is no longer as it was."""
        return self._outputs(vectors)[..., _CHANGED].clip(0, 1)

    def cosines(self, vectors: Values, vector: Values) -> Values:
        usual = min(float(self.centre @ self.centre), 0.99)
        return np.asarray(1 - (1 - vectors @ vector) * (1 - _USUAL_COSINE) / (1 - usual), np.float32)

    def shared_topics(self, vectors: Values, vector: Values) -> Values:
        """To be added to `cosines`."""
        return np.asarray(_TOPIC_WEIGHT * self._topics(vectors) @ self._topics(vector), np.float32)

    def with_topics(self, vector: Values) -> Values:
        """A vector whose nearest neighbours are about those with the most `cosines` and `shared_topics`."""
        return np.asarray(vector + _TOPIC_WEIGHT * self.weights[:-1, _TOPICS] @ self._topics(vector), np.float32)

    def _topics(self, vectors: Values) -> Values:
        return self._outputs(vectors)[..., _TOPICS].clip(0, 1)

    def _outputs(self, vectors: Values) -> Values:
        return np.asarray(unit(vectors - self.centre) @ self.weights[:-1] + self.weights[-1], np.float32)


def topics_of_terms(words: Iterable[str]) -> set[str]:
    """A rough stand-in where there is no vector: the topics of those words that one topic uses more than any other."""
    return {topic for word in words if (topic := _topic_by_term().get(word))}


@cache
def _topic_by_term() -> dict[str, str]:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for text, _, topic in _examples():
        for term in {*terms(text)}:
            counts[term][topic] += 1
    best = {term: [t for t, n in found.items() if n == max(found.values())] for term, found in counts.items()}
    return {term: f"#{topics[0]}" for term, topics in best.items() if len(topics) == 1 and topics[0]}


def _examples() -> list[tuple[str, str, str]]:
    """The text, kind and topic of each."""
    import tomllib

    examples = tomllib.loads(Path(__file__).with_name("examples.toml").read_text("utf-8"))
    rows = [(text, kind, "") for kind in ("passing", "impersonal") for text in examples.pop(kind)]
    return rows + [(text, kind, name) for name, of in examples.items() for kind, texts in of.items() for text in texts]


def _fitted(model: VectorModel) -> Classifier:
    texts, kinds, topics = map(np.array, zip(*_examples(), strict=True))
    vectors = model.embed(texts.tolist())
    centre = vectors.mean(axis=0)

    def ridge(among: NDArray[np.bool_], wanted: NDArray[np.bool_], *, is_binary: bool = True) -> Values:
        x, y = unit(vectors[among] - centre), wanted[among].reshape(among.sum(), -1)
        # With two classes, each weighs as much as the other, however many examples it has.
        shares = np.where(y[:, 0], y.mean(), 1 - y.mean()) * 2 if is_binary else np.ones(len(x))
        intercept = np.full(y.shape[1], 0.5 * is_binary)
        return np.vstack([x.T @ np.linalg.solve(x @ x.T + np.diag(shares), y - intercept), intercept], dtype=np.float32)

    outputs = [
        ridge(np.isin(kinds, ["lasting", "changed", "passing"]), kinds != "passing"),
        ridge(np.isin(kinds, ["requests", "impersonal"]), kinds == "requests"),
        ridge(np.isin(kinds, ["lasting", "changed", "passing"]), kinds == "changed"),
        ridge(topics != "", topics[:, None] == np.unique(topics)[1:], is_binary=False),
    ]
    return Classifier(centre, np.hstack(outputs))
