"""Keeps the index's vectors in step with its passages and with the embedder."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

import numpy as np

from everlog.core.errors import BusyError, EverlogError
from everlog.core.settings import SearchSettings
from everlog.core.visibility import Reader
from everlog.models import Embed
from everlog.models import embedder as embedders
from everlog.models.embedder import EmbedderError
from everlog.search.background import BackgroundThread
from everlog.search.index.base import LOCK_TIMEOUT, Ids
from everlog.search.index.interface import Index, Transaction
from everlog.search.indexing.catch_up import Progress
from everlog.search.passages import PARTS, prose_among
from everlog.search.recall.classifier import Classifier
from everlog.search.vector_model import Embedded, VectorModel
from everlog.store import Store, report

_BATCH_SECONDS, _FEWEST, _MOST = 0.5, 32, 8192
"""Vectors are stored in batches of about this long, which is all that an interruption loses."""
_FOREGROUND_SECONDS = 1.0
"""A search embeds for about this long, and leaves the rest to a thread."""
_MOST_STATEMENTS = 300
"""Recall embeds up to this many, which takes about a second too."""
_RETRY_SECONDS = 60


class Vectors:
    def __init__(self, store: Store, settings: SearchSettings, choice: str | Embed | None) -> None:
        self._store, self._url = store, settings.embedder_url
        self._choice = (os.environ.get("EVERLOG_EMBEDDER") or settings.embedder) if choice is None else choice
        if not (callable(self._choice) or (isinstance(self._choice, str) and self._choice)):
            raise EverlogError(f'{self._choice!r} is not an embedder. Pass a model, a function, or "none".')
        self.name = embedders.name_of(self._choice)
        self.problem: str | None = None
        self._model: VectorModel | None = None
        self._retry_at = 0.0
        self._batch_size = _FEWEST
        self._complete_at: str | None = None
        self._working, self._background = threading.Lock(), BackgroundThread("everlog-embedding")

    @property
    def is_off(self) -> bool:
        return self._choice == "none"

    def model(self, stored: Index, revision: str | None) -> VectorModel | None:
        """The model, after up to a second of embedding pending passages. None means keywords alone."""
        with self._or_keywords():
            if time.monotonic() < self._retry_at or (model := self._load()) is None:
                return None
            if (revision is None or revision != self._complete_at) and not self._embed_briefly(stored, model):
                self._background.start(partial(self._embed_rest, stored, model))
            return model
        return None

    def loaded_model(self) -> VectorModel | None:
        """The model, if it is local and in memory already. Nothing pending is embedded."""
        return self._load() if embedders.already_loaded(self._choice) else None

    def embed_statements(self, stored: Index, timeout: float) -> VectorModel | None:
        """The model, once the newest pending statements have vectors. None means keywords alone."""
        with self._or_keywords():
            if time.monotonic() < self._retry_at or (model := self._load()) is None:
                return None
            most = 0 if self._background.is_running else _MOST_STATEMENTS
            with suppress(BusyError):  # They stay pending for the next call.
                while most > 0 and (step := self._embed_batch(stored, model, statements=most, timeout=timeout)):
                    embedded, left = step
                    most -= embedded
                    if most <= 0 < left:
                        self._background.start(partial(self._embed_rest, stored, model))
            return model
        return None

    def embedded(self, model: VectorModel, text: str, reader: Reader) -> Embedded | None:
        with self._or_keywords():
            vector = model.question(text, reader)
            return None if vector is None else Embedded(model, vector)
        return None

    def sync(self, stored: Index, progress: Progress | None) -> None:
        self._background.stop()  # Its batches would not show in `progress`.
        if model := self._load():
            done, is_first = 0, True
            while step := self._embed_batch(stored, model, take_over=is_first):
                done, is_first = done + step[0], False
                if progress:
                    progress("Embedding passages", done, done + step[1])
            self._retry_at, self.problem = 0, None

    def pending(self, index: Transaction, *, only_statements: bool = False) -> Ids:
        """Only prose is embedded. Tool output is most of a coding session, and its words find it as well."""
        attributes = index.attributes()
        is_pending = attributes["part"] == PARTS["statement"]
        is_pending |= not only_statements and prose_among(attributes)
        is_pending[index.embedded()] = False
        return np.flatnonzero(is_pending)

    def close(self) -> None:
        self._background.stop()

    def _load(self) -> VectorModel | None:
        """None if there is no embedder, or it cannot be had. One that is there but does not answer raises."""
        if self._model is None and not self.is_off:
            try:
                embedder = embedders.load(self._choice, self._url)
            except EmbedderError as error:
                self._give_up(error, seconds=60 * _RETRY_SECONDS)
                return None
            self._model = VectorModel.of(embedder)
        return self._model

    @contextmanager
    def _or_keywords(self) -> Iterator[None]:
        try:
            yield
        except EmbedderError as error:
            self._give_up(error)

    def _give_up(self, error: EverlogError, seconds: float = _RETRY_SECONDS) -> None:
        if self.problem is None:
            report(self._store, f"Search runs on keywords alone for now. {error}")
        self.problem, self._retry_at = str(error), time.monotonic() + seconds

    def _embed_briefly(self, stored: Index, model: VectorModel) -> bool:
        """Embed for about a second. Return False if some are left and no thread is embedding them."""
        deadline = time.monotonic() + _FOREGROUND_SECONDS
        while not self._background.is_running and self._embed_batch(stored, model):
            if time.monotonic() > deadline:
                return False
        return True

    def _embed_rest(self, stored: Index, model: VectorModel, stop: threading.Event) -> None:
        try:
            while not stop.is_set() and self._embed_batch(stored, model, take_over=False):
                pass
        except EverlogError as error:
            report(self._store, f"Embedding stopped, and resumes at a later search. {error}")

    def _embed_batch(
        self,
        stored: Index,
        model: VectorModel,
        *,
        take_over: bool = True,
        statements: int = 0,
        timeout: float = LOCK_TIMEOUT,
    ) -> tuple[int, int] | None:
        """Embed the newest pending passages, or only up to so many `statements`.

        Return how many, and how many are left, or None if none was pending.
        """
        with self._working:
            with stored.reading(timeout) as index:
                is_ours, revision, classifier = model.matches_index(index), index.revision, Classifier.stored(index)
                pending = self.pending(index, only_statements=bool(statements))
                ids = pending[-min(self._batch_size, statements or _MOST) :]
                passages = index.passages(ids.tolist())
            if not is_ours:
                return self._take_over(stored, model, timeout, from_another=take_over)
            if not passages:
                self._complete_at = self._complete_at if statements else revision
                return None
            start = time.monotonic()
            vectors = model.vectors(passages)
            pace = len(ids) / max(time.monotonic() - start, 1e-6)
            self._batch_size = int(max(_FEWEST, min(pace * _BATCH_SECONDS, 2 * self._batch_size, _MOST)))
            is_judged = np.array([passage.entry.part == "statement" for passage in passages]) & vectors.any(axis=1)
            learned = Classifier.learn(model) if is_judged.any() and not classifier else None
            with stored.writing(timeout) as index:
                # Meanwhile another process may have removed these passages, rebuilt the index or changed the model.
                if index.revision != revision:
                    there = index.passages(np.intersect1d(ids, self.pending(index)).tolist())
                    same = {(p.id, p.entry.text) for p in there} if model.matches_index(index) else set()
                    kept = [(p.id, p.entry.text) in same for p in passages]
                    ids, vectors, is_judged = ids[kept], vectors[kept], is_judged[kept]
                if len(ids):
                    index.set_vectors(ids, vectors)
                if is_judged.any() and (classifier := classifier or learned):
                    classifier.judge(index, ids[is_judged], vectors[is_judged])
            return len(ids), len(pending) - len(ids)

    def _take_over(self, stored: Index, model: VectorModel, timeout: float, *, from_another: bool) -> tuple[int, int]:
        with stored.writing(timeout) as index:
            if not model.matches_index(index):
                if before := index.metadata("embedder").get("name"):
                    if not from_another:  # Two processes would undo each other's work for ever.
                        raise EverlogError(f"Another process embeds this store with {before}. Give both one embedder.")
                    report(
                        self._store,
                        f"The embedder has changed (it was {before}, and is {self.name}), so every passage is "
                        "embedded again. Keywords find them meanwhile.",
                    )
                index.drop_vectors()
                Classifier.drop(index)
                index.set_metadata("embedder", model.metadata)
            return 0, len(self.pending(index))
