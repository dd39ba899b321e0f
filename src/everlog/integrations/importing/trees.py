"""Brings a session up to date with a conversation that a reader holds as a tree.

A message's source id is its node's id, then a slash and its place in the node. So the log itself tells which nodes
are stored and which of them are live, and the difference from the tree is what has to be appended.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from datetime import datetime
from functools import cached_property
from itertools import groupby, islice

from everlog.core.errors import ConflictError
from everlog.core.records import Head
from everlog.integrations.importing import forks
from everlog.integrations.importing.parser import TreeParser
from everlog.integrations.importing.reading import NOT_TO_REMEMBER, FileReport
from everlog.integrations.importing.writer import SessionWriter
from everlog.log.events import Message, Rewind
from everlog.log.session_log import SessionLog
from everlog.store import ERASURES, Store

_BATCH, _MANY = 2_000, 100


class TreeStorer:
    """Stores the conversations of one file, and fills in its report."""

    def __init__(self, store: Store, report: FileReport, tick: Callable[[], None] = lambda: None) -> None:
        """`tick` is called as new messages are read and stored, if there are many."""
        self._store, self._report, self._tick = store, report, tick

    def store(self, tree: TreeParser) -> None:
        log = SessionLog(self._store, tree.session)
        if tree.is_unwanted:
            self._report.skip(NOT_TO_REMEMBER)
            if any(log.messages_back()):
                remedy = f"`everlog erase --session {tree.session}` removes it"
                self._report.problem(tree.session, f"it is {NOT_TO_REMEMBER}, but was imported earlier. {remedy}.")
            return None
        while True:
            try:
                return self._update(log, tree)
            except ConflictError:  # Another writer got further. Compare again.
                continue

    def _update(self, log: SessionLog, tree: TreeParser) -> None:
        writer, report = SessionWriter(log, tree), FileReport("")
        stored = _StoredTree(log, writer.head)
        new = {}
        for id in tree.nodes:
            if id not in stored.numbers and (read := self._read(tree, id, report)):
                new[id] = read
                if len(new) % _MANY == 0:
                    self._tick()
        changes = _changes(tree, stored, new)
        while batch := list(islice(changes, _BATCH)):
            writer.append(batch)
            self._report.added += sum(isinstance(event, Message) for event in batch)
            if len(batch) >= _MANY:
                self._tick()
        if not stored.is_newer_than(tree):
            writer.append([])
        self._report.include(report)
        if writer.head.messages > stored.count:
            self._report.sessions.append(tree.session)

    def _read(self, tree: TreeParser, id: str, report: FileReport) -> list[Message]:
        return [self._without_erased(tree, each) for each in tree.messages_in(id, report)]

    def _without_erased(self, tree: TreeParser, event: Message) -> Message:
        """A fork's copy of a message keeps its time, and is stored as an erase left the original."""
        if self._last_erase is None or event.at > self._last_erase:
            return event
        if tree.parent and (erased := forks.erased_whole(SessionLog(self._store, tree.parent))) and event.at <= erased:
            return forks.in_place_of(event, Message(erased=True))
        same_time = self._changed_by_erase.get(event.at, ())
        originals = [each for each in same_time if tree.is_fork or each.source == event.source]
        return forks.in_place_of(event, forks.first_like(event, originals))

    @cached_property
    def _last_erase(self) -> datetime | None:
        return next((record.written for record in self._store.read_back(ERASURES)), None)

    @cached_property
    def _changed_by_erase(self) -> dict[datetime, list[Message]]:
        return forks.changed_by_erase(self._store)


class _StoredTree:
    """What the log has of a tree, without the messages' text."""

    def __init__(self, log: SessionLog, head: Head) -> None:
        self.log, self.count = log, head.messages
        self.numbers: dict[str, dict[str, int]] = defaultdict(dict)
        """For each node, the number of each of its messages, by source id."""
        self.live: list[tuple[int, str | None, datetime]] = []
        """The number, the node and the time of each live message. One that was not imported has no node."""
        for event in islice(log.read(), head.seq):
            if isinstance(event, Rewind):
                self.rewind(event.to)
            elif isinstance(event, Message):
                node = event.source.rpartition("/")[0] if event.source else None
                self.live.append((event.number, node, event.at))
                if node and event.source:
                    self.numbers[node][event.source] = event.number

    def rewind(self, to: int) -> None:
        while self.live and self.live[-1][0] > to:
            self.live.pop()

    def is_newer_than(self, tree: TreeParser) -> bool:
        """Whether the log ends in a message that the file does not know of, as when an older export is imported."""
        return bool(self.live) and self.live[-1][1] not in tree.nodes

    def again(self, node: str) -> list[Message]:
        """The node's messages as they are stored, so that what was erased from them stays erased."""
        found = self.log.messages_at(self.numbers[node].values()) if node in self.numbers else {}
        return [forks.in_place_of(message, message) for message in found.values()]


def _changes(tree: TreeParser, stored: _StoredTree, new: dict[str, list[Message]]) -> Iterator[Message | Rewind]:
    """The events that make the log's live messages those of the tree's live branch, with its other branches stored."""
    branch = tree.live_branch()
    on_branch, count = set(branch), stored.count

    def is_withdrawn(node: str | None, at: datetime) -> bool:
        is_deleted = node and tree.complete_at and at < tree.complete_at
        return node not in on_branch and bool(node in tree.nodes or is_deleted)

    first = next((number for number, node, at in stored.live if is_withdrawn(node, at)), None)
    live = {node for number, node, _ in stored.live if first is None or number < first}
    # A log cannot take a rewind back, so a branch that is taken up again is stored again. Two exports may disagree
    # on which branch is live, so that waits until the conversation has gone on.
    if not new and any(id in stored.numbers and id not in live for id in branch):
        return
    if first is not None:
        stored.rewind(first - 1)
    last_live = stored.live[-1][0] if stored.live else 0
    if first is not None:
        yield Rewind(to=last_live, at=tree.at)
    # The file's order, except that the live branch keeps its own.
    in_turn = iter(branch)
    ordered = (next(in_turn) if id in on_branch else id for id in tree.nodes)
    due = (id for id in ordered if id in new or (id in on_branch and id not in live))
    for is_live, ids in groupby(due, on_branch.__contains__):
        messages = [message for id in ids for message in new.get(id) or stored.again(id)]
        yield from messages
        count += len(messages)
        if messages and is_live:
            last_live = count
        elif messages:
            yield Rewind(to=last_live, at=messages[-1].at)
