"""Plays a recorded run through a session, and measures each request against sending everything."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from tempfile import TemporaryDirectory

from everlog.context.builder import ContextBuilder
from everlog.context.explain.session import SessionHistory, is_by_model
from everlog.context.explain.timeline import Step, Totals, steps_of
from everlog.core.errors import EverlogError
from everlog.core.records import FormatName, Head, SessionSettings
from everlog.core.visibility import Reader
from everlog.log.events import Event, Message, Rewind, SettingsChanged
from everlog.log.redaction import redacted
from everlog.log.session_log import SessionLog
from everlog.space import Space
from everlog.store import open_store

MOST_REPLAYED = 2_000
"""How many messages of a stored session are played."""
ReplayProgress = Callable[[str, float], None]
"""Called with a session's id and the share of it that has been played."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Replay(Totals):
    session: str
    format: str
    window: int
    messages: int
    requests: tuple[Step, ...]


def settings_for(format: FormatName, window: int, source: str | None = None) -> SessionSettings:
    """Without recall, so that one replay does not lean on the others."""
    if window < 1:
        raise EverlogError(f"A window of {window} leaves no room. Give a number of tokens, such as 16000.")
    return SessionSettings(format=format, window=window, recall=False, imported_from=source)


def replay(space: Space, session: str, settings: SessionSettings, events: Iterable[Event]) -> Replay:
    """`session` must be new. A request is made wherever the recorded model was called."""
    log = _play(space, session, settings, events)
    requests = tuple(steps_of(space, log, settings, log.read()))
    return Replay(
        session=session,
        format=settings.format,
        window=settings.window,
        messages=log.head().messages,
        requests=requests,
        **asdict(Totals.of(requests)),
    )


@contextmanager
def replayed(history: SessionHistory, window: int, last: int, progress: ReplayProgress) -> Iterator[SessionHistory]:
    """A scratch copy of a stored session, as if it had been played through `window` up to message `last`.

    Messages keep their numbers, and secrets are masked. The session's own store is only read.
    """
    session, settings = history.log.session, settings_for(history.settings.format, window)
    events = _played_copy(history.space, session, history.head.version, history.reader, settings, last, progress)
    with _scratch() as scratch:
        SessionLog(scratch.store, session).append(events)
        yield SessionHistory.open(scratch, session, Reader())


def _play(space: Space, session: str, settings: SessionSettings, events: Iterable[Event]) -> SessionLog:
    log = SessionLog(space.store, session)
    log.append([SettingsChanged.to(settings)], expected=Head())
    builder, is_models_turn = ContextBuilder(space, log), False
    waiting: list[Event] = []
    for event in events:
        is_answer = is_by_model(event)
        if is_answer and is_models_turn:
            log.append(waiting)
            waiting = []
            builder.build()
        is_models_turn = not is_answer
        waiting.append(event)
    if waiting:
        log.append(waiting)
    return log


@lru_cache(maxsize=2)
def _played_copy(
    space: Space,
    session: str,
    version: object,
    reader: Reader,
    settings: SessionSettings,
    last: int,
    progress: ReplayProgress,
) -> list[Event]:
    """Kept in memory, where no file outlives an erase. An erase changes the log's `version`, so it is played again."""

    def reported(events: list[Event]) -> Iterator[Event]:
        for done, event in enumerate(events, 1):
            progress(session, done / len(events))
            yield event

    with _scratch() as scratch:
        log = _play(scratch, session, settings, reported(list(_copied(SessionLog(space.store, session), reader, last))))
        return list(log.read())


def _copied(log: SessionLog, reader: Reader, last: int) -> Iterator[Event]:
    """Erased messages hold the places of those that are too early, or damaged."""
    gap, number = Message(erased=True), 0
    for event in log.between(max(1, last - MOST_REPLAYED + 1), last):
        if isinstance(event, Rewind):
            yield replace(event, privacy="private")
        elif isinstance(event, Message) and reader.may_see(event.privacy, session=log.session):
            yield from [gap] * (event.number - number - 1)
            yield replace(redacted(event, reader.shown), privacy="private")
            number = event.number
    yield from [gap] * (last - number)


@contextmanager
def _scratch() -> Iterator[Space]:
    with TemporaryDirectory() as folder, closing(Space(open_store(folder), model="none", embedder="none")) as space:
        yield space
