"""Keeps a session in step with a framework's history, and fits that history in the framework's own objects."""

import json
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Generic, TypeVar

from everlog import formats
from everlog.core.errors import EverlogError
from everlog.core.records import ERASED, Head, Json, Origin, Privacy
from everlog.formats.plain import copied, plain
from everlog.log.events import (
    Event,
    Message,
    Rewind,
)
from everlog.log.speakers import new_message
from everlog.log.sync import HistoryItem, shared_prefix
from everlog.memory import Memory
from everlog.session import Session

Native = TypeVar("Native")
Serialise = Callable[[Any], Json | None]
"""From a message as the framework has it to JSON. None if its OpenAI Chat form says it all."""

_PREAMBLE_STEP = 50
"""Tokens. Instructions that hold a clock vary a little, which should not be logged at each call."""
_OPEN_SESSIONS = 64


@dataclass(frozen=True, slots=True)
class Item(Generic[Native]):
    """One message, in OpenAI Chat format and as the framework has it."""

    message: Json
    native: Native | None = None
    """None in a context where everlog wrote or shortened the message, or only the log has it."""
    id: str | None = None
    stored: Json | None = None
    """The message as the framework serialises it, signatures and all, where only the log has it."""
    is_moved: bool = False
    """A compaction changed what comes before it, so Anthropic would refuse its thinking."""
    origin: Origin | None = None
    """Who spoke, where the role does not say."""


def allow_for(session: Session, preamble: object) -> None:
    """Take the instructions and tool definitions that the framework adds off the session's window."""
    tokens = session._space.count(json.dumps(preamble, ensure_ascii=False, default=str))
    session._configure(preamble=-(-tokens // _PREAMBLE_STEP) * _PREAMBLE_STEP)


class Mirror:
    def __init__(self, session: Session, serialise: Serialise) -> None:
        self.session = session
        self._serialise = serialise
        self._log = session._log
        self._lock = threading.Lock()
        self._head = Head()
        self._live: list[Message] = []
        self._ids: dict[int, str | None] = {}
        """The id that the last history began with, by the message that it began at. A retry gives a new one."""

    def record(self, history: Sequence[Item[Native]]) -> None:
        """Log what is new in `history`, as a branch if it departs from the log."""
        sent = history[_prompt_length(history) :]
        with self._lock:
            live = self._refreshed()
            logged = [HistoryItem(e.message or None, self._ids.get(e.number, e.source)) for e in live]
            kept, known = shared_prefix(logged, [HistoryItem(item.message, item.id) for item in sent])
            self._ids = {live[kept - known].number: sent[0].id} if known else {}
            privacy = self.session._settings.privacy
            events: list[Event] = [self._event(item, privacy) for item in sent[known:]]
            if kept < len(live):
                events.insert(0, Rewind(to=live[kept - 1].number if kept else 0, privacy=privacy))
            if events:
                self._log.append(events)

    def fit(self, history: Sequence[Item[Native]], preamble: object) -> list[Item[Native]]:
        """Record `history`, and return what to send. Its leading system messages are sent, but not logged."""
        prompt = list(history[: _prompt_length(history)])
        allow_for(self.session, [preamble, [item.message for item in prompt]])
        self.record(history)
        with self._lock:  # The log now ends as the history does.
            ends = zip(reversed(self._refreshed()), reversed(history), strict=False)
            given = {event.number: item for event, item in ends}
        return prompt + [
            replace(_fullest(message, event, given), is_moved=is_moved)
            for message, event, is_moved in self.session._traced_context()
        ]

    def _event(self, item: Item[Native], privacy: Privacy) -> Message:
        event = new_message(
            formats.checked(item.message, formats.openai), privacy=privacy, source=item.id, origin=item.origin
        )
        native = self._serialise(item.native)
        return event if native is None else replace(event, native=plain(native))

    def _refreshed(self) -> list[Message]:
        head = self._log.head()
        news = list(self._log.read(after=self._head.seq))
        self._ids = self._ids if head.epoch == self._head.epoch else {}
        if not head.extends(self._head) or any(isinstance(event, Rewind) for event in news):
            self._live, news = [], list(self._log.live_back())[::-1]
        self._live += [event for event in news if isinstance(event, Message)]
        self._head = max([head, *(event.head for event in news[-1:])], key=lambda each: each.seq)
        return self._live


class Mirrors:
    """A mirror for each conversation that one adapter serves."""

    def __init__(self, memory: Memory, session: str | None, settings: dict[str, Any], serialise: Serialise) -> None:
        self._session = session
        self._open = lru_cache(_OPEN_SESSIONS)(
            lambda id: Mirror(memory.session(id, format="openai", **settings), serialise)
        )

    def of(self, conversation: object) -> Mirror:
        """For the session that the adapter was given, or else for the framework's own id of the conversation."""
        if self._session is None and conversation is None:
            raise EverlogError("This run has no thread id. Give it one, or give the adapter a `session` name.")
        return self._open(str(conversation) if self._session is None else self._session)


def assistant(text: str, thinking: str, calls: Sequence[tuple[str, str, object]], others: Sequence[Json]) -> Json:
    """A model's turn in OpenAI Chat format.

    Each call is its id, its name and its arguments. `others` is all else that will be sent again, such as a
    provider's web search, so that it is counted and can be searched.
    """
    blocks = [{"type": "text", "text": text}, *({"type": "provider", "data": other} for other in others)]
    listed = [
        {
            "id": id,
            "type": "function",
            "function": {"name": name, "arguments": json.dumps(arguments, ensure_ascii=False)},
        }
        for id, name, arguments in calls
    ]
    extras = {"tool_calls": listed, "reasoning_content": thinking}
    content = blocks if others else text or (None if calls else "")
    return {"role": "assistant", "content": content} | {k: v for k, v in extras.items() if v}


def result(call_id: str, content: str | list[Json], *, failed: bool) -> Json:
    """OpenAI Chat has no error flag, so the ledger has to be told in words."""
    if failed and isinstance(content, str) and not content.startswith("Error"):
        content = f"Error: {content}"
    return {"role": "tool", "tool_call_id": call_id, "content": content}


def attachment(url: str, *, is_image: bool) -> Json:
    """`url` is a link or a data URL."""
    return (
        {"type": "image_url", "image_url": {"url": url}} if is_image else {"type": "file", "file": {"file_data": url}}
    )


def _fullest(message: Json, event: Message | None, given: dict[int, Item[Native]]) -> Item[Native]:
    """The framework's own object for a message that is sent whole, or else what the log kept of that."""
    if event is None or event.message != message:
        return Item(message)
    if (item := given.get(event.number)) and item.message == message:
        return item
    return Item(message, stored=None if ERASED in str(event.body) else copied(event.native))


def _prompt_length(history: Sequence[Item[Native]]) -> int:
    return next((at for at, item in enumerate(history) if item.message["role"] != "system"), len(history))
