"""Which paths can name a document. The rules are the same on every back end and system."""

import re

from everlog.errors import EverlogError
from everlog.store.base import ARCHIVE

SETTINGS_FILE = "everlog.toml"
SUFFIXES = (".md", ".json")
_PROMPT = re.compile(r"prompts/[a-z_]+\.txt")
"""Overrides one of the package's prompts. It is not Markdown, so that search leaves it alone."""
_MAX_PATH = 1_000


def check_path(path: str) -> str:
    """Return `path` with forward slashes, if a document of this store can be there."""
    plain = path.replace("\\", "/").removeprefix("./")
    parts = plain.split("/")
    if len(plain) > _MAX_PATH or re.search("[\x00-\x1f\ud800-\udfff]", plain):
        fault = "is too long, or has a control character"
    elif re.match("[A-Za-z]:/", plain) or any(not part or part.startswith(".") for part in parts):
        fault = "leaves the store, or is hidden"
    elif parts[0].rstrip(". ").casefold() == "records" and not plain.startswith(ARCHIVE):
        fault = "is among everlog's own records"
    elif not plain.lower().endswith(SUFFIXES) and plain != SETTINGS_FILE and not _PROMPT.fullmatch(plain):
        fault = "is not Markdown or JSON"
    else:
        return plain
    raise EverlogError(f"The path {path[:200]!r} {fault}. Use a path inside the store, such as topics/plan.md.")
