"""Names for sessions and projects, from what other programs call them."""

import os
import re
from pathlib import Path

from everlog.core.refs import MAX_ENCODED_NAME, encode_name

_ROOM_FOR_SUFFIX = 20


def usable_name(text: str) -> str:
    """The nearest name that every back end takes."""
    name = "".join(letter if letter.isprintable() else "_" for letter in text[:MAX_ENCODED_NAME])
    while len(encode_name(name)) > MAX_ENCODED_NAME - _ROOM_FOR_SUFFIX:
        name = name[:-1]
    return name.strip() or "unnamed"


def project_of(cwd: str) -> str | None:
    """The name of the git root above `cwd`, the same for all its worktrees. With no root, the folder's own name."""
    root = git_root(cwd)
    path = _main_checkout(root) if root else re.split(r"[\\/]\.(?:claude[\\/])?worktrees[\\/]", cwd)[0]
    name = re.split(r"[\\/]", path.rstrip("\\/"))[-1]  # The transcript may be from another system.
    return usable_name(name) if name else None


def git_root(cwd: str) -> Path | None:
    folder = Path(cwd)
    above = (folder, *folder.parents) if folder.is_absolute() else ()
    return next((place for place in above if os.path.exists(place / ".git")), None)


def _main_checkout(root: Path) -> str:
    link = root / ".git"
    text = link.read_text("utf-8", "replace") if link.is_file() and os.access(link, os.R_OK) else ""
    found = re.match(r"gitdir: (.+?)/?(?:\.git|\.bare)/worktrees/", text)
    return os.path.normpath(root / found[1]) if found else str(root)
