"""The layout of an archive: a ZIP file with a manifest, each log as JSON lines, and each document as it is."""

import re
import zipfile
from copy import copy
from pathlib import Path

from everlog.core.refs import decode_name, encode_name
from everlog.store import SESSIONS

VERSION = 1
MANIFEST = "everlog-archive.json"
LOGS, FILES = "logs/", "files/"
_SYSTEM_FILES = re.compile(r"^__MACOSX/|(?:^|/)(?:\.DS_Store|Thumbs\.db)$")
_HEADER_BYTES = 30
"""A ZIP file starts with this many bytes, then the name of its first member."""


def is_archive(path: Path) -> bool:
    """A truncated archive is known by its first bytes, and one that was unpacked and zipped again by its members."""
    try:
        with path.open("rb") as file:
            start = file.read(_HEADER_BYTES + len(MANIFEST))
            if not start.startswith(b"PK"):
                return False
            return start.endswith(MANIFEST.encode()) or any(
                m.filename == MANIFEST for m in members_of(zipfile.ZipFile(file))
            )
    except (OSError, zipfile.BadZipFile, NotImplementedError, ValueError):
        return False  # The caller goes on to read the file, and reports the cause then.


def members_of(zip: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    """The members under the names that `export` gave them. Zipping them again may add a top folder and system files."""
    members = [copy(member) for member in zip.infolist()]
    for member in members:
        member.filename = member.filename.replace("\\", "/")
    members = [member for member in members if not (member.is_dir() or _SYSTEM_FILES.search(member.filename))]
    manifests = (member.filename for member in members if member.filename.rpartition("/")[2] == MANIFEST)
    top = min(manifests, key=len, default="").removesuffix(MANIFEST)
    for member in members:
        member.filename = member.filename.removeprefix(top)
    return members


def member_of(log: str) -> str:
    folder = SESSIONS if log.startswith(SESSIONS) else ""
    return f"{LOGS}{folder}{encode_name(log.removeprefix(folder))}.jsonl"


def log_of(member: str) -> str:
    return decode_name(member.removeprefix(LOGS).removesuffix(".jsonl"))
