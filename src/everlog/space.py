"""One tenant's store, with the parts that work on it. Each part loads when it is first needed."""

import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from everlog.models import tokens
from everlog.settings import read_settings
from everlog.store import Store
from everlog.store.paths import SETTINGS_FILE

if TYPE_CHECKING:
    from everlog.notes import Notebook
    from everlog.search import Searcher

Embed = Callable[[Sequence[str]], Sequence[Sequence[float]]]


class Space:
    def __init__(
        self, store: Store, *, embedder: str | Embed | None = None, count: tokens.Count = tokens.count
    ) -> None:
        self.store = store
        self.settings = read_settings(store.document(SETTINGS_FILE))
        self.count = count
        self._embedder = embedder
        self._lock = threading.RLock()
        self._notebook: Notebook | None = None
        self._searcher: Searcher | None = None

    @property
    def notebook(self) -> "Notebook":
        with self._lock:
            if self._notebook is None:
                from everlog.notes import Notebook

                self._notebook = Notebook(self.store, self.settings.notes, count=self.count)
            return self._notebook

    @property
    def searcher(self) -> "Searcher":
        with self._lock:
            if self._searcher is None:
                from everlog.search import Searcher

                self._searcher = Searcher(self.store, self.settings.search, embedder=self._embedder, count=self.count)
            return self._searcher

    def close(self) -> None:
        with self._lock:
            if self._searcher is not None:
                self._searcher.close()
                self._searcher = None
            self.store.close()
