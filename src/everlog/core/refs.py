"""The grammar of refs, and of the names that they are made from (docs/format.md)."""

import re
from urllib.parse import unquote

from everlog.core.errors import EverlogError
from everlog.core.frozen import Frozen

MAX_ENCODED_NAME = 240
"""Most file systems stop at 255 bytes, and a suffix has to fit too."""

# Left to `re` to compile at their first use, as most hooks parse no ref.
_IN_SESSION = r"(?a)(?P<session>.*)#(?:(?P<first>\d{1,12})(?:-#?(?P<last>\d{1,12}))?|o(?P<seq>\d{1,12}))"
_NOTE = r"note:([a-z0-9]+)"
_FILE = r"(?ai)(?P<path>.+?\.(?:md|json))(?::(?P<first>\d{1,12})(?:-(?P<last>\d{1,12}))?|#(?P<heading>.+))?"
_UNSAFE = re.compile(r"[^a-z0-9_-]|^(?=(?:con|prn|aux|nul|com\d|lpt\d)$).")


class MessageRef(Frozen):
    """`billing#12`, or `billing#12-15` for a stretch."""

    session: str
    first: int
    last: int | None = None

    def __str__(self) -> str:
        return f"{self.session}#{self.first}" + (f"-{self.last}" if self.last else "")


class ObservationRef(Frozen):
    """`billing#o40`: the observation event with that sequence number."""

    session: str
    seq: int

    def __str__(self) -> str:
        return f"{self.session}#o{self.seq}"


class NoteRef(Frozen):
    """`note:k3x9q2`"""

    id: str

    def __str__(self) -> str:
        return f"note:{self.id}"


class FileRef(Frozen):
    """`topics/billing.md`, with `:10`, `:10-20` or `#Heading` for a part of it."""

    path: str
    first: int | None = None
    last: int | None = None
    heading: str | None = None

    def __str__(self) -> str:
        lines = (f":{self.first}" if self.first else "") + (f"-{self.last}" if self.last else "")
        return self.path + (f"#{self.heading}" if self.heading else lines)


Ref = MessageRef | ObservationRef | NoteRef | FileRef


def parse_ref(text: str, *, session: str | None = None) -> Ref:
    """Read a ref. Inside a `session`, `#12` is short for that session's twelfth message."""
    ref = text.strip() if isinstance(text, str) and len(text) <= 2_000 else ""
    if (found := re.fullmatch(_IN_SESSION, ref)) and (owner := found["session"] or session):
        if found["seq"]:
            return ObservationRef(owner, int(found["seq"]))
        return MessageRef(owner, int(found["first"]), _number(found["last"]))
    if found := re.fullmatch(_NOTE, ref):
        return NoteRef(found[1])
    if found := re.fullmatch(_FILE, ref):
        return FileRef(found["path"], _number(found["first"]), _number(found["last"]), found["heading"])
    raise EverlogError(
        f"{str(text)[:80]!r} is not a ref. Use one as search shows it: "
        "SESSION#12 for a message, note:ID for a note, or a path such as topics/plan.md:10-20."
    )


def _number(digits: str | None) -> int | None:
    return int(digits) if digits else None


def check_name(name: str, what: str) -> str:
    """Return `name` if it can name a session, space, project or agent on every back end."""
    if not isinstance(name, str) or not name.strip():
        raise EverlogError(f"The {what} is empty or is not text ({name!r}). Pass a name such as 'billing'.")
    if not name.isprintable() or name != name.strip():
        raise EverlogError(
            f"The {what} {name[:80]!r} has a control character, or a space at one end. Remove it from the name."
        )
    if len(name) > MAX_ENCODED_NAME or len(encode_name(name)) > MAX_ENCODED_NAME:
        raise EverlogError(
            f"The {what} is too long. Use at most {MAX_ENCODED_NAME} characters, where each byte "
            "other than a-z, 0-9, - and _ counts as three."
        )
    return name


def encode_name(name: str) -> str:
    """A file name that is safe where case is ignored and on Windows. `decode_name` reverses it."""
    return _UNSAFE.sub(lambda found: "".join(f"%{byte:02x}" for byte in found[0].encode()), name)


def decode_name(encoded: str) -> str:
    return unquote(encoded)
