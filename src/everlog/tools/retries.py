"""Finds a write that has been made already, so that sending it again is harmless. It needs no key from the client.

Notes, whole files and state are idempotent as they are. Only a write that adds to a text has to look for its words.
"""

from datetime import timedelta

from everlog.core.errors import NotFoundError
from everlog.core.times import local_day, now
from everlog.notes import locations
from everlog.notes.topics import as_stored
from everlog.tools.tool import Caller

_JOURNAL_WINDOW = timedelta(minutes=10)
"""After this long, the same words are a new entry."""


def find_earlier_write(
    caller: Caller, text: str, path: str = "journal", old: str | None = None, append: bool = False
) -> str | None:
    """The ref or path that has `text` already, if this write would only repeat it. The arguments are the tool's."""
    target = locations.written_by_agent(path)
    if target == "journal":
        return _in_journal(caller, text) if old is None else None
    is_adding = append if old is None else old in text
    if not (is_adding and text.strip() and target == "topic"):
        return None
    try:
        content = caller.space.notebook.topics(caller.reader).view(path)
    except NotFoundError:
        return None
    if old is not None:
        return path if as_stored(text) in content else None
    return path if f"\n{_normalised(text)}\n" in f"\n{_normalised(content)}\n" else None


def _in_journal(caller: Caller, text: str) -> str | None:
    since, wanted = now() - _JOURNAL_WINDOW, _normalised(text)
    days = {local_day(moment) for moment in (since, now())}
    entries = (entry for day in days for entry in caller.space.notebook.journal(day, caller.reader))
    return next((e.ref for e in entries if e.at >= since and _normalised(e.text) == wanted), None)


def _normalised(text: str) -> str:
    """`text` as it would be stored, and without its spacing."""
    return "\n".join(filter(None, (" ".join(line.split()) for line in as_stored(text).splitlines())))
