"""English stems, for search and for comparing notes."""

from functools import lru_cache


@lru_cache(maxsize=50_000)
def stem(word: str) -> str:
    from snowballstemmer import stemmer  # It uses PyStemmer where that is installed, and gives the same stems without.

    return str(stemmer("english").stemWord(word))  # A stemmer cannot be shared between threads.
