"""Makes a write harmless to send again, with no key from the client and no record but the write itself.

Notes, whole files and state are idempotent as they are. What adds to a text is not, so it first looks for its words.
"""

from datetime import timedelta

from everlog import tools
from everlog.errors import NotFoundError
from everlog.notes import layout
from everlog.notes.files.topics import as_stored
from everlog.records import Json
from everlog.times import local_day, now
from everlog.tools.writing import WRITE

_JOURNAL_WINDOW = timedelta(minutes=10)
"""After this long, the same words are a new entry."""


def call_once(caller: tools.Caller, name: str, arguments: Json | None) -> str:
    if name != WRITE.name:
        return tools.call(caller, name, arguments)
    given = WRITE.checked(arguments)
    with caller.space.store.lock("requests"):  # The first try may still be running, on another copy.
        if ref := _already_at(caller, **given):
            return f"{ref} has these words already, so nothing was added."
        return tools.call(caller, name, arguments)


def _already_at(
    caller: tools.Caller, text: str, path: str = "journal", old: str | None = None, append: bool = False
) -> str | None:
    target = layout.written_by_agent(path)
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
    return path if f"\n{_lines(text)}\n" in f"\n{_lines(content)}\n" else None


def _in_journal(caller: tools.Caller, text: str) -> str | None:
    since, wanted = now() - _JOURNAL_WINDOW, _lines(text)
    days = {local_day(moment) for moment in (since, now())}
    entries = (entry for day in days for entry in caller.space.notebook.journal(day, caller.reader))
    return next((e.ref for e in entries if e.at >= since and _lines(e.text) == wanted), None)


def _lines(text: str) -> str:
    """`text` as it would be stored, and without its spacing."""
    return "\n".join(filter(None, (" ".join(line.split()) for line in as_stored(text).splitlines())))
