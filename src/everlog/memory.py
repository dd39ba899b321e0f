"""The object that a program opens."""

import os
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self
from weakref import WeakValueDictionary

from everlog.context import ending
from everlog.core.errors import EverlogError, NotFoundError, check_flag
from everlog.core.records import EntryKind, Excerpt, FormatName, Privacy, Role
from everlog.core.refs import check_name
from everlog.core.times import utc
from everlog.core.visibility import Reader, check_level
from everlog.log.labels import details_of
from everlog.models import Chat, Embed, tokens
from everlog.search.fetch import paged
from everlog.session import OnPressure, Session, tool_names
from everlog.space import Space
from everlog.store import open_store

if TYPE_CHECKING:
    from everlog.browse.listing import SessionSummary
    from everlog.context.pressure import PressureAlerts
    from everlog.notes.note import Change, LinkKind, Note, NoteKind, Report
    from everlog.search.knowledge import Statement
    from everlog.search.query import Hit
    from everlog.search.suggestions import Suggestion
    from everlog.upkeep.archive.exporting import Export
    from everlog.upkeep.erasing.erasure import Receipt

_WARM_SESSIONS = 64


class Memory:
    """A store, seen by one audience. Safe to share between threads."""

    def __init__(
        self,
        store: str | os.PathLike[str] | None = None,
        space: str | None = None,
        model: str | Chat | None = None,
        *,
        audience: Privacy = "private",
        embedder: str | Embed | None = None,
        count_tokens: Callable[[str], int] = tokens.count,
    ) -> None:
        if not isinstance(store, str | os.PathLike | None):
            raise EverlogError(
                f"A store is not a {type(store).__name__}. Pass a folder's path, or a postgresql:// URL."
            )
        if not callable(count_tokens):
            raise EverlogError("`count_tokens` is not a function. Pass one from a text to its number of tokens.")
        if callable(model) or callable(embedder):
            from everlog.models.awaiting import blocking  # Imported late: asyncio is slow to load.

            model, embedder = blocking(model), blocking(embedder)
        self._audience = check_level(audience, "audience")
        self._space = Space(open_store(store, space), model=model, embedder=embedder, count=count_tokens)
        self._lock = threading.Lock()
        self._sessions: WeakValueDictionary[str, Session] = WeakValueDictionary()
        self._warm: deque[Session] = deque(maxlen=_WARM_SESSIONS)
        """The latest sessions stay in memory, so that opening one again does not read its window again."""
        self._alerts: dict[str, PressureAlerts] = {}
        """By session id. They outlive the `Session` objects, which come and go."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Write the journal and stop background work, giving a model five seconds. All that was added is on disk."""
        ending.finish(self._space)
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
        title: str | None = None,
        metadata: Mapping[str, str] | None = None,
        tools: Sequence[str] | None = None,
        result_tokens: int | None = None,
        warn_when_full: bool | None = None,
    ) -> Session:
        """Open a session, new or old. Whatever is not given stays as it was stored."""
        if on_pressure is not None and not callable(on_pressure):
            raise EverlogError("`on_pressure` is not a function. Pass one that takes a level and a status.")
        with self._lock:
            session = self._sessions.get(id) if isinstance(id, str) else None
            if session is None:
                session = self._sessions[id] = Session(self._space, id, self._audience)
                self._warm.append(session)
        session._configure(
            details_of(title, metadata),
            format=format,
            window=window,
            reserve=reserve,
            project=project,
            agent=agent,
            audience=audience,
            keep_thinking=keep_thinking,
            recall=recall,
            tools=None if tools is None else tool_names(tools),
            result_tokens=result_tokens,
            warn_when_full=warn_when_full,
        )
        if on_pressure:
            from everlog.context.pressure import PressureAlerts

            self._alerts.setdefault(id, PressureAlerts(on_pressure)).callback = on_pressure
        session._alerts = self._alerts.get(id)
        return session

    def get(
        self, ref: str, *, offset: int = 0, budget: int | None = None, around: int = 0, agent: str | None = None
    ) -> Excerpt:
        """The stored text of a ref: all of it, or `budget` tokens from character `offset`. `around` adds neighbours."""
        whole = self._space.get(ref, self._reader(agent=agent), around=around)
        return paged(whole, offset, budget, self._space.count)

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
        reader = self._reader(project, agent)
        if session is not None:
            with suppress(NotFoundError):  # A program may search a session that has yet to begin.
                session = self._space.session_ids.resolve(session, reader)
        return self._space.search(
            query,
            reader,
            limit=limit,
            budget=budget,
            exact=exact,
            as_of=as_of,
            session=session,
            project=project,
            agent=agent,
            role=role,
            kind=kind,
            since=since,
            until=until,
            archived=archived,
            recency=recency,
            diversity=diversity,
        )

    def sessions(
        self,
        project: str | None = None,
        agent: str | None = None,
        since: datetime | str | None = None,
        until: datetime | str | None = None,
        file: str | os.PathLike[str] | None = None,
        limit: int = 20,
    ) -> "list[SessionSummary]":
        """Past sessions, newest first. `file` keeps those that changed it. A subagent counts for its parent."""
        from everlog.browse.listing import list_sessions

        filters = {"project": project, "agent": agent, "since": since, "until": until, "limit": limit}
        return list_sessions(self._space, self._reader(project, agent), file, **filters)

    def remember(
        self,
        text: str,
        key: str | None = None,
        why: str | None = None,
        pin: bool = False,
        privacy: Privacy = "private",
        at: datetime | str | None = None,
        *,
        project: str | None = None,
        agent: str | None = None,
        kind: "NoteKind | None" = None,
        tags: Sequence[str] = (),
        links: "Mapping[LinkKind, str | Sequence[str]] | None" = None,
        replaces: str | None = None,
        source: str | None = None,
    ) -> "Note":
        """Write a note. It supersedes the one with the same `key`, or the one that it `replaces`."""
        return self._space.notebook.remember(
            text,
            self._reader(project, agent),
            author="user",
            key=key,
            why=why,
            pin=pin,
            privacy=privacy,
            at=at,
            kind=kind,
            tags=tags,
            links=links,
            replaces=replaces,
            source=source,
        )

    def forget(self, ref: str, *, agent: str | None = None) -> "Note":
        """Move a note to the archive. `restore` brings it back."""
        return self._space.notebook.forget(ref, self._reader(agent=agent), author="user")

    def restore(self, ref: str, *, agent: str | None = None) -> "Note | Change":
        """Undo a `forget`, a replacement, or anything that `consolidate` retired."""
        return self._space.notebook.restore(ref, self._reader(agent=agent), author="user")

    def erase(
        self,
        text: str | None = None,
        *,
        ref: str | None = None,
        session: str | None = None,
        everything: bool = False,
        dry_run: bool = False,
    ) -> "Receipt":
        """Destroy a text, a record, a session or the whole space, and all that was derived from it, for good."""
        receipt = self._erase(text, ref=ref, session=session, everything=everything, dry_run=dry_run)
        if receipt.remaining and not dry_run:
            raise EverlogError(f"The erase is not complete. {' '.join(receipt.remaining)}")
        return receipt

    def export(self, path: str | os.PathLike[str]) -> "Export":
        """Write all that this audience may see to one ZIP file. Unless it is `local`, secrets are masked."""
        from everlog.upkeep.archive.exporting import export

        if not isinstance(path, str | os.PathLike):
            raise EverlogError(f"`path` is {path!r:.60}. Pass a file's path, such as memory.zip.")
        return export(self._space.store, self._reader(), Path(path).expanduser())

    def spaces(self) -> list[str]:
        """The names of all the store's tenants. This is for an operator: do not show it to one of them."""
        return self._space.store.spaces()

    def notes(self, *, project: str | None = None, agent: str | None = None, archived: bool = False) -> "list[Note]":
        """The current notes, the strongest first. `archived` adds those that no longer are."""
        return self._space.notebook.notes(self._reader(project, agent), archived=archived)

    def about(self, project: str | None = None, limit: int = 50) -> "list[Statement]":
        """The most lasting things that the user has said, oldest first. With a `project`, none of another project."""
        if type(limit) is not int or limit < 1:
            raise EverlogError(f"`limit` is {limit!r}. Pass a whole number, 1 or more.")
        found = self._space.knowledge(self._reader(project)).statements(limit, everywhere=project is None)
        return sorted(found, key=lambda statement: statement.at)

    def suggestions(self, project: str | None = None) -> "list[Suggestion]":
        """What looks worth a note, best first: instructions and mistakes that recur, and commands that work."""
        return self._space.knowledge(self._reader(project)).suggestions()

    def accept(self, id: str, text: str | None = None, *, project: str | None = None) -> "Note":
        """Make a note of one of `suggestions(project)`, in its own words or as `text`."""
        knowledge = self._space.knowledge(self._reader(project))
        found = knowledge.suggestion(id)
        source = next((ref for ref in found.refs if "#" in ref), None)
        kind: NoteKind | None = "lesson" if found.kind == "mistake" else None
        note = self.remember(found.text if text is None else text, project=found.project, source=source, kind=kind)
        with suppress(NotFoundError):  # The note covers it already.
            knowledge.dismiss(id)
        return note

    def dismiss(self, id: str, *, project: str | None = None) -> None:
        """Never bring up this statement, or this one of `suggestions(project)`, again. Search still finds the words."""
        self._space.knowledge(self._reader(project)).dismiss(id)

    def history(self, ref: str, *, agent: str | None = None) -> "list[Change]":
        """What happened to a file, or to a note and those before and after it, oldest first."""
        return self._space.notebook.history(ref, self._reader(agent=agent))

    def state(self, name: str) -> Any:
        """The JSON value in state/NAME.json."""
        return self._space.notebook.state(name, self._reader())

    def resume(self, budget: int = 2000, *, project: str | None = None, agent: str | None = None) -> str:
        """The handoff for a new session, within `budget` tokens unless the pinned notes alone need more."""
        from everlog.browse.handoff import handoff

        return handoff(self._space, self._reader(project, agent), budget)

    def consolidate(self, now: datetime | str | None = None, *, dry_run: bool = False) -> "Report":
        """Merge, retire and archive what is due at `now`."""
        if not dry_run:
            ending.catch_up(self._space)
            ending.finish(self._space)
        return self._space.consolidate(self._reader(), now=None if now is None else utc(now), dry_run=dry_run)

    def sync(self) -> None:
        """Return once the journal, the model's background work and the index, vectors included, have caught up."""
        from everlog.browse.catalog import complete_catalog

        ending.finish(self._space)
        self._space.sync()
        complete_catalog(self._space)

    def _erase(self, text: str | None, *, everything: bool, dry_run: bool, **named: str | None) -> "Receipt":
        from everlog.upkeep.erasing.erasure import erase
        from everlog.upkeep.erasing.everything import erase_everything

        if not check_flag(everything, "everything"):
            return erase(self._space, self._reader(), text, dry_run=dry_run, **named)
        if any(each is not None for each in (text, *named.values())):
            raise EverlogError("`everything` is the whole space. Leave out the text, ref and session, or leave it out.")
        return erase_everything(self._space, self._reader(), dry_run=dry_run)

    def _reader(self, project: str | None = None, agent: str | None = None) -> Reader:
        project = None if project is None else check_name(project, "project")
        return Reader(self._audience, project=project, agent=None if agent is None else check_name(agent, "agent"))
