"""Keeps one session's log in step with the history that a client sends again at each call.

A client does not send a reply back as it came. It drops reasoning and ids, joins texts, and moves cache marks, and it
never saw the calls to the memory tools. So the two sides are compared by what was said, and the log's form is sent.
"""

import hashlib
import json
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

from everlog import formats
from everlog.core.errors import ConflictError
from everlog.core.records import Head, Json, Origin
from everlog.formats import Format
from everlog.formats.attachments import has_attachment
from everlog.log.events import Event, Message, Rewind
from everlog.log.speakers import host_origin, new_message
from everlog.log.sync import HistoryItem, LiveMessages, shared_prefix
from everlog.server.proxy.limits import Limits
from everlog.session import Session

OFFERED_TOOLS = ("memory_search", "memory_get")
"""The memory tools that the proxy adds to a request, and answers itself."""
UNSEEN = "proxy:unseen"
"""The source id of a logged message that the client never got. An erase leaves a message's source id."""
RELAYED = "proxy:relayed"
"""The source id of a reply that the provider gave no id. A message that a client's history brought has none."""

_ATTACHMENT_KEYS = ("data", "url", "image_url", "file_data", "file_id", "file_url")


@dataclass(frozen=True, slots=True, kw_only=True)
class ClientHistory:
    """What a request brings, without its opening system messages."""

    format: Format
    messages: list[Json]
    follows: str | None = None
    """If the provider holds what came before: the id of the reply that these follow, or empty for the latest."""


class Gist(NamedTuple):
    """What one message says."""

    by_model: bool
    text: str | None
    """None if it was erased."""
    calls: tuple[tuple[str, str], ...] = ()
    """For each call, its tool's name and the whole call as JSON."""
    is_unseen: bool = False


class ComparedItem(NamedTuple):
    """What is compared: one message of the client's, or all that the model said between two of those."""

    by_model: bool
    text: str | None
    end: int
    """How many messages there are, up to its last."""


class Match(NamedTuple):
    logged: list[ComparedItem]
    sent: list[ComparedItem]
    kept: int
    """How many of the logged items stay."""
    known: int
    """How many of the sent items are among those."""
    is_related: bool

    @property
    def is_trimmed(self) -> bool:
        """Whether the history begins later than the log does."""
        return self.kept > self.known

    @property
    def abandoned(self) -> list[ComparedItem]:
        return self.logged[self.kept :]


class Conversation:
    """For one request at a time, except for `logged` and `match`."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self._live = LiveMessages(session._log)
        self._logged, self._sent = _ItemCache(), _ItemCache()
        self._latest: tuple[Head, list[Message], list[ComparedItem]] = Head(), [], []
        self.limits = Limits()
        self._messages = 0
        """How many the log had after the last write."""

    def logged(self) -> tuple[list[Message], list[ComparedItem]]:
        """The live messages, and their items."""
        with self.session._locked():
            if (head := self.session._log.head()) != self._latest[0]:
                self._latest = head, (live := self._live.read()), self._logged.items(live)
            return self._latest[1:]

    def match(self, history: ClientHistory) -> Match:
        with self.session._locked():
            (live, logged), sent = self.logged(), self._sent.items(history.messages)
        if history.follows is None:
            known = kept = _common_length(logged, sent)
            if kept < len(logged):
                kept, known = shared_prefix(_comparable(logged), _comparable(sent))
            return Match(logged, sent, kept, known, is_related=known > 0 or not logged)
        ends = {at + 1 for at, event in enumerate(live) if reply_ids(event)[0] == history.follows}
        replies = [at + 1 for at, item in enumerate(logged) if item.by_model]
        if history.follows:
            replies = [at for at in replies if ends and logged[at - 1].end >= max(ends)][:1]
        start = max(replies, default=0)
        known = _common_length(logged[start:], sent)
        return Match(
            logged, sent, start + known, known, is_related=bool(replies or known or not logged or not history.follows)
        )

    def record(self, history: ClientHistory, prompter: Origin | None, **settings: Any) -> None:
        """Log what is new in `history`, after a rewind if it departs from the log.

        `prompter` is who writes in the user's role: the `user`, an `agent`, or None for a coding client and its user.
        """
        with self.session._locked():
            match = self.match(history)
            live = self._latest[1]
            kept = match.logged[match.kept - 1].end if match.kept else 0
            known = match.sent[match.known - 1].end if match.known else 0
            new = [formats.checked(message, history.format) for message in history.messages[known:]]
            self.session._configure(format=history.format.NAME, **settings)
            privacy, keeps_thinking = self.session._settings.privacy, self.session._settings.keep_thinking
            events: list[Event] = []
            if kept < len(live):
                events.append(Rewind(to=live[kept - 1].number if kept else 0, privacy=privacy))
            # Signed thinking is valid only after the request that it answered, so only in a reply to the logged part.
            is_answer = kept > 0 and not any(event.source == UNSEEN for event in live[kept:])
            for message in new:
                view = formats.read(message)
                is_answer &= view.role == "assistant"
                origin = _origin(view.text, prompter) if view.role == "user" else None
                is_stale = not (is_answer or keeps_thinking) and history.format.without_thinking(message) is not message
                events.append(replace(new_message(message, privacy=privacy, origin=origin), stale_thinking=is_stale))
            self._messages = (self.session._log.append(events)[-1] if events else self.session._log.head()).messages

    def add(self, messages: Iterable[tuple[Json, str]]) -> None:
        """Log a reply and the results of its calls to memory, each message with its source id."""
        with self.session._locked():
            settings = self.session._settings
            events = [new_message(message, privacy=settings.privacy, source=id) for message, id in messages]
            if self.session._log.head().messages != self._messages:
                raise ConflictError(f"Another program added to session {self.session.id} while the model answered.")
            self._messages = self.session._log.append(events)[-1].messages

    def latest_reply(self) -> tuple[str, list[Json]]:
        """For a provider that holds the history: its own id for the reply, and the unseen results that it lacks."""
        results: list[Json] = []
        for event in self.session._log.messages_back():
            if event.source == UNSEEN:
                results.insert(0, event.message)
            elif event.source:
                return reply_ids(event)[-1], results
        return "", []


class _ItemCache:
    """Turns a list of messages into items, and reads only what has changed since the last list."""

    def __init__(self) -> None:
        self._messages: Sequence[Json | Message] = []
        self._items: list[ComparedItem] = []

    def items(self, messages: Sequence[Json | Message]) -> list[ComparedItem]:
        pairs = enumerate(zip(messages, self._messages, strict=False))
        shorter = min(len(messages), len(self._messages))
        same = next((at for at, (new, old) in pairs if new is not old and new != old), shorter)
        if not same == len(messages) == len(self._messages):
            kept = self._items[: bisect_left(self._items, same, key=attrgetter("end"))]  # The last one may have grown.
            start = kept[-1].end if kept else 0
            self._items = kept + items_of(map(gist_of, messages[start:]), start)
        self._messages = messages
        return self._items


def reply_ids(event: Message) -> list[str]:
    """The id that the client knows a reply by, and then the provider's if that is another. They are its source id."""
    return (event.source or "").split(" ")


