"""Stores a message list. It has no ids, so its messages alone tell whether it was imported before."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import count, islice, takewhile
from pathlib import Path

from everlog.errors import ConflictError
from everlog.integrations.importing.results import WAS_ERASED, FileReport, Run
from everlog.integrations.likeness import Likeness, likeness
from everlog.log import SessionLog, settings_event
from everlog.records import Event, Head, SessionSettings
from everlog.store import Store

_BATCH = 500


def store_run(store: Store, run: Run, path: Path, report: FileReport) -> None:
    """Add what is new of `run` to the session that holds its start, or else to one with a free name."""
    new = SessionSettings(format=run.format, imported_from=str(path.absolute()))
    while True:
        try:
            for log in _candidates(store, run.name, new.imported_from):
                head, events = log.head(), iter(run.events)
                passed = _pass_stored(log, head, events, new.imported_from) if head.seq else Counter()
                if passed is not None:
                    _append(log, head, events, new, report)
                    report.sessions.append(log.session)
                    if erased := passed["reworded"] + passed["unknown"]:
                        report.skip(WAS_ERASED, erased)
                    return
        except ConflictError:  # Another importer got further. Compare again.
            continue


def _candidates(store: Store, name: str, path: str | None) -> Iterator[SessionLog]:
    """The sessions that may hold a list of this name, the likeliest first, and then those that do not exist yet."""

    def doubt(log: SessionLog) -> tuple[bool, bool]:
        return (log.settings() or SessionSettings()).imported_from != path, log.head().generation > 0

    def numbered(first: int) -> Iterator[SessionLog]:
        return (SessionLog(store, name if number == 1 else f"{name}_{number}") for number in count(first))

    taken = list(takewhile(lambda log: log.head().seq, numbered(1)))
    yield from sorted(taken, key=doubt)
    yield from numbered(len(taken) + 1)


def _pass_stored(log: SessionLog, head: Head, events: Iterator[Event], path: str | None) -> Counter[Likeness] | None:
    """Move `events` past the session's messages. None if they are another conversation: lists have no ids to go by."""
    settings = log.settings(head)
    if not settings or not (settings.imported_from or head.generation):
        return None
    stored = (e for e in log.store.read(log.name) if e.kind == "message" and e.head.seq <= head.seq)
    passed: Counter[Likeness] = Counter()
    for old, new in zip(stored, events, strict=False):
        found = likeness(old.body.get("message"), new.body["message"])
        # With no source, the conversation went on in everlog. And only `erase` rewrites a log.
        if old.source is None or found == "different" or (found != "equal" and not head.generation):
            return None
        passed[found] += 1
    is_known = passed["equal"] or passed["reworded"] or settings.imported_from == path
    return passed if is_known or not passed else None


def _append(log: SessionLog, head: Head, events: Iterator[Event], new: SessionSettings, report: FileReport) -> None:
    # The format may only show once a list has grown past its plain first messages.
    settings = replace(log.settings(head) or new, format=new.format)
    while batch := [replace(event, privacy=settings.privacy) for event in islice(events, _BATCH)]:
        opening = [] if settings == log.settings(head) else [settings_event(settings)]
        head = log.append(opening + batch, expected=head)[-1].head
        report.added += len(batch)
