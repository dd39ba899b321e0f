"""English stop words and stems, for search and for comparing notes."""

from functools import lru_cache

STOP_WORDS = frozenset(
    """
    a about above after again against all also am an and any are aren as at be because been before being below between
    both but by can could couldn did didn do does doesn doing don down during each few for from further had hadn has
    hasn have haven having he her here hers herself him himself his how i if in into is isn it its itself just me might
    more most must my myself no nor not now of off on once only or other our ours ourselves out over own same shall she
    should shouldn so some such than that the their theirs them themselves then there these they this those through to
    too under until up us very was wasn we were weren what when where which while who whom whose why will with would
    wouldn you your yours yourself yourselves
""".split()
)


@lru_cache(maxsize=50_000)
def stem(word: str) -> str:
    from snowballstemmer import stemmer  # It uses PyStemmer where that is installed, and gives the same stems without.

    return str(stemmer("english").stemWord(word))  # A stemmer cannot be shared between threads.
