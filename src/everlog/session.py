"""One conversation: its log, and the context that is computed from it."""

import threading
from collections.abc import Callable, Iterable
from dataclasses import replace
from datetime import datetime
from typing import Any

from everlog import formats
from everlog.log import SessionLog, message_event, settings_event
from everlog.records import Json, Privacy, SessionSettings, utc
from everlog.space import Space

OnPressure = Callable[[Any], None]


class Session:
    """Get one from `Memory.session`."""

    def __init__(self, space: Space, id: str, widest: Privacy) -> None:
        self._space = space
        self._log = SessionLog(space.store, id)
        self._widest = widest
        self._lock = threading.RLock()
        self.id = id

    def add(self, message: object, at: datetime | str | None = None, speaker: str | None = None) -> str:
        return self._append([message], at, speaker)[0]

    def extend(self, messages: Iterable[object]) -> list[str]:
        return self._append(messages, None, None)

    def messages(self) -> list[Json]:
        return [e.body["message"] for e in self._log.live_back() if e.kind == "message" and not e.erased][::-1]

    def _append(self, messages: Iterable[object], at: datetime | str | None, speaker: str | None) -> list[str]:
        stored = self._log.settings()
        settings = stored or SessionSettings(audience=self._widest)
        format, when = formats.named(settings.format), None if at is None else utc(at)
        events = [
            message_event(formats.checked(m, format), privacy=settings.privacy, at=when, speaker=speaker)
            for m in messages
        ]
        placed = self._log.append(events if stored else [settings_event(settings), *events])
        return [self._log.ref(e.head.messages) for e in placed if e.kind == "message"]

    def _configure(self, on_pressure: OnPressure | None, **given: Any) -> None:
        given = {key: value for key, value in given.items() if value is not None}
        stored = self._log.settings()
        wanted = replace(stored or SessionSettings(audience=self._widest), **given)
        if given and wanted != stored:
            self._log.append([settings_event(wanted)])
