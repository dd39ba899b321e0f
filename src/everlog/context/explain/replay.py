"""Plays a recorded run through a session, and measures each request against sending everything."""

from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from itertools import takewhile
from tempfile import TemporaryDirectory

from everlog.context.builder import ContextBuilder
from everlog.context.explain.step import visible_log
from everlog.context.explain.timeline import Step, Totals, steps_of
from everlog.core.errors import EverlogError
from everlog.core.records import Event, FormatName, Head, SessionSettings
from everlog.core.visibility import Reader
from everlog.formats.content import map_strings
from everlog.log.session_log import SessionLog, settings_event, view_of
from everlog.space import Space
from everlog.store import open_store

MOST_REPLAYED = 2_000
"""How many messages of a stored session are played."""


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
    requests = tuple(steps_of(space, log, settings, log.store.read(log.name)))
    return Replay(
        session=session,
        format=settings.format,
        window=settings.window,
        messages=log.head().messages,
        requests=requests,
        **asdict(Totals.of(requests)),
    )


@contextmanager
def replayed(space: Space, session: str, reader: Reader, window: int, last: int) -> Iterator[Space]:
    """A scratch space where a stored session was played through `window`, up to message `last`.

    Messages keep their numbers, and secrets are masked. The session's own store is only read.
    """
    _, head, settings = visible_log(space, session, reader)
    events = _played_copy(space, session, head.generation, reader, settings_for(settings.format, window), last)
    with _scratch() as scratch:
        SessionLog(scratch.store, session).append(events)
        yield scratch


def _play(space: Space, session: str, settings: SessionSettings, events: Iterable[Event]) -> SessionLog:
    log = SessionLog(space.store, session)
    log.append([settings_event(settings)], expected=Head())
    fitter, is_models_turn = ContextBuilder(space, log), False
    waiting: list[Event] = []
    for event in events:
        is_answer = event.kind == "message" and view_of(event).role == "assistant"
        if is_answer and is_models_turn:
            log.append(waiting)
            waiting = []
            fitter.fitted()
        is_models_turn = not is_answer
        waiting.append(event)
    if waiting:
        log.append(waiting)
    return log


@lru_cache(maxsize=2)
def _played_copy(
    space: Space, session: str, generation: int, reader: Reader, settings: SessionSettings, last: int
) -> list[Event]:
    """Kept in memory, where no file outlives an erase. An erase changes `generation`, so it is played again."""
    with _scratch() as scratch:
        log = _play(scratch, session, settings, _copied(SessionLog(space.store, session), reader, last))
        return list(log.store.read(log.name))


def _copied(log: SessionLog, reader: Reader, last: int) -> Iterator[Event]:
    """Tombstones hold the places of the messages that are too early, or damaged."""
    onward = log.store.read_from_message(log.name, max(1, last - MOST_REPLAYED + 1))
    tombstone, number = Event("message", {"erased": True}), 0
    for event in takewhile(lambda event: event.head.messages <= last, onward):
        if event.kind == "rewind":
            yield replace(event, privacy="private")
        elif event.kind == "message" and reader.may_see(event.privacy, session=log.session):
            yield from [tombstone] * (event.head.messages - number - 1)
            yield replace(event, body=map_strings(event.body, reader.shown), privacy="private")
            number = event.head.messages
    yield from [tombstone] * (last - number)


@contextmanager
def _scratch() -> Iterator[Space]:
    with TemporaryDirectory() as folder, closing(Space(open_store(folder), model="none", embedder="none")) as space:
        yield space
