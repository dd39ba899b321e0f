"""The hooks' last runs and recent failures. They are kept outside the store, since the store may be what failed."""

import json
import os
import zlib
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from everlog.core.escaping import one_line
from everlog.core.frozen import Frozen
from everlog.core.times import now
from everlog.store import Store

TIMED_OUT = "It ran out of time"
_MAX_FAILURES = 50
_LISTED_FOR = timedelta(days=7)
_MESSAGE_CHARACTERS = 400


class Failure(Frozen):
    at: datetime
    """When it last happened."""
    host: str
    event: str
    message: str
    """The cause and the remedy. It holds no words from a conversation."""


def record(location: str | None, host: str, event: str, message: str) -> None:
    """`location` is None if the hook did not get as far as opening its store."""
    fields = {"store": location, "host": host, "event": event, "message": _as_recorded(message)}
    # A file for each distinct failure: writers need no lock, and a repeat only renews the time.
    name, folder = f"{zlib.crc32(json.dumps(fields).encode()):08x}", _folder()
    folder.mkdir(0o700, parents=True, exist_ok=True)
    draft = folder / f"{name}.{os.getpid()}"
    draft.write_text(json.dumps(fields | {"at": now().isoformat()}), "utf-8")
    draft.replace(folder / f"{name}.json")
    with suppress(FileNotFoundError):  # Another hook is clearing the same ones.
        for old in sorted(folder.iterdir(), key=os.path.getmtime)[:-_MAX_FAILURES]:
            old.unlink()


def failures(store: Store) -> list[Failure]:
    """The last week's on this machine, newest first: those of `store`, and of hooks that could open no store."""
    found = []
    for path in _folder().glob("*.json"):
        try:
            fields = json.loads(path.read_bytes())
            failure = Failure(datetime.fromisoformat(fields["at"]), fields["host"], fields["event"], fields["message"])
            if fields["store"] in (None, store.location) and now() - failure.at < _LISTED_FOR:
                found.append(failure)
        except FileNotFoundError:
            continue
        except (OSError, ValueError, KeyError, TypeError):
            found.append(Failure(now(), "", "", f"{path} should describe a failure, but cannot be read. Delete it."))
    return sorted(found, key=lambda failure: failure.at, reverse=True)


def is_recorded(store: Store, message: str) -> bool:
    return _as_recorded(message) in [failure.message for failure in failures(store)]


def note_run(host: str, event: str) -> None:
    if host.replace("-", "").isalnum():
        (folder := _folder().with_name("hook-runs")).mkdir(0o700, parents=True, exist_ok=True)
        (folder / f"{host}.{event}").touch()


def last_runs(host: str) -> dict[str, datetime]:
    """When the host last started each hook."""
    found = _folder().with_name("hook-runs").glob(f"{host}.*")
    return {path.suffix[1:]: datetime.fromtimestamp(path.stat().st_mtime, UTC) for path in found}


def _as_recorded(message: str) -> str:
    if not message.startswith(TIMED_OUT):  # That text is fixed, and there is no time left to load the rules.
        from everlog.core.masking import mask

        message = mask(message)
    return one_line(message, _MESSAGE_CHARACTERS)


def _folder() -> Path:
    """No environment variable changes this folder, because a host may run its hooks without the user's environment."""
    return Path.home() / ".cache/everlog/hook-failures"
