"""One tenant's store, with the three layers that outlive a session: notes, search and the condenser.

`Memory` owns a `Space`, and hands it to the layers below. Each part loads at its first use, to keep hooks quick.
"""

import threading
from dataclasses import replace
from datetime import datetime
from functools import cache
from typing import TYPE_CHECKING, Any

from everlog.core.errors import EverlogError
from everlog.core.records import Excerpt
from everlog.core.refs import FileRef, NoteRef, parse_ref
from everlog.core.settings import read_settings
from everlog.core.tasks import BackgroundTasks
from everlog.core.visibility import Reader
from everlog.log.lives import is_life, life_name
from everlog.log.session_ids import SessionIds
from everlog.models import Chat, Embed, tokens
from everlog.search.fetch import MAX_STRETCH, fetch
from everlog.store import SETTINGS_FILE, Store, report

if TYPE_CHECKING:
    from everlog.condense.condenser import Condenser
    from everlog.notes.note import Report
    from everlog.notes.notebook import Notebook
    from everlog.search.indexing.catch_up import Progress
    from everlog.search.knowledge import Knowledge
    from everlog.search.query import Hit
    from everlog.search.searcher import Searcher


class Space:
    def __init__(
        self,
        store: Store,
        *,
        model: str | Chat | None = None,
        embedder: str | Embed | None = None,
        count: tokens.Count = tokens.count,
    ) -> None:
        self.leave_no_trace = False
        """Set before the first use, it keeps reading from writing anything, such as that a note was used."""
        self.has_heard_user = False
        """A session sets it, so that `close` prepares what the user stated for the next process."""
        self.added: dict[str, datetime] = {}
        """When this process last added to each session whose end the journal may lack."""
        self.background = BackgroundTasks()
        self.store = store
        self.settings = read_settings(store.document(SETTINGS_FILE))
        self.count = count
        self.session_ids = SessionIds(store)
        self._embedder = embedder
        self._lock = threading.RLock()
        self._notebook: Notebook | None = None
        self._searcher: Searcher | None = None
        self._condenser: Condenser | None = None
        self._model = self.settings.model.name if model is None else model
        if model not in (None, "none"):
            from everlog.models import llm

            llm.load(model, self.settings.model)  # The caller hears of a wrong name or a missing key at once.

    @property
    def notebook(self) -> "Notebook":
        with self._lock:
            if self._notebook is None:
                from everlog.notes.notebook import Notebook

                self._notebook = Notebook(
                    self.store, self.settings.notes, count=self.count, leave_no_trace=self.leave_no_trace
                )
            return self._notebook

    @property
    def searcher(self) -> "Searcher":
        with self._lock:
            if self._searcher is None:
                from everlog.search.searcher import Searcher

                self._searcher = Searcher(self.store, self.settings.search, embedder=self._embedder, count=self.count)
            return self._searcher

    @property
    def condenser(self) -> "Condenser | None":
        """None with no model."""
        with self._lock:
            if self._condenser is None and self._model is not None and self._model != "none":
                from everlog.condense.condenser import Condenser
                from everlog.models import llm

                try:
                    model = llm.load(self._model, self.settings.model)
                except EverlogError as error:  # It was named in the settings, and all else works without it.
                    report(self.store, f"The model in everlog.toml is not used. {error}")
                    self._model = None
                    return None
                self._condenser = Condenser(
                    self.store, self.notebook, self.searcher, model, self.settings.model, self.count
                )
            return self._condenser

    def get(self, ref: str, reader: Reader, *, around: int = 0) -> Excerpt:
        """All that `ref` stands for, with `around` messages on each side of a message."""
        if isinstance(ref, str) and (ref.endswith("/") or ref == "."):
            return self.notebook.folder(ref, reader)
        parsed = parse_ref(ref, session=reader.session)
        if type(around) is not int or not 0 <= around <= MAX_STRETCH:
            raise EverlogError(f"`around` is {around!r}. Ask for between 0 and {MAX_STRETCH} neighbours.")
        if isinstance(parsed, NoteRef | FileRef):
            return self.notebook.get(parsed, reader)
        session = parsed.session if is_life(parsed.session) else self.session_ids.resolve(parsed.session, reader)
        return fetch(self.store, replace(parsed, session=session), reader, around)

    def search(self, text: str, reader: Reader, progress: "Progress | None" = None, **options: Any) -> "list[Hit]":
        """`options` are the fields of a `Query`. A note that is found counts as used."""
        from everlog.search.query import Query

        hits = self.searcher.search(Query.of(text, **options), reader, progress)
        winners = self.notebook.overridden(reader) if hits else {}
        losers = (replace(h, remarks=(*h.remarks, f"overridden by {winners[h.ref]}")) for h in hits if h.ref in winners)
        self.notebook.used(hit.ref for hit in hits)
        return [*(hit for hit in hits if hit.ref not in winners), *losers]

    def count_retired(self, text: str, reader: Reader, **options: Any) -> int:
        """How many good hits a search leaves out for being superseded, forgotten or retired. None counts as used."""
        from everlog.search.query import Query
        from everlog.search.ranking.confidence import WEAK

        if options.get("archived"):
            return 0
        hits = self.searcher.search(Query.of(text, **options | {"archived": True}), reader)
        return len({h.ref for h in hits if h.state in ("archived", "superseded") and h.confidence >= WEAK})

    def recall(self, text: str, reader: Reader, **options: Any) -> "list[Hit]":
        """`Searcher.recall`, less whatever a note says that is no longer in force."""
        test = cache(lambda: self.notebook.is_withdrawn(reader))
        return self.searcher.recall(text, reader, is_withdrawn=lambda hit: test()(hit.ref, hit.text, hit.at), **options)

    def life(self, reader: Reader, budget: int) -> str:
        """The account of the earlier sessions of the reader's agent and project, wrapped. Empty if there is none."""
        names = (life_name(reader.agent, reader.project, level) for level in reader.levels)
        if not (lives := [name for name in names if self.store.head(name).seq]):
            return ""
        from everlog.condense.life import render_life

        budget = min(budget, self.settings.model.life_tokens)
        return render_life(self.store, lives, reader, budget, self.count, self.session_ids.shortener(reader))

    def knowledge(self, reader: Reader) -> "Knowledge":
        from everlog.search.knowledge import Knowledge

        return Knowledge(self.store, self.searcher, reader)

    def consolidate(self, reader: Reader, *, now: datetime | None = None, dry_run: bool = False) -> "Report":
        return (self.condenser or self.notebook).consolidate(reader, now=now, dry_run=dry_run)

    def consolidate_if_due(self) -> None:
        """In the background."""
        if self.condenser:
            self.condenser.consolidate_if_due()
        else:
            self.background.submit("journal", "consolidation", self.notebook.consolidate_if_due)

    def sync(self) -> None:
        if condenser := self._condenser:
            condenser.finish_idle()
            condenser.wait()
        self.searcher.sync()

    def close(self) -> None:
        self.background.wait()
        with self._lock:
            if self.has_heard_user:
                self.has_heard_user = False
                try:
                    self.searcher.finish_statements()
                except EverlogError as error:  # The next request does what is left.
                    report(self.store, f"The latest messages are stored, but not indexed yet. {error}")
            if self._condenser is not None:
                self._condenser.close()
                self._condenser = None
            if self._searcher is not None:
                self._searcher.close()
                self._searcher = None
            self.store.close()
