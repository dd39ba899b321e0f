"""Finds the events of one log that an erase has to change. It decodes only the lines that pass a prefilter."""

import heapq
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, field
from itertools import islice

from everlog import formats
from everlog.log.events import Event, Message, encode
from everlog.log.redaction import SUMMARY_LINE, labels
from everlog.log.session_log import Log, SessionLog
from everlog.store import lines
from everlog.upkeep.erasing.cleaning import Clean
from everlog.upkeep.erasing.phrase import Phrase
from everlog.upkeep.erasing.target import Prefilter

_MAX_PIECES = 1_000
"""How many messages in a row are joined, to find a text that was added in pieces."""


@dataclass(slots=True)
class LogScan:
    end: int
    """The log's last `seq` when the scan began."""
    changed: dict[int, Event] = field(default_factory=dict)
    """By `seq`, as they are before the erase."""
    labelled: list[Event] = field(default_factory=list)
    """The events that have the text in a name or an id, which an erase leaves."""
    beginnings: list[Message] = field(default_factory=list)
    """The messages that end in the start of the text."""
    has_fragments: bool = False
    """A damaged or unfinished line passed the prefilter."""

    def may_change(self, seq: int) -> bool:
        return seq in self.changed or seq > self.end


def scan(
    log: Log, prefilter: Prefilter, new_clean: Callable[[], Clean], phrase: Phrase | None, skip: Container[int] = ()
) -> LogScan:
    """`new_clean` makes the function for one pass over the log. The events whose `seq` is in `skip` are left out."""
    found, clean = LogScan(log.head().seq), new_clean()
    for line, event in log.scan(prefilter):
        if event is None or event.head.seq > found.end:
            found.has_fragments = True
        elif event.head.seq not in skip:
            if clean(event) is not event or (phrase and _has_stray_field(line, event) and phrase.is_in(line)):
                found.changed[event.head.seq] = event
            if phrase and any(map(phrase.is_in, labels(event))):
                found.labelled.append(event)
            if phrase and isinstance(event, Message) and phrase.starts_at_end_of(formats.text_of(event.view)):
                found.beginnings.append(event)
    if found.changed:  # The summaries that follow a changed event go too, whatever they hold.
        summaries, clean = (event for _, event in log.scan(SUMMARY_LINE.search) if event), new_clean()
        in_order = heapq.merge([*found.changed.values()], summaries, key=lambda event: event.head.seq)
        found.changed |= {event.head.seq: event for event in in_order if clean(event) is not event}
    return found


def last_piece(log: SessionLog, first: Message, phrase: Phrase) -> Message | None:
    """The message in which the text ends, if it starts in `first` and goes on in the next ones of the same role."""
    text = phrase.removed(formats.text_of(first.view))[-2 * len(phrase.text) :]
    for message in islice(_same_role_after(log, first), _MAX_PIECES):
        text += "\n" + phrase.removed(formats.text_of(message.view))
        if phrase.is_in(text):
            return message
        if not phrase.starts_at_end_of(text):
            break
    return None


def _same_role_after(log: SessionLog, first: Message) -> Iterator[Message]:
    for event in log.between(first.number + 1):
        if isinstance(event, Message):
            if event.view.role != first.view.role:
                return
            yield event


def _has_stray_field(line: bytes, event: Event) -> bool:
    """Whether the line has more than its event, such as a field that no version knows. A rewrite drops that."""
    return all(line != lines.encode(encode(event), more=more) for more in (False, True))
