"""The layout of an archive: a ZIP file with a manifest, each log as JSON lines, and each document as it is."""

import zipfile
from pathlib import Path

from everlog.refs import decode_name, encode_name
from everlog.store import SESSIONS

VERSION = 1
MANIFEST = "everlog-archive.json"
LOGS, FILES = "logs/", "files/"
_HEADER_BYTES = 30
"""A ZIP file starts with this many bytes, then the name of its first member."""


def is_archive(path: Path) -> bool:
    """By its start, so that one which was cut short is still known, or by its contents, if it was packed anew."""
    try:
        with path.open("rb") as file:
            start = file.read(_HEADER_BYTES + len(MANIFEST))
            if not start.startswith(b"PK"):
                return False
            return start.endswith(MANIFEST.encode()) or MANIFEST in zipfile.ZipFile(file).namelist()
    except (OSError, zipfile.BadZipFile, NotImplementedError, ValueError):
        return False  # Whoever reads it next names the cause.


def member_of(log: str) -> str:
    folder = SESSIONS if log.startswith(SESSIONS) else ""
    return f"{LOGS}{folder}{encode_name(log.removeprefix(folder))}.jsonl"


def log_of(member: str) -> str:
    return decode_name(member.removeprefix(LOGS).removesuffix(".jsonl"))
