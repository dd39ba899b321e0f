"""What an erase was asked to destroy, and which records that affects."""

import html
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from urllib.parse import unquote

from everlog import formats
from everlog.core.errors import EverlogError
from everlog.core.escaping import without_backslashes
from everlog.core.records import ERASED
from everlog.core.refs import MAX_ENCODED_NAME, FileRef, MessageRef, ObservationRef, Ref, check_name, parse_ref
from everlog.formats.mapping import is_encoded, is_format_word
from everlog.log.events import Event, Message
from everlog.log.redaction import contents, message_line, redacted, tombstone
from everlog.log.session_ids import SHORTEST_LABEL, short_labels
from everlog.log.session_log import latest_sessions
from everlog.notes import locations
from everlog.notes.note import Note
from everlog.store import ARCHIVE, Store
from everlog.store.base import check_path
from everlog.store.lines import dump
from everlog.upkeep.erasing.patterns import compiled
from everlog.upkeep.erasing.phrase import Phrase, json_strings

Prefilter = Callable[[bytes], object]
"""A quick test of stored bytes. It passes all that may matter, and passes the whole if it passes a part."""

_NOTE = re.compile(r"note:[a-z0-9]+")
_NUMBERS = re.compile(r"#o?\d{1,12}(?:-#?\d{1,12})?", re.A)


@dataclass(frozen=True, slots=True)
class Target:
    """Exactly one of the three fields is set."""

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
        children = (log for log in latest_sessions(store) if (settings := log.settings()) and settings.parent == named)
        return cls(sessions=(named, *sorted(log.session for log in children)))

    @property
    def file(self) -> FileRef | None:
        return self.ref if isinstance(self.ref, FileRef) else None

    @property
    def numbers(self) -> range:
        """The numbers of the messages that the ref names."""
        ref = self.ref
        return range(ref.first, (ref.last or ref.first) + 1) if isinstance(ref, MessageRef) else range(0)

    def names(self, session: str) -> bool:
        """Whether the target is this session, or a record of it."""
        if isinstance(self.ref, MessageRef | ObservationRef):
            return self.ref.session == session
        return session in self.sessions

    def file_at(self, path: str) -> FileRef | None:
        """The target, if it is this file or lines of it. The file may since have been archived."""
        return self.file if self.file and self.file.path == path.removeprefix(ARCHIVE) else None

    def prefilter(self) -> Prefilter:
        """Passes the lines that may hold the target. For a ref or a session, only the named log is scanned."""
        if self.phrase:
            return self.phrase.may_be_in
        return message_line(self.numbers).search if self.numbers else bool

    def is_in(self, text: str | bytes) -> bool:
        return self.phrase is not None and self.phrase.is_in(text)

    def is_in_name(self, path: str) -> bool:
        """Whether a file's path has the text, or is one that a backup of the erased file would get."""
        if self.file and not self.file.first:
            folder, slash, name = self.file.path.rpartition("/")
            stem, suffix = map(re.escape, name.rsplit(".", 1))
            return bool(re.fullmatch(rf"{re.escape(folder + slash)}[.#]*{stem}\.(?:{suffix}[^/]+|bak|old)", path))
        return self.is_in(path)

    def removed(self, text: str) -> str:
        return self.phrase.removed(text) if self.phrase else text

    def cleaned_message(self, session: str, event: Message) -> Event:
        """What is left of a message: `event` itself if it is not affected."""
        if self.phrase is None:
            is_named = self.names(session) and (self.sessions or event.number in self.numbers)
            return tombstone(event) if is_named else event
        left = redacted(event, self.phrase.removed)
        return tombstone(event) if _still_holds(left, self.phrase) else left

    def destroys(self, session: str, event: Event) -> bool:
        """Whether an event other than a message is the target, or holds it."""
        is_named = session in self.sessions or self.ref == ObservationRef(session, event.head.seq)
        # In a known kind of event, every key is everlog's own or is also in a message before it.
        return is_named or self.is_in(formats.values(contents(event), with_keys=type(event) is Event))

    def destroys_note(self, note: Note, *, is_from_target: bool) -> bool:
        """A note goes with its source if an agent drew it from there. What a person wrote or pinned stays."""
        if self.phrase:
            return self.phrase.is_in(note.text) and not re.search(r"\w", self.removed(note.text).replace(ERASED, ""))
        is_derived = is_from_target or note.session in self.sessions
        return str(self.ref) == note.ref or (is_derived and note.author == "agent" and not note.pinned)


