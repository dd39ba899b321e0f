"""Finds the session that a request belongs to.

A request that does not go on from any session, or whose session is busy with another request, gets a new one. That
costs a second copy of its history at worst, where a wrong guess would mix two conversations.
"""

import re
import secrets
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import groupby, islice, pairwise, tee
from operator import attrgetter
from typing import TypeVar

from everlog.admin import AdminMemory
from everlog.core.records import ERASED, Json, Origin
from everlog.core.refs import check_name
from everlog.formats.content import blocks, mapping, string
from everlog.log.events import Message
from everlog.log.session_log import SessionLog
from everlog.server.proxy.conversation import (
    ClientHistory,
    ComparedItem,
    Conversation,
    Gist,
    Match,
    gist_of,
    items_of,
    reply_ids,
)
from everlog.store import SESSIONS

Said = TypeVar("Said", Gist, ComparedItem)

_UNNAMED = "chat"
_GENERATED_ID = re.compile(rf"{SESSIONS}(({_UNNAMED}|.+-side)-[0-9a-f]{{12}})")
_WARM, _FINDABLE = 32, 5_000
"""How many sessions are kept in memory, and how many can be found by their history. Both are the latest."""
_MOST_TRIED = 100
"""How many sessions that end alike are compared in full for one request."""
_KEY_ITEMS = 3


@dataclass(frozen=True, slots=True)
class SessionHint:
    """What a request says of its session."""

    session: str | None = None
    parent: str | None = None
    prompter: Origin | None = "user"
    """Who writes in the user's role. None for a coding client, which puts notices of its own there."""
    has_tools: bool = True

    @classmethod
    def of(cls, headers: Mapping[str, str], body: Json) -> "SessionHint":
        """A coding client's id gets a suffix, since its hooks and its imported transcript use the bare one."""
        if (given := headers.get("x-everlog-session")) is not None:
            with suppress(UnicodeError):  # A client sends either UTF-8 or Latin-1.
                given = given.encode("latin-1").decode()
            return cls(check_name(given, "header X-Everlog-Session"))
        if id := headers.get("x-claude-code-session-id") or headers.get("session-id") or headers.get("session_id"):
            agent = headers.get("x-claude-code-agent-id") or headers.get("thread-id") or headers.get("thread_id")
            if agent and agent != id:
                return cls(f"{id}-proxy-agent-{agent}", f"{id}-proxy", "agent")
            in_history = (item.get("type") == "additional_tools" for item in blocks(body.get("input")))
            return cls(f"{id}-proxy", None, None, has_tools=bool(body.get("tools")) or any(in_history))
        held = body.get("conversation")
        return cls(string(held) or string(mapping(held).get("id")) or None)

    @property
    def is_coding_client(self) -> bool:
        return self.prompter != "user"


