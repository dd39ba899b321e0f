"""Lists the sessions that a reader may see."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import islice

from everlog.browse.catalog import Catalog
from everlog.core.errors import EverlogError, NotFoundError
from everlog.core.escaping import one_line
from everlog.core.records import FormatName
from everlog.core.visibility import Reader
from everlog.search.query import Query
from everlog.space import Space

_MOST_PROJECTS = 20
_FEW_EVENTS = 1_000


@dataclass(frozen=True, slots=True, kw_only=True)
class SessionSummary:
    """One session in a list. Secrets in it are masked."""

    id: str
    title: str | None
    """The application's or the host's title, or else the start of the first prompt."""
    metadata: dict[str, str]
    project: str | None
    branch: str | None
    """The last git branch that the host recorded."""
    folder: str | None
    """The folder in which the host was started."""
    started: datetime
    last_at: datetime
    messages: int
    files: tuple[str, ...]
    """The files that its tools and its subagents' tools changed, as the calls named them, earliest first."""
    subagents: tuple[str, ...]
    agent: str | None
    format: FormatName
    window: int
    imported_from: str | None

    def listed(self, paths: Sequence[str], most: int) -> str:
        """A line with the first of these paths. Those in the session's folder come first, and relative to it."""
        names = sorted((_relative(path, self.folder) for path in paths), key=posixpath.isabs)
        return ", ".join(names[:most]) + f" and {len(names) - most:,} more" * (len(names) > most)


class VisibleSessions:
    """The part of a catalog that one reader may see."""

    def __init__(self, catalog: Catalog, reader: Reader) -> None:
        self._catalog = catalog
        self.entries = {
            id: entry for id, entry in catalog.entries.items() if entry.seq and reader.may_open(id, entry.settings)
        }
        times = {id: entry.last_at for id, entry in self.entries.items() if entry.last_at}
        self.newest_first = sorted(times, key=times.__getitem__)[::-1]
        """Leaves out the sessions that are empty or wholly erased."""
        self._subagents: dict[str | None, list[str]] = defaultdict(list)
        for id in reversed(self.newest_first):
            parent = self.entries[id].settings.parent
            self._subagents[parent if parent in times and parent != id else None].append(id)

    @property
    def top_level(self) -> list[str]:
        """Newest first, without the subagents whose parent is listed."""
        return self._subagents[None][::-1]

    @property
    def projects(self) -> list[str]:
        """The most recent first."""
        return list(dict.fromkeys(filter(None, (self.entries[id].settings.project for id in self.newest_first))))

    def named(self, part: str) -> list[str]:
        """Newest first, the sessions and subagents with `part` in their id, title, branch or parent's id."""

        def names(id: str) -> Iterator[str | None]:
            yield from (id, self.entries[id].settings.parent)
            yield from (self.title(id), self._catalog.contents(id).details.get("branch"))

        return [id for id in self.newest_first if any(part.casefold() in (n or "").casefold() for n in names(id))]

    def title(self, id: str) -> str | None:
        return self._catalog.contents(id).title if id in self.entries else None

    def is_summarised(self, id: str) -> bool:
        """Whether `summary` has something to give, and need not read much of the log for it."""
        entry = self.entries.get(id)
        return bool(entry and entry.started and entry.last_at and entry.seq - entry.contents.seq <= _FEW_EVENTS)

    def summary(self, id: str) -> SessionSummary:
        entry = self.entries.get(id)
        if not (entry and entry.started and entry.last_at):
            raise NotFoundError(f"The session {id} has no messages, or all are erased or rewound. Name another.")
        settings, contents, family = entry.settings, self._catalog.contents(id), [id]
        for member in family:  # It grows as it is walked. Only a circle of parents could lead back to `id`.
            family += (child for child in self._subagents[member] if child != id)
        return SessionSummary(
            id=id,
            title=contents.title,
            metadata=contents.metadata,
            project=settings.project,
            branch=contents.details.get("branch"),
            folder=contents.details.get("folder"),
            started=entry.started,
            last_at=entry.last_at,
            messages=entry.messages,
            files=tuple(dict.fromkeys(path for member in family for path in self._catalog.contents(member).files)),
            subagents=tuple(family[1:]),
            agent=settings.agent,
            format=settings.format,
            window=settings.window,
            imported_from=settings.imported_from,
        )

    def matching(self, query: Query, file: str | None = None, name: str | None = None) -> Iterator[str]:
        """The top-level sessions, or those `named` so, of the query's project, agent and period that changed `file`."""
        for id in self.named(name) if name else self.top_level:
            entry, settings = self.entries[id], self.entries[id].settings
            is_in_scope = query.project in (None, settings.project) and query.agent in (None, settings.agent)
            is_too_early = query.since and entry.last_at and entry.last_at < query.since
            is_too_late = query.until and entry.started and entry.started > query.until
            if is_in_scope and not (is_too_early or is_too_late) and (not file or _has_changed(self.summary(id), file)):
                yield id


def list_sessions(space: Space, reader: Reader, file: object = None, **filters: object) -> list[SessionSummary]:
    """Newest first. `filters` are a search's `project`, `agent`, `since`, `until` and `limit`."""
    query = Query.of("", **filters)
    if file is not None and not (isinstance(file, str | os.PathLike) and str(file).strip()):
        raise EverlogError(f"`file` is {file!r:.60}. Pass a file's name or path.")
    with Catalog(space) as catalog:
        sessions = VisibleSessions(catalog, reader)
        found = map(sessions.summary, sessions.matching(query, None if file is None else str(file)))
        return list(islice(found, min(query.limit, len(sessions.entries))))


def why_none(space: Space, reader: Reader, project: object) -> str:
    """For an empty list. A project that has no sessions was probably mistyped."""
    with Catalog(space) as catalog:
        projects = VisibleSessions(catalog, reader).projects
    if project is None or project in projects or not projects:
        return "No session fits. Try a wider period, or no filter."
    named = one_line(", ".join(projects[:_MOST_PROJECTS]), 1_000) + " and others" * (len(projects) > _MOST_PROJECTS)
    return f"No session fits, as none is in that project. Name one of: {named}."


def _has_changed(session: SessionSummary, typed: str) -> bool:
    """`typed` may be the end of a changed file's path or of its folder's, or its whole path in another checkout."""
    typed = os.path.expanduser(typed.strip())
    wanted = _plain(os.path.abspath(typed) if _plain(typed).startswith("../") else typed).casefold()
    is_in_project = not session.project or f"/{session.project.partition('@')[0].casefold()}/" in f"/{wanted}"
    for path in session.files:
        whole = _plain(posixpath.join(session.folder or "", path)).casefold()
        inside = _relative(path, session.folder).casefold()
        if f"/{wanted}/" in f"/{whole}/" or (is_in_project and wanted.endswith(f"/{inside}")):
            return True
    return False


def _relative(path: str, folder: str | None) -> str:
    return _plain(path).removeprefix(f"{_plain(folder)}/" if folder else "")


def _plain(path: str) -> str:
    return posixpath.normpath(path.replace("\\", "/"))
