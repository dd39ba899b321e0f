"""What a process holds of one session. `Session` and the frameworks' adapters are its two faces."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import datetime
from typing import TYPE_CHECKING, Any

from everlog import formats
from everlog.core.errors import ConflictError, EverlogError, check_flag
from everlog.core.records import Event, Head, Json, Privacy, SessionSettings
from everlog.core.refs import check_name
from everlog.core.visibility import Reader, check_level
from everlog.formats.plain import copied
from everlog.log.session_log import SessionLog, message_event, settings_event
from everlog.space import Space

if TYPE_CHECKING:
    from everlog.context.builder import ContextBuilder


class Conversation:
    def __init__(self, space: Space, id: str, audience: Privacy) -> None:
        self.space = space
        self.log = SessionLog(space.store, id)
        self._lock = threading.RLock()
        self._defaults = SessionSettings(audience=audience)
        self._fitter: ContextBuilder | None = None
        self._is_admitted = False

    @property
    def settings(self) -> SessionSettings:
        return self._stored() or self._defaults

    @property
    def reader(self) -> Reader:
        return Reader.of(self.log.session, self.settings)

    @contextmanager
    def held(self) -> Iterator[SessionLog]:
        """The log, for one thread at a time. Until the session is stored, another `Memory` may yet create it."""
        with self._lock:
            is_stored = self._is_admitted or self._stored() is not None
            yield self.log
            if not is_stored:
                self._stored()

    @contextmanager
    def fitter(self) -> Iterator["ContextBuilder"]:
        """It is loaded late, as a program that only adds has no need of it."""
        with self.held():
            if self._fitter is None:
                from everlog.context.builder import ContextBuilder

                self._fitter = ContextBuilder(self.space, self.log)
            yield self._fitter

    def configure(self, **given: Any) -> None:
        """Store the settings that differ. None leaves one as it is."""
        given = {key: value for key, value in given.items() if value is not None}
        while True:
            head = self.log.head()
            stored = self.log.settings(head)
            wanted = replace(stored or self._defaults, **given)
            _check_settings(wanted, stored, self._defaults.audience, has_messages=head.messages > 0)
            if not given or wanted == stored:
                return
            with suppress(ConflictError):
                self.log.append([settings_event(wanted)], expected=head)

    def append(self, messages: list[object], at: datetime | None = None, speaker: str | None = None) -> list[str]:
        """Store all of `messages` or none, and return their refs."""
        stored = self._stored()
        settings = stored or self._defaults
        checked = [formats.checked(message, formats.named(settings.format)) for message in messages]
        events = [message_event(message, privacy=settings.privacy, at=at, speaker=speaker) for message in checked]
        if not events:
            return []
        try:
            with self._lock:
                opening = [] if stored else [settings_event(settings)]
                placed = self.log.append(opening + events, expected=None if stored else Head())
        except ConflictError:  # Another writer created the session first, perhaps in another format.
            return self.append(messages, at, speaker)
        return [self.log.ref(event.head.messages) for event in placed if event.kind == "message"]

    def traced_context(self) -> list[tuple[Json, Event | None, bool]]:
        """Each message of the context, the event that it shows, and whether a compaction changed what is before it."""
        with self.fitter() as fitter:
            window, strips = fitter.fitted(), not self.settings.keep_thinking
            traces = {id(part.message): (part.event, strips and part.why != "new") for part in window.parts}
            messages = formats.messages_of(window.request.arguments())
            return [(copied(message), *traces.get(id(message), (None, False))) for message in messages]

    def _stored(self) -> SessionSettings | None:
        if (settings := self.log.settings()) and not self._is_admitted:
            _check_audience(settings.audience, self._defaults.audience)
            self._is_admitted = True  # A session's audience never changes.
        return settings


def _check_audience(audience: Privacy, widest: Privacy) -> None:
    if check_level(audience, "audience") not in Reader(widest).levels:
        raise EverlogError(
            f"A {audience} session would see more than this {widest} Memory may. "
            f'Open the store with audience="{audience}".'
        )


def _check_settings(
    wanted: SessionSettings, stored: SessionSettings | None, widest: Privacy, *, has_messages: bool
) -> None:
    _check_audience(wanted.audience, widest)
    if wanted == stored:
        return
    formats.named(wanted.format)
    if type(wanted.window) is not int or type(wanted.reserve) is not int or not 0 <= wanted.reserve < wanted.window:
        raise EverlogError(
            f"A window of {wanted.window!r} with a reserve of {wanted.reserve!r} leaves no room. "
            "Pass whole numbers of tokens, with `window` greater than `reserve`."
        )
    for what in ("recall", "keep_thinking"):
        check_flag(getattr(wanted, what), what)
    for what in ("project", "agent"):
        if getattr(wanted, what) is not None:
            check_name(getattr(wanted, what), what)
    if stored and wanted.audience != stored.audience:
        raise EverlogError(
            f"The session's audience is {stored.audience}, and is fixed. Open a new session for another."
        )
    if stored and has_messages and wanted.format != stored.format:
        raise EverlogError(
            f"The session holds {stored.format} messages, so its format cannot become {wanted.format}. "
            "Leave `format` out, or open a new session."
        )
