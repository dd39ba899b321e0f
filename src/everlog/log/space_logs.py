"""The three logs that a space has besides its sessions: the history of notes and files, erases, and model spend."""

from everlog.core.records import Json
from everlog.log.events import Event, by_kind
from everlog.log.session_log import Log
from everlog.store import ERASURES, HISTORY, Store


class NoteChanged(Event):
    """A note as it was after a change."""

    KIND = "note"

    action: str
    ref: str
    by: str
    text: str
    note: Json
    """Its other fields, as in its bullet's comment."""


class FileChanged(Event):
    """What happened to a file, or to a session as a whole."""

    KIND = "file"

    action: str
    ref: str
    by: str
    text: str = ""
    """What a write removed."""
    why: str | None = None


class NotesUsed(Event):
    """These notes were found or fetched, which keeps them from decaying."""

    KIND = "use"

    refs: list[str]


class Consolidated(Event):
    """A consolidation ran. The next one is scheduled from here."""

    KIND = "consolidation"


class EraseBegun(Event):
    """It holds nothing of the text that is being erased."""

    KIND = "begun"

    sources: list[str] | None = None
    """Refs of the messages that the erased notes came from, so that no model draws those notes again."""


class EraseEnded(Event):
    """An erase with no such event after it was interrupted."""

    KIND = "ended"


class SpendTotals(Event):
    """The day's running totals for the model, so that only the last event is ever read."""

    KIND = "spend"

    model: str | None = None
    tokens: int = 0
    calls: int = 0
    rejected: int = 0
    wanted: int = 0
    """The size of the call that the daily cap last turned away."""
    failures: int = 0
    rejections: int = 0
    """How many calls in a row have failed, and how many answers in a row were rejected."""
    cause: str = ""
    retry_at: str | None = None


def history_log(store: Store) -> Log:
    return Log(store, HISTORY, by_kind(NoteChanged, FileChanged, NotesUsed, Consolidated))


def erasure_log(store: Store) -> Log:
    return Log(store, ERASURES, by_kind(EraseBegun, EraseEnded))


def spend_log(store: Store) -> Log:
    return Log(store, "model", by_kind(SpendTotals))