def gist_of(given: Json | Message) -> Gist:
    if isinstance(given, Message) and given.source == UNSEEN:
        return Gist(True, "", is_unseen=True)
    if isinstance(given, Message) and given.erased:
        return Gist(given.origin == "agent", None)
    message = given.message if isinstance(given, Message) else given
    view = formats.read(message)
    if view.role == "assistant":
        calls = tuple((c.name, json.dumps([c.id, c.name, c.arguments], sort_keys=True)) for c in view.calls)
        return Gist(True, "".join(view.text.split()), calls)
    attached = _attachments(message) if has_attachment(message) else ()
    digests = (hashlib.sha256(ascii(data).encode()).hexdigest() for data in attached)
    return Gist(False, "\n".join([view.role, *(r.call_id for r in view.results), formats.text_of(view), *digests]))


def items_of(gists: Iterable[Gist], end: int = 0) -> list[ComparedItem]:
    """`end` is how many messages came before."""
    items: list[ComparedItem] = []
    for by_model, group in groupby(gists, attrgetter("by_model")):
        if not by_model:
            items += (ComparedItem(False, gist.text, end := end + 1) for gist in group)
            continue
        _, texts, calls, unseen = zip(*group, strict=True)
        shown = [text for each in calls for name, text in each if name not in OFFERED_TOOLS or not any(unseen)]
        items.append(ComparedItem(True, None if None in texts else "".join([*texts, *shown]), end := end + len(texts)))
    return items


def _common_length(logged: Sequence[ComparedItem], sent: Sequence[ComparedItem]) -> int:
    pairs = enumerate(zip(logged, sent, strict=False))
    return next(
        (at for at, (old, new) in pairs if old.text != new.text or old.by_model != new.by_model),
        min(len(logged), len(sent)),
    )


def _comparable(items: Iterable[ComparedItem]) -> list[HistoryItem]:
    return [
        HistoryItem(None if text is None else {"role": "assistant" if by_model else "user", "content": text})
        for by_model, text, _ in items
    ]


def _origin(text: str, prompter: Origin | None) -> Origin | None:
    return host_origin([text]) if prompter is None else None if prompter == "user" else prompter


def _attachments(value: object, key: str = "") -> Iterator[str]:
    if isinstance(value, dict | list):
        for inner, item in sorted(value.items()) if isinstance(value, dict) else ((key, item) for item in value):
            yield from _attachments(item, inner)
    elif key in _ATTACHMENT_KEYS and isinstance(value, str):
        yield value