class Sessions:
    """The conversations of one space. Safe to share between threads."""

    def __init__(self, memory: AdminMemory) -> None:
        self.memory = memory
        self._warm: dict[str, Conversation] = {}
        """The one that was used last is last."""
        self._lock = threading.Lock()
        self._busy: set[str] = set()
        self._cursor: str | None = None
        self._keys: dict[str, tuple[str, list[tuple[int, bool]]]] = {}
        """By session, oldest first: its log's stamp, and the keys that it is found by."""

    @contextmanager
    def claimed(self, hint: SessionHint, history: ClientHistory) -> Iterator[Conversation]:
        """The conversation for a request, which no other request gets meanwhile."""
        family = f"{hint.session}-side" if hint.session else _UNNAMED
        with self._lock:
            found = self._named(hint, history) or self._by_history(family, history)
            found = found or self._open(f"{family}-{secrets.token_hex(6)}")
            self._busy.add(found.session.id)
        try:
            yield found
        finally:
            self._busy.discard(found.session.id)

    def _open(self, id: str) -> Conversation:
        found = self._warm[id] = self._warm.pop(id) if id in self._warm else Conversation(self.memory.session(id))
        if len(self._warm) > _WARM:
            del self._warm[next(iter(self._warm))]
        return found

    def _named(self, hint: SessionHint, history: ClientHistory) -> Conversation | None:
        """A coding client that keeps little of its history has compacted it, and a rewind would hide the rest.

        It also asks for a title under the session's id, with no tools, and that may be the first request to arrive.
        """
        if hint.session is None or hint.session in self._busy:
            return None
        match = (named := self._open(hint.session)).match(history)
        if not match.logged:
            return named if hint.has_tools or not hint.is_coding_client else None
        is_compacted = hint.is_coding_client and len(match.abandoned) > match.kept
        is_same_api = named.session._settings.format == history.format.NAME
        return named if match.is_related and is_same_api and not is_compacted else None

    def _by_history(self, family: str, history: ClientHistory) -> Conversation | None:
        """A session that the history continues, or else one whose last step it takes back.

        A history that is only the end of a session has to be the end of just one.
        """
        self._catch_up()
        kind = family, history.format.NAME, self.memory.reader.audience
        items = _last_items(reversed(history.messages))
        keys = [_key(kind, items[:end]) for end in range(len(items), 0, -1)]
        keys += [hash((kind, ERASED))] * any(item.by_model for item in items)
        ranks = {key: rank for rank, key in enumerate([hash((kind, history.follows))] if history.follows else keys)}
        found = [
            (goes_back, ranks[key], -age, id)
            for age, (id, (_, keys_of_log)) in enumerate(self._keys.items())
            for key, goes_back in keys_of_log
            if key in ranks and id not in self._busy
        ]
        ends_of: set[str] = set()
        for goes_back, _, _, id in sorted(found)[:_MOST_TRIED]:
            conversation = self._open(id)
            if _continues(conversation, match := conversation.match(history), history, may_rewind=goes_back):
                if history.follows or not match.is_trimmed:
                    return conversation
                ends_of.add(id)
        return self._open(ends_of.pop()) if len(ends_of) == 1 else None

    def _catch_up(self) -> None:
        """The keys come from the logs, so they are also right after a restart, and for another copy of the proxy."""
        changes = self.memory.store.changes(self._cursor)
        changed = [(found, stamp) for log, stamp in changes.logs.items() if (found := _GENERATED_ID.fullmatch(log))]
        for found, stamp in changed[-_FINDABLE:]:
            id, family = found.groups()
            if self._keys.get(id, ("",))[0] != stamp:
                self._keys.pop(id, None)
                self._keys[id] = stamp, self._keys_of(id, family)
        for id in list(self._keys)[:-_FINDABLE] if len(self._keys) > _FINDABLE else ():
            del self._keys[id]
        self._cursor = changes.cursor

    def _keys_of(self, id: str, family: str) -> list[tuple[int, bool]]:
        """Hashes of how a session ends, each with whether a history that ends so takes the last step back.

        The client still has the words that an erase took from there, so any history with a reply may be that one.
        """
        warm = None if id in self._busy else self._warm.get(id)  # A busy one may hold its lock for a long compaction.
        log = warm.session._log if warm else SessionLog(self.memory.store, id)
        if (settings := log.settings()) is None:
            return []
        kind = family, settings.format, settings.audience
        if warm:
            live, items = warm.logged()
            latest, items = live[::-1], _last_steps(reversed(items))
        else:
            read, kept = tee(event for event in log.live_back() if isinstance(event, Message))
            items = _last_items(read)
            latest = list(islice(kept, items[-1].end if items else 0))
        replies = (event for event in latest if event.origin == "agent")
        if (reply := next(replies, None)) is None:
            return [(_key(kind, items), False)]
        is_erased = any(item.text is None or ERASED in item.text for item in items)
        keys = [hash((kind, ERASED)) if is_erased else _key(kind, items), hash((kind, reply_ids(reply)[0]))]
        before = max((at + 1 for at, (a, b) in enumerate(pairwise(items)) if a.by_model != b.by_model), default=0)
        may_go_back = any(item.by_model for item in items[:before])
        return [(key, False) for key in keys] + [(_key(kind, items[:before]), True)] * may_go_back


def _continues(conversation: Conversation, match: Match, history: ClientHistory, *, may_rewind: bool) -> bool:
    """Whether the history belongs to this conversation.

    Many conversations open alike, with a greeting or examples. So a history may rewind one only if it holds a reply
    that came through the proxy.
    """
    if history.follows:
        return match.is_related and match.kept > 0 and not any(item.by_model for item in match.abandoned)
    kept = match.logged[match.kept - match.known : match.kept]
    if not any(item.text for item in kept):
        return False
    if not match.abandoned:
        return True
    is_one_step = len({item.by_model for item in match.abandoned}) == 1
    return may_rewind and is_one_step and any(event.source for event in conversation.logged()[0][: kept[-1].end])


def _key(kind: object, items: list[ComparedItem]) -> int:
    return hash((kind, *(item.text for item in items[-_KEY_ITEMS:])))


def _last_items(newest_first: Iterable[Json | Message]) -> list[ComparedItem]:
    return items_of(_last_steps(map(gist_of, newest_first)))


def _last_steps(newest_first: Iterable[Said]) -> list[Said]:
    """Oldest first, and enough for the key of each of the last few steps."""
    steps = islice(groupby(newest_first, attrgetter("by_model")), 2 * _KEY_ITEMS + 1)
    return [each for _, step in steps for each in step][::-1]
