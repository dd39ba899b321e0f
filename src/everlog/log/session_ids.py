"""Short forms of session ids, for whatever only reads. Whatever writes, erases or is stored uses the full id.

A short form is a prefix of the id. A subagent's id is `PARENT-agent-ID`, and both parts may be cut to a prefix.
"""

import re
import threading
from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import islice, takewhile
from os.path import commonprefix

from everlog.core.errors import NotFoundError
from everlog.core.refs import MessageRef, ObservationRef, check_name, parse_ref
from everlog.core.visibility import Reader
from everlog.log.session_log import SessionLog
from everlog.store import SESSIONS, Store

_SUBAGENT = "-agent-"
SHORTEST_LABEL = 8
_LONGEST_WHOLE_ID = 24
"""An id of up to this many characters is its own label, since a person probably chose it."""
_MOST_CANDIDATES = 8


class SessionIds:
    """The ids in one store. A session that a reader may not see has no effect on any answer to that reader."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._cursor: str | None = None
        self._by_age: dict[str, None] = {}
        self._sorted: list[str] = []

    def resolve(self, typed: str, reader: Reader, *, whole: bool = False) -> str:
        """The one id that `typed` stands for. Otherwise raise `NotFoundError`, naming the candidates.

        The sessions that count are those whose messages the reader may see, or with `whole`, those that it may open.
        """
        if self._is_visible(check_name(typed, "session id"), reader, whole):
            return typed
        latest = self._catch_up()
        found = list(islice(self._matches(typed, reader, whole), _MOST_CANDIDATES + 1))
        if len(found) == 1:
            return found[0]
        if found:
            raise NotFoundError(f"More than one session begins with {typed!r}. Name one of: {_listed(found)}.")
        if ref := re.fullmatch(r"(.+)#\d+(?:-\d+)?", typed):  # A ref was pasted whole.
            return self.resolve(ref[1], reader, whole=whole)
        nearest = sorted(latest, key=lambda id: -len(commonprefix([id.lower(), typed.lower()])))  # noqa: RUF071
        found = list(islice((id for id in nearest if self._is_visible(id, reader, whole)), _MOST_CANDIDATES + 1))
        remedy = f"Name one of: {_listed(found)}." if found else "There are none to read yet."
        raise NotFoundError(f"There is no session {typed!r}. {remedy}")

    def label(self, session: str, reader: Reader) -> str:
        """The shortest form of the id that `resolve` turns back into it, for this reader and for now."""
        if labels := short_labels(session):
            self._catch_up()
        unique = (short for short in labels if list(islice(self._matches(short, reader, False), 2)) == [session])
        return next(unique, session)

    def shortener(self, reader: Reader) -> Callable[[str], str]:
        """A function that gives a ref with its session's label in place of the id. It is for one answer."""
        label = cache(partial(self.label, reader=reader))

        def shorten(ref: str) -> str:
            parsed = parse_ref(ref)
            if isinstance(parsed, MessageRef | ObservationRef):
                return str(replace(parsed, session=label(parsed.session)))
            return ref

        return shorten

    def _matches(self, typed: str, reader: Reader, whole: bool) -> Iterator[str]:
        """The visible ids that `typed` is short for, leaving out the subagents of one that matches itself."""
        ids, starts, found = self._sorted, typed.split(_SUBAGENT), set[str]()
        onward = islice(ids, bisect_left(ids, starts[0]), None)
        for id in takewhile(lambda id: id.startswith(starts[0]), onward):
            parts = id.split(_SUBAGENT)
            fits = id.startswith(typed) or (len(parts) >= len(starts) and all(map(str.startswith, parts, starts)))
            ancestors = (_SUBAGENT.join(parts[:depth]) for depth in range(1, len(parts)))
            if fits and found.isdisjoint(ancestors) and self._is_visible(id, reader, whole):
                found.add(id)
                yield id

    def _is_visible(self, session: str, reader: Reader, whole: bool) -> bool:
        settings = SessionLog(self._store, session).settings()
        if settings is None:
            return session == reader.session
        return reader.may_open(session, settings) if whole else reader.may_see(settings.privacy, session=session)

    def _catch_up(self) -> Iterator[str]:
        """Take in the sessions that are new, and return every id, newest first."""
        with self._lock:
            changes = self._store.changes(self._cursor)
            written = dict.fromkeys(log.removeprefix(SESSIONS) for log in changes.logs if log.startswith(SESSIONS))
            self._cursor = changes.cursor
            if changes.complete or not written.keys() <= self._by_age.keys():
                self._by_age = written if changes.complete else self._by_age | written
                self._sorted = sorted(self._by_age)
            return reversed(self._by_age)


def short_labels(session: str) -> list[str]:
    """Every short form that `SessionIds.label` could give, shortest first. Each begins with the same characters."""
    lengths = range(SHORTEST_LABEL, len(session)) if len(session) > _LONGEST_WHOLE_ID else ()
    return [_SUBAGENT.join(part[:length] for part in session.split(_SUBAGENT)).rstrip() for length in lengths]


def _listed(ids: list[str]) -> str:
    return ", ".join(ids[:_MOST_CANDIDATES]) + " and others" * (len(ids) > _MOST_CANDIDATES)
