"""How candidates stand to each other, and what can be said of them whatever the question."""

from dataclasses import dataclass

import numpy as np

from everlog.search.facts import ASKS, KINDS, ORIGINS, PINNED, STATES, TELLS_TIME
from everlog.search.pool import Pool
from everlog.search.ranking.matches import Values
from everlog.store.index import Facts, Ids

_SHORT_BYTES = 45
"""About what a hit's label costs, so that being shorter than this gains little."""
_BULKY_CHARACTERS = 360


@dataclass(frozen=True, slots=True)
class Neighbourhood:
    ids: Ids
    """In order."""
    facts: Facts
    """By candidate, as is all that follows."""
    around: Ids
    """Five rows of places: each candidate's own, the two before it and the two after it. -1 is none."""
    priors: dict[str, Values]

    def spread(self, values: Values) -> Values:
        """`values`, whose last axis is by candidate, for each row of `around`. No neighbour gives 0."""
        padded = np.zeros((*values.shape[:-1], len(self.ids) + 1), np.float32)
        padded[..., :-1] = values
        return padded.take(self.around, axis=-1)


def neighbourhood_of(ids: Ids, pool: Pool) -> Neighbourhood:
    facts = {name: pool.facts[name][ids] for name in ("at", "wording", "thread", "terms", "bytes", "kind", "traits")}
    previous = pool.facts["previous"]
    before, after = previous[ids], pool.following[ids]
    neighbours = np.stack([ids, before, previous[before], after, pool.following[after]])
    places = np.minimum(ids.searchsorted(neighbours), len(ids) - 1)
    is_message, is_note = facts["kind"] == KINDS["message"], facts["kind"] == KINDS["note"]
    is_aside = (facts["kind"] == KINDS["observation"]) | (pool.facts["state"][ids] == STATES["abandoned"])
    is_generated = is_message & (pool.facts["origin"][ids] != ORIGINS["user"])
    priors = {
        "first person": np.log1p(pool.facts["selves"][ids], dtype=np.float32),
        "opening": is_message & (neighbours[2] == 0),
        "length": np.log1p(facts["bytes"] / _SHORT_BYTES),
        "bulk": is_generated * np.log(pool.facts["whole"][ids] / _BULKY_CHARACTERS).clip(0, 1),
        "note": is_note,
        "aside": is_aside,
        "tells when": facts["traits"] & TELLS_TIME > 0,
        "asks": facts["traits"] & ASKS > 0,
        "lasts": is_note | (facts["traits"] & PINNED > 0),
    }
    around = np.where(ids[places] == neighbours, places, -1)
    return Neighbourhood(ids, facts, around, {name: values.astype(np.float32) for name, values in priors.items()})
