"""A file's front matter, and the privacy that it declares.

Privacy is read without YAML, so that a mistake in another field cannot expose a file. A declaration that is
misspelt or out of place can only hide more.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from everlog.core.records import Privacy
from everlog.core.visibility import LEVELS, strictest
from everlog.notes.markdown.bullets import has_comment, resembles
from everlog.notes.markdown.lines import CONFLICT_MARKER, line_ending, outside_code, split_lines

_FIELD = re.compile(r"""["']?\w[\w -]{0,80}["']?:""")
_DECLARATION = re.compile(r"""["']?privacy["']? *:\s*["']?(local|private|shared)["']?(?:\s+#.*)?""", re.I)
_ANY_FIELD = re.compile(r"\W*+(\w[\w -]{0,40}?)[^\w:=]{0,8}[:=]\W*+(\w*)")
"""A field in YAML, TOML, JSON or bold type: its name, and the first word of its value."""
_LONE_FIELD = re.compile(r"(?![ \t]|[-*+] )\W{0,8}\w{5,12}\W{2,8}\w+\W{0,8}(?:#.*)?$|\w{5,12}[:=：]\w+$")
_ANY_FENCE = re.compile(r"\W*?(?:[-+=*~_;`−‐-―]{2}|[–—])\W*(?:yaml|toml)?\s*$")
_OTHER_NAMES = ("priv", "local", "visib", "audience", "confidential", "secret", "sensitive")
"""How the names of other fields begin that people use to hide a file, as in `private: true`."""
_BY_AGENT = "author: agent"
_YES = ("true", "yes", "on", "1")


class Declaration(NamedTuple):
    """A line that sets the file's privacy, or seems meant to."""

    line: int
    """From 0."""
    level: Privacy
    is_well_formed: bool


def front_matter_end(lines: Sequence[str]) -> int:
    """How many lines the front matter takes. If it was never closed, it stops where its fields do."""
    if not lines or lines[0].rstrip() != "---":
        return 0
    stops = (n for n in range(1, len(lines)) if _is_closing(lines[n]) or has_comment(lines[n]))
    stop = next(stops, len(lines))  # A note is never front matter.
    if stop < len(lines) and _is_closing(lines[stop]) and (stop == 1 or any(map(_FIELD.match, lines[1:stop]))):
        return stop + 1
    return next((n for n in range(1, stop) if not _FIELD.match(lines[n])), stop)


def front_matter(lines: Sequence[str]) -> Sequence[str]:
    """The lines between the fences of the front matter."""
    inside = lines[1 : front_matter_end(lines) or 1]
    return inside[:-1] if inside and _is_closing(inside[-1]) else inside


def declared_privacy(lines: Sequence[str]) -> Privacy | None:
    return privacy_of(declarations(lines))


def privacy_of(found: Sequence[Declaration]) -> Privacy | None:
    return strictest(*(each.level for each in found)) if found else None


def declarations(lines: Sequence[str]) -> list[Declaration]:
    """Only a well-formed one can make a file shared: the only one, in closed front matter with no merge conflict."""
    found, end = list(_attempts(lines)), front_matter_end(lines)
    is_closed = end > 1 and _is_closing(lines[end - 1]) and not any(map(CONFLICT_MARKER.match, lines[:end]))
    if len(found) == 1 and is_closed and (number := found[0][0]) < end:
        is_continued = lines[number + 1][0] in " \t" and not lines[number + 1].isspace()
        if _DECLARATION.fullmatch(lines[number].rstrip()) and not is_continued:
            return [Declaration(number, found[0][1], True)]
    return [Declaration(number, strictest(level, "private"), False) for number, level in found]


def with_privacy(text: str, level: Privacy) -> str:
    """`text` with front matter that declares `level`, unless it has that level already."""
    lines, newline = split_lines(text), line_ending(text)
    found, end = declarations(lines), front_matter_end(lines)
    if (privacy_of(found) or "private") == level:
        return text
    opening = f"---{newline}privacy: {level}{newline}"
    if not end:
        return f"{opening}---{newline}{text}"
    replaced = {0, *(each.line for each in found if each.line < end)}
    return opening + "".join(line for number, line in enumerate(lines) if number not in replaced)


def is_by_agent(lines: Sequence[str]) -> bool:
    return any(line.rstrip() == _BY_AGENT for line in front_matter(lines))


def marked_by_agent(text: str) -> str:
    """`text` with front matter which says that an agent wrote it. The mark comes first, where nothing can undo it."""
    lines = split_lines(text)
    if is_by_agent(lines):
        return text
    return f"---\n{_BY_AGENT}\n" + ("".join(lines[1:]) if front_matter_end(lines) else f"---\n{text}")


def aliases(lines: Sequence[str]) -> list[str]:
    """The other names that the front matter gives a file."""
    names = field_of(lines, "aliases", "alias")
    return [name for name in (names if isinstance(names, list) else [names]) if isinstance(name, str)]


def field_of(lines: Sequence[str], *names: str) -> object:
    """The value of the first of these fields that the front matter has. Broken YAML has none."""
    source = "".join(front_matter(lines))
    if not any(name in source for name in names):
        return None
    import yaml

    try:
        fields = next(yaml.load_all(source, yaml.BaseLoader))
    except (yaml.YAMLError, RecursionError):
        return None
    return next((fields[name] for name in names if name in fields), None) if isinstance(fields, dict) else None


def _attempts(lines: Sequence[str]) -> Iterator[tuple[int, Privacy]]:
    """Each line that seems meant to set the privacy, with the level. Further down a file, fewer forms count."""
    end = _header_end(lines)
    for number, line in enumerate(lines[:end]):
        name, value, rest = _field(line)
        hides = value in _YES or resembles(value, "local")
        if resembles(name, "privacy"):
            yield number, value if value in LEVELS and not re.search(r"\w", rest) else "local"
        elif (name.startswith(_OTHER_NAMES) and hides) or re.search(r"\bprivacy\W{1,8}local\b", line, re.I):
            yield number, "local"
    lone = [number for number in range(end, len(lines)) if _LONE_FIELD.match(lines[number])]
    for number in outside_code(lines, lone):
        name, value, _ = _field(lines[number])
        if resembles(name, "privacy") and value in LEVELS:
            yield number, value
        elif (resembles(name, "privacy") or name == "private") and (value in _YES or resembles(value, "local")):
            yield number, "local"


def _field(line: str) -> tuple[str, str, str]:
    """A line's name, the first word of its value, and the rest up to any comment. All empty if it is no field."""
    line = unicodedata.normalize("NFKC", line[:500]).casefold()
    found = _ANY_FIELD.match(line)
    return (found[1], found[2], line[found.end() :].partition(" #")[0]) if found else ("", "", "")


def _header_end(lines: Sequence[str]) -> int:
    """Where the front matter ends, or a block that looks like it: one after blank lines, or with other fences."""
    first = next((n for n, line in enumerate(lines) if re.search(r"[^\s\ufeff]", line) and line[:7] != "<" * 7), 0)
    end = 0
    if lines and (_ANY_FENCE.match(lines[first][:40]) or lines[first].startswith("--- ")):
        later = range(first + 1, len(lines))
        fences = (n for n in later if _ANY_FENCE.match(lines[n][:40]) and not CONFLICT_MARKER.match(lines[n]))
        end = next(fences, 0) or next((n for n in later if lines[n].isspace() and n > first + 1), len(lines))
        end = next((n for n in range(first, end) if has_comment(lines[n])), end)
    return max(end, front_matter_end(lines))


def _is_closing(line: str) -> bool:
    return line.rstrip() in ("---", "...")
