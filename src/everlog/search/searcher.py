"""Search in one space: keeps the index current, and answers from it."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from itertools import chain, islice
from typing import TypeVar

import numpy as np

from everlog.core.errors import BusyError, EverlogError
from everlog.core.settings import SearchSettings
from everlog.core.times import now
from everlog.core.visibility import Reader
from everlog.models import Embed, tokens
from everlog.search.corpus import (
    corpus_of,
    latest_user_passages,
    prompt_passages,
    recall_corpus,
    restored_later,
    search_corpus,
)
from everlog.search.hits import OUTDATED, diversified, exact_hits, ranked_hits, within_budget
from everlog.search.index import open_index
from everlog.search.index.base import LOCK_TIMEOUT, DamagedIndexError
from everlog.search.index.interface import Transaction
from everlog.search.indexer import Progress, catch_up, is_complete
from everlog.search.query import MAX_QUERY_CHARACTERS, MAX_RECENCY, Filters, Hit, Query
from everlog.search.question import Question, read_question
from everlog.search.ranking.confidence import CONFIDENT, is_specific
from everlog.search.ranking.ranker import Decay
from everlog.search.ranking.retrieval import Retriever
from everlog.search.terms import terms
from everlog.search.vector_model import Embedded
from everlog.search.vectors import Vectors
from everlog.store import ConnectionLostError, Store, report

T = TypeVar("T")

_VERSION = 2
"""Raise this when passages, terms, attributes or masking change, so that every index is built again."""
_THOROUGH_SECONDS = 60
"""How often a search looks at every log, for one that was copied in or deleted by hand."""
_RECALL_HITS, _RECALL_DEPTH = 5, 30


@dataclass(frozen=True, slots=True, kw_only=True)
class IndexStatus:
    embedder: str
    problem: str | None = None
    """Why the embedder was last out of use."""
    passages: int = 0
    pending: int = 0
    """Passages that await a vector."""
    bytes: int = 0


class Searcher:
    """Safe to share between threads. Any number of processes can search one store."""

    def __init__(
        self,
        store: Store,
        settings: SearchSettings,
        embedder: str | Embed | None = None,
        count: tokens.Count = tokens.count,
    ) -> None:
        for name, most in (("diversity", 1), ("recency", MAX_RECENCY)):
            if (value := getattr(settings, name)) > most:
                raise EverlogError(f"In everlog.toml, `search.{name}` is {value}. It must be from 0 to {most:,}.")
        self._store, self._settings, self._count = store, settings, count
        self._index = open_index(store, _VERSION)
        self._vectors = Vectors(store, self._index, settings, embedder)
        self._last: tuple[object, Retriever] | None = None
        self._thorough_at = 0.0

    def search(self, query: Query, reader: Reader) -> list[Hit]:
        """The best hits within the query's limit and budget. No hit means that nothing bears on it."""
        if not (query.text if query.exact else query.text.strip()) or not self._index.exists():
            return []
        return self._repairing(lambda: self._search(query, reader))

    def recall(
        self, text: str, reader: Reader, *, budget: int, skip: Callable[[Hit], bool], timeout: float | None = None
    ) -> list[Hit]:
        """The current records that clearly bear on a user's message, and that `skip` lets through.

        Within `timeout` seconds it indexes what it can, and answers from what is indexed.
        """
        question = read_question(text, now())
        has_subject = (question.dates and question.asks) or question.required
        if budget < 1 or not has_subject or not self._index.exists():
            return []
        said = set(question.terms)
        hits = (
            hit
            for hit in self._repairing(lambda: self._recall(question, reader, timeout), timeout)
            if hit.confidence >= CONFIDENT and not any(remark.startswith(OUTDATED) for remark in hit.remarks)
            if not (hit.kind == "message" and said.issuperset(terms(hit.text))) and not skip(hit)
        )
        return within_budget(hits, _RECALL_HITS, budget, self._count, question.text)

    def sync(self, progress: Progress | None = None, *, vectors: bool = True) -> None:
        """Return once the index has caught up."""

        def follow() -> None:
            self._catch_up(progress=progress)
            if vectors:
                self._vectors.sync(progress)

        if self._index.exists():
            self._repairing(follow)

    def reindex(self, progress: Progress | None = None) -> None:
        """Build the index again, without opening the old one."""
        if self._index.exists():
            self._index.discard(LOCK_TIMEOUT)
            self.sync(progress)

    def purge(self) -> None:
        """Leave nothing in the index that the logs and files no longer hold."""

        def scrub() -> None:
            self._catch_up()
            self._index.scrub(LOCK_TIMEOUT)

        if self._index.may_hold_text():
            self._repairing(scrub)

    def traces(self, text: str) -> list[str]:
        """Where the index holds `text` as it stands: refs, and terms that lead to a passage without them."""

        def look() -> list[str]:
            query, everyone = Query(text[:MAX_QUERY_CHARACTERS], exact=True), Reader("local")
            with self._index.reading(LOCK_TIMEOUT) as index:
                attributes = index.attributes()
                exists = attributes["kind"] > 0
                corpus = corpus_of(attributes, exists, exists)
                refs = [hit.ref for hit in exact_hits(index, corpus, query, everyone)]
                stray = [term for term, (ids, _) in index.postings(terms(text)).items() if not exists[ids].all()]
            return [*dict.fromkeys(refs), *(f"term:{term}" for term in stray)]

        return self._repairing(look) if text and self._index.may_hold_text() else []

    def status(self, *, timeout: float = 0) -> IndexStatus:
        """The index's size, once it has had `timeout` seconds to catch up on keywords. No model is loaded."""

        def look() -> IndexStatus:
            if timeout:
                self._catch_up_within(timeout, thorough=True)
            with self._index.reading(LOCK_TIMEOUT) as index:
                passages = int(np.count_nonzero(index.attributes()["kind"]))
                is_current = index.metadata("embedder").get("name") == self._vectors.name
                pending = len(self._vectors.pending(index)) if is_current else passages
            return replace(
                empty, passages=passages, pending=pending * (not self._vectors.is_off), bytes=self._index.size()
            )

        empty = IndexStatus(embedder=self._vectors.name, problem=self._vectors.problem)
        return self._repairing(look) if self._index.exists() else empty

    def close(self) -> None:
        self._vectors.close()
        self._index.close()
        self._last = None

    def _repairing(self, action: Callable[[], T], timeout: float | None = None) -> T:
        try:
            return action()
        except DamagedIndexError as error:
            report(self._store, f"The search index is being built again ({error}). Nothing is lost.")
            self._index.discard(LOCK_TIMEOUT if timeout is None else timeout)
            return action()
        except ConnectionLostError:  # The server may be restarting, and the next transaction waits for it.
            return action()

    def _search(self, query: Query, reader: Reader) -> list[Hit]:
        question = read_question(query.text, query.as_of or now())
        while True:
            revision = self._catch_up(thorough=time.monotonic() >= self._thorough_at)
            embedded = None if query.exact or not question.terms else self._embedded(query, question, reader, revision)
            with self._index.reading(LOCK_TIMEOUT) as index:
                if is_complete(index):  # Or else another process has just begun to rebuild it.
                    hits = self._hits(index, query, question, reader, embedded)
                    hits = (hit for hit in hits if hit.confidence >= query.min_confidence)
                    return within_budget(hits, query.limit, query.budget, self._count, query.text)

    def _catch_up(self, *, thorough: bool = True, progress: Progress | None = None) -> str | None:
        revision = catch_up(self._store, self._index, thorough=thorough, progress=progress)
        if thorough:
            self._thorough_at = time.monotonic() + _THOROUGH_SECONDS
        return revision

    def _catch_up_within(self, timeout: float | None, *, thorough: bool) -> None:
        with suppress(BusyError):  # Whoever holds the lock is indexing the same things.
            catch_up(self._store, self._index, thorough=thorough, timeout=timeout)

    def _embedded(self, query: Query, question: Question, reader: Reader, revision: str | None) -> Embedded | None:
        if (model := self._vectors.model(revision)) is None:
            return None
        with self._index.reading(LOCK_TIMEOUT) as index:
            topic = self._retriever(index, query, reader).topic(index, question)
        return self._vectors.embedded(model, topic, reader)  # With the index let go, as an endpoint can be slow.

    def _hits(
        self, index: Transaction, query: Query, question: Question, reader: Reader, embedded: Embedded | None
    ) -> Iterable[Hit]:
        retriever = self._retriever(index, query, reader)
        if query.exact:
            return exact_hits(index, retriever.corpus, query, reader)
        ranking = retriever.ranking(index, question, embedded, self._decay(query)) if question.terms else None
        if not question.required and not terms(query.text) and (not ranking or " " in question.text):
            # Stop words and signs are not indexed, so they are looked for as typed. One word is first tried as a name.
            typed = exact_hits(index, retriever.corpus, replace(query, text=query.text.strip()), reader)
            if first := next(typed, None):
                return chain([first], typed)
        diversity = self._settings.diversity if query.diversity is None else query.diversity
        return diversified(ranked_hits(index, ranking, query, reader), diversity) if ranking else ()

    def _recall(self, question: Question, reader: Reader, timeout: float | None) -> list[Hit]:
        start = time.monotonic()
        self._catch_up_within(timeout, thorough=False)
        query, model = Query(question.text, _RECALL_DEPTH), self._vectors.loaded_model()
        with self._index.reading(
            LOCK_TIMEOUT if timeout is None else max(0, start + timeout - time.monotonic())
        ) as index:
            retriever = Retriever(recall_corpus(index.attributes(), reader, prompt_passages(index, question, reader)))
            if not is_specific(question, retriever.document_frequency(index, question), retriever.corpus.count):
                return []
            embedded = self._vectors.embedded(model, retriever.topic(index, question), reader) if model else None
            ranking = retriever.ranking(index, question, embedded, self._decay(query))
            return list(islice(ranked_hits(index, ranking, query, reader), query.limit)) if ranking else []

    def _retriever(self, index: Transaction, query: Query, reader: Reader) -> Retriever:
        """The last search's serves again while the index, the filters and the reader are the same."""
        key, last = (index.revision, reader, [getattr(query, each.name) for each in fields(Filters)]), self._last
        if last is None or last[0] != key:
            without = [] if query.exact else latest_user_passages(index, reader)
            without += restored_later(index, query.as_of) if query.as_of else []
            last = self._last = key, Retriever(search_corpus(index.attributes(), query, reader, without))
        return last[1]

    def _decay(self, query: Query) -> Decay:
        return Decay(self._settings.recency if query.recency is None else query.recency, self._settings.half_life_days)
