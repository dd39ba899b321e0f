"""What an erase was asked to destroy, and what that means for each record that holds it."""

import re
from dataclasses import dataclass

from everlog import formats
from everlog.errors import EverlogError
from everlog.log import view_of
from everlog.notes import Note, layout
from everlog.records import ERASED, Event
from everlog.refs import FileRef, MessageRef, ObservationRef, Ref, check_name, parse_ref
from everlog.store import ARCHIVE, Store
from everlog.store.lines import dump
from everlog.store.paths import check_path
from everlog.upkeep.erasing.origins import subagents_of
from everlog.upkeep.erasing.phrase import Phrase
from everlog.upkeep.rewording import reworded_message, tombstone


@dataclass(frozen=True, slots=True)
class Target:
    """Exactly one of the three is set."""

    phrase: Phrase | None = None
    ref: Ref | None = None
    sessions: tuple[str, ...] = ()
    """The session that was named, and then its subagents."""

    @classmethod
    def of(cls, store: Store, text: str | None, ref: str | None, session: str | None) -> "Target":
        if [text, ref, session].count(None) != 2:
            raise EverlogError("Erase takes one thing at a time. Give a text, a ref or a session.")
        if text is not None:
            return cls(phrase=Phrase(text))
        if ref is not None:
            return cls(ref=_checked(parse_ref(ref)))
        named = check_name(session or "", "session")
        return cls(sessions=(named, *subagents_of(store, named)))

    @property
    def file(self) -> FileRef | None:
        return self.ref if isinstance(self.ref, FileRef) else None

    def names(self, session: str) -> bool:
        """Whether it is this session, or a record of it."""
        return (
            self.ref.session == session
            if isinstance(self.ref, MessageRef | ObservationRef)
            else session in self.sessions
        )

    def is_in(self, text: str | bytes) -> bool:
        return self.phrase is not None and self.phrase.is_in(text)

    def removed(self, text: str) -> str:
        return self.phrase.removed(text) if self.phrase else text

    def message(self, session: str, event: Event) -> Event:
        """What is left of a message: `event` itself if it is not affected."""
        if self.phrase is None:
            ref, number = self.ref, event.head.messages
            is_named = isinstance(ref, MessageRef) and ref.first <= number <= (ref.last or ref.first)
            return tombstone(event) if self.names(session) and (is_named or self.sessions) else event
        if self.phrase.is_in(dump(event.body)):
            event = reworded_message(event, self.phrase.removed)
        # As `get` shows a message, a text can run from one block into the next, or from a key into its value.
        is_spread = self.phrase.has_gaps and self.phrase.is_in(formats.text_of(view_of(event)))
        return tombstone(event) if is_spread else event

    def takes(self, session: str, event: Event) -> bool:
        """Whether an event that is no message has to go for its own sake."""
        is_named = session in self.sessions or self.ref == ObservationRef(session, event.head.seq)
        return is_named or (self.phrase is not None and self.phrase.is_in(formats.values(event.body)))

    def takes_note(self, note: Note, *, is_from_it: bool) -> bool:
        """A note goes with its source if an agent drew it from there. What a person wrote or pinned stays."""
        if self.phrase:
            return self.phrase.is_in(note.text) and not re.search(r"\w", self.removed(note.text).replace(ERASED, ""))
        is_derived = is_from_it or note.session in self.sessions
        return str(self.ref) == note.ref or (is_derived and note.author == "agent" and not note.pinned)


def _checked(ref: Ref) -> Ref:
    if isinstance(ref, MessageRef | FileRef) and ref.last and ref.last < (ref.first or 0):
        raise EverlogError(f"{ref} runs backwards. Put the lower number first.")
    if not isinstance(ref, FileRef):
        return ref
    path = check_path(ref.path)
    if layout.holds_notes(path):
        raise EverlogError(f"{path} holds notes, which have a history. Erase each by its own ref, or by its text.")
    if ref.heading or ref.first == 0 or (ref.first and not layout.is_markdown(path)):
        raise EverlogError(f"{ref} cannot be erased as it is. Name a whole file, or lines of Markdown from 1.")
    return FileRef(path.removeprefix(ARCHIVE), ref.first, ref.last)
