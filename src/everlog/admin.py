"""The `Memory` that everlog's own commands and servers open.

What it adds to `Memory` is not promised to other programs, so it can change. Its imports are late, to keep each
command's start quick.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from everlog import tools
from everlog.context import ending
from everlog.core.errors import BusyError, EverlogError
from everlog.core.records import Attachment, Json, Privacy, SessionSettings
from everlog.core.visibility import Reader
from everlog.log.events import Event
from everlog.log.session_log import SessionLog
from everlog.memory import Memory
from everlog.session import Session
from everlog.store import Location, Store

if TYPE_CHECKING:
    from everlog.browse.listing import VisibleSessions
    from everlog.browse.outline import SessionOutline
    from everlog.condense.spend import Spend
    from everlog.context.explain.replay import Replay
    from everlog.context.explain.session import SessionHistory
    from everlog.notes.notebook import Notebook
    from everlog.search.indexing.catch_up import Progress
    from everlog.search.query import Hit
    from everlog.search.searcher import Searcher
    from everlog.search.suggestions import Suggestion
    from everlog.upkeep.erasing.erasure import Receipt
    from everlog.upkeep.overview import Overview

Answer = tuple[str, list[Attachment]]
"""A tool's text, and the attachments that go with it."""


class AdminMemory(Memory):
    @classmethod
    def for_inspection(cls, store: Location, space: str | None, audience: Privacy) -> "AdminMemory":
        """Looking at a note through it does not count as using the note."""
        memory = cls(store, space, audience=audience)
        memory._space.leave_no_trace = True
        return memory

    @classmethod
    @contextmanager
    def for_replay(cls, store: Location = None) -> Iterator["AdminMemory"]:
        """With no model and no embedder, in `store` or else in a scratch folder."""
        with TemporaryDirectory() as scratch, cls(store or scratch, model="none", embedder="none") as memory:
            yield memory

    @property
    def store(self) -> Store:
        return self._space.store

    @property
    def notebook(self) -> "Notebook":
        return self._space.notebook

    @property
    def searcher(self) -> "Searcher":
        return self._space.searcher

    @property
    def reader(self) -> Reader:
        return self._reader()

    def session_id(self, typed: str) -> str:
        """The full id for a prefix. Raise `NotFoundError`, naming the candidates, unless there is exactly one."""
        return self._space.session_ids.resolve(typed, self.reader)

    def search_with_progress(self, query: str, progress: "Progress | None", **options: Any) -> "list[Hit]":
        """`search`, which tells `progress` of the indexing that it has to do first."""
        return self._space.search(
            query, self._reader(options.get("project"), options.get("agent")), progress, **options
        )

    def count_retired(self, query: str, **options: Any) -> int:
        return self._space.count_retired(query, self._reader(options.get("project"), options.get("agent")), **options)

    def session_label(self, session: str) -> str:
        return self._space.session_ids.label(session, self.reader)

    def ref_shortener(self, project: str | None, agent: str | None) -> Callable[[str], str]:
        return self._space.session_ids.shortener(self._reader(project, agent))

    def count_tokens(self, text: str) -> int:
        return self._space.count(text)

    def call_tool(
        self, name: str, arguments: Json | None, reader: Reader, budget: int, *, once: bool = False
    ) -> Answer:
        """`Session.call` for a caller that may have no session. With `once`, a write sent twice is made once."""
        call, attachments = tools.call_once if once else tools.call, list[Attachment]()
        return call(tools.Caller(self._space, reader, budget, attachments.append), name, arguments), attachments

    def call_in(self, session: Session, name: str, arguments: Json | str | None) -> str:
        """`Session.call` for a client that may send a write twice. A failure of the store is raised."""
        try:
            return tools.call_once(session._caller(name), name, arguments)
        except EverlogError as error:
            if self.has_failed(error):
                raise
            return tools.refusal(error)

    def has_failed(self, error: EverlogError) -> bool:
        """Whether the error is the store's and not the caller's. Those name the store, and so are for its operator."""
        return isinstance(error, BusyError) or self.store.home in str(error)

    def consolidate_if_due(self) -> None:
        if self._space.notebook.is_due():
            ending.catch_up(self._space)
        self._space.consolidate_if_due()

    def try_erase(
        self, text: str | None = None, *, everything: bool = False, dry_run: bool = False, **named: str | None
    ) -> "Receipt":
        """`erase`, but one that is not complete gives its receipt too."""
        return self._erase(text, everything=everything, dry_run=dry_run, **named)

    def overview(self) -> "Overview":
        from everlog.upkeep.overview import overview

        return overview(self._space, self.reader)

    def complete_catalog(self) -> None:
        from everlog.browse.catalog import complete_catalog

        complete_catalog(self._space)

    def record_suggestions(self, *, shown: "Iterable[Suggestion]" = ()) -> None:
        self._space.knowledge(self.reader).record_waiting(shown=shown)

    def learning_prompt(self, reader: Reader) -> str:
        from everlog.tools.learning import learning_prompt

        return learning_prompt(self._space, reader)

    def why_no_sessions(self, project: str | None) -> str:
        from everlog.browse.listing import why_none

        return why_none(self._space, self.reader, project)

    def outline(self, session: str, first: int = 1, last: int | None = None) -> "SessionOutline":
        from everlog.browse.outline import outline

        return outline(self._space, self.reader, session, first, last)

    @contextmanager
    def browsing(self) -> Iterator["VisibleSessions"]:
        from everlog.browse.catalog import Catalog
        from everlog.browse.listing import VisibleSessions

        with Catalog(self._space) as catalog:
            yield VisibleSessions(catalog, self.reader)

    def spend(self) -> "Spend":
        from everlog.condense.spend import spend_of

        return spend_of(self.store, self._space.settings.model)

    def check(self) -> list[str]:
        from everlog.upkeep.check import check

        return check(self._space)

    def skipped(self) -> list[str]:
        from everlog.upkeep.strays import skipped

        return skipped(self.store)

    def inspect(self, session: str) -> "SessionHistory":
        """A session's past requests. Raise `NotFoundError` unless this reader may see the session."""
        from everlog.context.explain.session import SessionHistory

        return SessionHistory.open(self._space, session, self.reader)

    def replay(self, settings: SessionSettings, events: Iterable[Event]) -> "Replay":
        """Play a recorded run into a new session."""
        from everlog.context.explain.replay import replay

        name = next(name for n in count(1) if not SessionLog(self.store, name := f"replay-{n}").head().seq)
        return replay(self._space, name, settings, events)
