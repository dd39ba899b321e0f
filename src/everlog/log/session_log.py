"""A session's log: its settings, its messages, and which of its events still count."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from datetime import datetime

from everlog import formats
from everlog.core.errors import EverlogError, NotFoundError
from everlog.core.escaping import after_wrapped, is_wrapped
from everlog.core.records import Event, Head, Json, Origin, Privacy, SessionSettings, record_of
from everlog.core.refs import check_name
from everlog.core.times import now
from everlog.formats import Format, View
from everlog.store import SESSIONS, Store

OWN_TOOL = re.compile(
    r"(?P<server>.{0,200}everlog.{0,200}[_.:/-])?"
    r"memory_(?:(?P<reads>search|get|resume)|remember|forget|write|consolidate)",
    re.I,
)
"""The whole name of one of everlog's tools: bare, or as a host spells it behind the server's."""

_ORIGINS: dict[str, Origin] = {"system": "system", "user": "user", "assistant": "agent", "tool": "tool"}
_HOST_TAGS = (
    r"system-reminder|environment_context|turn_aborted|retry|[a-z]{1,20}[_-]notification|command-(?:name|message|args)"
    r"|local-command-\w{1,20}|ide_\w{1,20}|bash-std\w{1,3}|user-prompt-submit-hook|everlog-\w{1,20}"
)
_NOTICE = re.compile(rf"<({_HOST_TAGS})>.*?(?:</\1>|\Z)", re.S)


def message_event(
    message: Json,
    *,
    privacy: Privacy,
    at: datetime | None = None,
    speaker: str | None = None,
    source: str | None = None,
    origin: Origin | None = None,
    typed: str | None = None,
) -> Event:
    """`origin` overrides the role, for a host's notice. `typed` is the user's words inside a tool result."""
    if origin is None:
        view = formats.read(message)
        is_ours = view.role == "user" and is_wrapped(view.text) and not after_wrapped(view.text)
        origin = "everlog" if is_ours else _ORIGINS[view.role]
    extras = {key: value for key, value in {"speaker": speaker, "typed": typed}.items() if value}
    return Event("message", extras | {"message": message}, at or now(), origin, privacy, source)


def view_of(event: Event) -> View:
    """The neutral view of a message event. A tombstone says nothing."""
    if event.erased:
        return View("system")
    view = formats.read(event.body["message"])
    if isinstance(typed := event.body.get("typed"), str):
        return replace(view, text="\n".join(filter(None, (view.text, typed))))
    # A host puts its own notices, and everlog's, in the user's role.
    return replace(view, role="system") if view.role == "user" and event.origin != "user" else view


def user_words(view: View) -> str:
    """What the user said in a message, if anything."""
    return without_notices(view.text) if view.role in ("user", "tool") else ""


def own_words(view: View) -> str:
    """What the user or the agent said in a message. Never a tool's words, nor a host's."""
    return view.text.strip() if view.role == "assistant" else user_words(view)


def without_notices(text: str) -> str:
    """Hosts speak in the user's role too, inside tags of their own."""
    return _NOTICE.sub("", after_wrapped(text)).strip()


def settings_event(settings: SessionSettings) -> Event:
    return Event("settings", asdict(settings), privacy=settings.privacy)


class SessionLog:
    """Reads and appends with no policy and no privacy check: callers hold a `Reader`."""

    def __init__(self, store: Store, session: str) -> None:
        self.store = store
        self.session = check_name(session, "session id")
        self.name = SESSIONS + session
        self._settings: tuple[tuple[int, int], SessionSettings] | None = None

    def ref(self, number: int) -> str:
        return f"{self.session}#{number}"

    def head(self) -> Head:
        return self.store.head(self.name)

    def append(self, events: Sequence[Event], *, expected: Head | None = None) -> list[Event]:
        return self.store.append(self.name, events, expected=expected)

    def settings(self, head: Head | None = None) -> SessionSettings | None:
        """The settings in force at `head`, which is the end by default. None if there is no such session."""
        head = head or self.head()
        if not head.seq:
            return None
        key, known = (head.settings, head.generation), self._settings
        if known is None or known[0] != key:
            event = self.event(head.settings)
            is_whole = event is not None and event.kind == "settings"
            known = self._settings = (
                key,
                record_of(SessionSettings, event.body) if event and is_whole else self._guessed_settings(),
            )
        return known[1]

    def event(self, seq: int) -> Event | None:
        """None if there is no such event, or its line is damaged."""
        found = next(self.store.read(self.name, after=seq - 1), None)
        return found if found and found.head.seq == seq else None

    def message(self, number: int) -> Event | None:
        found = next(self.store.read_from_message(self.name, number), None)
        return found if found and found.kind == "message" and found.head.messages == number else None

    def messages_at(self, numbers: Iterable[int]) -> dict[int, Event]:
        """The messages with these numbers, in one read for each stretch of them."""
        found: dict[int, Event] = {}
        wanted = sorted(set(numbers), reverse=True)
        while wanted:
            for event in self.store.read_from_message(self.name, wanted[-1]):
                while wanted and wanted[-1] <= event.head.messages:
                    if wanted.pop() == event.head.messages and event.kind == "message":
                        found[event.head.messages] = event
                if not wanted or wanted[-1] > event.head.messages + 2:
                    break
            else:
                break
        return found

    def live_back(self, *, before: int | None = None) -> Iterator[Event]:
        """The events that no rewind has abandoned, newest first, as of just before `before`."""
        last = float("inf")
        for event in self.store.read_back(self.name, before=before):
            if event.kind == "rewind":
                last = min(last, event.body["to"])
            elif event.head.messages <= last or event.kind == "erasure":  # No rewind undoes what that changed.
                yield event

    def messages_back(self) -> Iterator[Event]:
        """The messages that are neither abandoned nor erased, newest first."""
        return (event for event in self.live_back() if event.kind == "message" and not event.erased)

    def abandoned(self, numbers: Collection[int]) -> set[int]:
        """Those of these messages that a rewind has abandoned."""
        later = self.store.read_from_message(self.name, min(numbers))
        rewinds = [event for event in later if event.kind == "rewind"]
        return {number for number in numbers if any(e.body["to"] < number <= e.head.messages for e in rewinds)}

    def rewind(self, to: int) -> None:
        """Abandon all that followed message `to`; 0 abandons everything."""
        head = self.head()
        settings = self.settings(head)
        target = self.message(to) if to else None
        if settings is None or (to and target is None):
            raise NotFoundError(f"There is no message {self.ref(to)}. Rewind to a ref that `add` returned.")
        if target and self.abandoned([to]):
            raise EverlogError(f"{self.ref(to)} was abandoned by an earlier rewind. Rewind to a message before it.")
        self.append([Event("rewind", {"to": to}, privacy=settings.privacy)])

    def _guessed_settings(self) -> SessionSettings:
        """When the settings line is damaged, the other events still tell the format and the privacy."""
        format: Format | None = None
        privacy: Privacy = "private"
        for event in self.store.read_back(self.name):
            if event.kind == "settings":
                return record_of(SessionSettings, event.body)
            privacy = "local" if event.privacy == "local" else privacy
            format = format or formats.detect(event.body.get("message", {}))
        return SessionSettings(format=format.NAME if format else "openai", audience=privacy)


def latest_sessions(store: Store) -> Iterator[SessionLog]:
    """Every session's log, starting with the one that was written to last."""
    names = (name for name in reversed(store.changes().logs) if name.startswith(SESSIONS))
    return (SessionLog(store, name.removeprefix(SESSIONS)) for name in names)
