"""A space's logs besides its sessions: the history of notes and files, erases, model spend, and suggestions."""

import zlib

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
    """These notes and files were found or fetched, which keeps them from decaying. A file is named by a checksum."""

    KIND = "use"

    refs: list[str]


class MistakesSettled(Event):
    """A group of alike mistakes was dismissed, or a model was asked for its lesson. It holds no text."""

    KIND = "settled"

    codes: list[str]
    """A checksum of each report."""


class Consolidated(Event):
    """A consolidation ran. The next one is scheduled from here."""

    KIND = "consolidation"


class EraseBegun(Event):
    """An erase has begun. The event holds nothing of the text that is being erased."""

    KIND = "begun"

    sources: list[str] | None = None
    """Refs of the messages that the erased notes came from, so that no model draws those notes again."""


class EraseEnded(Event):
    """An erase has finished. An `EraseBegun` with none after it marks one that was interrupted."""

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


class SuggestionsFound(Event):
    """The pending suggestions, without their text. A hook has no time to work them out, so it reads this."""

    KIND = "suggestions"

    waiting: dict[str, int]
    """For each one's id, the `project_code` of its project."""
    seen: list[str]
    """The ids of those that the user has been shown."""

    @staticmethod
    def project_code(project: str | None) -> int:
        return zlib.crc32((project or "").encode())

    def new_in(self, project: str | None) -> int:
        codes = (self.project_code(None), self.project_code(project))
        return sum(id not in self.seen and (not project or code in codes) for id, code in self.waiting.items())


def history_log(store: Store) -> Log:
    return Log(store, HISTORY, by_kind(NoteChanged, FileChanged, NotesUsed, MistakesSettled, Consolidated))


def erasure_log(store: Store) -> Log:
    return Log(store, ERASURES, by_kind(EraseBegun, EraseEnded))


def spend_log(store: Store) -> Log:
    return Log(store, "model", by_kind(SpendTotals))


def suggestions_log(store: Store) -> Log:
    return Log(store, "suggestions", by_kind(SuggestionsFound))


def suggestions_found(store: Store) -> SuggestionsFound:
    last = next(suggestions_log(store).read_back(), None)
    return last if isinstance(last, SuggestionsFound) else SuggestionsFound(waiting={}, seen=[])
