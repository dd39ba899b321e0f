"""Stores a message list. A list has no ids, so only its messages and its path tell whether it was imported before."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from itertools import count, islice, takewhile
from pathlib import Path
from typing import NamedTuple

from everlog.core.errors import ConflictError
from everlog.core.records import Head, SessionSettings
from everlog.integrations.importing.forks import first_like, in_place_of, is_changed_by_erase
from everlog.integrations.importing.reading import WAS_CORRECTED, WAS_ERASED, FileReport, Run
from everlog.integrations.importing.writer import append_imported
from everlog.log.events import Message, Rewind
from everlog.log.session_log import LiveReader, SessionLog
from everlog.log.sync import compare
from everlog.store import Store
from everlog.store.lines import dump

_BATCH = 500


class _Update(NamedTuple):
    """What brings a session up to date with a list."""

    new: Iterable[Message]
    erased: int = 0
    """How many of the list's messages the store has erased or redacted."""
    rewind_to: int | None = None


def store_run(store: Store, run: Run, path: Path, report: FileReport) -> None:
    """Add what is new or corrected in `run` to the session that holds it, or else to one with a free name."""
    origin = str(path.absolute())
    while True:
        try:
            log, head, update = _destination(store, run, origin)
            # The format may only show once a list has grown past its plain first messages.
            settings = replace(log.settings(head) or SessionSettings(imported_from=origin), format=run.format)
            return _apply(update, log, head, settings, report)
        except ConflictError:  # Another importer got further. Compare again.
            continue


def _destination(store: Store, run: Run, path: str) -> tuple[SessionLog, Head, _Update]:
    """The session that the list continues, or else the latest that it corrects, or else a new one."""

    def numbered(number: int) -> SessionLog:
        return SessionLog(store, run.name if number == 1 else f"{run.name}_{number}")

    def unlikeliness(log: SessionLog) -> tuple[bool, bool]:
        return (log.settings() or SessionSettings()).imported_from != path, log.head().generation > 0

    taken = list(takewhile(lambda log: log.head().seq, map(numbered, count(1))))
    chosen = numbered(len(taken) + 1), Head(), _Update(run.events)
    for log in sorted(taken, key=unlikeliness):
        if update := _update(log, head := log.head(), iter(run.events), path):
            chosen = log, head, update
            if update.rewind_to is None:
                break
    return chosen


def _update(log: SessionLog, head: Head, events: Iterator[Message], path: str) -> _Update | None:
    """None if `events` are another conversation than the session's."""
    settings = log.settings(head)
    if not settings or not (settings.imported_from or head.generation):
        return None
    is_same_file = settings.imported_from == path
    live = (event for event in LiveReader(log, head).after(0) if isinstance(event, Message))
    stored = takewhile(lambda message: message.head.seq <= head.seq, live)
    compared = recognised = erased = spoken = 0
    for old, new in zip(stored, events, strict=False):
        match = compare(old.message or None, new.message)
        if old.source is None:  # The conversation went on in everlog.
            return None
        if match == "different" or (match != "equal" and not head.generation):  # Only an erase rewrites a log.
            return _correction([old, *stored], [new, *events], spoken, erased) if is_same_file else None
        compared, recognised, erased = compared + 1, recognised + (match != "unknown"), erased + (match != "equal")
        spoken += match != "unknown" and old.origin != "system"
    return _Update(events, erased) if recognised or is_same_file or not compared else None


def _correction(old: Sequence[Message], new: list[Message], shared: int, erased: int) -> _Update | None:
    """`old` and `new` are the session and its file from where they differ, after `shared` messages of conversation.

    The file was corrected if it still has its first message, or half of all. Otherwise it was reused.
    """
    matcher = SequenceMatcher(None, [dump(each.message) for each in old], [dump(each.message) for each in new])
    kept = (each for start, _, size in matcher.get_matching_blocks() for each in old[start : start + size])
    is_half_kept = 2 * sum(each.origin != "system" for each in kept) >= sum(each.origin != "system" for each in old)
    if not (shared or is_half_kept) or any(each.source is None for each in old):
        return None
    for _, old_start, old_end, start, end in matcher.get_opcodes():
        if changed := list(filter(is_changed_by_erase, old[old_start:old_end])):
            for place in range(start, end):  # Any of these may be the erased message, with a correction in it.
                is_suspect = any(each.origin == new[place].origin for each in changed)
                stored = first_like(new[place], changed) or (Message(erased=True) if is_suspect else None)
                new[place], erased = in_place_of(new[place], stored), erased + (stored is not None)
    return _Update(new, erased, old[0].number - 1)


def _apply(update: _Update, log: SessionLog, head: Head, settings: SessionSettings, report: FileReport) -> None:
    rewind, events = [] if update.rewind_to is None else [Rewind(to=update.rewind_to)], iter(update.new)
    if update.rewind_to is not None:
        settings = replace(settings, rewound=True)
        report.skip(WAS_CORRECTED, head.messages - update.rewind_to)
    while batch := list(islice(events, _BATCH)):
        head, rewind = append_imported(log, head, settings, [*rewind, *batch]), []
        report.added += len(batch)
    report.sessions.append(log.session)
    if update.erased:
        report.skip(WAS_ERASED, update.erased)
