"""Which file of a store holds what."""

import re
from datetime import UTC, date, datetime, time
from typing import Literal

from everlog.core.records import Document
from everlog.core.refs import decode_name, encode_name
from everlog.core.times import local_day, now
from everlog.store import ARCHIVE

GLOBAL_NOTES = "MEMORY.md"
RULES = "RULES.md"
STATUS_FILES = ("NOW.md", "HEARTBEAT.md")
PROJECTS = "projects/"
RETIRED_NOTES = ARCHIVE + "notes/"
JOURNAL = "memory/"
DIGESTS = JOURNAL + "weekly/"
TOPICS = "topics/"
STATE = "state/"
IMPORTED = "imported/"

_MAX_NAME_BYTES = 250
"""File systems allow 255, and the temporary file of a write has a name that is five longer."""
_PROJECT = re.compile(r"projects/([^/]+)\.md")
_DATE = r"(?<!\d)((?:19|20)\d\d)[-_./]?(\d\d)[-_./]?(\d\d)(?!\d)[^/]*\.md\Z"
"""A date that ends in the file's name. Its year and month may be folders."""
_DAY = re.compile(rf"memory/(?!weekly/)(?:[^/]+/)*?{_DATE}", re.A)
_NUMBER = r"(?: ?\(\d+\)| \d+| (?:- )?[Cc]opy(?: \d+)?)"
"""What iCloud and Google Drive add to the name of a file's other version, as a person might for another reason."""
_CONFLICT_COPY = re.compile(
    r"(?i: ?\((?:[^/]*(?:conflict(?:ed)? copy|case conflict)[^/]*|conflict(?:ed)?[\d ._-]*)\)"  # Dropbox, Nextcloud
    r"|[._-](?:sync-)?conflict-\d{8}[\w-]*"  # Syncthing, ownCloud
    r"|(?-i:-(?:DESKTOP|LAPTOP)-[\w-]+"  # OneDrive adds the computer's name
    rf"|_(?:BACKUP|BASE|LOCAL|REMOTE)_\d+)){_NUMBER}?(?=\.\w+$)|\.orig$"  # git
    rf"|(?:(?<=^MEMORY)|(?<=^memory/\d{{4}}-\d\d-\d\d)|(?<=^{RETIRED_NOTES}\d{{4}}-\d\d)){_NUMBER}(?=\.md$)"
)
"""The part of a name that shows a conflict copy. A number counts only on a file that everlog names."""
_POSSIBLE_COPY = re.compile(rf"(MEMORY)[^/]+\.md|(projects/[^/]+?){_NUMBER}\.md")
_NOT_PORTABLE = re.compile(r'[<>:"|?*#]|[. ]/|(?:^|/)(?:con|prn|aux|nul|com\d|lpt\d)[./]', re.I)


def is_markdown(path: str) -> bool:
    return path.lower().endswith(".md")


def is_managed(path: str) -> bool:
    """Whether the store's layout gives this document to everlog, or it is a conflict copy of such a one."""
    original = _CONFLICT_COPY.sub("", path)
    is_in_own_folder = path.startswith((TOPICS, STATE, IMPORTED, ARCHIVE)) or re.fullmatch(f"{PROJECTS}[^/]+", path)
    return bool(is_in_own_folder) or holds_notes(path) or is_journal(original)


def holds_notes(path: str) -> bool:
    """Whether the file's bullets are notes. A conflict copy's are too, though they are not in effect."""
    is_global = _CONFLICT_COPY.sub("", path) == GLOBAL_NOTES
    return is_global or path.startswith(RETIRED_NOTES) or _PROJECT.fullmatch(path) is not None


def is_conflict_copy(path: str) -> bool:
    """Whether the name alone shows that the file is another version of a file beside it."""
    return _CONFLICT_COPY.search(path) is not None


def possible_original(path: str) -> str | None:
    """The file of notes that this one may be a conflict copy of, where the name leaves doubt."""
    found = _POSSIBLE_COPY.fullmatch(path)
    return f"{found[1] or found[2]}.md" if found else None


def is_journal(path: str) -> bool:
    original = path.removeprefix(ARCHIVE)
    return original.startswith(DIGESTS) or day_of(original) is not None


def written_by_agent(path: str) -> Literal["journal", "state", "topic"] | None:
    """What an agent means by the `path` of a write. None if it may not write there."""
    if path in ("journal", "memory", JOURNAL) or day_of(path):
        return "journal"
    if path.startswith(STATE):
        return "state"
    plain = path.replace("\\", "/").removeprefix("./")
    return "topic" if plain.startswith(TOPICS) or plain in STATUS_FILES else None


def project_of(path: str) -> str | None:
    found = _PROJECT.fullmatch(path)
    return decode_name(found[1]) if found else None


def note_path(project: str | None) -> str:
    """The file for the notes of a project, named as a person would where every system allows that."""
    if project is None:
        return GLOBAL_NOTES
    name = f"{project}.md"
    is_plain = is_portable(name) and not (re.search(r"[/\\%]|^\.", project) or _CONFLICT_COPY.search(name))
    return f"{PROJECTS}{project if is_plain else encode_name(project)}.md"


def is_portable(path: str) -> bool:
    """Whether the path is valid on Windows and in a ref, and has no folder that is named like a file."""
    is_short = all(len(name.encode("utf-8", "replace")) <= _MAX_NAME_BYTES for name in path.split("/"))
    return is_short and not _NOT_PORTABLE.search(path) and not re.search(r"\.(?:md|json)/", path, re.I)


def retired_path(when: datetime) -> str:
    """A file a month, so that retiring a note never rewrites the whole archive."""
    return f"{RETIRED_NOTES}{when:%Y-%m}.md"


def day_of(path: str) -> date | None:
    """The day of a journal file: one at any depth in its folder, whose name begins with a date."""
    return _date(_DAY.fullmatch(path))


def time_of(document: Document) -> datetime:
    """When a file was written. A date in its name beats its time on disk, which a copy or a checkout changes."""
    day = day_of(document.path.removeprefix(ARCHIVE)) or _date(re.search(_DATE, document.path, re.A))
    if day is None or day > local_day(now()):  # A day that is yet to come is what the file is about.
        return document.modified
    noon = datetime.combine(day, time(12), UTC)
    return min(noon, document.modified) if day == local_day(document.modified) else noon


def _date(found: re.Match[str] | None) -> date | None:
    try:
        return date(*map(int, found.groups())) if found else None
    except ValueError:
        return None


def journal_path(day: date, part: int = 1) -> str:
    return f"{JOURNAL}{day}.md" if part == 1 else f"{JOURNAL}{day}-{part}.md"


def digest_path(day: date) -> str:
    year, week, _ = day.isocalendar()
    return f"{DIGESTS}{year}-W{week:02}.md"
