"""Search in one space: keeps the index current, and answers from it."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields, replace
from functools import partial
from itertools import chain
from typing import TypeVar

import numpy as np

from everlog.core.errors import BusyError, EverlogError
from everlog.core.settings import SearchSettings
from everlog.core.times import now
from everlog.core.tracing import debug, span
from everlog.core.visibility import Reader
from everlog.log.session_log import SessionLog
from everlog.models import Embed, tokens
from everlog.search.background import BackgroundThread
from everlog.search.corpus import corpus_of, latest_user_passages, restored_later, search_corpus
from everlog.search.hits import Found, diversified, exact_hits, ranked_hits, within_budget
from everlog.search.index.base import LOCK_TIMEOUT
from everlog.search.index.indexes import Indexes
from everlog.search.index.interface import Index, Transaction
from everlog.search.indexing.batch import unfinished_sources
from everlog.search.indexing.catch_up import CatchUpResult, Progress, WorkLimits, catch_up
from everlog.search.indexing.logs import LogPosition
from everlog.search.indexing.patching import LEAST_EVENTS, patch
from everlog.search.indexing.staleness import StalenessCheck
from everlog.search.indexing.texts import FILES
from everlog.search.passages import PARTS, key
from everlog.search.query import MAX_QUERY_CHARACTERS, MAX_RECENCY, Filters, Hit, Query
from everlog.search.question import Question, read_question
from everlog.search.ranking.ranker import Decay
from everlog.search.ranking.retrieval import Retriever
from everlog.search.recall.lookup import RecallLookup, RecallRequest
from everlog.search.recall.statements import statements_for
from everlog.search.recall.subject import asks_about_the_user
from everlog.search.terms import terms
from everlog.search.turns import with_context
from everlog.search.vector_model import Embedded, VectorModel
from everlog.search.vectors import Vectors
from everlog.store import Store, report

_VERSION = 7
"""Raise this when passages, terms, attributes or masking change, so that every index is built again."""
_LIST_ALL_SECONDS = 60
"""How often a search looks at every log, for one that was copied in or deleted by hand."""
_RUNNERS_UP = 30
"""How many of the best matches are looked through for a later change of mind."""
T = TypeVar("T")

_RECALL = WorkLimits(work=1_000_000, work_if_large=400_000, parsing=700_000, batch=250_000, lock_seconds=0.5)
_HOOK_RECALL = WorkLimits(work=600_000, work_if_large=40_000, parsing=150_000, batch=250_000, lock_seconds=0.3)
_RECALL_BESIDE_THREAD = replace(_HOOK_RECALL, parsing=0)
"""While this process's thread works on the backlog, recall only has to index new writes."""
_STATUS_LOCK_SECONDS = 3
_BACKGROUND = WorkLimits(batch=200_000, lock_seconds=0.5)
_START_SECONDS, _PAUSE_SECONDS = 0.5, 0.1
"""The thread lets a short process end before it starts, and leaves the GIL to the program between transactions."""


class _IndexingStoppedError(Exception):
    """Ends the thread's indexing between two transactions."""


