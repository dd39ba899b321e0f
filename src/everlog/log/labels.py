"""What an application calls things: its own ids for messages, and a session's title and metadata."""

from collections.abc import Mapping

from everlog.core.errors import EverlogError
from everlog.core.records import Head
from everlog.log.events import Detail, Event, Message
from everlog.log.session_log import SessionLog

_MOST_KEYS, _KEY_CHARACTERS, _VALUE_CHARACTERS = 50, 100, 1_000


class Labels:
    """A session's labels, cached so that each call reads only the new events. Not thread-safe."""

    def __init__(self, log: SessionLog) -> None:
        self._log = log
        self._head = Head()
        self.numbers: dict[str, list[int]] = {}
        """The messages that were added under each id, also if they were rewound or erased since."""
        self.details: dict[str, str] = {}

    def refresh(self) -> Head:
        """Catch up with the log, and return the head that the labels now stand at."""
        head = self._log.head()
        if not (self._head.seq and head.extends(self._head)):
            self.numbers, self.details = {}, {}
            candidates = self._log.scan(lambda line: b'"source"' in line or b'"detail"' in line)
            events = [event for _, event in candidates if event]
        else:
            events = [] if head == self._head else list(self._log.read(after=self._head.seq))
        for event in events:
            if event.head.seq <= head.seq:
                self._add(event)
        self._head = head
        return head

    def _add(self, event: Event) -> None:
        if isinstance(event, Detail):
            self.details[event.name] = event.value
        elif isinstance(event, Message) and event.source:
            self.numbers.setdefault(event.source, []).append(event.number)


def details_of(title: str | None, metadata: Mapping[str, str] | None) -> dict[str, str]:
    """The value of each `Detail` that stores these, by its name."""
    if metadata is not None and not (isinstance(metadata, Mapping) and len(metadata) <= _MOST_KEYS):
        raise EverlogError(f"`metadata` is not a dict, or is too large. Pass one with at most {_MOST_KEYS} keys.")
    details = {} if title is None else {"name": _checked(title, "`title`", _VALUE_CHARACTERS)}
    for key, value in (metadata or {}).items():
        name = Detail.METADATA + _checked(key, "A key of `metadata`", _KEY_CHARACTERS)
        details[name] = _checked(value, f"`metadata[{key!r}]`", _VALUE_CHARACTERS)
    return details


def _checked(text: object, what: str, most: int) -> str:
    if not isinstance(text, str) or len(text) > most:
        raise EverlogError(f"{what} is not text, or is too long. Pass a string of at most {most:,} characters.")
    return text
