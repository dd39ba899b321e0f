"""The object that a program opens."""

import os
import threading
from collections import deque
from collections.abc import Callable
from datetime import datetime
from typing import TYPE_CHECKING, Self
from weakref import WeakValueDictionary

from everlog.fetch import fetch, paged
from everlog.models import tokens
from everlog.privacy import Reader, check_level
from everlog.records import EntryKind, Excerpt, FormatName, Privacy, Role, utc
from everlog.session import OnPressure, Session
from everlog.space import Embed, Space
from everlog.store import open_store

if TYPE_CHECKING:
    from everlog.search import Hit

_WARM_SESSIONS = 64
_PAGE_CHARACTERS = 20_000


class Memory:
    """A store, seen by one audience. Safe to share between threads."""

    def __init__(
        self,
        store: str | os.PathLike[str] | None = None,
        space: str | None = None,
        *,
        audience: Privacy = "private",
        embedder: str | Embed | None = None,
        count_tokens: Callable[[str], int] = tokens.count,
    ) -> None:
        self._audience = check_level(audience, "audience")
        self._space = Space(open_store(store, space), embedder=embedder, count=count_tokens)
        self._lock = threading.Lock()
        self._sessions: WeakValueDictionary[str, Session] = WeakValueDictionary()
        self._warm: deque[Session] = deque(maxlen=_WARM_SESSIONS)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop background work and release the index. Everything added is already on disk."""
        self._space.close()

    def session(
        self,
        id: str,
        *,
        format: FormatName | None = None,
        window: int | None = None,
        reserve: int | None = None,
        project: str | None = None,
        agent: str | None = None,
        audience: Privacy | None = None,
        keep_thinking: bool | None = None,
        recall: bool | None = None,
        on_pressure: OnPressure | None = None,
    ) -> Session:
        """Open a session, new or old. Whatever is not given stays as it was stored."""
        with self._lock:
            session = self._sessions.get(id) if isinstance(id, str) else None
            if session is None:
                session = self._sessions[id] = Session(self._space, id, self._audience)
                self._warm.append(session)
        session._configure(
            on_pressure,
            format=format,
            window=window,
            reserve=reserve,
            project=project,
            agent=agent,
            audience=audience,
            keep_thinking=keep_thinking,
            recall=recall,
        )
        return session

    def get(self, ref: str, *, page: int | None = None, around: int = 0) -> Excerpt:
        """The stored text of a ref: all of it, or one `page`. `around` adds a message's neighbours."""
        excerpt = fetch(self._space, ref, Reader(self._audience), around=around)
        return excerpt if page is None else paged(excerpt, page, _PAGE_CHARACTERS)

    def search(
        self,
        query: str,
        limit: int = 10,
        budget: int = 2000,
        exact: bool = False,
        as_of: datetime | str | None = None,
        *,
        session: str | None = None,
        project: str | None = None,
        agent: str | None = None,
        role: Role | None = None,
        kind: EntryKind | None = None,
        since: datetime | str | None = None,
        until: datetime | str | None = None,
        archived: bool = False,
        recency: float | None = None,
        diversity: float | None = None,
    ) -> "list[Hit]":
        """The stored passages that bear on `query`, best first, within `budget` tokens."""
        from everlog.search import Query

        asked = Query(
            text=query,
            limit=limit,
            budget=budget,
            exact=exact,
            as_of=None if as_of is None else utc(as_of),
            session=session,
            project=project,
            agent=agent,
            role=role,
            kind=kind,
            since=None if since is None else utc(since),
            until=None if until is None else utc(until),
            archived=archived,
            recency=recency,
            diversity=diversity,
        )
        return self._space.searcher.search(asked, Reader(self._audience, project=project, agent=agent))

    def sync(self) -> None:
        """Return once the index, vectors included, has caught up."""
        self._space.searcher.sync()
