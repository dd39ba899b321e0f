"""Logs the history that a framework sends at each model call, and builds the request from the log."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Generic, TypeVar

from everlog import formats
from everlog.core.errors import EverlogError
from everlog.core.records import ERASED, Json, Origin, Privacy
from everlog.formats.content import map_strings
from everlog.formats.plain import plain
from everlog.log.events import Event, Message, Rewind
from everlog.log.session_log import SessionLog
from everlog.log.speakers import new_message
from everlog.log.sync import HistoryItem, LiveMessages, shared_prefix
from everlog.memory import Memory
from everlog.session import Session

Native = TypeVar("Native")
Serialise = Callable[[Any], Json | None]
"""From a framework's message object to JSON, or to None if the message's OpenAI Chat form loses nothing."""

_PREAMBLE_STEP = 50
"""Tokens. The size is rounded up to this, so that instructions with a clock in them log no new setting at each call."""
_INHERITED_SETTINGS = (
    "format",
    "window",
    "reserve",
    "project",
    "agent",
    "audience",
    "keep_thinking",
    "tools",
    "result_tokens",
    "warn_when_full",
)


@dataclass(frozen=True, slots=True)
class Item(Generic[Native]):
    """One message of a history or of a request."""

    message: Json
    """In OpenAI Chat format."""
    native: Native | None = None
    """The framework's object. None in a request where everlog wrote or shortened it, or only the log has it."""
    id: str | None = None
    origin: Origin | None = None
    """Who spoke, where the role does not say."""
    stored: Json | None = None
    """For a message that only the log has: the framework's serialisation of it, with any signatures."""
    drops_thinking: bool = False
    """A compaction changed what comes before the message, so Anthropic would refuse its signed thinking."""


class HistorySync:
    """Keeps one session in step with a framework's history. Safe to share between threads."""

    def __init__(self, session: Session, serialise: Serialise, *, prompt_origin: Origin | None = None) -> None:
        """`prompt_origin` is who writes the messages in the user's role, if that is not the user."""
        self.session = session
        self._serialise = serialise
        self._prompt_origin = prompt_origin
        self._live = LiveMessages(session._log)
        self._ids: dict[tuple[int, datetime], str | None] = {}
        """The id that the last history began with, by its logged message's number and time. A retry gives a new id."""

    def is_empty(self) -> bool:
        return not self.session._log.head().messages

    def has_child(self, key: str) -> bool:
        """Whether `open_child` has made a session for `key`."""
        return SessionLog(self.session._log.store, _child_name(self.session, key)).head().seq > 0

    def overlaps(self, history: Sequence[Item[Native]]) -> bool:
        """Whether `history` begins with a message of this session."""
        with self.session._locked():
            return self._match(self._live.read(), history[_prompt_length(history) :])[1] > 0

    def record(self, history: Sequence[Item[Native]]) -> None:
        """Log what is new in `history`, after a rewind if it departs from the log."""
        sent = history[_prompt_length(history) :]
        with self.session._locked():
            live = self._live.read()
            kept, known = self._match(live, sent)
            self._ids = {(e.number, e.written): sent[0].id for e in live[kept - known : kept][:1]}
            privacy = self.session._settings.privacy
            events: list[Event] = [self._event(item, privacy) for item in sent[known:]]
            if kept < len(live):
                events.insert(0, Rewind(to=live[kept - 1].number if kept else 0, privacy=privacy))
            if events:
                self.session._log.append(events)

    def request(
        self, history: Sequence[Item[Native]], preamble: object, state: Mapping[int, Item[Native]] | None = None
    ) -> list[Item[Native]]:
        """Record `history`, and return what to send. Its leading system messages are sent, but not logged.

        `state` is for a framework that keeps state in its history. By a message's index in `history`, it has the item
        to send in that message's place once a compaction has dropped or shortened the message.
        """
        prompt, state = list(history[: _prompt_length(history)]), state or {}
        with self.session._locked():
            reserve_for(self.session, [preamble, [item.message for item in (*prompt, *state.values())]])
            self.record(history)
            # The log now ends with the history. A message that differs from the logged one has had words erased.
            pairs = zip(reversed(self._live.read()), reversed(range(len(prompt), len(history))), strict=False)
            indexes = {event.number: at for event, at in pairs if event.message == history[at].message}
            context = self.session._context_with_events()
        request: list[tuple[int, Item[Native]]] = []
        for message, event, drops_thinking in context:
            at = indexes.get(event.number, -1) if event else -1
            item = _richest_form(message, event, history[at] if at >= 0 else None)
            request.append((at, replace(item, drops_thinking=drops_thinking)))
        return prompt + _with_state(request, {at: state[at] for at in indexes.values() if at in state})

    def _match(self, live: list[Message], sent: Sequence[Item[Native]]) -> tuple[int, int]:
        logged = [HistoryItem(e.message or None, self._ids.get((e.number, e.written), e.source)) for e in live]
        return shared_prefix(logged, [HistoryItem(item.message, item.id) for item in sent])

    def _event(self, item: Item[Native], privacy: Privacy) -> Message:
        origin = item.origin or (self._prompt_origin if item.message["role"] == "user" else None)
        message = formats.checked(item.message, formats.openai)
        event = new_message(message, privacy=privacy, source=item.id, origin=origin)
        native = self._serialise(item.native)
        if native is None:
            return event
        placeholders = _placeholders(message)
        native = plain(map_strings(native, lambda text: placeholders.get(text, text)))
        return replace(event, lean_native=native) if placeholders else replace(event, native=native)


