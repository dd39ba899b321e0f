"""Finds what sync tools, git and people have left in a store's folder, and what everlog therefore does not read."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from everlog.notes import locations
from everlog.store import SETTINGS_FILE, Store

_HARMLESS = re.compile(r"\.DS_Store|desktop\.ini|Thumbs\.db|\..+\.tmp")
"""What file managers leave, and the temporary files of writers, which the next writer removes."""
_SKIPPED_FOLDER = re.compile(r"(?:^|.*?/)(?:\.[^/]*|node_modules)/")
_LIKE_A_LOG = re.compile(r"records/(sessions/)?[^/]*\.jsonl", re.I)
_MAX_NAMED = 20


def file_faults(store: Store) -> Iterator[str]:
    """Among the files that are not read: conflict copies, broken links, and what does not belong in records/."""
    return filter(None, (_fault_of(store, path) for path in _other_paths(store)))


def log_copies(store: Store, logs: Iterable[str]) -> Iterator[str]:
    """Conflict copies whose name happens to be a valid session's, such as billing-laptop.jsonl."""
    names = set(logs)
    for log in sorted(names):
        for original in {log[: found.start()] for found in re.finditer("[-_]", log)} & names:
            if (first := next(store.read(log), None)) and first == next(store.read(original), None):
                yield (
                    f"{log} begins exactly as {original} does, so it may be a sync tool's conflict copy. "
                    "Delete its file, or to keep it as a session, rename the file to something unlike the original's."
                )


def skipped(store: Store) -> list[str]:
    """What is not read and need not be a fault: hidden folders, other types of file, and unfinished writes."""
    paths = (path for path in _other_paths(store) if path != SETTINGS_FILE and not _fault_of(store, path))
    names = sorted({found[0] if (found := _SKIPPED_FOLDER.match(path)) else path for path in paths})
    more = f", and {len(names) - _MAX_NAMED:,} more" if len(names) > _MAX_NAMED else ""
    notices = [f"Hidden, unreadable, or not Markdown or JSON: {', '.join(names[:_MAX_NAMED])}{more}"] if names else []
    return notices + [
        f"{log} ends in an unfinished write, which the next write removes. If the file was cut short instead, "
        "restore it first."
        for log in store.changes().logs
        if store.has_torn_end(log)
    ]


def _other_paths(store: Store) -> Iterator[str]:
    """`Store.other_files`, without the misnamed logs, which the store reports by itself."""
    paths = (file.relative_to(store.location).as_posix() for file in store.other_files())
    return (path for path in paths if not _LIKE_A_LOG.match(path))


def _fault_of(store: Store, path: str) -> str | None:
    file = Path(store.location, path)
    if _SKIPPED_FOLDER.match(path) or _HARMLESS.fullmatch(file.name):
        return None
    target = Path(os.path.realpath(file))
    if os.path.islink(file) and not (target.is_relative_to(store.location) and os.path.exists(target)):
        return f"{path} is a link to nothing in the store, so it is not read. Put what it should lead to in its place."
    if path.endswith(".icloud"):
        return f"{path} stands for a file that iCloud took off this machine. Keep the store's folder downloaded."
    if locations.is_conflict_copy(path):
        return f"{path} looks like a conflict copy. Move what you need from it into the original, and delete it."
    if path.startswith("records/"):
        return f"{path} is not one of everlog's records, so it is not read. Move it out of records/, or delete it."
    return None
