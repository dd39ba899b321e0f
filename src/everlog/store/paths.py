"""Which paths can name a document. The rules are the same on every back end and system."""

import re

from everlog.errors import EverlogError
from everlog.store.base import ARCHIVE

SETTINGS_FILE = "everlog.toml"
SUFFIXES = (".md", ".json")
_PROMPT = re.compile(r"prompts/[a-z_]+\.txt")
"""Overrides one of the package's prompts. It is not Markdown, so that search leaves it alone."""
_MAX_PATH_BYTES, _MAX_NAME_BYTES = 1_000, 255


def check_path(path: str) -> str:
    """Return `path` with forward slashes, if a document of this store can be there."""
    plain = path.replace("\\", "/").removeprefix("./")
    parts = plain.split("/")
    if re.search("[\x00-\x1f\ud800-\udfff]", plain):
        fault = "has a control character"
    elif len(plain.encode()) > _MAX_PATH_BYTES or any(len(part.encode()) > _MAX_NAME_BYTES for part in parts):
        fault = f"is over {_MAX_PATH_BYTES:,} bytes, or has a name of over {_MAX_NAME_BYTES}"
    elif re.match("[A-Za-z]:/", plain) or any(not part or part.startswith(".") for part in parts):
        fault = "leaves the store, or is hidden"
    elif parts[0].rstrip(". ").casefold() == "records" and not plain.startswith(ARCHIVE):
        fault = "is among everlog's own records"
    elif not plain.lower().endswith(SUFFIXES) and plain != SETTINGS_FILE and not _PROMPT.fullmatch(plain):
        fault = "is not Markdown or JSON"
    else:
        return plain
    raise EverlogError(f"The path {path[:200]!r} {fault}. Use a path inside the store, such as topics/plan.md.")
