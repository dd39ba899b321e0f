"""Finds the sessions and the downloaded chat exports that this user has."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, get_args

from everlog.core.errors import EverlogError
from everlog.integrations.hosts.setup.hosts import HostName, host_named, pi_sessions
from everlog.integrations.importing.files import files_under
from everlog.integrations.importing.reading import FileReport
from everlog.integrations.importing.source import Source
from everlog.integrations.importing.transcripts import parser_class_of
from everlog.store import Store


class Found(NamedTuple):
    host: str
    paths: list[Path]
    """What to import."""
    files: list[Path]
    """The files under those paths."""


def find_sessions(store: Store) -> Iterator[Found]:
    places = [(name, host_named(name).transcripts) for name in get_args(HostName)]
    for host, paths in [*places, ("pi", [pi_sessions()]), *_exports()]:
        outside = [path for path in paths if path.exists() and not path.resolve().is_relative_to(store.location)]
        if files := [file for path in outside for file in files_under(path, store) if file.is_file()]:
            yield Found(host, outside, files)


def _exports() -> Iterator[tuple[str, list[Path]]]:
    """In the folder of downloads. A browser may have unpacked one."""
    folder = Path.home() / "Downloads"
    for path in sorted(
        [*folder.glob("*.zip"), *folder.glob("conversations*.json"), *folder.glob("*/conversations*.json")]
    ):
        with suppress(EverlogError):  # Any download may be damaged or unfinished, and nobody has asked for this one.
            if reader := parser_class_of(Source(path, FileReport("")), ("chatgpt", "claude-ai")):
                yield reader.HOST, [path]
