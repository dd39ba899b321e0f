"""What a call takes out of a file and what it puts there, whichever tool it was made with."""

import re
import zlib
from typing import NamedTuple

from everlog.core.escaping import one_line
from everlog.formats import Call, values

DEFINITION = re.compile(
    r"^[ \t]{0,8}(?:(?:export|default|pub|public|private|protected|static|async|abstract) )*"
    r"(?:def|class|func|function|fn|type|interface|struct|enum|trait) (?:\([^)\n]{1,80}\) )?(\w{2,80})",
    re.M,
)
"""The line that defines a function or a type, in most languages."""
_PATCH = re.compile(r"^(?:@@|\*\*\* Begin Patch)", re.M)
_NEXT_FILE = re.compile(r"^(?:\*\*\* \w+ File: |\+\+\+ b/)", re.M)
_MOST_CHARACTERS = 200_000
_MOST_NAMES, _QUOTE = 4, 70


class FileEdit(NamedTuple):
    old: str
    new: str

    @property
    def fingerprint(self) -> str:
        return f"{zlib.crc32(repr((self.old.split(), self.new.split())).encode()):x}"

    @property
    def inverse(self) -> "FileEdit":
        return FileEdit(self.new, self.old)

    def __str__(self) -> str:
        """In a few words: the definitions that came and went, or else the first line that differs."""
        came, went = _only_in(self.new, self.old), _only_in(self.old, self.new)
        before, after = DEFINITION.findall(self.old), DEFINITION.findall(self.new)
        defined = (("adds", [n for n in after if n not in before]), ("removes", [n for n in before if n not in after]))
        if named := [f"{verb} {_listed(names)}" for verb, names in defined if names]:
            return ", ".join(named)
        if len(came) == len(went) == 1:
            differs = next(
                (at for at, (a, b) in enumerate(zip(went[0], came[0], strict=False)) if a != b), len(went[0])
            )
            same = went[0].rfind(" ", 0, differs) + 1 if len(came[0]) > _QUOTE else 0
            return " becomes ".join(f"`{'…' * bool(same)}{one_line(x[0][same:], _QUOTE)}`" for x in (went, came))
        verb, lines = ("writes" if went else "adds", came) if came else ("removes", went)
        size = f" (+{len(came)} -{len(went)})" * (len(lines) > 1)
        return f"{verb} `{one_line(lines[0], _QUOTE)}`{size}" if lines else ""


def edit_of(call: Call, path: str = "") -> FileEdit:
    """With `path`, only what a patch of several files does to that one."""
    edits = call.arguments.get("edits")
    each = [edit for edit in edits if isinstance(edit, dict)] if isinstance(edits, list) else [call.arguments]
    given = [(key.lower(), value) for edit in each for key, value in edit.items() if isinstance(value, str | list)]
    texts = [
        (key, values(value)[:_MOST_CHARACTERS])
        for key, value in given
        if not re.search("path|file(?!_t)|^command", key)
    ]
    old = "\n".join(text for key, text in texts if key.startswith("old"))
    new = "\n".join(text for key, text in texts if not key.startswith("old"))
    if old or not _PATCH.search(new):
        return FileEdit(old, new)
    files = _NEXT_FILE.split(new)
    patch = "\n".join(text.partition("\n")[2] for text in files[1:] if text.startswith(path)) if files[1:] else new
    lines = [line for line in patch.splitlines() if not line.startswith(("***", "@@", "+++", "---"))]
    return FileEdit("\n".join(x[1:] for x in lines if x[:1] != "+"), "\n".join(x[1:] for x in lines if x[:1] != "-"))


def _only_in(text: str, other: str) -> list[str]:
    known = set(map(str.strip, other.splitlines()))
    return [line for line in map(str.strip, text.splitlines()) if line not in known and re.search(r"\w", line)]


def _listed(names: list[str]) -> str:
    return ", ".join(names[:_MOST_NAMES]) + f" and {len(names) - _MOST_NAMES} more" * (len(names) > _MOST_NAMES)
