"""Keeps erased words from coming back in a fork, or in a subagent that is stored late.

Claude Code starts a fork's file, beside its parent's, with a copy of the parent's messages under the same ids.
Nothing in the file names the parent.
"""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from everlog.integrations.importing.names import usable_name
from everlog.log import SessionLog
from everlog.records import Event
from everlog.store import ERASURES, Store


def as_erased_elsewhere(store: Store, path: Path, events: list[Event], parent: str | None) -> list[Event]:
    """`events` of the transcript at `path`, each as an erase left it in a neighbouring session, if one did."""
    erasure = next(store.read_back(ERASURES), None)
    older = {event.source: event.at for event in events if erasure and event.at <= erasure.written}
    if not older:
        return events
    bodies = {
        stored.source: {key: value for key, value in stored.body.items() if key != "bookmark"}
        for log in _rewritten_neighbours(store, path)
        if (first := log.message(1)) and first.at <= max(older.values())
        if (last := log.message(log.head().messages)) and last.at >= min(older.values())
        for stored in store.read(log.name)
        if older.get(stored.source) == stored.at
    }
    if parent and (erased_at := _erased_whole(SessionLog(store, parent))):
        bodies |= {source: {"erased": True} for source, at in older.items() if at <= erased_at}
    return [replace(event, body=bodies.get(event.source, event.body)) for event in events]


def _erased_whole(log: SessionLog) -> datetime | None:
    events = log.store.read_back(log.name) if log.head().generation else ()
    return next((event.written for event in events if event.kind == "erasure" and event.body.get("whole")), None)


def _rewritten_neighbours(store: Store, path: Path) -> Iterator[SessionLog]:
    logs = (SessionLog(store, usable_name(other.stem)) for other in path.parent.glob("*.jsonl") if other != path)
    return (log for log in logs if log.head().generation)
