"""An embedder as search uses it: what it may read, how its vectors are stored, and how they are compared."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from everlog.core.escaping import encodable
from everlog.core.frozen import Frozen
from everlog.core.masking import mask
from everlog.core.records import Json
from everlog.core.visibility import Reader
from everlog.models.embedder import Embedder, EmbedderError, unit
from everlog.search.index.base import Ids, Passage, Values
from everlog.search.index.interface import Transaction

_TEXTS_A_CALL = 64
_MAX_CHARACTERS = 2_000
_SAMPLE = 256
_PROBES = (
    "The train leaves at nine.",
    "She planted tomatoes behind the house.",
    "Prices rose again in the spring.",
    "How do I tie this knot?",
    "The function returns an empty list.",
    "We lost the match by two points.",
    "Thanks, that sounds good to me!",
    "A judge will hear the case.",
)
"""These sentences' vectors identify a model, and estimate its mean vector while the store is small."""


class VectorModel(Frozen):
    embedder: Embedder
    probes: Values

    @classmethod
    def of(cls, embedder: Embedder) -> "VectorModel":
        return cls(embedder, embedder.embed(list(_PROBES)))

    @cached_property
    def metadata(self) -> Json:
        return {"name": self.embedder.name, "probes": self.probes.astype("<f2").tobytes().hex()}

    def matches_index(self, index: Transaction) -> bool:
        """Whether the index's vectors are this model's. Another processor or a server may round differently."""
        metadata = index.metadata("embedder")
        if metadata == self.metadata:
            return True
        theirs = np.frombuffer(bytes.fromhex(metadata.get("probes", "")), "<f2")
        if metadata.get("name") != self.embedder.name or theirs.size != self.probes.size:
            return False
        return bool(np.linalg.norm(theirs.reshape(self.probes.shape) - self.probes, axis=1).max() < 0.25)

    def can_read(self, text: str) -> bool:
        if text.isascii() or not self.embedder.is_latin_only:
            return bool(text.strip())
        letters = [letter for letter in text if letter.isalpha()]
        return 4 * sum("\u0370" <= letter < "\u1e00" or letter >= "\u1f00" for letter in letters) < len(letters)

    def vectors(self, passages: list[Passage]) -> NDArray[np.int8]:
        """Zeros stand for a passage that the model cannot read, or may not."""
        reader = Reader("private" if self.embedder.is_remote else "local")
        texts = {
            place: encodable(p.entry.text)
            for place, p in enumerate(passages)
            if reader.may_see(p.entry.privacy) and self.can_read(p.entry.text)
        }
        vectors = np.zeros((len(passages), self.probes.shape[1]), np.float32)
        if texts:
            # A message of one sentence is also a statement, and is embedded once for both.
            places = {text: place for place, text in enumerate(dict.fromkeys(texts.values()))}
            vectors[list(texts)] = self.embed(list(places))[[places[text] for text in texts.values()]]
        return np.asarray(np.rint(127 * vectors / np.abs(vectors).max(axis=1, keepdims=True).clip(1e-12)), np.int8)

    def question(self, text: str, reader: Reader) -> Values | None:
        """None if the model cannot read `text`, or may not: what a local session asks is local too."""
        if self.embedder.is_remote:
            text = "" if reader.audience == "local" and reader.session else mask(text)
        return self.embed([encodable(text[:_MAX_CHARACTERS])])[0] if self.can_read(text) else None

    def embed(self, texts: list[str]) -> Values:
        parts = [self.embedder.embed(texts[at : at + _TEXTS_A_CALL]) for at in range(0, len(texts), _TEXTS_A_CALL)]
        if any(part.shape[1] != self.probes.shape[1] for part in parts):
            raise EmbedderError(f"The embedder {self.embedder.name} gives vectors of different sizes. Fix it.")
        return np.concatenate(parts)

    def centre(self, index: Transaction, readable: Ids) -> Values:
        """The mean vector of a sample of the store. All vectors share it, so it is subtracted before comparing."""
        sample = index.vectors(readable[:: 1 + len(readable) // _SAMPLE], self.probes.shape[1])
        return np.asarray(np.vstack([unit(sample[sample.any(axis=1)].astype(np.float32)), self.probes]).mean(axis=0))


class Embedded(Frozen):
    """A question's vector, with the model that made it."""

    model: VectorModel
    vector: Values


def centred(stored: NDArray[np.int8], centre: Values) -> Values:
    """Unit vectors that point from `centre` to each row. A row of zeros gives NaN."""
    rows = stored.astype(np.float32)
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    lengths[lengths == 0] = np.nan
    rows /= lengths[:, None]
    rows -= centre
    return unit(rows)