def reserve_for(session: Session, preamble: object) -> None:
    """Take the instructions and tool definitions that the framework adds off the session's window."""
    tokens = session._space.count(json.dumps(preamble, ensure_ascii=False, default=str))
    session._configure(preamble=-(-tokens // _PREAMBLE_STEP) * _PREAMBLE_STEP)


def _child_name(parent: Session, key: str) -> str:
    return f"{parent.id}-agent-{hashlib.sha256(ascii(key).encode()).hexdigest()[:12]}"


def open_child(memory: Memory, parent: Session, key: str) -> Session:
    """A session for a run that must not see `parent`'s conversation. Recall is off, since it would quote from there."""
    if (settings := parent._settings).guessed:
        raise EverlogError(
            f"The settings of session {parent.id} are damaged, so a nested run cannot inherit its privacy. "
            "Give the adapter the session's `audience` and `agent` again."
        )
    child = memory.session(_child_name(parent, key))
    child._configure(parent=parent.id, recall=False, **{name: getattr(settings, name) for name in _INHERITED_SETTINGS})
    return child


def _richest_form(message: Json, event: Message | None, given: Item[Native] | None) -> Item[Native]:
    """For a message that is sent unchanged, the framework's own object, or else the log's serialisation of that."""
    if event is None or event.message != message:
        return Item(message)
    if given or ERASED in str(event.body):
        return given or Item(message)
    data = {placeholder: form for form, placeholder in _placeholders(message).items()}
    return Item(message, stored=map_strings(event.lean_native or event.native, lambda text: data.get(text, text)))


def _placeholders(message: Json) -> dict[str, str]:
    """A placeholder for each form in which a framework may hold the data of one of the message's attachments."""
    forms: list[str] = []
    for url in _data_urls(message):
        data = url.partition(",")[2]
        forms += [url, data, data.replace("+", "-").replace("/", "_")]
    return {form: f"everlog:attachment:{number}" for number, form in enumerate(forms)}


def _data_urls(value: object) -> list[str]:
    if isinstance(value, dict | list):
        return [url for each in (value.values() if isinstance(value, dict) else value) for url in _data_urls(each)]
    return [value] if isinstance(value, str) and value.startswith("data:") and ";base64," in value[:200] else []


def _with_state(request: list[tuple[int, Item[Native]]], state: dict[int, Item[Native]]) -> list[Item[Native]]:
    """The request's items, with the `state` of each message that is not sent whole put in at its place in time."""
    whole = {at for at, item in request if item.native is not None}
    missing = sorted(state.keys() - whole, reverse=True)
    items = []
    for at, item in request:
        # A compaction moves system messages out of order, and nothing may come between a call and its result.
        while missing and missing[-1] < at and item.message["role"] in ("user", "assistant"):
            items.append(state[missing.pop()])
        items.append(item)
    return items + [state[at] for at in reversed(missing)]


def _prompt_length(history: Sequence[Item[Native]]) -> int:
    return next((at for at, item in enumerate(history) if item.message["role"] != "system"), len(history))