@dataclass
class Affected:
    """The records that an erase changes. A survey adds the sessions' first, since the rest derive from them."""

    messages: dict[str, set[int]] = field(default_factory=dict)
    observations: dict[str, set[int]] = field(default_factory=dict)
    notes: set[str] = field(default_factory=set)
    """Refs of the notes that change or go."""
    destroyed_notes: set[str] = field(default_factory=set)
    entries: set[str] = field(default_factory=set)
    """Refs of journal entries."""
    files: set[str] = field(default_factory=set)
    """Paths as they were before any move to the archive."""

    def prefilter(self) -> Prefilter:
        """For the lines for which `is_cited_in` may hold, however the ref is escaped."""

        def plain_end(name: str) -> str:
            return re.split(r"[^A-Za-z0-9_.-]", name)[-1].replace(".", r"\.")

        ends = {plain_end(session) + "(?:#|%23)" for session in self.messages | self.observations}
        ends |= {plain_end(label[:SHORTEST_LABEL]) for label in self._by_label}
        return compiled("|".join(ends | set(map(plain_end, self.notes | self.files)))).search  # type: ignore[no-any-return]

    def is_cited_in(self, text: str) -> bool:
        """Whether `text`, as it is or with its escapes undone, has the ref of an affected record."""
        return any(
            self.has_message_in(each)
            or self._has_label_in(each)
            or not self.notes.isdisjoint(_NOTE.findall(each))
            # A path that is only listed comes with none of the file's text.
            or any(f"{path}{after}" in each for path in self.files for after in (":", "#", " ("))
            for each in {text, _unescaped(text)}
        )

    def has_message_in(self, text: str) -> bool:
        """Whether `text` cites an affected message or observation. Ask only once the sessions have been read."""
        if "#" not in text or not (self.messages or self.observations):
            return False
        for session, letter, first, last in self._refs.findall(text):
            numbers = (self.observations if letter else self.messages).get(session, set())
            if int(first) in numbers or (last and any(int(first) <= number <= int(last) for number in numbers)):
                return True
        return False

    def _has_label_in(self, text: str) -> bool:
        """Whether `text` cites an affected record by a short form of its session's id, as a tool's answer does."""
        for found in _NUMBERS.finditer(text) if self._by_label else ():
            before = text[max(0, found.start() - MAX_ENCODED_NAME) : found.start()]
            sessions = (session for start in range(len(before)) for session in self._by_label.get(before[start:], ()))
            if any(self.has_message_in(session + found[0]) for session in sessions):
                return True
        return False

    @cached_property
    def _by_label(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for session in self.messages | self.observations:
            for label in short_labels(session):
                found.setdefault(label, []).append(session)
        return found

    @cached_property
    def _refs(self) -> re.Pattern[str]:
        sessions = "|".join(map(re.escape, self.messages | self.observations))
        return re.compile(rf"(?<![\w-])({sessions})#(o?)(\d{{1,12}})(?:-#?(\d{{1,12}}))?", re.A)


def _checked(ref: Ref) -> Ref:
    if isinstance(ref, MessageRef | FileRef) and ref.last and ref.last < (ref.first or 0):
        raise EverlogError(f"{ref} runs backwards. Put the lower number first.")
    if not isinstance(ref, FileRef):
        return ref
    path = check_path(ref.path)
    if locations.holds_notes(path):
        raise EverlogError(f"{path} holds notes, which have a history. Erase each by its own ref, or by its text.")
    if ref.heading or ref.first == 0 or (ref.first and not locations.is_markdown(path)):
        raise EverlogError(f"{ref} cannot be erased as it is. Name a whole file, or lines of Markdown from 1.")
    return FileRef(path.removeprefix(ARCHIVE), ref.first, ref.last)


def _still_holds(message: Message, phrase: Phrase) -> bool:
    """Checks a redacted message by its JSON, without trusting the redaction. Such a message has to go whole."""
    text = dump(contents(message)).decode()
    strings = (each for key, each in json_strings(text) if phrase.is_distinctive or not is_encoded(key, each))
    return (
        any(phrase.is_in(each) for each in strings if not is_format_word(each))
        or phrase.is_split_in(text)
        # As `get` shows a message, a text can run from a key into its value.
        or (phrase.has_gaps and phrase.is_in(formats.text_of(message.view)))
    )


def _unescaped(text: str) -> str:
    """`text` without the escapes of JSON, Python, HTML and URLs."""
    with_pairs_joined = without_backslashes(text).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return unquote(html.unescape(with_pairs_joined))