@dataclass(frozen=True, slots=True, kw_only=True)
class IndexStatus:
    embedder: str
    problem: str | None = None
    """Why the embedder was last out of use."""
    passages: int = 0
    pending: int = 0
    """Passages that await a vector."""
    bytes: int = 0
    behind: int = 0
    """Sessions, files and long messages that are not indexed to their end. The next search does that."""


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
        self._indexes = Indexes(store, _VERSION)
        self._vectors = Vectors(store, settings, embedder)
        self._background = BackgroundThread("everlog-indexing")
        self._last: tuple[object, Retriever] | None = None
        self._list_all_at = 0.0

    @property
    def indexes(self) -> Indexes:
        """For other derived data, which is kept in the index's metadata."""
        return self._indexes

    def search(self, query: Query, reader: Reader, progress: Progress | None = None) -> list[Hit]:
        """The best hits within the query's limit and budget, once every write is indexed."""
        if not (query.text if query.exact else query.text.strip()) or not self._indexes.stored.exists():
            return []
        with span("search", {"everlog.exact": query.exact}) as traced:
            hits = self._indexes.run(lambda index: self._search(index, query, reader, progress))
            traced["everlog.hits"] = len(hits)
        return hits

    def recall(
        self,
        text: str,
        reader: Reader,
        *,
        budget: int,
        skip: Callable[[Hit], bool],
        is_withdrawn: Callable[[Hit], bool] = lambda hit: False,
        speaker: str | None = None,
        sees_session: bool = False,
        is_hook: bool = False,
    ) -> list[Hit]:
        """What clearly bears on a user's message, and `skip` lets through. Rendered, it fits in `budget` tokens.

        It indexes a bounded amount, and answers from what is indexed. Except in a hook, a thread indexes the rest.
        `sees_session` says that the model still has all of the reader's own session in view.
        """
        question = read_question(text, now())
        has_subject = (question.dates and question.asks) or question.required or asks_about_the_user(question)
        if budget < 1 or not has_subject or not self._indexes.stored.exists():
            debug("The prompt has no subject, or there is nothing to recall from.")
            return []
        limits = _HOOK_RECALL if is_hook else _RECALL_BESIDE_THREAD if self._background.is_running else _RECALL
        prompt = RecallRequest(
            question=question,
            reader=reader,
            speaker=speaker,
            budget=budget,
            count=self._count,
            skip=skip,
            is_withdrawn=is_withdrawn,
        )

        def look(stored: Index) -> tuple[CatchUpResult, list[Hit]]:
            outcome = catch_up(self._store, stored, limits)
            model = None if is_hook else self._recall_model(stored, reader, sees_session, limits.lock_seconds)
            embedded = self._vectors.embedded(model, question.text, reader) if model else None
            with stored.reading(limits.lock_seconds) as index:
                if index.identity != outcome.identity:  # It is being built again, so a rewind may not be applied yet.
                    return outcome, []
                check = StalenessCheck(self._store, index, outcome.behind)
                return outcome, RecallLookup(index, prompt, check, embedded).hits(self._decay(Query(question.text)))

        with span("recall", {}) as traced:
            outcome, hits = self._indexes.run(look, limits.lock_seconds)
            traced["everlog.hits"] = len(hits)
        if outcome.behind and not is_hook:
            self._background.start(self._index_backlog)
        return hits

    def read(self, work: Callable[[Transaction], T], nothing: T, *, embed: bool = False) -> T:
        """The result of `work` once every write is indexed. `embed` also gives the newest statements their vectors."""

        def look(stored: Index) -> T:
            self._catch_up(stored, list_all=time.monotonic() >= self._list_all_at)
            if embed:
                self._embed_statements(stored, LOCK_TIMEOUT)
            with stored.reading(LOCK_TIMEOUT) as index:
                return work(index)

        return self._indexes.run(look) if self._indexes.stored.exists() else nothing

    def finish_statements(self) -> None:
        """Embed what the user has stated lately, so that the next process's first request need not."""

        def finish(stored: Index) -> None:
            catch_up(self._store, stored, _RECALL)
            self._embed_statements(stored, _RECALL.lock_seconds)

        if not self._vectors.is_off and self._indexes.stored.exists():
            self._indexes.run(finish, _RECALL.lock_seconds)

    def sync(self, progress: Progress | None = None, *, vectors: bool = True) -> None:
        """Return once the index has caught up."""
        if self._indexes.stored.exists():
            self._indexes.run(partial(self._sync, progress=progress, vectors=vectors))

    def keep_up(self, progress: Progress | None = None) -> None:
        """Index the words of every write, and leave a thread to embed them."""

        def follow(index: Index) -> None:
            self._vectors.model(index, self._catch_up(index, list_all=False, progress=progress).revision)

        if self._indexes.stored.exists():
            self._indexes.run(follow)

    def reindex(self, progress: Progress | None = None, *, resume: bool = False) -> None:
        """Complete the stored index. Unless `resume`, start again without opening the old one."""
        if self._indexes.stored.exists():
            if not resume:
                self._indexes.stored.discard(LOCK_TIMEOUT)
            self._indexes.run_on_stored(partial(self._sync, progress=progress, vectors=True))

    @contextmanager
    def following_rewrite(self, log: SessionLog) -> Iterator[set[int]]:
        """The block rewrites `log`, and adds the `seq` of each message and observation that it changes to the set."""

        def is_in_step(stored: Index) -> bool:
            with stored.reading(LOCK_TIMEOUT) as index:
                at = LogPosition.of(index, log)
                return at.seq > 0 and at.later_events(index, log) is not None

        def follow(stored: Index) -> None:
            with stored.writing(LOCK_TIMEOUT) as index:
                patch(index, log, head.generation, changed)

        head, changed = log.head(), set[int]()
        can_patch = head.seq >= LEAST_EVENTS and self._indexes.stored.may_hold_text()
        try:
            can_patch = can_patch and self._indexes.run_on_stored(is_in_step)
        except EverlogError:  # The log must be rewritten all the same, and `purge` then raises this again.
            can_patch = False
        yield changed
        if can_patch:
            self._indexes.run_on_stored(follow)

    def purge(self) -> None:
        """Leave nothing in the stored index that the logs and files no longer hold. No new source is indexed."""

        def scrub(index: Index) -> None:
            with index.writing(LOCK_TIMEOUT):  # Another process may be about to commit what it read before the erase.
                pass
            catch_up(self._store, index, WorkLimits(only_known=True), list_all=True)
            index.scrub(LOCK_TIMEOUT)

        if self._indexes.stored.may_hold_text():
            self._indexes.run_on_stored(scrub)

    def traces(self, text: str) -> list[str]:
        """Where the stored index holds `text`: refs, and terms whose postings lead to a passage that is gone."""

        def look(stored: Index) -> list[str]:
            query, everyone = Query(text[:MAX_QUERY_CHARACTERS], exact=True), Reader("local")
            with stored.reading(LOCK_TIMEOUT) as index:
                attributes = index.attributes()
                exists = attributes["kind"] > 0
                refs = [hit.ref for _, hit in exact_hits(index, corpus_of(attributes, exists, exists), query, everyone)]
                stray = [term for term, (ids, _) in index.postings(terms(text)).items() if not exists[ids].all()]
            return [*dict.fromkeys(refs), *(f"term:{term}" for term in stray)]

        return self._indexes.run_on_stored(look) if text and self._indexes.stored.may_hold_text() else []

    def status(self, *, refresh: bool = False) -> IndexStatus:
        """The index's size. `refresh` first indexes as much as a recall would. No model is loaded."""

        def look(stored: Index) -> IndexStatus:
            behind: frozenset[str] = frozenset()
            if refresh:
                limits = replace(_RECALL, lock_seconds=_STATUS_LOCK_SECONDS)
                behind = catch_up(self._store, stored, limits, list_all=True).behind
            with stored.reading(LOCK_TIMEOUT) as index:
                attributes = index.attributes()  # A statement is a copy of part of a passage.
                passages = int(np.count_nonzero((attributes["kind"] > 0) & (attributes["part"] != PARTS["statement"])))
                is_current = index.metadata("embedder").get("name") == self._vectors.name
                pending = min(len(self._vectors.pending(index)), passages) if is_current else passages
            pending = 0 if self._vectors.is_off else pending
            return replace(empty, passages=passages, pending=pending, bytes=stored.size(), behind=len(behind))

        empty = IndexStatus(embedder=self._vectors.name, problem=self._vectors.problem)
        return self._indexes.run(look) if self._indexes.stored.exists() else empty

    def close(self) -> None:
        self._background.stop()
        self._vectors.close()
        self._indexes.close()
        self._last = None

    def _catch_up(self, index: Index, *, list_all: bool, progress: Progress | None = None) -> CatchUpResult:
        outcome = catch_up(self._store, index, WorkLimits(), list_all=list_all, progress=progress)
        if list_all:
            self._list_all_at = time.monotonic() + _LIST_ALL_SECONDS
        return outcome

    def _sync(self, index: Index, progress: Progress | None, vectors: bool) -> None:
        self._catch_up(index, list_all=True, progress=progress)
        if vectors:
            self._vectors.sync(index, progress)

    def _index_backlog(self, stop: threading.Event) -> None:
        def pause(*_: object) -> None:
            if stop.wait(_PAUSE_SECONDS):
                raise _IndexingStoppedError

        try:
            while not stop.wait(_START_SECONDS):
                with suppress(BusyError):
                    work = partial(catch_up, self._store, limits=_BACKGROUND, progress=pause)
                    self._indexes.run(work, _BACKGROUND.lock_seconds)
                    return
        except _IndexingStoppedError:
            return
        except EverlogError as error:
            report(self._store, f"Indexing in the background stopped, and resumes at a later call. {error}")

    def _search(self, stored: Index, query: Query, reader: Reader, progress: Progress | None) -> list[Hit]:
        question = read_question(query.text, query.as_of or now())
        while True:
            outcome = self._catch_up(stored, list_all=time.monotonic() >= self._list_all_at, progress=progress)
            embedded = None
            if question.terms and not query.exact and (model := self._vectors.model(stored, outcome.revision)):
                with stored.reading(LOCK_TIMEOUT) as index:
                    topic = self._retriever(index, query, reader).topic(index, question)
                embedded = self._vectors.embedded(model, topic, reader)  # In no transaction: an endpoint can be slow.
            with stored.reading(LOCK_TIMEOUT) as index:
                # Meanwhile another process may have discarded the index, or got halfway through a changed file.
                is_halfway = any(name.startswith(FILES) for name in unfinished_sources(index))
                if index.identity == outcome.identity and not is_halfway:
                    return self._hits(index, query, question, reader, embedded)

    def _hits(
        self, index: Transaction, query: Query, question: Question, reader: Reader, embedded: Embedded | None
    ) -> list[Hit]:
        retriever, ranking = self._retriever(index, query, reader), None
        found: Iterator[Found] = iter(())
        if query.exact:
            found = exact_hits(index, retriever.corpus, query, reader)
        elif question.terms or question.dates:
            ranking = retriever.ranking(index, question, embedded, self._decay(query))
            found = ranked_hits(index, ranking, query, reader) if ranking else found
        has_no_terms = not (query.exact or question.required or terms(query.text))
        if has_no_terms and (not ranking or " " in question.text):
            # Stop words and symbols are not indexed, so look for them as typed. One word is first tried as a name.
            typed = exact_hits(index, retriever.corpus, replace(query, text=query.text.strip()), reader)
            if first := next(typed, None):
                found, ranking = chain([first], typed), None
        if ranking:
            found = diversified(found, self._settings.diversity if query.diversity is None else query.diversity)
        confident = ((passage, hit) for passage, hit in found if hit.confidence >= query.min_confidence)
        kept = within_budget(confident, query.limit, query.budget, self._count, query.text)
        return with_context(index, retriever.corpus, kept, ranking.ids[:_RUNNERS_UP].tolist() if ranking else [])

    def _recall_model(self, stored: Index, reader: Reader, sees_session: bool, timeout: float) -> VectorModel | None:
        """The embedder is loaded only if there is a statement that recall might give."""
        if self._vectors.is_off:
            return None
        with stored.reading(timeout) as index:
            attributes = index.attributes()
            is_unseen = (attributes["session"] != key(reader.session)) | (not sees_session)
            is_needed = (statements_for(attributes, reader) & is_unseen).any()
        return self._vectors.embed_statements(stored, timeout) if is_needed else self._vectors.loaded_model()

    def _embed_statements(self, stored: Index, timeout: float) -> None:
        with stored.reading(timeout) as index:
            is_needed = len(self._vectors.pending(index, only_statements=True))
        if is_needed:
            self._vectors.embed_statements(stored, timeout)

    def _retriever(self, index: Transaction, query: Query, reader: Reader) -> Retriever:
        """The last search's retriever is used again while the index, the filters and the reader are the same."""
        inputs, last = (index.revision, reader, [getattr(query, each.name) for each in fields(Filters)]), self._last
        if last is None or last[0] != inputs:
            without = [] if query.exact else latest_user_passages(index, reader)
            without += restored_later(index, query.as_of) if query.as_of else []
            last = self._last = inputs, Retriever(search_corpus(index.attributes(), query, reader, without))
        return last[1]

    def _decay(self, query: Query) -> Decay:
        return Decay(self._settings.recency if query.recency is None else query.recency, self._settings.half_life_days)
